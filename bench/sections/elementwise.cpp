// PReLU and casts beside a memcpy that moves as many bytes.
#include "library.hpp"
#include "machine.hpp"
#include "session.hpp"

namespace bench {
namespace {

/// Common planes, short ones, and an odd number of channels.
const Shape images[] = {{64, 56, 56}, {512, 7, 7}, {28, 22, 22}};
/// Of the activation in f32.
const double megabytes[] = {0.8, 8, 100};

struct Pair {
    Dtype from, to;
    int64_t bytes() const { return size_of(from) + size_of(to); }
    std::string copy_name() const { return "memcpy of " + std::to_string(bytes()) + " bytes an element"; }
    std::string name() const { return bench::name(from) + ">" + bench::name(to); }
};

/// One of the two operations, and what has been measured of it on one number of threads.
struct Operation {
    Operation(std::string title, bool chosen) : title(std::move(title)), chosen(chosen) {}

    std::string title;
    bool chosen;
    std::vector<Pair> pairs;
    Figures ratios;
    std::vector<Report::Row> rows;

    /// Its contestants start at `first`.
    void record(const std::string &label, const Contestants &field, size_t first, int64_t count) {
        Report::Row row{label, fixed(pairs[0].bytes() * count / seconds_of(field, pairs[0].copy_name()) / 1e9, 1)};
        for (const Pair &pair : pairs) {
            const double ratio = seconds_of(field, pair.copy_name()) / field[first++].seconds;
            ratios.add(ratio, label + " " + pair.name());
            row.push_back(fixed(ratio, 2));
        }
        rows.push_back(row);
    }

    std::vector<Report::Column> columns() const {
        std::vector<Report::Column> list{{"shape, channels, f32 size", -28}, {"memcpy", 6}};
        for (const Pair &pair : pairs)
            list.push_back({pair.name(), 9});
        return list;
    }
};

class Elementwise {
  public:
    Elementwise(Session &session, int threads) : session_(session), threads_(threads) {
        for (Dtype to : session.options.dtypes)
            for (Dtype from : all_dtypes) {
                prelu_.pairs.push_back({from, to});
                if (from != to)
                    cast_.pairs.push_back({from, to});
            }
    }

    void measure() {
        const Options &options = session_.options;
        for (double size : megabytes)
            for (const Shape &image : images)
                for (Order order : {Order::row_major, Order::channels_last}) {
                    Shape shape = image;
                    shape.insert(shape.begin(), std::llround(size * 1e6 / 4 / elements(image)));
                    const std::string label = name(shape) + " " + channels_place(order) + format(" %gMB", size);
                    if (options.shapes.has_part_of(label) && options.modes.has(channels_place(order)) &&
                        !(options.smoke && size > 1))
                        measure(label, Activation(shape, order));
                }
        auto columns = prelu_.columns();
        columns.push_back({"PyTorch bf16", 12});
        report(prelu_, "input's dtype > scope's, with an f32 slope for each channel", columns);
        report(cast_, "from > to", cast_.columns());
    }

  private:
    void measure(const std::string &label, const Activation &activation) {
        const int64_t count = elements(activation.x.shape());
        Contestants field;
        if (prelu_.chosen)
            for (const Pair &pair : prelu_.pairs)
                field.push_back(library_prelu(activation, pair.from, pair.to, threads_));
        const size_t first_cast = field.size();
        if (cast_.chosen)
            for (const Pair &pair : cast_.pairs)
                field.push_back(library_cast(activation, pair.from, pair.to, threads_));
        const Pair narrow{Dtype::bf16, Dtype::bf16};
        for (const Pair &pair : {narrow, Pair{Dtype::bf16, Dtype::f32}, Pair{Dtype::f32, Dtype::f32}})
            field.push_back(copy_probe(pair.copy_name(), activation.input(Dtype::f32), activation.output(Dtype::f32),
                                       pair.bytes() * count / 2, threads_));
        if (prelu_.chosen)
            session_.add_peers(
                field, threads_, activation.check_prelu(narrow.from, narrow.to),
                [&](Peer &peer, Contestants &list) { peer.add_prelu(list, activation, narrow.from, narrow.to); });
        session_.race(label + ", " + on_threads_text(threads_), field, steady_on(threads_));

        if (prelu_.chosen) {
            prelu_.record(label, field, 0, count);
            const double pytorch = seconds_of(field, narrow.copy_name()) / seconds_of(field, "PyTorch prelu");
            prelu_.rows.back().push_back(fixed(pytorch, 2));
        }
        if (cast_.chosen)
            cast_.record(label, field, first_cast, count);
    }

    void report(const Operation &operation, const std::string &key, const std::vector<Report::Column> &columns) {
        Report &report = session_.report;
        const std::string title = operation.title + " beside memcpy, " + on_threads_text(threads_);
        report.table(title,
                     "Speed as a share of a memcpy that reads plus writes as many bytes, on as many threads; its own "
                     "GB/s are for the first pair. Pairs are " +
                         key + ".",
                     columns);
        for (const Report::Row &row : operation.rows)
            report.row(row);
        report.at_least(title + ": mean", operation.ratios.geometric_mean(), 0.8);
        report.at_least(title + ": lowest", operation.ratios.lowest(), 0.5);
    }

    Session &session_;
    const int threads_;
    Operation prelu_{"PReLU", session_.options.sections.has("prelu")};
    Operation cast_{"Casts", session_.options.sections.has("cast")};
};

} // namespace

void measure_elementwise(Session &session) {
    if (session.options.sections.has("prelu") || session.options.sections.has("cast"))
        for (int threads : session.options.threads)
            Elementwise(session, threads).measure();
}

} // namespace bench
