#include "library.hpp"
#include "process.hpp"
#include "session.hpp"

#include <cstdio>
#include <stdexcept>

namespace bench {
namespace {

void run(Session &session) {
    const auto section = [&](const char *name, void (*measure)(Session &)) {
        if (session.options.sections.has(name))
            measure(session);
    };
    session.report.note("CPU: " + cpu_name() + ", " + on_threads_text(session.all_threads));
    session.report.note("Library: " + library_description());
    const double start = now(), others_before = others_cpu_seconds();
    section("memory", measure_memory);
    section("call", measure_call_side_effects);

    keep_freed_pages();
    session.load_peers();
    section("machine", measure_machine);
    section("products", measure_products);
    measure_elementwise(session); // "prelu" and "cast" share their races
    section("call", measure_call);
    section("scaling", measure_scaling);
    section("crowding", measure_crowding);
    section("growth", measure_growth);
    section("conv", measure_convolutions);
    section("layers", measure_layers);

    const double busy_cores = std::fmax(0, others_cpu_seconds() - others_before) / (now() - start);
    session.report.print("");
    session.report.note("Other processes kept " + fixed(busy_cores, 2) + " cores busy during the run" +
                        (busy_cores > 0.1 ? ", so figures on several threads are unreliable." : "."));
    session.report.summarise();
    if (!session.options.markdown.empty()) {
        write_file(session.options.markdown, session.report.markdown());
        session.report.print("The tables are in " + session.options.markdown + ".");
    }
}

} // namespace
} // namespace bench

int main(int argc, char **argv) {
    try {
        const int all_threads = ac_get_num_threads();
        bench::Session session(bench::parse_options({argv + 1, argv + argc}, all_threads), all_threads);
        if (session.options.help)
            std::fputs(bench::usage, stdout);
        else
            bench::run(session);
        return session.report.failed() ? 1 : 0;
    } catch (const std::invalid_argument &error) {
        std::fprintf(stderr, "autocast-bench: %s (see --help)\n", error.what());
        return 2;
    } catch (const std::exception &error) {
        std::fprintf(stderr, "autocast-bench: %s\n", error.what());
        return 1;
    }
}
