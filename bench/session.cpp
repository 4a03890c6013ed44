#include "session.hpp"
#include "process.hpp"

#include <algorithm>
#include <cstdlib>
#include <stdexcept>

namespace bench {
namespace {

std::unique_ptr<Peer> load_plugin(const std::string &name) {
    return std::unique_ptr<Peer>(
        reinterpret_cast<decltype(&make_peer)>(plugin_function("peers/" + name, "make_peer"))());
}

} // namespace

void Session::load_peers() {
    // Idle workers spin through a turn's back-to-back calls, as by default, but sleep within about a millisecond.
    setenv("KMP_BLOCKTIME", "1", 0);
    setenv("OPENBLAS_THREAD_TIMEOUT", "21", 0);
    // The layer that PyTorch links, since the two share one MKL.
    setenv("MKL_THREADING_LAYER", "GNU", 0);
    // OpenBLAS picks its best kernels only if nothing picks them for it.
    unsetenv("OPENBLAS_CORETYPE");
    unsetenv("OPENBLAS_L2_SIZE");

    // OpenBLAS is first, so that its symbols are bound before MKL makes the same names global.
    const std::pair<std::string, std::vector<std::string>> users[] = {
        {"openblas", {"products"}},       {"mkl", {"products"}},
        {"onednn", {"products", "conv"}}, {"pytorch", {"products", "prelu", "call", "layers"}},
        {"onnxruntime", {"conv"}},
    };
    for (const auto &[name, sections] : users) {
        const auto chosen = [this](const std::string &section) { return options.sections.has(section); };
        if (!options.peers.has(name) || std::none_of(sections.begin(), sections.end(), chosen))
            continue;
        try {
            peers_.push_back(name == "openblas" ? load_openblas() : name == "mkl" ? load_mkl() : load_plugin(name));
            report.note("Peer: " + peers_.back()->description());
        } catch (const std::exception &error) {
            report.note("Peer not found: " + name + " (" + error.what() + ")");
        }
    }
}

void Session::add_peers(Contestants &field, int threads, Check check,
                        const std::function<void(Peer &, Contestants &)> &add) {
    const size_t first = field.size();
    for (const auto &peer : peers_) {
        try {
            peer->set_threads(threads);
            add(*peer, field);
        } catch (const std::exception &error) {
            report.note("Left out: " + peer->description() + ": " + error.what());
        }
    }
    const auto shared = std::make_shared<const Check>(std::move(check));
    for (size_t i = first; i < field.size(); i++)
        field[i].check = shared;
}

} // namespace bench
