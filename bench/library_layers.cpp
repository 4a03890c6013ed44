// The library's contestants in convolutions and the layers between them. As PyTorch does, they allocate results.
#include "library.hpp"

namespace bench {

Contestant library_convolution(const Convolution &convolution, Dtype dtype, Order order, int threads) {
    const Tensor x(convolution.x.as(dtype, order)), w(convolution.w.as(dtype), true), bias(convolution.bias.as(dtype));
    const Tensor y;
    ac_conv2d_params params{};
    params.stride[0] = params.stride[1] = convolution.geometry.stride;
    params.padding[0] = params.padding[1] = convolution.geometry.padding;
    params.groups = convolution.geometry.groups;
    const auto call = [=] { return ac_conv2d(x.get(), w.get(), bias.get(), &params, y.get()); };
    Contestant made = library_contestant("autocast " + name(dtype) + " " + channels_place(order), looped_in({}, call),
                                         y, convolution.check(), threads);
    made.terms = {dtype, dtype, order, true};
    return made;
}

Contestant library_layer(const Layer &layer, Dtype dtype, int threads) {
    const Tensor x(layer.x.as(dtype, layer.order)), other(layer.other_as(dtype)), y;
    const Tensor mean(layer.mean.as(Dtype::f32)), variance(layer.variance.as(Dtype::f32));
    const Tensor weight(layer.weight.as(Dtype::f32)), bias(layer.bias.as(Dtype::f32));
    ac_pool2d_params pool{};
    pool.kernel[0] = pool.kernel[1] = layer.window.kernel;
    pool.stride[0] = pool.stride[1] = layer.window.stride;
    pool.padding[0] = pool.padding[1] = layer.window.padding;

    const auto call = [=, kind = layer.kind] {
        switch (kind) {
        case Layer::Kind::batch_norm:
            return ac_batch_norm(x.get(), mean.get(), variance.get(), weight.get(), bias.get(), Layer::eps, y.get());
        case Layer::Kind::layer_norm:
            return ac_layer_norm(x.get(), 1, weight.get(), bias.get(), Layer::eps, y.get());
        case Layer::Kind::softmax:
            return ac_softmax(x.get(), -1, y.get());
        case Layer::Kind::gelu:
            return ac_gelu(x.get(), AC_GELU_ERF, y.get());
        case Layer::Kind::gelu_tanh:
            return ac_gelu(x.get(), AC_GELU_TANH, y.get());
        case Layer::Kind::add:
        case Layer::Kind::add_row:
            return ac_add(x.get(), other.get(), y.get());
        case Layer::Kind::max_pool:
            return ac_max_pool2d(x.get(), &pool, y.get());
        case Layer::Kind::mean_pool:
            break;
        }
        const int32_t plane[] = {2, 3};
        return ac_mean(x.get(), plane, 2, 0, y.get());
    };
    Contestant made = library_contestant("autocast " + name(dtype), looped_in({}, call), y, layer.check(), threads);
    made.terms = {dtype, dtype, layer.order, false};
    return made;
}

} // namespace bench
