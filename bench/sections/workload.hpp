// Work for the sections that compare the library with itself.
#pragma once

#include "library.hpp"
#include "options.hpp"

namespace bench {

struct Workload {
    std::string label;
    /// Multiply-adds, or elements.
    int64_t size;
    /// Makes the operands at the first call. The contestant keeps them alive.
    std::function<Contestant(int threads, Out out)> contestant;

    bool chosen(const Options &options) const {
        return options.shapes.has_part_of(label) && !(options.smoke && size > 3'000'000);
    }
};

Workload product_workload(const Shape &size, Terms terms);
/// From f32 in a scope of `dtype`.
Workload prelu_workload(const Shape &shape, Dtype dtype);

} // namespace bench
