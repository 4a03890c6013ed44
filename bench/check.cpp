#include "check.hpp"

#include "report.hpp"

#include <cmath>
#include <random>

namespace bench {

Check::Check(Shape shape, const std::function<Expected(int64_t)> &reference) : shape_(std::move(shape)) {
    const int64_t count = elements(shape_);
    std::mt19937_64 random(count);
    for (int i = 0; i < 256; i++) {
        const int64_t position = i == 0 ? 0 : i == 1 ? count - 1 : static_cast<int64_t>(random() % count);
        expected_[position] = reference(position);
    }
    for (const auto &entry : expected_)
        typical_ += std::abs(entry.second.value) / expected_.size();
}

void Check::spoil(const View &result) const {
    if (result.data() && result.shape == shape_)
        for (const auto &entry : expected_)
            result.set_nan(entry.first);
}

std::string Check::fault(const View &result, bool lenient) const {
    if (result.shape != shape_)
        return "the result is " + name(result.shape) + ", not " + name(shape_);
    for (auto [position, expected] : expected_) {
        if (lenient)
            expected.error += 4 * epsilon(result.dtype) * (std::abs(expected.value) + typical_);
        const double found = result.get(position);
        if (!(found >= round_to(result.dtype, expected.value - expected.error) &&
              found <= round_to(result.dtype, expected.value + expected.error)))
            return format("element %lld is %.8g, not %.8g", static_cast<long long>(position), found, expected.value);
    }
    return "";
}

void DotProduct::add(double a, double b) {
    sum_ += a * b;
    magnitude_ += std::abs(a * b);
    count_++;
}

Expected DotProduct::expected() const { return {sum_, (count_ + 2) * epsilon(Dtype::f32) * magnitude_}; }

} // namespace bench
