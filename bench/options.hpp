// The command line.
#pragma once

#include "data.hpp"

namespace bench {

/// A list of words from the command line. An empty one lets everything through.
struct Filter {
    std::vector<std::string> words;

    bool has(const std::string &word) const;
    bool has_part_of(const std::string &label) const;
};

struct Options {
    Filter sections, shapes, modes, peers;
    std::vector<Dtype> dtypes;
    std::vector<int> threads;
    /// Products to time in place of the built-in ones.
    std::vector<Shape> products;
    int rounds = 7;
    /// Seconds that a contestant runs in each round.
    double turn = 3e-3;
    bool smoke = false, verbose = false, help = false;
    std::string markdown, chart;
};

extern const char *const usage;

/// Throws std::invalid_argument, naming what is wrong.
Options parse_options(const std::vector<std::string> &arguments, int all_threads);

} // namespace bench
