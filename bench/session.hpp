// What the sections of one run share: the options, the report and the peers.
#pragma once

#include "peer.hpp"
#include "race.hpp"

namespace bench {

class Session {
  public:
    Session(Options options, int all_threads) : options(std::move(options)), all_threads(all_threads) {}

    const Options options;
    /// The library's default.
    const int all_threads;
    Report report;

    /// Loads those that the chosen sections use, and names the ones that are missing.
    void load_peers();
    /// Gathers the peers' contestants with `add`, and has them all checked by `check`.
    void add_peers(Contestants &field, int threads, Check check, const std::function<void(Peer &, Contestants &)> &add);
    void race(const std::string &label, Contestants &field, Timing timing) {
        bench::race(label, field, options, report, timing);
    }

  private:
    std::vector<std::unique_ptr<Peer>> peers_;
};

/// In the order that they run. The first two fork, so they come before any thread is started or peer is loaded.
void measure_memory(Session &session);
void measure_call_side_effects(Session &session);
void measure_machine(Session &session);
void measure_products(Session &session);
void measure_elementwise(Session &session);
void measure_call(Session &session);
void measure_scaling(Session &session);
void measure_crowding(Session &session);
void measure_growth(Session &session);
void measure_convolutions(Session &session);
void measure_layers(Session &session);

} // namespace bench
