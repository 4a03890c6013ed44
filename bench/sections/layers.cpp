// Convolutions beside oneDNN and ONNX Runtime, and the layers between them beside PyTorch.
#include "library.hpp"
#include "session.hpp"

namespace bench {
namespace {

struct ConvolutionCase {
    const char *label;
    Convolution::Geometry geometry;
    /// The three that the target names; the others show whether the speed is general.
    bool headline = false;
};
// Input, filters, kernel, stride, padding, groups.
const ConvolutionCase convolutions[] = {
    {"3x3 64>64 at 56", {{1, 64, 56, 56}, 64, 3, 1, 1, 1}, true},
    {"1x1 256>64 at 56", {{1, 256, 56, 56}, 64, 1, 1, 0, 1}, true},
    {"depthwise 3x3 128 at 56", {{1, 128, 56, 56}, 128, 3, 1, 1, 128}, true},
    {"stem 7x7/2 3>64 at 224", {{1, 3, 224, 224}, 64, 7, 2, 3, 1}},
    {"3x3/2 64>128 at 56", {{1, 64, 56, 56}, 128, 3, 2, 1, 1}},
    {"1x1/2 512>1024 at 28", {{1, 512, 28, 28}, 1024, 1, 2, 0, 1}},
    {"3x3 256>256 at 14", {{1, 256, 14, 14}, 256, 3, 1, 1, 1}},
    {"3x3 512>512 at 7", {{1, 512, 7, 7}, 512, 3, 1, 1, 1}},
    {"1x1 160>960 at 7", {{1, 160, 7, 7}, 960, 1, 1, 0, 1}},
    {"depthwise 3x3/2 96 at 112", {{1, 96, 112, 112}, 96, 3, 2, 1, 96}},
    {"depthwise 5x5 672 at 14", {{1, 672, 14, 14}, 672, 5, 1, 2, 672}},
    {"3x3 256 in 32 groups at 28", {{1, 256, 28, 28}, 256, 3, 1, 1, 32}},
    {"3x3 28>48 at 11, batch 32", {{32, 28, 11, 11}, 48, 3, 1, 0, 1}},
};

using Kind = Layer::Kind;
struct LayerCase {
    const char *label;
    Kind kind;
    Shape shape;
    Layer::Window window{};
    bool has_channels = false;
};
const LayerCase layers[] = {
    {"batch_norm", Kind::batch_norm, {4, 64, 56, 56}, {}, true},
    {"batch_norm", Kind::batch_norm, {4, 512, 7, 7}, {}, true},
    {"layer_norm", Kind::layer_norm, {128, 384}},
    {"layer_norm", Kind::layer_norm, {8, 197, 768}},
    {"softmax", Kind::softmax, {12, 128, 128}},
    {"softmax", Kind::softmax, {12, 197, 197}},
    {"softmax", Kind::softmax, {4, 50257}},
    {"softmax", Kind::softmax, {1797, 10}},
    {"gelu", Kind::gelu, {128, 1536}},
    {"gelu tanh", Kind::gelu_tanh, {128, 3072}},
    {"add", Kind::add, {128, 384}},
    {"add", Kind::add, {4, 256, 56, 56}, {}, true},
    {"add a row", Kind::add_row, {128, 1536}},
    {"max_pool 3x3/2", Kind::max_pool, {1, 64, 112, 112}, {3, 2, 1}, true},
    {"max_pool 2x2/2", Kind::max_pool, {64, 64, 8, 8}, {2, 2, 0}, true},
    {"mean pool", Kind::mean_pool, {4, 2048, 7, 7}, {}, true},
};

std::vector<Order> chosen_orders(const Options &options) {
    std::vector<Order> orders;
    for (Order order : {Order::row_major, Order::channels_last})
        if (options.modes.has(channels_place(order)))
            orders.push_back(order);
    return orders;
}

void start_table(Session &session, const std::string &title, const std::string &caption) {
    std::vector<Report::Column> columns{{"work", -36}};
    for (Dtype dtype : session.options.dtypes)
        columns.insert(columns.end(), {{name(dtype), 9}, {"ratio", 5}});
    columns.insert(columns.end(), {{"peer", 9}, {"fastest peer", -1}});
    session.report.table(title, caption, columns);
}

/// Prints a row of the library's contestants in one order, and returns the bf16 ratio.
double compare(Session &session, const std::string &label, const Contestants &field, Order order) {
    const Contestant *peer = fastest_peer(field, [](const Contestant &) { return true; });
    const double peer_seconds = peer ? peer->seconds : NAN;
    double bf16_ratio = NAN;
    Report::Row row{label};
    for (const Contestant &ours : field)
        if (ours.role == Contestant::Role::library && ours.terms.order == order) {
            row.insert(row.end(), {duration(ours.seconds), fixed(peer_seconds / ours.seconds, 2)});
            if (ours.terms.precision == Dtype::bf16)
                bf16_ratio = peer_seconds / ours.seconds;
        }
    row.insert(row.end(), {duration(peer_seconds), peer ? peer->name : "-"});
    session.report.row(row);
    return bf16_ratio;
}

void measure_convolutions_on(Session &session, int threads) {
    const Options &options = session.options;
    const std::string suffix = ", " + on_threads_text(threads);
    start_table(session, "Convolutions" + suffix,
                "With a frozen weight and a bias, channels first and last, beside the fastest f32 peer in any layout.");
    Figures ratios[2];
    for (const ConvolutionCase &c : convolutions) {
        if (!options.shapes.has_part_of(c.label) || chosen_orders(options).empty())
            continue;
        const Convolution convolution(c.geometry);
        Contestants field;
        for (Order order : chosen_orders(options))
            for (Dtype dtype : options.dtypes)
                field.push_back(library_convolution(convolution, dtype, order, threads));
        session.add_peers(field, threads, convolution.check(),
                          [&](Peer &peer, Contestants &list) { peer.add_convolution(list, convolution); });
        session.race(c.label + suffix, field, steady_on(threads));
        for (Order order : chosen_orders(options)) {
            const std::string label = c.label + (" " + channels_place(order));
            ratios[c.headline].add(compare(session, label, field, order), label);
        }
    }
    Report &report = session.report;
    report.at_least("bf16 conv2d at 56 x 56 beside the fastest f32 peer" + suffix + ": lowest", ratios[1].lowest(), 1);
    report.aside("Other bf16 conv2d beside the fastest f32 peer" + suffix + ": mean", ratios[0].geometric_mean());
    report.aside("Other bf16 conv2d beside the fastest f32 peer" + suffix + ": lowest", ratios[0].lowest());
}

void measure_layers_on(Session &session, int threads) {
    const Options &options = session.options;
    const std::string suffix = ", " + on_threads_text(threads);
    start_table(session, "Norms, softmax, gelu, add and pooling" + suffix,
                "Beside the faster of PyTorch's f32 and bf16, on the same layout.");
    Figures ratios;
    for (const LayerCase &c : layers)
        for (Order order : c.has_channels ? chosen_orders(options) : std::vector<Order>{Order::row_major}) {
            const std::string label =
                c.label + (" " + name(c.shape)) + (c.has_channels ? " " + channels_place(order) : "");
            if (!options.shapes.has_part_of(label))
                continue;
            const Layer layer(c.kind, c.shape, order, c.window);
            Contestants field;
            for (Dtype dtype : options.dtypes)
                field.push_back(library_layer(layer, dtype, threads));
            session.add_peers(field, threads, layer.check(),
                              [&](Peer &peer, Contestants &list) { peer.add_layer(list, layer); });
            session.race(label + suffix, field, steady_on(threads));
            ratios.add(compare(session, label, field, order), label);
        }
    const std::string what = "bf16 norms, softmax, gelu, add and pooling beside PyTorch" + suffix;
    session.report.aside(what + ": mean", ratios.geometric_mean());
    session.report.at_least(what + ": lowest", ratios.lowest(), 1);
}

} // namespace

void measure_convolutions(Session &session) {
    for (int threads : session.options.threads)
        measure_convolutions_on(session, threads);
}

void measure_layers(Session &session) {
    for (int threads : session.options.threads)
        measure_layers_on(session, threads);
}

} // namespace bench
