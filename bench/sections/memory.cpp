// Page faults, scratch space and frozen copies. Each figure comes from a new process with malloc's default settings.
#include "process.hpp"
#include "session.hpp"
#include "workload.hpp"

namespace bench {
namespace {

/// The targets say "a few MB" and "about 2 bytes"; these are the numbers that they are held to.
constexpr double few_megabytes = 4, about_two_bytes = 2.2;

Terms cast_to(Dtype dtype) { return {dtype, Dtype::f32, Order::row_major, false}; }

/// A frozen two-layer network whose activation is each step's input and output, and so changes size on the way.
Workload chain_workload(int64_t rows, Dtype dtype) {
    constexpr int64_t narrow = 64, wide = 512;
    const auto enter = [=](int threads, Out) {
        const Operand input({rows, narrow}, 1), up({wide, narrow}, 2), down({narrow, wide}, 3), slopes({wide}, 4);
        const std::vector<View> views{input.as(dtype), up.as(dtype), down.as(dtype), slopes.as(dtype)};
        const Tensor x(views[0]), w1(views[1], true), w2(views[2], true), slope(views[3]), y;
        const auto step = [=, keep_alive = views] {
            ok(ac_linear(x.get(), w1.get(), nullptr, y.get()));
            ok(ac_prelu(y.get(), slope.get(), y.get()));
            return ac_linear(y.get(), w2.get(), nullptr, y.get());
        };
        const auto reference = [&](int64_t position) {
            DotProduct outer;
            double rounding = 0;
            for (int64_t h = 0; h < wide; h++) {
                double sum = 0;
                for (int64_t i = 0; i < narrow; i++)
                    sum += input.at(position / narrow * narrow + i) * up.at(h * narrow + i);
                const double hidden = sum > 0 ? sum : sum * slopes.at(h),
                             weight = down.at(position % narrow * wide + h);
                outer.add(hidden, weight);
                rounding += std::abs(hidden * weight) * epsilon(dtype);
            }
            return Expected{outer.expected().value, outer.expected().error + rounding};
        };
        return library_contestant("chain", looped_in({}, step), y, Check({rows, narrow}, reference), threads);
    };
    return {"linear, prelu, linear on " + std::to_string(rows) + " rows", rows * narrow, enter};
}

/// Runs `measure` on a contestant in a child. NaN, and a failure in the report, if that goes wrong.
double in_new_process(Session &session, const Workload &work, int threads, Out out,
                      const std::function<double(const Contestant &)> &measure) {
    session.report.progress(work.label);
    try {
        return in_child([&] { return measure(work.contestant(threads, out)); });
    } catch (const std::exception &error) {
        session.report.fail(work.label + ": " + error.what());
        return NAN;
    }
}

/// A table with a row for each workload and a column for each thread count.
Figures tabulate(Session &session, const std::string &title, const std::string &caption,
                 const std::vector<Workload> &works, const std::function<double(const Workload &, int)> &measure) {
    std::vector<Report::Column> columns{{"work", -40}};
    for (int threads : session.options.threads)
        columns.push_back({on_threads_text(threads), 10});
    session.report.table(title, caption, columns);
    Figures figures;
    for (const Workload &work : works) {
        if (!work.chosen(session.options))
            continue;
        Report::Row row{work.label};
        for (int threads : session.options.threads) {
            const double figure = measure(work, threads);
            figures.add(figure, work.label + ", " + on_threads_text(threads));
            row.push_back(fixed(figure, 2));
        }
        session.report.row(row);
    }
    return figures;
}

void measure_faults(Session &session, Dtype dtype) {
    const auto faults = [](const Contestant &ours) {
        constexpr int calls = 5;
        run_checked(ours);
        // On a busy machine a worker may get its first tile, and so touch its stack, only after several calls.
        double count = HUGE_VAL;
        for (int stretch = 0; stretch < 4 && count > 0; stretch++)
            count = page_faults_during([&] { ours.run(calls); });
        run_checked(ours);
        return count / calls;
    };
    const Figures figures =
        tabulate(session, "Page faults in a warm loop",
                 "Faults in a call whose result is passed back as `out`, after at most 16 calls to warm up.",
                 {product_workload({64, 64, 64}, plain(dtype)), product_workload({128, 1536, 384}, frozen(dtype)),
                  product_workload({512, 512, 512}, cast_to(dtype)), product_workload({8192, 4096, 16}, plain(dtype)),
                  prelu_workload({1, 64, 56, 56}, dtype), prelu_workload({128, 64, 56, 56}, dtype),
                  chain_workload(256, dtype), chain_workload(40000, dtype)},
                 [&](const Workload &work, int threads) {
                     return in_new_process(session, work, threads, Out::librarys, faults);
                 });
    session.report.at_most("Page faults in a warm call: highest", figures.highest(), 0);
}

Growth first_call(const Contestant &ours) {
    return memory_growth_during([&] { run_checked(ours); });
}

void measure_scratch(Session &session, Dtype dtype) {
    const auto peak = [](const Contestant &ours) { return first_call(ours).peak; };
    std::vector<Workload> works;
    for (const Shape &size : std::vector<Shape>{{128, 128, 128},
                                                {1024, 1024, 1024},
                                                {10240, 1024, 1024},
                                                {1024, 10240, 1024},
                                                {1024, 1024, 10240},
                                                {8, 4096, 4096},
                                                {120, 128, 128, 64}})
        works.push_back(product_workload(size, cast_to(dtype)));
    works.push_back(product_workload({2048, 2048, 2048}, plain(Dtype::f32)));
    works.push_back(prelu_workload({128, 64, 56, 56}, dtype));
    const Figures figures =
        tabulate(session, "Scratch space", "MB for each thread: the peak of what a process's first call adds to it.",
                 works, [&](const Workload &work, int threads) {
                     return in_new_process(session, work, threads, Out::callers, peak) / threads / 1e6;
                 });
    session.report.at_most("Scratch space in MB a thread, up to ten times the size: highest", figures.highest(),
                           few_megabytes);
}

void measure_frozen_copies(Session &session, Dtype dtype) {
    const auto kept = [](const Contestant &ours) { return first_call(ours).kept; };
    const Terms master_weight{dtype, Dtype::f32, Order::row_major, true};
    const Figures figures = tabulate(
        session, "Frozen copies",
        "Bytes an element that the first one-row product keeps of a frozen f32 weight, scratch space included.",
        {product_workload({1, 1000, 2048}, master_weight), product_workload({1, 4096, 4096}, master_weight),
         product_workload({1, 50257, 768}, master_weight)},
        [&](const Workload &work, int threads) {
            return in_new_process(session, work, threads, Out::callers, kept) / work.size;
        });
    session.report.at_most("Bytes an element in a frozen 16-bit copy: highest", figures.highest(), about_two_bytes);
}

} // namespace

void measure_memory(Session &session) {
    const Dtype dtype = session.options.dtypes[0];
    measure_faults(session, dtype);
    measure_scratch(session, dtype);
    if (dtype != Dtype::f32)
        measure_frozen_copies(session, dtype);
}

} // namespace bench
