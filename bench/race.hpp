// Times contestants against each other in short interleaved turns, and checks the result of every turn.
#pragma once

#include "contestant.hpp"
#include "options.hpp"
#include "report.hpp"

namespace bench {

enum class Timing {
    /// Back-to-back calls; the first decile of the samples, which other load on the machine hardly moves.
    steady,
    /// The same for work that stays on the calling thread, by its CPU time, which leaves out other processes' turns.
    steady_alone,
    /// Single calls that find the worker threads asleep; the median.
    after_idle,
    /// Long turns; the mean, so that stalls count. Does not wait for other threads to rest.
    contended,
};

inline Timing steady_on(int threads) { return threads == 1 ? Timing::steady_alone : Timing::steady; }

/// Sets each contestant's `seconds`. A wrong result or an error is reported, and leaves NaN there.
void race(const std::string &label, Contestants &field, const Options &options, Report &report,
          Timing timing = Timing::steady);

/// Runs a contestant once, untimed, and throws if its result is wrong.
void run_checked(const Contestant &contestant);

/// The fastest peer whose terms are accepted, or NULL.
const Contestant *fastest_peer(const Contestants &field, const std::function<bool(const Contestant &)> &accept);

/// The best time of anybody with that name, or NaN.
double seconds_of(const Contestants &field, const std::string &name);

} // namespace bench
