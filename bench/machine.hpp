// Probes of the machine's own limits. They race beside the kernels, so both see the same clock speed and load.
#pragma once

#include "contestant.hpp"

namespace bench {

/// Each call of a peak probe does this many floating-point operations on each thread.
constexpr double peak_probe_flops = 3 << 22;

/// "FMA peak", on the CPU's widest vectors.
Contestant fma_probe(int threads);
/// That, and "bf16 peak" where the CPU has vdpbf16ps.
void add_peak_probes(Contestants &field, int threads);
/// Several ways to read `bytes` once, all named "read".
void add_read_probes(Contestants &field, int64_t bytes, int threads);
/// memcpy, with an equal part for each thread.
Contestant copy_probe(const std::string &name, const View &from, const View &to, int64_t bytes, int threads);

/// Calls part(index) on so many threads at once.
void on_threads(int threads, const std::function<void(int index)> &part);

} // namespace bench
