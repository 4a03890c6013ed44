// Linear and matmul beside the peers, the FMA peak and read bandwidth.
#include "chart.hpp"
#include "library.hpp"
#include "machine.hpp"
#include "process.hpp"
#include "session.hpp"

#include <algorithm>

namespace bench {
namespace {

struct Case {
    Shape size;
    std::string origin;
    bool charted = false;

    std::string label() const { return name(size) + " " + origin; }
};

std::vector<Case> cases(const Options &options) {
    std::vector<Case> list{
        {{16, 16, 16}, "tiny", true},
        {{64, 64, 64}, "small", true},
        {{128, 1536, 384}, "MiniLM MLP up", true},
        {{1024, 1024, 1024}, "large", true},
        {{8, 4096, 4096}, "LLM, 8 tokens", true},
        {{1, 4096, 4096}, "LLM, 1 token", true},
        {{128, 384, 1536}, "MiniLM MLP down"},
        {{512, 3072, 768}, "BERT MLP up"},
        {{197, 768, 768}, "ViT projection"},
        {{1500, 384, 384}, "Whisper encoder"},
        {{3136, 64, 576}, "ResNet 3x3"},
        {{49, 960, 160}, "MobileNet 1x1"},
        {{2, 2304, 768}, "GPT-2 QKV"},
        {{3, 1536, 576}, "SmolLM2 gate"},
        {{5, 2048, 512}, "T5, 5 beams"},
        {{16, 768, 3072}, "GPT-2 MLP down"},
        {{1, 1000, 2048}, "ResNet head"},
        {{512, 9, 768}, "BERT tagger head"},
        {{1797, 10, 128}, "digits head"},
        {{2209, 10, 27}, "MTCNN P-Net"},
        {{12, 128, 128, 64}, "attention QK", true},
        {{12, 197, 64, 197}, "attention PV"},
    };
    if (!options.products.empty()) {
        list.clear();
        for (const Shape &size : options.products)
            list.push_back({size, "", true});
    }
    const auto unwanted = [&](const Case &c) {
        return !options.shapes.has_part_of(c.label()) || (options.smoke && elements(c.size) > 100'000'000);
    };
    list.erase(std::remove_if(list.begin(), list.end(), unwanted), list.end());
    return list;
}

/// A way of handing the library its operands. `cast` ones are f32 buffers in a 16-bit scope.
struct Mode {
    const char *name;
    bool frozen, cast;
    Order order;

    std::optional<Terms> terms(Dtype dtype) const {
        if (cast && dtype == Dtype::f32)
            return std::nullopt;
        return Terms{dtype, cast ? Dtype::f32 : dtype, order, frozen};
    }
};
constexpr Mode modes[] = {
    {"frozen", true, false, Order::row_major},    {"frozen-cast", true, true, Order::row_major},
    {"plain-nk", false, false, Order::row_major}, {"plain-kn", false, false, Order::transposed},
    {"cast-nk", false, true, Order::row_major},   {"cast-kn", false, true, Order::transposed},
};

/// With a frozen weight anything goes; plain buffers meet peers that read the same layout on every call.
bool same_footing(const Terms &ours, const Terms &peer) {
    return ours.prepacked || (!peer.prepacked && peer.order == ours.order);
}

/// Whether a peer could stand in: no less precise, and not handed a weight that was narrowed for it in advance.
bool substitutes(const Terms &ours, const Terms &peer) {
    return same_footing(ours, peer) && peer.precision >= ours.precision &&
           (ours.prepacked || size_of(peer.stored) >= size_of(ours.stored));
}

const Contestant *find_ours(const Contestants &field, const Terms &terms) {
    for (const Contestant &c : field)
        if (c.role == Contestant::Role::library && c.terms.precision == terms.precision &&
            c.terms.stored == terms.stored && c.terms.order == terms.order && c.terms.prepacked == terms.prepacked)
            return &c;
    return nullptr;
}

double seconds(const Contestant *c) { return c ? c->seconds : NAN; }

/// The fastest peer whose name starts so.
double family_seconds(const Contestants &field, const std::string &prefix) {
    return seconds(fastest_peer(field, [&](const Contestant &c) { return c.name.rfind(prefix, 0) == 0; }));
}

/// All shapes on one number of threads.
class Products {
  public:
    Products(Session &session, int threads)
        : session_(session), options_(session.options), report_(session.report), threads_(threads),
          suffix_(", " + on_threads_text(threads)) {}

    std::vector<ChartGroup> chart;

    void measure() {
        std::vector<Report::Column> columns{{"M x N x K", -30}, {"mode", -11}};
        for (Dtype dtype : options_.dtypes)
            columns.insert(columns.end(), {{name(dtype), 6}, {"ratio", 5}, {"fastest peer", -28}});
        report_.table(
            "Products" + suffix_,
            "GFLOP/s, and the ratio to the fastest peer that is at least as precise. Plain buffers, with the "
            "weight as [N, K] or [K, N], meet only peers that do not prepack and read the same layout. The "
            "cast modes pass f32 buffers in a 16-bit scope; unless frozen, they meet peers that start from f32.",
            columns);
        for (const Case &c : cases(options_))
            measure(c);
        print_side_tables();
        judge();
    }

  private:
    static bool is_large(const Product &p) { return std::min({p.m, p.n, p.k}) >= 512; }
    /// The weight is too large for a core's own caches.
    static bool is_one_row(const Product &p) { return p.m == 1 && elements(p.size) >= 1'000'000; }

    void measure(const Case &c) {
        const Product product(c.size);
        Contestants field = enter(product);
        if (field.empty())
            return;
        session_.race(c.label() + suffix_, field, steady_on(threads_));
        for (const Mode &mode : modes)
            compare(c, product, mode, field);
        if (is_large(product))
            compare_with_peak(c, product, field);
        if (is_one_row(product))
            compare_with_bandwidth(c, product, field);
        record_peers(c, product, field);
    }

    Contestants enter(const Product &product) {
        Contestants field, peers;
        for (const Mode &mode : modes)
            for (Dtype dtype : options_.dtypes)
                if (mode.terms(dtype) && options_.modes.has(mode.name))
                    field.push_back(library_product(product, *mode.terms(dtype), threads_));

        session_.add_peers(peers, threads_, product.check(),
                           [&](Peer &peer, Contestants &list) { peer.add_product(list, product); });
        const Contestants ours = field;
        for (const Contestant &peer : peers) {
            const auto meets = [&](const Contestant &c) {
                return substitutes(c.terms, peer.terms) ||
                       (c.terms.precision != Dtype::f32 && same_footing(c.terms, peer.terms));
            };
            if (std::any_of(ours.begin(), ours.end(), meets) && !too_slow(peer, product))
                field.push_back(peer);
        }
        if (is_large(product))
            add_peak_probes(field, threads_);
        if (is_one_row(product))
            add_read_probes(field, elements(product.size) * 2, threads_);
        return field;
    }

    /// Even at its best speed so far, one call would take long and be far behind what f32 can do.
    bool too_slow(const Contestant &peer, const Product &product) const {
        const auto known = best_speed_.find(peer.name);
        return known != best_speed_.end() && product.flops() / known->second > 0.02 &&
               known->second * 20 < best_f32_speed_;
    }

    void compare(const Case &c, const Product &product, const Mode &mode, const Contestants &field) {
        Report::Row row{c.label(), mode.name};
        bool entered = false;
        for (Dtype dtype : options_.dtypes) {
            const Contestant *ours = mode.terms(dtype) ? find_ours(field, *mode.terms(dtype)) : nullptr;
            if (!ours) {
                row.resize(row.size() + 3);
                continue;
            }
            entered = true;
            const auto fastest = [&](auto accept) {
                return fastest_peer(field, [&](const Contestant &peer) { return accept(ours->terms, peer.terms); });
            };
            const Contestant *peer = fastest(substitutes);
            const double ratio = seconds(peer) / ours->seconds;
            row.insert(row.end(), {speed(product, ours->seconds), fixed(ratio, 2),
                                   peer ? speed(product, peer->seconds) + " " + peer->name : "-"});
            const std::string what = name(c.size) + " " + mode.name + " " + name(dtype);
            ratios_[{!mode.frozen, dtype}].add(ratio, what);
            if (dtype != Dtype::f32)
                ratios_to_any_[!mode.frozen].add(seconds(fastest(same_footing)) / ours->seconds, what);
        }
        if (entered)
            report_.row(row);
    }

    void compare_with_peak(const Case &c, const Product &product, const Contestants &field) {
        const auto peak = [&](const char *probe) { return peak_probe_flops * threads_ / seconds_of(field, probe); };
        for (const Contestant &ours : field) {
            if (ours.role != Contestant::Role::library)
                continue;
            const double flops = product.flops() / ours.seconds;
            const double of_bf16 = ours.terms.precision == Dtype::bf16 ? flops / peak("bf16 peak") : NAN;
            const std::string what = name(c.size) + " " + ours.name;
            of_peak_[!ours.terms.prepacked].add(flops / peak("FMA peak"), what);
            of_bf16_peak_.add(of_bf16, what);
            peak_rows_.push_back({name(c.size), ours.name, fixed(flops / 1e9, 1), fixed(peak("FMA peak") / 1e9, 1),
                                  fixed(flops / peak("FMA peak"), 3), fixed(of_bf16, 3)});
        }
    }

    void compare_with_bandwidth(const Case &c, const Product &product, const Contestants &field) {
        const double gigabytes = elements(product.size) * 2e-9, read = seconds_of(field, "read");
        for (Dtype dtype : {Dtype::bf16, Dtype::f16}) {
            const Contestant *ours = find_ours(field, frozen(dtype));
            if (!ours)
                continue;
            const double gain = seconds(find_ours(field, frozen(Dtype::f32))) / ours->seconds;
            const std::string what = name(c.size) + " " + name(dtype);
            of_bandwidth_.add(read / ours->seconds, what);
            gain_over_f32_.add(gain, what);
            one_row_rows_.push_back({what, fixed(gigabytes / ours->seconds, 1), fixed(gigabytes / read, 1),
                                     fixed(read / ours->seconds, 2), fixed(gain, 2)});
        }
    }

    void record_peers(const Case &c, const Product &product, const Contestants &field) {
        const Contestant *fastest = fastest_peer(field, [](const Contestant &) { return true; });
        Report::Row row{c.label()};
        for (const char *family : families)
            row.push_back(speed(product, family_seconds(field, family)));
        if (fastest)
            peer_rows_.push_back(row);

        const double gigaflops = product.flops() / 1e9;
        const Contestant *ours = find_ours(field, frozen(Dtype::bf16));
        if (c.charted && ours)
            chart.push_back({name(c.size), c.origin, fastest ? fastest->name : "", gigaflops / ours->seconds,
                             gigaflops / seconds(fastest), gigaflops / family_seconds(field, "PyTorch bf16")});

        // Smaller work says more about a call's overhead than about its speed.
        for (const Contestant &peer : field) {
            if (peer.role != Contestant::Role::peer || !(peer.seconds > 500e-6))
                continue;
            const double flops = product.flops() / peer.seconds;
            best_speed_[peer.name] = std::max(best_speed_[peer.name], flops);
            if (peer.terms.precision == Dtype::f32)
                best_f32_speed_ = std::max(best_f32_speed_, flops);
        }
    }

    static std::string speed(const Product &product, double seconds) {
        return fixed(product.flops() / seconds / 1e9, 1);
    }

    void print_side_tables() {
        const auto print = [&](const std::vector<Report::Row> &rows) {
            for (const Report::Row &row : rows)
                report_.row(row);
        };
        std::vector<Report::Column> columns{{"M x N x K", -30}};
        for (const char *family : families)
            columns.push_back({family, 12});
        report_.table("The peers' products" + suffix_,
                      "GFLOP/s of each peer's fastest way. PyTorch runs under autocast, and a way that has proved very "
                      "slow is not run on the largest shapes.",
                      columns);
        print(peer_rows_);
        report_.table("Large products beside the peak" + suffix_, "GFLOP/s. The peaks are measured in the same rounds.",
                      {{"M x N x K", -16},
                       {"operands", -30},
                       {"speed", 6},
                       {"FMA peak", 8},
                       {"share", 6},
                       {"share of bf16 peak", 18}});
        print(peak_rows_);
        report_.table("One row against a frozen weight" + suffix_,
                      "GB/s of weight, beside a loop that only reads as many bytes.",
                      {{"M x N x K", -18}, {"speed", 6}, {"read", 6}, {"share", 6}, {"times own f32", 13}});
        print(one_row_rows_);
    }

    void judge() {
        for (bool is_plain : {false, true}) {
            const std::string kind = is_plain ? "Plain" : "Frozen";
            for (Dtype dtype : options_.dtypes) {
                const std::string what = kind + " " + name(dtype) + " products beside the fastest peer" + suffix_;
                report_.at_least(what + ": mean", ratios_[{is_plain, dtype}].geometric_mean(), 1.10);
                report_.at_least(what + ": lowest", ratios_[{is_plain, dtype}].lowest(), 0.95);
            }
            const std::string any = kind + " 16-bit products beside peers of any dtype" + suffix_;
            report_.aside(any + ": mean", ratios_to_any_[is_plain].geometric_mean());
            report_.aside(any + ": lowest", ratios_to_any_[is_plain].lowest());
            report_.at_least(kind + " large products, share of FMA peak" + suffix_ + ": lowest",
                             of_peak_[is_plain].lowest(), 0.92);
        }
        report_.aside("Large bf16 products, share of bf16 peak" + suffix_ + ": lowest", of_bf16_peak_.lowest());
        report_.at_least("One row, share of read bandwidth" + suffix_ + ": lowest", of_bandwidth_.lowest(), 0.90);
        report_.at_least("One row, 16-bit beside own f32" + suffix_ + ": lowest", gain_over_f32_.lowest(), 1.8);
    }

    static constexpr const char *families[] = {"oneDNN", "MKL", "OpenBLAS", "PyTorch bf16", "PyTorch f16"};

    Session &session_;
    const Options &options_;
    Report &report_;
    const int threads_;
    const std::string suffix_;
    /// In FLOP/s by a peer's name.
    std::map<std::string, double> best_speed_;
    double best_f32_speed_ = 0;
    /// These three are indexed by whether the buffers are plain.
    std::map<std::pair<bool, Dtype>, Figures> ratios_;
    Figures ratios_to_any_[2], of_peak_[2];
    Figures of_bf16_peak_, of_bandwidth_, gain_over_f32_;
    std::vector<Report::Row> peer_rows_, peak_rows_, one_row_rows_;
};

} // namespace

void measure_products(Session &session) {
    std::vector<ChartGroup> chart;
    for (int threads : session.options.threads) {
        Products products(session, threads);
        products.measure();
        if (threads == 1)
            chart = products.chart;
    }
    if (session.options.chart.empty())
        return;
    if (chart.empty() || session.report.failed())
        return session.report.fail("the chart needs right results of frozen bf16 products on one thread");
    write_file(session.options.chart, chart_svg(chart, cpu_name() + "; " + library_description()));
}

} // namespace bench
