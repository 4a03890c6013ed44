// The torch.nn modules that the examples use. Each takes its parameters from a state dict, by the module's name.
// A result's memory goes back to the library with its last Tensor, and serves the next result, so a warm model asks the
// system for no more.
#pragma once

#include <autocast.hpp>

#include <string>

namespace nn {

using autocast::Tensor;
using autocast::Weights;

struct PReLU {
    Tensor weight;

    PReLU(const Weights &state, const std::string &name) : weight(state.get(name + ".weight")) {}
};

struct Linear {
    Tensor weight, bias;

    Linear(const Weights &state, const std::string &name)
        : weight(state.get(name + ".weight")), bias(state.get(name + ".bias")) {}
    /// From parameters that were computed, and so are not frozen yet.
    Linear(Tensor weight, Tensor bias) : weight(weight.freeze()), bias(bias.freeze()) {}

    Tensor operator()(const Tensor &x) const { return linear(x, weight, bias); }
    /// Both modules in one call.
    Tensor operator()(const Tensor &x, const PReLU &then) const { return linear_prelu(x, weight, bias, then.weight); }
};

/// `x.to(memory_format=torch.channels_last)`, as a frozen copy.
inline Tensor frozen_channels_last(const Tensor &x) {
    return contiguous(x.permute({0, 2, 3, 1})).freeze().permute({0, 3, 1, 2});
}

/// The weight is held channels-last, so the result is too, and the layers after it follow.
struct Conv2d {
    Tensor weight, bias;
    ac_conv2d_params params;

    Conv2d(const Weights &state, const std::string &name, const ac_conv2d_params &params = {})
        : weight(frozen_channels_last(state.get(name + ".weight"))), bias(state.get(name + ".bias")), params(params) {}

    Tensor operator()(const Tensor &x) const { return conv2d(x, weight, bias, params); }
    Tensor operator()(const Tensor &x, const PReLU &then) const {
        return conv2d_prelu(x, weight, bias, params, then.weight);
    }
};

struct MaxPool2d {
    ac_pool2d_params params{};

    MaxPool2d(int64_t kernel, int64_t stride, bool ceil_mode) {
        params.kernel[0] = params.kernel[1] = kernel;
        params.stride[0] = params.stride[1] = stride;
        params.ceil_mode = ceil_mode;
    }

    Tensor operator()(const Tensor &x) const { return max_pool2d(x, params); }
};

struct LayerNorm {
    Tensor weight, bias;
    double eps;

    LayerNorm(const Weights &state, const std::string &name, double eps)
        : weight(state.get(name + ".weight")), bias(state.get(name + ".bias")), eps(eps) {}

    Tensor operator()(const Tensor &x) const { return layer_norm(x, weight.ndim(), weight, bias, eps); }
};

} // namespace nn
