// The numbers that every contestant works on, in each dtype and order of dimensions.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace bench {

/// In order of precision.
enum class Dtype { bf16, f16, f32 };
constexpr std::array<Dtype, 3> all_dtypes{Dtype::bf16, Dtype::f16, Dtype::f32};

std::string name(Dtype dtype);
int64_t size_of(Dtype dtype);
/// The distance from 1 to the next value.
double epsilon(Dtype dtype);
/// Rounds to nearest even. Nothing here is large enough to overflow.
double round_to(Dtype dtype, double value);

using Shape = std::vector<int64_t>;
int64_t elements(const Shape &shape);
std::string name(const Shape &shape);
/// The index in each dimension of the element that is number `position` in row-major order.
Shape unravel(const Shape &shape, int64_t position);

/// `transposed` swaps the last two dimensions in memory; `channels_last` moves dimension 1 to the end.
enum class Order { row_major, transposed, channels_last };

/// Memory that starts on a cache line, and whose pages are all mapped.
using Memory = std::shared_ptr<void>;
Memory allocate(int64_t bytes);

struct View {
    Memory memory;
    Dtype dtype = Dtype::f32;
    Shape shape, strides;

    static View dense(Memory memory, Dtype dtype, const Shape &shape, Order order = Order::row_major);
    void *data() const { return memory.get(); }
    /// The same elements with the last two dimensions swapped.
    View transpose() const;
    /// Positions count in row-major order, whatever the strides.
    double get(int64_t position) const;
    void set_nan(int64_t position) const;
};

/// A tensor of random values, which are a function of the position so that a reference needs no copy of them.
class Operand {
  public:
    /// `exact` values are the same in every dtype; `fine` ones use all of f32's bits, so casts must round them.
    enum class Values { exact, fine };

    Operand(Shape shape, uint32_t seed, double low = -1, double high = 1, Values values = Values::exact);
    const Shape &shape() const { return shape_; }
    double at(int64_t position) const { return palette_[pick(position)]; }
    /// Made on first use, and shared by everybody who asks for the same.
    View as(Dtype dtype, Order order = Order::row_major) const;

  private:
    size_t pick(int64_t position) const;
    template <class Bits> void fill(const View &view, Order order) const;

    Shape shape_;
    uint32_t seed_;
    std::vector<double> palette_;
    mutable std::map<std::pair<Dtype, Order>, View> copies_;
};

} // namespace bench
