// The cost of one call: a 32-element PReLU with an f32 slope, inside a scope.
#include "library.hpp"
#include "machine.hpp"
#include "process.hpp"
#include "session.hpp"

namespace bench {
namespace {

const Shape shape{4, 8};
constexpr Out both_outs[] = {Out::callers, Out::librarys};

std::string describe(Dtype dtype, Out out) {
    return name(dtype) + (out == Out::callers ? ", caller's out" : ", library's out");
}

/// Every thread calls at once, each with tensors of its own. A lock on the way would make this slower than one.
Contestant all_at_once(const std::vector<Activation> &activations, Dtype dtype, Out out) {
    Contestants callers;
    const int threads = static_cast<int>(activations.size());
    for (const Activation &activation : activations) {
        callers.push_back(library_prelu(activation, dtype, dtype, threads, out));
        run_checked(callers.back());
    }
    Contestant together = callers.back();
    together.name += ", all threads at once";
    together.run = [=](int64_t calls) { on_threads(threads, [&](int index) { callers[index].run(calls); }); };
    return together;
}

} // namespace

void measure_call_side_effects(Session &session) {
    constexpr int calls = 1000;
    Figures allocations, system_calls;
    for (Dtype dtype : session.options.dtypes)
        for (Out out : both_outs) {
            const Activation activation(shape, Order::row_major);
            const Contestant ours = library_prelu(activation, dtype, dtype, session.all_threads, out);
            const auto warm_up = [&] { ours.run(calls); };
            const auto work = [&] { ours.run(calls); };
            const auto count = [&] {
                run_checked(ours);
                warm_up();
                return allocations_during(work) / calls;
            };
            allocations.add(in_child(count), describe(dtype, out));
            system_calls.add(makes_system_call(warm_up, work), describe(dtype, out));
        }
    session.report.at_most("32-element PReLU: allocations in a call", allocations.highest(), 0);
    session.report.at_most("32-element PReLU: makes system calls (1 is yes)", system_calls.highest(), 0);
}

void measure_call(Session &session) {
    Report &report = session.report;
    report.table("A 32-element PReLU",
                 "Time of a call on 4 x 8 with an f32 slope, in a scope of the input's dtype. In the last column every "
                 "thread calls at once.",
                 {{"dtype", -20}, {"autocast", 9}, {"PyTorch", 9}, {"ratio", 6}, {"all at once", 11}});
    std::vector<Activation> activations;
    for (int i = 0; i < session.all_threads; i++)
        activations.emplace_back(shape, Order::row_major);
    const Activation &activation = activations[0];

    Figures ratios[2], contention;
    for (Dtype dtype : session.options.dtypes)
        for (Out out : both_outs) {
            const std::string label = describe(dtype, out);
            Contestants field{library_prelu(activation, dtype, dtype, session.all_threads, out),
                              all_at_once(activations, dtype, out)};
            session.add_peers(field, session.all_threads, activation.check_prelu(dtype, dtype),
                              [&](Peer &peer, Contestants &list) { peer.add_prelu(list, activation, dtype, dtype); });
            session.race(label, field, Timing::steady);
            const double ours = field[0].seconds, pytorch = seconds_of(field, "PyTorch prelu");
            report.row(
                {label, duration(ours), duration(pytorch), fixed(pytorch / ours, 1), duration(field[1].seconds)});
            ratios[dtype == Dtype::f32].add(pytorch / ours, label);
            contention.add(field[1].seconds / ours, label);
        }
    report.at_least("32-element PReLU in a 16-bit scope beside PyTorch: lowest", ratios[0].lowest(), 25);
    report.aside("32-element PReLU in f32 beside PyTorch with no autocast: lowest", ratios[1].lowest());
    report.aside("32-element PReLU, time when all threads call at once (a lock shows here)", contention.highest());
}

} // namespace bench
