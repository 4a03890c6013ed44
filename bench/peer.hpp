// Another library to race against. Those that need headers are plugins, so the benchmark builds and runs without them.
#pragma once

#include "contestant.hpp"
#include "problems.hpp"

namespace bench {

/// Each method adds the peer's ways of doing that work, on the threads that were last set.
class Peer {
  public:
    virtual ~Peer() = default;
    virtual std::string description() const = 0;
    virtual void set_threads(int threads) = 0;
    virtual void add_product(Contestants &, const Product &) {}
    virtual void add_prelu(Contestants &, const Activation &, Dtype /*from*/, Dtype /*scope*/) {}
    virtual void add_convolution(Contestants &, const Convolution &) {}
    virtual void add_layer(Contestants &, const Layer &) {}
};

/// These throw if the library is not installed.
std::unique_ptr<Peer> load_mkl();
std::unique_ptr<Peer> load_openblas();

} // namespace bench

/// A plugin's one export.
extern "C" __attribute__((visibility("default"))) bench::Peer *make_peer();
