#include "data.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

namespace bench {
namespace {

constexpr int palette_bits = 12;

/// An IEEE binary format, by the bits of its fraction and exponent.
struct Format {
    int fraction, exponent;
    int least_exponent() const { return 2 - (1 << (exponent - 1)); }
    /// The exponent that `value` is stored with; subnormals share the least.
    int exponent_of(double value) const { return std::max(std::ilogb(value), least_exponent()); }
};

Format format_of(Dtype dtype) {
    constexpr Format formats[] = {{7, 8}, {10, 5}, {23, 8}};
    return formats[static_cast<int>(dtype)];
}

uint32_t encode(Dtype dtype, double value) {
    const Format f = format_of(dtype);
    const int exponent = f.exponent_of(value);
    // The significand's leading one, and any carry out of it, add themselves to the exponent field.
    const auto significand = static_cast<uint32_t>(std::nearbyint(std::ldexp(std::abs(value), f.fraction - exponent)));
    const uint32_t magnitude = (static_cast<uint32_t>(exponent - f.least_exponent()) << f.fraction) + significand;
    return magnitude | static_cast<uint32_t>(std::signbit(value)) << (f.fraction + f.exponent);
}

/// Infinities come back as NaN: neither is ever a right answer.
double decode(Dtype dtype, uint32_t bits) {
    const Format f = format_of(dtype);
    const int all_ones = (1 << f.exponent) - 1, field = static_cast<int>(bits >> f.fraction) & all_ones;
    if (field == all_ones)
        return NAN;
    const uint32_t one = 1u << f.fraction, significand = (bits & (one - 1)) | (field ? one : 0);
    const double magnitude = std::ldexp(significand, f.least_exponent() + std::max(field - 1, 0) - f.fraction);
    return bits >> (f.fraction + f.exponent) ? -magnitude : magnitude;
}

/// The dimensions from the outermost in memory to the innermost.
std::vector<size_t> nesting(size_t rank, Order order) {
    std::vector<size_t> dims(rank);
    std::iota(dims.begin(), dims.end(), 0);
    if (order == Order::transposed)
        std::swap(dims[rank - 2], dims[rank - 1]);
    if (order == Order::channels_last)
        std::rotate(dims.begin() + 1, dims.begin() + 2, dims.end());
    return dims;
}

int64_t offset(const Shape &shape, const Shape &strides, int64_t position) {
    int64_t sum = 0;
    for (size_t d = shape.size(); d-- > 0; position /= shape[d])
        sum += position % shape[d] * strides[d];
    return sum;
}

char *address(const View &view, int64_t position) {
    return static_cast<char *>(view.data()) + offset(view.shape, view.strides, position) * size_of(view.dtype);
}

} // namespace

std::string name(Dtype dtype) { return dtype == Dtype::bf16 ? "bf16" : dtype == Dtype::f16 ? "f16" : "f32"; }
int64_t size_of(Dtype dtype) { return dtype == Dtype::f32 ? 4 : 2; }
double epsilon(Dtype dtype) { return std::ldexp(1, -format_of(dtype).fraction); }
double round_to(Dtype dtype, double value) { return decode(dtype, encode(dtype, value)); }

int64_t elements(const Shape &shape) {
    return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string name(const Shape &shape) {
    std::string text;
    for (int64_t size : shape)
        text += (text.empty() ? "" : "x") + std::to_string(size);
    return text;
}

Shape unravel(const Shape &shape, int64_t position) {
    Shape index(shape.size());
    for (size_t d = shape.size(); d-- > 0; position /= shape[d])
        index[d] = position % shape[d];
    return index;
}

Memory allocate(int64_t bytes) {
    const size_t size = (bytes + 63) / 64 * 64;
    Memory memory(std::aligned_alloc(64, size), std::free);
    if (!memory)
        throw std::bad_alloc();
    std::memset(memory.get(), 0xff, size);
    return memory;
}

View View::dense(Memory memory, Dtype dtype, const Shape &shape, Order order) {
    const auto dims = nesting(shape.size(), order);
    Shape strides(shape.size());
    int64_t stride = 1;
    for (auto d = dims.rbegin(); d != dims.rend(); stride *= shape[*d++])
        strides[*d] = stride;
    return {std::move(memory), dtype, shape, strides};
}

View View::transpose() const {
    View swapped = *this;
    std::swap(swapped.shape.end()[-2], swapped.shape.back());
    std::swap(swapped.strides.end()[-2], swapped.strides.back());
    return swapped;
}

double View::get(int64_t position) const {
    uint32_t bits = 0; // little-endian, as every supported CPU is
    std::memcpy(&bits, address(*this, position), size_of(dtype));
    return decode(dtype, bits);
}

void View::set_nan(int64_t position) const { std::memset(address(*this, position), 0xff, size_of(dtype)); }

Operand::Operand(Shape shape, uint32_t seed, double low, double high, Values values)
    : shape_(std::move(shape)), seed_(seed), palette_(1 << palette_bits) {
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> uniform(low, high);
    for (double &value : palette_) {
        value = round_to(Dtype::f32, uniform(random));
        if (values == Values::exact)
            value = round_to(Dtype::f16, round_to(Dtype::bf16, value));
    }
}

size_t Operand::pick(int64_t position) const {
    uint64_t mixed = (position + (uint64_t{seed_} << 40)) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return mixed >> (64 - palette_bits);
}

template <class Bits> void Operand::fill(const View &view, Order order) const {
    std::vector<Bits> encoded;
    for (double value : palette_)
        encoded.push_back(static_cast<Bits>(encode(view.dtype, value)));
    // Walk memory in order, keeping track of the row-major position.
    const Shape row_major = View::dense(nullptr, view.dtype, shape_).strides;
    Shape sizes, steps;
    for (size_t d : nesting(shape_.size(), order)) {
        sizes.push_back(shape_[d]);
        steps.push_back(row_major[d]);
    }
    const int64_t count = elements(shape_), run = order == Order::row_major ? count : sizes.back(), step = steps.back();
    auto *data = static_cast<Bits *>(view.data());
    for (int64_t start = 0; start < count; start += run) {
        const int64_t first = offset(sizes, steps, start);
        for (int64_t i = 0; i < run; i++)
            data[start + i] = encoded[pick(first + i * step)];
    }
}

View Operand::as(Dtype dtype, Order order) const {
    View &view = copies_[{dtype, order}];
    if (!view.memory) {
        view = View::dense(allocate(elements(shape_) * size_of(dtype)), dtype, shape_, order);
        dtype == Dtype::f32 ? fill<uint32_t>(view, order) : fill<uint16_t>(view, order);
    }
    return view;
}

} // namespace bench
