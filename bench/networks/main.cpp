// Times the examples' own model code beside PyTorch and ONNX Runtime, on the real weights.
#include "faces/mtcnn.hpp"
#include "networks.hpp"
#include "process.hpp"
#include "race.hpp"
#include "sentences/minilm.hpp"

#include <cstdio>
#include <cstdlib>
#include <random>

namespace bench {
namespace {

const char *const help = R"(Usage: autocast-bench-networks MODELS_FOLDER [OPTION...]

Times MiniLM and MTCNN's O-Net beside their peers, and checks every timed result.
LD_LIBRARY_PATH picks the build of the library. Only a wrong result or an error fails the run.

Options, as in autocast-bench: --shape (MiniLM, O-Net, first, last), --dtype, --threads, --peers (pytorch, onnxruntime,
none), --rounds, --turn-ms, --markdown.
)";

using autocast::Tensor;
using Forward = std::function<Tensor()>;

/// How much faster than a peer the library should be in bf16; NaN only shows the ratio.
struct Target {
    std::string peer;
    double speed;
};

StateDict state_of(const autocast::Weights &weights) {
    return [&weights](const std::string &name) {
        const auto tensor = std::make_shared<Tensor>(weights.get(name));
        return View{Memory(tensor, tensor->data()), Dtype::f32, tensor->shape(), tensor->strides()};
    };
}

Contestant library_network(const Forward &forward, Dtype dtype) {
    const auto call = [=] {
        const autocast::Scope scope(dtype == Dtype::bf16 ? AC_BF16 : dtype == Dtype::f16 ? AC_F16 : AC_DTYPE_NONE);
        return forward();
    };
    const auto read = [](const Tensor &result) { return copy_of(result.values().data(), result.shape()); };
    Contestant made = network_contestant("autocast " + name(dtype), dtype, call, read);
    made.role = Contestant::Role::library;
    return made;
}

/// Each element must be within a share of the reference's root mean square. The examples' tests hold the tight bounds.
std::shared_ptr<const Check> close_to(const View &reference, Dtype precision) {
    const int64_t count = elements(reference.shape);
    double squares = 0;
    for (int64_t i = 0; i < count; i++)
        squares += std::pow(reference.get(i), 2);
    const double error = std::max(1e-4, 12 * epsilon(precision)) * std::sqrt(squares / count);
    return std::make_shared<const Check>(reference.shape, [&](int64_t i) { return Expected{reference.get(i), error}; });
}

class Networks {
  public:
    explicit Networks(Options options) : options_(std::move(options)) {
        report_.note("CPU: " + cpu_name());
        report_.note(format("Library: autocast %s, %s kernels", autocast::version(), autocast::isa_name()));
        keep_freed_pages();
        setenv("KMP_BLOCKTIME", "1", 0);
        for (const char *name : {"pytorch", "onnxruntime"})
            if (options_.peers.has(name))
                load_peer(name);
        report_.table("Whole networks", "The last column is the contestant's speed beside the peer of the target.",
                      {{"work", -31}, {"threads", 7}, {"contestant", -21}, {"time", 9}, {"speed", 6}});
    }

    template <class Work>
    void measure(const std::string &label, const Work &work, const Forward &forward, const Target &target) {
        if (!options_.shapes.has_part_of(label))
            return;
        for (const int threads : options_.threads) {
            autocast::set_num_threads(threads);
            Contestants field;
            for (const auto &peer : peers_)
                try {
                    peer->add(field, work, threads);
                } catch (const std::exception &error) {
                    report_.note("Left out: " + peer->description() + ": " + error.what());
                }
            const View expected = reference(label, field, forward);
            for (const Dtype dtype : options_.dtypes)
                field.push_back(library_network(forward, dtype));
            for (Contestant &c : field)
                c.check = close_to(expected, c.terms.precision);
            race(label + ", " + on_threads_text(threads), field, options_, report_, steady_on(threads));
            tabulate(label, threads, field, target);
        }
    }

    int finish() {
        const double busy = (others_cpu_seconds() - others_at_start_) / (now() - start_);
        if (busy > 0.1)
            report_.note(format("Other processes kept %.2f cores busy, so figures on several threads are off.", busy));
        report_.summarise();
        if (!options_.markdown.empty())
            write_file(options_.markdown, report_.markdown());
        return report_.failed() ? 1 : 0;
    }

  private:
    void load_peer(const std::string &name) {
        try {
            peers_.emplace_back(
                reinterpret_cast<decltype(&make_network_peer)>(plugin_function(name, "make_network_peer"))());
            report_.note("Peer: " + peers_.back()->description());
        } catch (const std::exception &error) {
            report_.note("Peer not found: " + name + " (" + error.what() + ")");
        }
    }

    /// The first peer's result, which is f32.
    View reference(const std::string &label, const Contestants &peers, const Forward &forward) {
        if (peers.empty())
            report_.note(label + " has no peer, so its results are checked against the library's own f32.");
        const Contestant judge = peers.empty() ? library_network(forward, Dtype::f32) : peers[0];
        judge.run(1);
        return judge.result();
    }

    void tabulate(const std::string &label, int threads, const Contestants &field, const Target &target) {
        const double peer = seconds_of(field, target.peer);
        for (const Contestant &c : field)
            report_.row({label, std::to_string(threads), c.name, duration(c.seconds), fixed(peer / c.seconds, 2)});
        const std::string what = label + ": bf16 beside " + target.peer;
        const Figures::Case figure{peer / seconds_of(field, "autocast bf16"), on_threads_text(threads)};
        std::isnan(target.speed) ? report_.aside(what, figure) : report_.at_least(what, figure, target.speed);
    }

    const double start_ = now(), others_at_start_ = others_cpu_seconds();
    Options options_;
    Report report_;
    std::vector<std::unique_ptr<NetworkPeer>> peers_;
};

void measure_minilm(Networks &networks, const std::string &folder) {
    const autocast::Weights weights(folder + "/model.safetensors");
    const minilm::Model model(weights);
    // Random words between [CLS] and [SEP].
    minilm::TokenIds ids(128);
    std::generate(ids.begin(), ids.end(), [random = std::mt19937()]() mutable { return 2000 + random() % 28000; });
    ids.front() = 101;
    ids.back() = 102;
    const Forward forward = [&] { return model({ids}); };
    networks.measure("MiniLM, 128 tokens", MiniLmWork{state_of(weights), folder + "/onnx/model.onnx", ids}, forward,
                     {"ONNX Runtime f32", 1.1});
}

void measure_onet(Networks &networks, const std::string &file) {
    const autocast::Weights weights(file);
    const mtcnn::ONet onet(weights);
    const Operand pixels({64, 3, 48, 48}, 1);
    for (const Order order : {Order::row_major, Order::channels_last}) {
        const View crops = pixels.as(Dtype::f32, order);
        const Tensor x = Tensor::wrap(crops.data(), AC_F32, crops.shape, crops.strides);
        const Forward forward = [&] {
            const auto [offsets, probabilities, landmarks] = onet(x);
            return autocast::cat({offsets, probabilities, landmarks}, 1);
        };
        // The target is for PyTorch's default layout.
        networks.measure("O-Net, 64 crops, channels " + channels_place(order), ONetWork{state_of(weights), crops},
                         forward, {"PyTorch f32", order == Order::row_major ? 2.5 : NAN});
    }
}

int run(int argc, char **argv) {
    const bool has_folder = argc > 1 && argv[1][0] != '-';
    // A turn holds a few calls of tens of milliseconds.
    std::vector<std::string> arguments{"--rounds", "9", "--turn-ms", "40"};
    arguments.insert(arguments.end(), argv + 1 + has_folder, argv + argc);
    const Options options = parse_options(arguments, autocast::get_num_threads());
    if (options.help || !has_folder) {
        std::fputs(help, options.help ? stdout : stderr);
        return options.help ? 0 : 2;
    }
    Networks networks(options);
    measure_minilm(networks, std::string(argv[1]) + "/all-MiniLM-L6-v2");
    measure_onet(networks, std::string(argv[1]) + "/mtcnn.safetensors");
    return networks.finish();
}

} // namespace
} // namespace bench

int main(int argc, char **argv) try { return bench::run(argc, argv); } catch (const std::exception &error) {
    std::fprintf(stderr, "autocast-bench-networks: %s\n", error.what());
    return 1;
}
