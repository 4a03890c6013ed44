// Time at ten times the size. The memory section does the same for scratch space.
#include "session.hpp"
#include "workload.hpp"

namespace bench {
namespace {

/// Ten times the work may take this much more than ten times as long, for the noise in timing long calls.
constexpr double allowance = 1.1;

std::vector<std::pair<Workload, Workload>> steps(const Options &options) {
    const Dtype dtype = options.dtypes[0];
    std::vector<std::pair<Workload, Workload>> list;
    const auto add = [&](Shape size, Terms terms, const std::vector<size_t> &dims) {
        for (size_t dim : dims) {
            Shape larger = size;
            larger[dim] *= 10;
            list.emplace_back(product_workload(size, terms), product_workload(larger, terms));
        }
    };
    add({64, 64, 64}, plain(dtype), {0, 1, 2});
    add({128, 1536, 384}, frozen(dtype), {0, 1, 2});
    add({1024, 1024, 1024}, plain(dtype), {0, 1, 2});
    add({8, 4096, 4096}, frozen(dtype), {2});
    list.emplace_back(prelu_workload({128, 64, 56, 56}, dtype), prelu_workload({1280, 64, 56, 56}, dtype));
    return list;
}

} // namespace

void measure_growth(Session &session) {
    const int threads = session.options.threads[0];
    session.report.table("Ten times the size, " + on_threads_text(threads), "Ten times the work, by its time.",
                         {{"work", -36}, {"time", 9}, {"larger", -36}, {"time", 9}, {"factor", 6}});
    Figures factors;
    for (const auto &[small, large] : steps(session.options)) {
        if (!small.chosen(session.options))
            continue;
        Contestants field{small.contestant(threads, Out::callers), large.contestant(threads, Out::callers)};
        session.race(large.label, field, steady_on(threads));
        const double factor = field[1].seconds / field[0].seconds;
        factors.add(factor, large.label);
        session.report.row(
            {small.label, duration(field[0].seconds), large.label, duration(field[1].seconds), fixed(factor, 1)});
    }
    session.report.at_most("Time for ten times the work (10, plus timing noise): highest", factors.highest(),
                           10 * allowance);
}

} // namespace bench
