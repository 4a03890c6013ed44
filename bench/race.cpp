#include "race.hpp"

#include "process.hpp"

#include <algorithm>
#include <stdexcept>

namespace bench {
namespace {

/// Long enough to hide the clock's cost, short enough to fit between interruptions.
constexpr double sample_seconds = 200e-6;
/// A call shorter than this gains from what the one before left in the caches, so a turn has at least two.
constexpr double cached_seconds = 10e-3;
/// A peer this many times slower than the fastest peer gets no more time than any other.
constexpr double far_behind = 4;
/// Fewer contestants than this get more rounds, so that one burst of other load cannot cover their whole race.
constexpr int smallest_field = 10;
/// Several of the scheduler's time slices.
constexpr double contended_turn_seconds = 20e-3;

void verify(const Contestant &c) {
    const std::string fault = c.check ? c.check->fault(c.result(), c.role == Contestant::Role::peer) : "";
    if (!fault.empty())
        throw std::runtime_error("wrong result: " + fault);
}

void get_ready(const Contestant &c) {
    if (c.prepare)
        c.prepare();
    if (c.check)
        c.check->spoil(c.result());
}

/// One contestant's samples.
class Lane {
  public:
    Lane(Contestant &contestant, Timing timing) : contestant(contestant), timing_(timing) {}

    Contestant &contestant;
    double spent = 0, best = HUGE_VAL;
    bool failed = false;

    void take_turn(double seconds) {
        if (timing_ != Timing::contended)
            wait_until_other_threads_rest();
        if (samples_.empty())
            run_checked(contestant); // compiles, packs and starts threads
        get_ready(contestant);
        const double start = now();
        int taken = 0;
        do
            sample();
        while (++taken < (best < cached_seconds ? 2 : 1) || now() - start < seconds);
        spent += now() - start;
        verify(contestant);
    }

    double estimate() {
        if (failed)
            return NAN;
        if (timing_ == Timing::contended)
            return total_seconds_ / total_calls_;
        std::sort(samples_.begin(), samples_.end());
        return samples_[samples_.size() / (timing_ == Timing::after_idle ? 2 : 10)];
    }

  private:
    void sample() {
        int64_t calls = std::max<int64_t>(1, static_cast<int64_t>(sample_seconds / best));
        if (timing_ == Timing::after_idle) {
            calls = 1;
            wait_until_other_threads_rest();
        }
        const auto clock = timing_ == Timing::steady_alone ? thread_cpu_seconds : now;
        const double start = clock();
        contestant.run(calls);
        const double elapsed = std::max(clock() - start, 1e-9);
        samples_.push_back(elapsed / calls);
        best = std::min(best, samples_.back());
        total_seconds_ += elapsed;
        total_calls_ += calls;
    }

    Timing timing_;
    std::vector<double> samples_;
    double total_seconds_ = 0, total_calls_ = 0;
};

} // namespace

void run_checked(const Contestant &contestant) {
    get_ready(contestant);
    contestant.run(1);
    verify(contestant);
}

void race(const std::string &label, Contestants &field, const Options &options, Report &report, Timing timing) {
    report.progress(label);
    const double turn = timing == Timing::contended ? std::max(options.turn, contended_turn_seconds) : options.turn;
    std::vector<Lane> lanes;
    for (Contestant &c : field)
        lanes.emplace_back(c, timing);

    double leader = HUGE_VAL;
    const bool steady = timing == Timing::steady || timing == Timing::steady_alone;
    const double earliest_end = now() + (steady ? smallest_field * options.rounds * turn : 0);
    for (int round = 0; round < options.rounds || now() < earliest_end; round++) {
        for (Lane &lane : lanes) {
            const Contestant &c = lane.contestant;
            const bool peer = c.role == Contestant::Role::peer;
            if (lane.failed || (peer && lane.best > far_behind * leader && lane.spent > turn * options.rounds))
                continue;
            try {
                lane.take_turn(turn);
                if (peer)
                    leader = std::min(leader, lane.best);
            } catch (const std::exception &error) {
                lane.failed = true;
                const std::string message = label + ", " + c.name + ": " + error.what();
                peer ? report.note("Left out: " + message) : report.fail(message);
            }
        }
    }
    for (Lane &lane : lanes) {
        lane.contestant.seconds = lane.estimate();
        if (options.verbose)
            report.print(format("    %-36s %-36s %12s", label.c_str(), lane.contestant.name.c_str(),
                                duration(lane.contestant.seconds).c_str()));
    }
}

const Contestant *fastest_peer(const Contestants &field, const std::function<bool(const Contestant &)> &accept) {
    const Contestant *best = nullptr;
    for (const Contestant &c : field)
        if (c.role == Contestant::Role::peer && c.seconds < (best ? best->seconds : HUGE_VAL) && accept(c))
            best = &c;
    return best;
}

double seconds_of(const Contestants &field, const std::string &name) {
    double best = NAN;
    for (const Contestant &c : field)
        if (c.name == name)
            best = std::fmin(best, c.seconds);
    return best;
}

} // namespace bench
