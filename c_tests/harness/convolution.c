/* Conv2d, pooling, and the products with a fused PReLU. */
#include "tensors.h"

static float pixels[] = {1, 2, 3, 4, 5, 6, 7, 8, 9};

static void conv2d_parameters(void) {
    ac_tensor x = wrap(pixels, AC_F32, SHAPE(1, 1, 3, 3)), w = F32(SHAPE(1, 1, 2, 2), 1, 2, 3, 4);
    ac_tensor bias = F32(SHAPE(1), -50), y = {0};
    CHECK_OK(ac_conv2d(&x, &w, NULL, NULL, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 1, 2, 2), VALUES(37, 47, 67, 77));

    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_conv2d(&x, &w, &bias, &(ac_conv2d_params){.dilation = {2, 1}}, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 1, 1, 2), VALUES(8, 18));
    CHECK_OK(ac_conv2d(&x, &w, NULL, &(ac_conv2d_params){.stride = {2, 2}, .padding = {1, 1}}, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 1, 2, 2), VALUES(4, 18, 36, 77));
    CHECK_OK(ac_conv2d(&x, &w, NULL, &(ac_conv2d_params){.stride = {2, 2}, .extra_padding = {1, 1}}, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 1, 2, 2), VALUES(37, 21, 23, 9));
    CHECK_OK(ac_autocast_exit());

    CHECK_REFUSED(ac_conv2d(&y, &w, NULL, NULL, &y), AC_ERR_DTYPE, "bf16");
    CHECK_REFUSED(ac_conv2d(&x, &w, NULL, &(ac_conv2d_params){.reserved = {1}}, &y), AC_ERR_ARGUMENT, "reserved");
    CHECK_REFUSED(ac_conv2d(&x, &w, NULL, &(ac_conv2d_params){.stride = {-1, 1}}, &y), AC_ERR_ARGUMENT, "stride");
    CHECK_REFUSED(ac_conv2d(&w, &x, NULL, NULL, &y), AC_ERR_SHAPE, "input");
    ac_tensor_free(&y);
}

static void conv2d_channels(void) {
    ac_tensor x = wrap(pixels, AC_F32, SHAPE(1, 2, 1, 2)), y = {0};
    ac_tensor pointwise = F32(SHAPE(2, 2, 1, 1), 1, 10, -1, 0), depthwise = F32(SHAPE(2, 1, 1, 2), 1, 10, 2, 0);
    CHECK_OK(ac_conv2d(&x, &depthwise, NULL, &(ac_conv2d_params){.groups = 2}, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 2, 1, 1), VALUES(21, 6));
    CHECK_REFUSED(ac_conv2d(&x, &depthwise, NULL, NULL, &y), AC_ERR_SHAPE, "2 channel");

    CHECK_OK(ac_tensor_freeze(&pointwise));
    CHECK_OK(ac_conv2d(&x, &pointwise, NULL, NULL, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 2, 1, 2), VALUES(31, 42, -1, -2));

    /* Channels last in, channels last out. */
    CHECK_OK(ac_tensor_wrap(pixels, AC_F32, 4, (int64_t[]){1, 2, 1, 2}, (int64_t[]){4, 1, 4, 2}, &x));
    CHECK_OK(ac_conv2d(&x, &pointwise, NULL, NULL, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 2, 1, 2), VALUES(21, 43, -1, -3));
    CHECK(y.strides[1] == 1 && y.strides[3] == 2);
    ac_tensor_free(&pointwise);
    ac_tensor_free(&y);
}

/* In bf16 the sum -257 becomes -256 before the slope is applied, as it does between two calls: not -772, but -768. */
static void fused_prelu(void) {
    ac_tensor x = F32(SHAPE(1, 2), 256, 1), w = F32(SHAPE(2, 2), -1, -1, 0, 1), bias = F32(SHAPE(2), 0, 4);
    ac_tensor image = wrap(x.data, AC_F32, SHAPE(1, 2, 1, 1)), filters = wrap(w.data, AC_F32, SHAPE(2, 2, 1, 1));
    ac_tensor slope = F32(SHAPE(2), 3, 2), three = F32(SHAPE(3), 1, 1, 1), y = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_linear_prelu(&x, &w, &bias, &slope, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 2), VALUES(-768, 5));
    CHECK_OK(ac_conv2d_prelu(&image, &filters, &bias, NULL, &slope, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 2, 1, 1), VALUES(-768, 5));
    CHECK_OK(ac_autocast_exit());

    CHECK_REFUSED(ac_linear_prelu(&x, &w, NULL, &three, &y), AC_ERR_SHAPE, "slope");
    CHECK_REFUSED(ac_conv2d_prelu(&image, &filters, NULL, NULL, NULL, &y), AC_ERR_ARGUMENT, "slope");
    ac_tensor_free(&y);
}

static void max_pool2d(void) {
    ac_tensor x = cast(wrap(pixels, AC_F32, SHAPE(1, 1, 3, 3)), AC_F16), y = {0};
    CHECK_OK(ac_max_pool2d(&x, &(ac_pool2d_params){.kernel = {2, 2}}, &y));
    CHECK_TENSOR(&y, AC_F16, SHAPE(1, 1, 1, 1), VALUES(5));
    CHECK_OK(ac_max_pool2d(&x, &(ac_pool2d_params){.kernel = {2, 2}, .ceil_mode = 1}, &y));
    CHECK_TENSOR(&y, AC_F16, SHAPE(1, 1, 2, 2), VALUES(5, 6, 8, 9));
    CHECK_OK(ac_max_pool2d(&x, &(ac_pool2d_params){.kernel = {2, 2}, .padding = {1, 1}}, &y));
    CHECK_TENSOR(&y, AC_F16, SHAPE(1, 1, 2, 2), VALUES(1, 3, 7, 9));
    CHECK_REFUSED(ac_max_pool2d(&x, NULL, &y), AC_ERR_ARGUMENT, "params");
    CHECK_REFUSED(ac_max_pool2d(&x, &(ac_pool2d_params){.kernel = {4, 4}}, &y), AC_ERR_SHAPE, "input");
    ac_tensor_free(&x);
    ac_tensor_free(&y);
}

int main(void) {
    conv2d_parameters();
    conv2d_channels();
    fused_prelu();
    max_pool2d();
    return 0;
}
