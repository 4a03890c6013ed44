// Compares a result with an f64 reference, at its first and last elements and a few hundred random ones.
#pragma once

#include "data.hpp"

#include <functional>

namespace bench {

/// The exact value of an element, and how far from it a result may be before its last rounding.
struct Expected {
    double value, error;
};

class Check {
  public:
    Check(Shape shape, const std::function<Expected(int64_t position)> &reference);
    /// Spoils the elements that will be compared, so that a result left by somebody else cannot pass.
    void spoil(const View &result) const;
    /// Empty if the result is right. `lenient` allows the extra roundings that peers make.
    std::string fault(const View &result, bool lenient) const;

  private:
    Shape shape_;
    std::map<int64_t, Expected> expected_;
    double typical_ = 0;
};

/// A sum of products, with the library's documented bound on its error.
class DotProduct {
  public:
    void add(double a, double b);
    Expected expected() const;

  private:
    double sum_ = 0, magnitude_ = 0;
    int64_t count_ = 0;
};

} // namespace bench
