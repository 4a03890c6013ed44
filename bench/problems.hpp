// What is timed: the operands of each kind of work, and its reference. A problem outlives its contestants.
#pragma once

#include "check.hpp"

namespace bench {

/// x[M, K] * w[N, K]^T, with a leading batch dimension on both if `size` has four numbers.
struct Product {
    /// MxNxK or BxMxNxK.
    explicit Product(const Shape &size);

    Shape size;
    int64_t batch, m, n, k;
    Operand x, w;

    double flops() const { return 2.0 * elements(size); }
    /// One buffer serves every contestant, so that none is luckier with its addresses.
    View output(Dtype dtype) const;
    Check check() const;

  private:
    Shape batched(int64_t rows, int64_t columns) const;
    Memory output_;
};

/// An activation [N, C, ...] that is cast, or goes through a PReLU with an f32 slope for each channel.
struct Activation {
    Activation(const Shape &shape, Order order);

    Order order;
    Operand x, slope;

    View input(Dtype dtype) const { return x.as(dtype, order); }
    View output(Dtype dtype) const { return View::dense(output_, dtype, x.shape(), order); }
    Check check_cast(Dtype from) const;
    Check check_prelu(Dtype from, Dtype scope) const;

  private:
    Memory output_;
};

/// A square convolution with a bias.
struct Convolution {
    struct Geometry {
        Shape input;
        int64_t filters, kernel, stride, padding, groups;
    };
    explicit Convolution(const Geometry &geometry);

    Geometry geometry;
    Operand x, w, bias;
    Shape output_shape;

    Check check() const;
};

/// One of the operations between a network's products. Softmax and layer norm work along the last dimension.
struct Layer {
    enum class Kind { batch_norm, layer_norm, softmax, gelu, gelu_tanh, add, add_row, max_pool, mean_pool };
    struct Window {
        int64_t kernel, stride, padding;
    };
    static constexpr double eps = 1e-5;

    Layer(Kind kind, const Shape &shape, Order order, Window window);

    Kind kind;
    Order order;
    Window window;
    Operand x;
    /// The second term of a sum, or a norm's f32 parameters.
    Operand other, mean, variance, weight, bias;

    View other_as(Dtype dtype) const { return other.as(dtype, kind == Kind::add ? order : Order::row_major); }
    Shape output_shape() const;
    Check check() const;

  private:
    double reference(int64_t position) const;
};

} // namespace bench
