// What threads gain, and what they cost when there are too many.
#include "machine.hpp"
#include "process.hpp"
#include "session.hpp"
#include "workload.hpp"

#include <algorithm>
#include <atomic>
#include <thread>

namespace bench {
namespace {

/// Work that takes one thread this long is large.
constexpr double large_seconds = 2e-3;
/// The same code timed twice differs by this much, so a speed-up above it does not count as slower.
constexpr double level = 0.97;
/// Below this a single call is too short for the clock.
constexpr double shortest_single_call = 5e-6;

std::vector<Workload> ladder(const Options &options) {
    const Dtype dtype = options.dtypes[0];
    std::vector<Shape> sizes = options.products;
    if (sizes.empty()) {
        for (int64_t n : {8, 16, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024})
            sizes.push_back({n, n, n});
        for (int64_t n : {128, 256, 512, 1024, 4096})
            sizes.push_back({1, n, n});
        sizes.insert(sizes.end(), {{8, 4096, 4096}, {128, 1536, 384}, {8192, 16, 1024}, {12, 128, 128, 64}});
    }
    std::vector<Workload> list;
    for (const Terms &terms : {frozen(dtype), plain(dtype)})
        for (const Shape &size : sizes)
            list.push_back(product_workload(size, terms));
    if (options.products.empty())
        for (int64_t rows : {1, 16, 64, 128, 256, 512, 1024, 4096, 16384, 100000})
            list.push_back(prelu_workload({rows, 256}, dtype));
    return list;
}

/// Threads that keep cores busy for as long as this lives.
class BusyThreads {
  public:
    explicit BusyThreads(int count) {
        for (int i = 0; i < count; i++)
            threads_.emplace_back([this] {
                while (!done_.load(std::memory_order_relaxed)) {
                }
            });
    }
    ~BusyThreads() {
        done_ = true;
        for (std::thread &thread : threads_)
            thread.join();
    }

  private:
    std::atomic<bool> done_{false};
    std::vector<std::thread> threads_;
};

/// The times on one thread and on `threads`.
std::pair<double, double> one_and_many(Session &session, const Workload &work, int threads, Timing timing) {
    Contestants field{work.contestant(1, Out::callers), work.contestant(threads, Out::callers)};
    session.race(work.label, field, timing);
    return {field[0].seconds, field[1].seconds};
}

struct Scaling {
    double alone, together;
    /// The speed-up of a loop of multiply-adds in the same rounds.
    double control;
};

Scaling scaling_of(Session &session, const Workload &work, int threads) {
    Contestants field{work.contestant(1, Out::callers), work.contestant(threads, Out::callers), fma_probe(1),
                      fma_probe(threads)};
    session.race(work.label, field, Timing::steady);
    return {field[0].seconds, field[1].seconds, threads * field[2].seconds / field[3].seconds};
}

} // namespace

void measure_scaling(Session &session) {
    Report &report = session.report;
    const int threads = *std::max_element(session.options.threads.begin(), session.options.threads.end());
    if (threads == 1)
        return report.note("Scaling is not measured on one thread.");
    const std::string many = on_threads_text(threads);
    report.table("Scaling to " + many,
                 "Back-to-back calls, and then the speed-up of a single call that finds the workers asleep. Where a "
                 "loop of FMAs gains "
                 "little in the same rounds, the threads were sharing a core.",
                 {{"work", -36}, {"1 thread", 9}, {many, 10}, {"speed-up", 8}, {"FMA loop", 8}, {"after idle", 10}});
    Figures large[2], all, after_idle;
    for (const Workload &work : ladder(session.options)) {
        if (!work.chosen(session.options))
            continue;
        const auto [alone, together, control] = scaling_of(session, work, threads);
        double cold = NAN;
        if (alone > shortest_single_call && alone < large_seconds) {
            const auto times = one_and_many(session, work, threads, Timing::after_idle);
            cold = times.first / times.second;
        }
        report.row({work.label, duration(alone), duration(together), fixed(alone / together, 2), fixed(control, 2),
                    fixed(cold, 2)});
        all.add(alone / together, work.label);
        after_idle.add(cold, work.label);
        if (alone >= large_seconds)
            large[work.label.rfind("prelu", 0) == 0].add(alone / together, work.label);
    }
    report.at_least("Speed-up of large products on " + many + ": lowest", large[0].lowest(), 1.8);
    report.at_least("Speed-up of large PReLU on " + many + ": lowest", large[1].lowest(), 1.8);
    report.at_least("Speed-up of any size on " + many + " (1, less timing noise): lowest", all.lowest(), level);
    report.at_least("The same for a call that finds the workers asleep: lowest", after_idle.lowest(), level);
}

void measure_crowding(Session &session) {
    const int cores = session.all_threads, threads = std::max(cores, 2);
    const Dtype dtype = session.options.dtypes[0];
    session.report.table("More threads than free cores",
                         "Mean time as a multiple of one thread's under the same load; lower is better.",
                         {{"work", -36},
                          {"4 threads a core", 16},
                          {"confined to one core", 20},
                          {"one core free", 13},
                          {"no core free", 12}});
    Figures slowdowns;
    for (const Workload &work :
         {product_workload({128, 128, 128}, plain(dtype)), product_workload({128, 1536, 384}, frozen(dtype)),
          product_workload({512, 512, 512}, plain(dtype)), product_workload({1, 2048, 2048}, frozen(dtype)),
          prelu_workload({4096, 256}, dtype)}) {
        if (!work.chosen(session.options))
            continue;
        Report::Row row{work.label};
        const auto measure = [&](const char *load, int count, int busy) {
            const BusyThreads others(busy);
            const auto [alone, together] = one_and_many(session, work, count, Timing::contended);
            slowdowns.add(together / alone, work.label + ", " + load);
            row.push_back(fixed(together / alone, 2));
        };
        measure("4 threads a core", 4 * cores, 0);
        {
            const OneCore confined;
            measure("confined to one core", threads, 0);
        }
        measure("one core free", threads, cores - 1);
        measure("no core free", threads, cores);
        session.report.row(row);
    }
    session.report.at_most("Time with more threads than free cores, beside one thread: highest", slowdowns.highest(),
                           1.5);
}

} // namespace bench
