// What the examples' programs share: the command line, the clock and the report of a failure.
#pragma once

#include <autocast.hpp>

#include <chrono>
#include <cstdio>
#include <string>
#include <vector>

namespace program {

struct Arguments {
    std::string precision = "bf16";
    std::vector<std::string> operands;

    /// What to open a scope with. The weights are f32, so f32 needs no autocast.
    ac_dtype scope() const {
        if (precision == "bf16")
            return AC_BF16;
        if (precision == "f16")
            return AC_F16;
        if (precision == "f32")
            return AC_DTYPE_NONE;
        throw std::invalid_argument("the precision is bf16, f16 or f32 (autocast off), not '" + precision + "'");
    }
};

class Stopwatch {
  public:
    /// Such as "41.2 ms in bf16 (avx2 kernels, 2 threads)".
    std::string report(const Arguments &arguments) const {
        const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start_;
        const int threads = autocast::get_num_threads();
        char text[100];
        std::snprintf(text, sizeof text, "%.1f ms in %s (%s kernels, %d thread%s)", elapsed.count(),
                      arguments.precision.c_str(), autocast::isa_name(), threads, threads == 1 ? "" : "s");
        return text;
    }

  private:
    std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// The body of `main` for a program that takes `[--precision P]` and `count` operands.
inline int run(int argc, char **argv, const char *operands, size_t count, void (*body)(const Arguments &)) try {
    Arguments arguments;
    bool understood = true;
    for (int i = 1; i < argc; i++) {
        const std::string word = argv[i];
        if (word == "--precision" && i + 1 < argc)
            arguments.precision = argv[++i];
        else if (word.rfind("--", 0) == 0)
            understood = false;
        else
            arguments.operands.push_back(word);
    }
    if (!understood || arguments.operands.size() != count) {
        std::fprintf(stderr, "Usage: %s [--precision bf16|f16|f32] %s\n", argv[0], operands);
        return 2;
    }
    body(arguments);
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
}

} // namespace program
