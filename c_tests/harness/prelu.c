/* PReLU and its gradients. */
#include "tensors.h"

static void the_channel_is_dimension_one(void) {
    ac_tensor x = F32(SHAPE(2, 2, 2), -4, 4, -4, 0, 8, -8, 8, -8), y = {0};
    ac_tensor each = F32(SHAPE(2), 0.5f, -0.25f), shared = F32(SHAPE(1), 2), three = F32(SHAPE(3), 1, 2, 3);
    CHECK_OK(ac_prelu(&x, &each, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 2, 2), VALUES(-2, 4, 1, 0, 8, -4, 8, 2));
    CHECK_OK(ac_prelu(&x, &shared, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 2, 2), VALUES(-8, 4, -8, 0, 8, -16, 8, -16));
    CHECK_REFUSED(ac_prelu(&x, &three, &y), AC_ERR_SHAPE, "weight");
    CHECK_REFUSED(ac_prelu(&x, NULL, &y), AC_ERR_ARGUMENT, "weight");
    ac_tensor_free(&y);
}

static void a_product_meets_an_f32_weight(ac_dtype dtype) {
    ac_tensor x = F32(SHAPE(1, 2), 1, -2), w = F32(SHAPE(2, 2), 1, 5, 2, 1), slope = F32(SHAPE(2), 0.5f, 0.5f);
    ac_tensor product = {0}, y = {0};
    CHECK_OK(ac_autocast_enter(dtype));
    CHECK_OK(ac_matmul(&x, &w, &product));
    CHECK_OK(ac_prelu(&product, &slope, &y));
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_prelu(&product, &slope, &y), AC_ERR_DTYPE, "ac_autocast_enter");
    CHECK_TENSOR(&y, dtype, SHAPE(1, 2), VALUES(-1.5, 3));
    ac_tensor_free(&product);
    ac_tensor_free(&y);
}

static void a_scope_never_casts_f64(void) {
    ac_tensor x = wrap((double[]){-1}, AC_F64, SHAPE(1)), y = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_REFUSED(ac_prelu(&x, &x, &y), AC_ERR_DTYPE, "f64");
    CHECK_OK(ac_autocast_exit());
}

static void gradients(void) {
    ac_tensor x = cast(F32(SHAPE(2, 2), -256, 2, -1, -3), AC_BF16), g = F32(SHAPE(2, 2), 1, 2, 1, 4);
    ac_tensor w = F32(SHAPE(2), 0.5f, 0.25f), grad_x = {0}, grad_w = {0};
    CHECK_REFUSED(ac_prelu_backward(&g, &x, &w, &grad_x, &grad_w), AC_ERR_DTYPE, "bf16");

    /* Each has its own tensor's dtype, so the weight's keeps -257, which bf16 cannot hold. */
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_prelu_backward(&g, &x, &w, &grad_x, &grad_w));
    CHECK_TENSOR(&grad_x, AC_BF16, SHAPE(2, 2), VALUES(0.5, 2, 0.5, 1));
    CHECK_TENSOR(&grad_w, AC_F32, SHAPE(2), VALUES(-257, -12));

    g = F32(SHAPE(2, 2), 2, 2, 2, 2);
    CHECK_OK(ac_prelu_backward(&g, &x, &w, &grad_x, NULL));
    CHECK_TENSOR(&grad_x, AC_BF16, SHAPE(2, 2), VALUES(1, 2, 1, 0.5));
    CHECK_OK(ac_prelu_backward(&g, &x, &w, NULL, &grad_w));
    CHECK_TENSOR(&grad_w, AC_F32, SHAPE(2), VALUES(-514, -6));
    CHECK_REFUSED(ac_prelu_backward(&w, &x, &w, &grad_x, &grad_w), AC_ERR_SHAPE, "grad_output");
    CHECK_OK(ac_autocast_exit());
    ac_tensor_free(&x);
    ac_tensor_free(&grad_x);
    ac_tensor_free(&grad_w);
}

int main(void) {
    the_channel_is_dimension_one();
    a_product_meets_an_f32_weight(AC_BF16);
    a_product_meets_an_f32_weight(AC_F16);
    a_scope_never_casts_f64();
    gradients();
    return 0;
}
