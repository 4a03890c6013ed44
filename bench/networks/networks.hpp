// The work that is timed, and what a peer must offer to take part.
#pragma once

#include "contestant.hpp"

#include <algorithm>

namespace bench {

/// A model's f32 parameters by name.
using StateDict = std::function<View(const std::string &name)>;

/// The result is the last hidden state, [1, tokens, 384].
struct MiniLmWork {
    StateDict state;
    std::string onnx_file;
    std::vector<int64_t> ids;
};

/// The result is the offsets, probabilities and landmarks side by side, [crops, 16].
struct ONetWork {
    StateDict state;
    View crops;
};

class NetworkPeer {
  public:
    virtual ~NetworkPeer() = default;
    virtual std::string description() const = 0;
    virtual void add(Contestants &, const MiniLmWork &, int threads) = 0;
    virtual void add(Contestants &, const ONetWork &, int /*threads*/) {}
};

/// A copy of row-major values.
inline View copy_of(const float *values, const Shape &shape) {
    const View copy = View::dense(allocate(elements(shape) * sizeof(float)), Dtype::f32, shape);
    std::copy_n(values, elements(shape), static_cast<float *>(copy.data()));
    return copy;
}

/// Times `forward`. `read` turns its latest result into a view, off the clock.
template <class Forward, class Read>
Contestant network_contestant(const std::string &name, Dtype precision, Forward forward, Read read) {
    const auto latest = std::make_shared<std::optional<decltype(forward())>>();
    const auto call = [=] {
        latest->reset();
        latest->emplace(forward());
    };
    return contestant(name, {precision}, looped(call), [=] { return *latest ? read(**latest) : View(); });
}

} // namespace bench

/// A plugin's one export.
extern "C" __attribute__((visibility("default"))) bench::NetworkPeer *make_network_peer();
