// The machine's own limits.
#include "machine.hpp"
#include "session.hpp"

namespace bench {

void measure_machine(Session &session) {
    const Shape sizes = session.options.smoke ? Shape{800'000} : Shape{800'000, 8'000'000, 32'000'000, 200'000'000};
    session.report.table("The machine",
                         "Multiply-adds on the widest vectors, and vdpbf16ps if there is one, in GFLOP/s; then GB/s of "
                         "memory read, and of memory read plus written by memcpy.",
                         {{"limit", -20}, {"threads", 7}, {"speed", 8}});
    for (int threads : session.options.threads) {
        const auto row = [&](const std::string &limit, double per_second) {
            session.report.row({limit, std::to_string(threads), fixed(per_second / 1e9, 1)});
        };
        Contestants peaks;
        add_peak_probes(peaks, threads);
        session.race("peak", peaks, steady_on(threads));
        for (const Contestant &peak : peaks)
            row(peak.name, peak_probe_flops * threads / peak.seconds);

        for (int64_t bytes : sizes) {
            const std::string size = format(", %g MB", bytes / 1e6);
            const auto half = [&] { return View::dense(allocate(bytes / 2), Dtype::f32, {bytes / 8}); };
            Contestants field{copy_probe("memcpy", half(), half(), bytes / 2, threads)};
            add_read_probes(field, bytes, threads);
            session.race("bandwidth" + size, field, steady_on(threads));
            for (const char *name : {"read", "memcpy"})
                row(name + size, bytes / seconds_of(field, name));
        }
    }
}

} // namespace bench
