#include "problems.hpp"

#include <algorithm>
#include <cmath>

namespace bench {
namespace {

/// The result's shape when a square window slides over the planes of `input`.
Shape slid(const Shape &input, int64_t channels, Layer::Window window) {
    const auto size = [&](int64_t in) { return (in + 2 * window.padding - window.kernel) / window.stride + 1; };
    return {input[0], channels, size(input[2]), size(input[3])};
}

/// Calls visit(tap, value) for what the window of output element `at` covers in one channel, padding aside.
template <class Visit>
void each_in_window(const Operand &x, const Shape &at, int64_t channel, Layer::Window window, Visit visit) {
    const Shape &shape = x.shape();
    for (int64_t tap = 0; tap < window.kernel * window.kernel; tap++) {
        const int64_t row = at[2] * window.stride - window.padding + tap / window.kernel;
        const int64_t column = at[3] * window.stride - window.padding + tap % window.kernel;
        if (row >= 0 && row < shape[2] && column >= 0 && column < shape[3])
            visit(tap, x.at(((at[0] * shape[1] + channel) * shape[2] + row) * shape[3] + column));
    }
}

template <class Map> double mean_of(const Operand &x, int64_t first, int64_t count, Map map) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += map(x.at(first + i));
    return sum / count;
}

Layer::Window window_of(const Convolution::Geometry &g) { return {g.kernel, g.stride, g.padding}; }

Shape parameter_shape(Layer::Kind kind, const Shape &input) {
    return {kind == Layer::Kind::batch_norm ? input[1] : input.back()};
}

} // namespace

Product::Product(const Shape &size)
    : size(size), batch(size.size() == 4 ? size[0] : 1), m(size.end()[-3]), n(size.end()[-2]), k(size.back()),
      x(batched(m, k), 1), w(batched(n, k), 2), output_(allocate(batch * m * n * size_of(Dtype::f32))) {}

Shape Product::batched(int64_t rows, int64_t columns) const {
    return size.size() == 4 ? Shape{batch, rows, columns} : Shape{rows, columns};
}

View Product::output(Dtype dtype) const { return View::dense(output_, dtype, batched(m, n)); }

Check Product::check() const {
    return {batched(m, n), [this](int64_t position) {
                const int64_t x_row = position / n, w_row = x_row / m * n + position % n;
                DotProduct dot;
                for (int64_t i = 0; i < k; i++)
                    dot.add(x.at(x_row * k + i), w.at(w_row * k + i));
                return dot.expected();
            }};
}

Activation::Activation(const Shape &shape, Order order)
    : order(order), x(shape, 3, -4, 4, Operand::Values::fine), slope({shape[1]}, 4, -0.5, 0.5, Operand::Values::fine),
      output_(allocate(elements(shape) * size_of(Dtype::f32))) {}

Check Activation::check_cast(Dtype from) const {
    return {x.shape(), [&](int64_t position) { return Expected{round_to(from, x.at(position)), 0}; }};
}

Check Activation::check_prelu(Dtype from, Dtype scope) const {
    return {x.shape(), [&](int64_t position) {
                const double value = round_to(scope, round_to(from, x.at(position)));
                const double factor = round_to(scope, slope.at(unravel(x.shape(), position)[1]));
                return Expected{value > 0 ? value : round_to(Dtype::f32, factor * value), 0};
            }};
}

Convolution::Convolution(const Geometry &g)
    : geometry(g), x(g.input, 5), w({g.filters, g.input[1] / g.groups, g.kernel, g.kernel}, 6), bias({g.filters}, 7),
      output_shape(slid(g.input, g.filters, window_of(g))) {}

Check Convolution::check() const {
    return {output_shape, [this](int64_t position) {
                const Shape at = unravel(output_shape, position);
                const int64_t filter = at[1], depth = w.shape()[1], taps = geometry.kernel * geometry.kernel;
                const int64_t group = filter / (geometry.filters / geometry.groups);
                DotProduct dot;
                dot.add(bias.at(filter), 1);
                for (int64_t c = 0; c < depth; c++)
                    each_in_window(x, at, group * depth + c, window_of(geometry), [&](int64_t tap, double value) {
                        dot.add(value, w.at((filter * depth + c) * taps + tap));
                    });
                return dot.expected();
            }};
}

Layer::Layer(Kind kind, const Shape &shape, Order order, Window window)
    : kind(kind), order(order), window(window), x(shape, 8, -4, 4),
      other(kind == Kind::add ? shape : Shape{shape.back()}, 9), mean(parameter_shape(kind, shape), 10),
      variance(mean.shape(), 11, 0.5, 2), weight(mean.shape(), 12), bias(mean.shape(), 13) {}

Shape Layer::output_shape() const {
    const Shape &shape = x.shape();
    if (kind == Kind::max_pool)
        return slid(shape, shape[1], window);
    return kind == Kind::mean_pool ? Shape{shape[0], shape[1]} : shape;
}

double Layer::reference(int64_t position) const {
    const Shape at = unravel(output_shape(), position);
    const int64_t width = x.shape().back(), column = position % width, row_start = position - column;
    const double value = x.at(position);
    const auto identity = [](double v) { return v; };
    const auto normalise = [&](double centre, double spread, int64_t i) {
        return (value - centre) / std::sqrt(spread + eps) * weight.at(i) + bias.at(i);
    };
    switch (kind) {
    case Kind::batch_norm:
        return normalise(mean.at(at[1]), variance.at(at[1]), at[1]);
    case Kind::layer_norm: {
        const double centre = mean_of(x, row_start, width, identity);
        const double spread = mean_of(x, row_start, width, [&](double v) { return (v - centre) * (v - centre); });
        return normalise(centre, spread, column);
    }
    case Kind::softmax:
        return std::exp(value) / width / mean_of(x, row_start, width, [](double v) { return std::exp(v); });
    case Kind::gelu:
        return value / 2 * std::erfc(-value * M_SQRT1_2);
    case Kind::gelu_tanh:
        return value / 2 * (1 + std::tanh(std::sqrt(M_2_PI) * (value + 0.044715 * value * value * value)));
    case Kind::add:
    case Kind::add_row:
        return value + other.at(position % elements(other.shape()));
    case Kind::max_pool: {
        double most = -HUGE_VAL;
        each_in_window(x, at, at[1], window, [&](int64_t, double v) { most = std::max(most, v); });
        return most;
    }
    case Kind::mean_pool:
        break;
    }
    const int64_t plane = x.shape()[2] * width;
    return mean_of(x, position * plane, plane, identity);
}

Check Layer::check() const {
    return {output_shape(), [this](int64_t position) {
                const double value = reference(position);
                // The others subtract numbers near 1, which leaves an error that does not shrink with the result.
                const double floor = kind == Kind::softmax ? 0 : 1;
                return Expected{value, 32 * epsilon(Dtype::f32) * (std::abs(value) + floor)};
            }};
}

} // namespace bench
