// The C++ layer: lifetimes, exceptions, and that each function hands its arguments to the right export.
#include <autocast.hpp>

#include "check.h"
#include "safetensors.h"

#include <cmath>
#include <thread>
#include <type_traits>

using namespace autocast;

static_assert(!std::is_copy_constructible_v<Scope> && !std::is_copy_constructible_v<Weights>);
static_assert(std::is_nothrow_move_constructible_v<Tensor> && std::is_nothrow_move_constructible_v<Weights>);

static bool holds(const Tensor &tensor, const Shape &shape, const std::vector<float> &expected) {
    const std::vector<float> found = tensor.values();
    bool same = tensor.shape() == shape && found.size() == expected.size();
    for (size_t i = 0; same && i < found.size(); i++)
        same = std::fabs(found[i] - expected[i]) <= 1e-6f;
    return same;
}

template <class Call> static bool throws(ac_status status, const char *text, Call call) {
    try {
        call();
    } catch (const Error &error) {
        return error.status() == status && strstr(error.what(), text);
    }
    return false;
}

static Tensor square() { return Tensor::from_values({1, -2, 3, 4}, {2, 2}); }

static Tensor pair(float first, float second) { return Tensor::from_values({first, second}, {2}); }

static void scopes() {
    CHECK(throws(AC_ERR_SHAPE, "ac_softmax", [] {
        Scope outer(AC_BF16), inner(AC_F16);
        CHECK(Scope::depth() == 2 && Scope::dtype() == AC_F16);
        return softmax(square(), 5);
    }));
    CHECK(Scope::depth() == 0);

    Scope scope(AC_BF16);
    CHECK(throws(AC_ERR_ARGUMENT, "ac_autocast_enter", [] { Scope refused(AC_F64); }));
    CHECK(Scope::depth() == 1);
    Scope::use_table(AC_TABLE_CUDA);
    Scope::set_policy(AC_OP_RELU, AC_POLICY_LOWER_PRECISION);
    std::thread([saved = Scope::save()] {
        CHECK(Scope::depth() == 0);
        Scope entered(saved);
        CHECK(Scope::policy(AC_OP_SOFTMAX) == AC_POLICY_FP32 && relu(square()).dtype() == AC_BF16);
    }).join();
}

static void the_last_view_frees_the_tensor() {
    Tensor tensor = square();
    const ac_tensor descriptor = *tensor.get();
    Tensor column = tensor.select(1, 1);
    tensor = Tensor();
    CHECK(holds(column, {2}, {-2, 4}) && column.strides() == Shape{2});

    tensor = std::move(column);
    CHECK(tensor && !column && !column.get() && !column.data() && column.numel() == 0);
    tensor = Tensor();
    CHECK(throws(AC_ERR_ARGUMENT, "freed", [&] { return Tensor::from_call(ac_relu, &descriptor); }));
    CHECK(throws(AC_ERR_ARGUMENT, "ac_relu", [&] { return relu(tensor); }));
    CHECK(throws(AC_ERR_ARGUMENT, "ac_tensor_freeze", [&] { tensor.freeze(); }));
    CHECK(throws(AC_ERR_ARGUMENT, "ac_cat", [&] { return cat({square(), tensor}); }));
}

static void making_tensors() {
    float data[] = {1, 2, 3, 4};
    Tensor transposed = Tensor::wrap(data, AC_F32, {2, 2}, {1, 2});
    CHECK(transposed.data() == data && holds(transposed, {2, 2}, {1, 3, 2, 4}));
    CHECK(throws(AC_ERR_ARGUMENT, "1 strides for 2", [&] { return Tensor::wrap(data, AC_F32, {2, 2}, {1}); }));
    CHECK(throws(AC_ERR_SHAPE, "[2, 2]", [] { return Tensor::from_values({1, 2, 3}, {2, 2}); }));
    CHECK(holds(Tensor::zeros(AC_F16, {2}), {2}, {0, 0}) && holds(Tensor::from_values({}, {0, 2}), {0, 2}, {}));
    CHECK(holds(Tensor::from_dlpack(square().to_dlpack()), {2, 2}, {1, -2, 3, 4}));

    // The handle that freezing gives to wrapped memory is released like any other.
    const ac_tensor frozen = *transposed.freeze().get();
    CHECK(frozen.handle != 0 && holds(matmul(pair(1, 10), transposed), {2}, {21, 43}));
    transposed = Tensor();
    CHECK(throws(AC_ERR_ARGUMENT, "freed", [&] { return Tensor::from_call(ac_relu, &frozen); }));
}

static void views() {
    CHECK(holds(square().permute({1, 0}), {2, 2}, {1, 3, -2, 4}));
    CHECK(holds(square().reshape({-1}).slice(0, 1, 4, 2), {2}, {-2, 4}));
    CHECK(throws(AC_ERR_SHAPE, "ac_contiguous", [] { return square().permute({1, 0}).reshape({4}); }));
    CHECK(holds(contiguous(square().permute({1, 0})).reshape({4}), {4}, {1, 3, -2, 4}));
}

static void products() {
    const Tensor x = pair(1, 2).reshape({1, 2}), slope = pair(0.5f, 3), bias = pair(-1, 1);
    CHECK(holds(linear(x, square()), {1, 2}, {-3, 11}) && holds(linear(x, square(), bias), {1, 2}, {-4, 12}));
    CHECK(holds(linear_prelu(x, square(), bias, slope), {1, 2}, {-2, 12}));

    const Tensor image = x.reshape({1, 2, 1, 1}), filters = square().reshape({2, 2, 1, 1});
    ac_conv2d_params padded{};
    padded.extra_padding[1] = 1;
    CHECK(holds(conv2d(image, filters), {1, 2, 1, 1}, {-3, 11}));
    CHECK(holds(conv2d(image, filters, bias, padded), {1, 2, 1, 2}, {-4, -1, 12, 1}));
    CHECK(holds(conv2d_prelu(image, filters, bias, padded, slope), {1, 2, 1, 2}, {-2, -0.5f, 12, 1}));
}

static void elementwise() {
    const Tensor x = square(), slope = pair(0.5f, 3);
    CHECK(holds(prelu(x, slope), {2, 2}, {1, -6, 3, 4}) && holds(relu(x), {2, 2}, {1, 0, 3, 4}));
    CHECK(throws(AC_ERR_DTYPE, "ac_autocast_enter", [&] { return prelu(cast(x, AC_BF16), slope); }));
    const auto [grad_input, grad_weight] = prelu_backward(add(x, x), x, slope);
    CHECK(holds(grad_input, {2, 2}, {2, -12, 6, 8}) && holds(grad_weight, {2}, {0, 8}));
    CHECK(holds(mul(x, slope), {2, 2}, {0.5f, -6, 1.5f, 12}));
    CHECK(holds(gelu(pair(-1, 0)), {2}, {-0.15865525f, 0}) &&
          holds(gelu(pair(-1, 0), AC_GELU_TANH), {2}, {-0.158808f, 0}));
    CHECK(holds(cat({x, embedding(x, {1, 0})}, 1), {2, 4}, {1, -2, 3, 4, 3, 4, 1, -2}));
}

static void reductions() {
    const Tensor x = square(), weight = pair(4, 8), bias = pair(1, 0);
    ac_pool2d_params rows{};
    rows.kernel[0] = 1;
    rows.kernel[1] = 2;
    CHECK(holds(max_pool2d(x.reshape({1, 1, 2, 2}), rows), {1, 1, 2, 1}, {1, 4}));
    CHECK(holds(batch_norm(x, pair(1, 2), pair(3, 15), weight, bias, 1), {2, 2}, {1, -8, 5, 4}));
    CHECK(holds(layer_norm(pair(1, 7), 1, weight, bias, 7), {2}, {-2, 6}));
    CHECK(holds(softmax(pair(3, 3), 0), {2}, {0.5f, 0.5f}));
    CHECK(holds(mean(x), {}, {1.5f}) && holds(mean(x, {0}, true), {1, 2}, {2, 1}));
    CHECK(holds(mse_loss(weight, bias), {}, {36.5f}));
}

static void weights() {
    const char path[] = "wrapper.safetensors";
    write_safetensors(path, 0);
    {
        Weights first(path), second(path);
        second = std::move(first);
        CHECK(throws(AC_ERR_ARGUMENT, "ac_weights_get", [&] { return first.get("bias"); }));
        CHECK((second.names() == std::vector<std::string>{"bias", "empty", "steps", "weight"}));
        const Tensor bias = Weights(path).get("bias");
        CHECK(holds(bias, {2}, {1, -2}));
    }
    CHECK(remove(path) == 0);
    CHECK(throws(AC_ERR_IO, path, [&] { return Weights(path); }));
}

static void settings() {
    set_num_threads(3);
    CHECK(get_num_threads() == 3 && throws(AC_ERR_ARGUMENT, "-1", [] { set_num_threads(-1); }));
    set_reproducible(false);
    CHECK(strcmp(isa_name(), ac_isa_name()) == 0 && strcmp(version(), ac_version()) == 0);
}

int main() {
    scopes();
    the_last_view_frees_the_tensor();
    making_tensors();
    views();
    products();
    elementwise();
    reductions();
    weights();
    settings();
}
