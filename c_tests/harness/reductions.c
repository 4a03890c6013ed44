/* The norms, softmax, mean and the loss. */
#include "tensors.h"

static void batch_norm(void) {
    ac_tensor x = cast(F32(SHAPE(2, 2), 3, 18, -1, 6), AC_BF16), y = {0};
    ac_tensor mean = F32(SHAPE(2), 1, 10), variance = F32(SHAPE(2), 3, 15), three = F32(SHAPE(3), 1, 1, 1);
    ac_tensor weight = F32(SHAPE(2), 2, -1), bias = F32(SHAPE(2), 0.5f, 7);
    CHECK_OK(ac_batch_norm(&x, &mean, &variance, NULL, NULL, 1, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(2, 2), VALUES(1, 2, -1, -1));
    CHECK_OK(ac_batch_norm(&x, &mean, &variance, &weight, &bias, 1, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(2, 2), VALUES(2.5, 5, -1.5, 8));
    CHECK_REFUSED(ac_batch_norm(&x, &three, &variance, NULL, NULL, 1, &y), AC_ERR_SHAPE, "mean");
    CHECK_REFUSED(ac_batch_norm(&x, &mean, NULL, NULL, NULL, 1, &y), AC_ERR_ARGUMENT, "variance");
    ac_tensor_free(&x);
    ac_tensor_free(&y);
}

/* Both rows have a variance of 9. The CUDA table lifts layer norm to f32, and the CPU table does not. */
static void layer_norm(ac_table table, ac_dtype expected) {
    ac_tensor x = cast(F32(SHAPE(2, 2), 1, 7, 10, 4), AC_F16), y = {0};
    ac_tensor weight = F32(SHAPE(2), 4, 8), bias = F32(SHAPE(2), 1, 0);
    CHECK_OK(ac_autocast_enter(AC_F16));
    CHECK_OK(ac_autocast_use_table(table));
    CHECK_OK(ac_layer_norm(&x, 1, &weight, &bias, 7, &y));
    CHECK_NEAR(&y, expected, SHAPE(2, 2), VALUES(-2, 6, 4, -6), 1e-6);
    CHECK_OK(ac_layer_norm(&x, 2, NULL, NULL, 4.75, &y));
    CHECK_NEAR(&y, expected, SHAPE(2, 2), VALUES(-1.125, 0.375, 1.125, -0.375), 1e-6);
    CHECK_REFUSED(ac_layer_norm(&x, 2, &weight, NULL, 7, &y), AC_ERR_SHAPE, "weight");
    CHECK_OK(ac_autocast_exit());
    ac_tensor_free(&x);
    ac_tensor_free(&y);
}

static void softmax(void) {
    ac_tensor x = F32(SHAPE(2, 2), 1000, 1001, 1000, 0), y = {0};
    CHECK_OK(ac_softmax(&x, -1, &y));
    CHECK_NEAR(&y, AC_F32, SHAPE(2, 2), VALUES(0.26894142, 0.73105858, 1, 0), 1e-6);
    CHECK_OK(ac_softmax(&x, 0, &y));
    CHECK_NEAR(&y, AC_F32, SHAPE(2, 2), VALUES(0.5, 1, 0.5, 0), 1e-6);
    CHECK_REFUSED(ac_softmax(&x, 2, &y), AC_ERR_SHAPE, "dim");
    ac_tensor_free(&y);
}

static void mean(void) {
    ac_tensor x = F32(SHAPE(2, 2), 1, 2, 4, 9), y = {0};
    CHECK_OK(ac_mean(&x, NULL, 0, 0, &y));
    CHECK_TENSOR(&y, AC_F32, SCALAR, VALUES(4));
    CHECK_OK(ac_mean(&x, (int32_t[]){0}, 1, 0, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2), VALUES(2.5, 5.5));
    CHECK_OK(ac_mean(&x, (int32_t[]){-1}, 1, 1, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 1), VALUES(1.5, 6.5));
    CHECK_REFUSED(ac_mean(&x, (int32_t[]){-3}, 1, 0, &y), AC_ERR_SHAPE, "-3");
    CHECK_REFUSED(ac_mean(&x, NULL, 1, 0, &y), AC_ERR_ARGUMENT, "dims");
    ac_tensor_free(&y);
}

static void a_scope_lifts_the_loss_to_f32(void) {
    ac_tensor x = cast(F32(SHAPE(2), 20, 1), AC_BF16), target = cast(F32(SHAPE(2), -3, 1), AC_BF16), y = {0};
    ac_tensor three = F32(SHAPE(3), 1, 2, 3);
    CHECK_OK(ac_mse_loss(&x, &target, &y));
    CHECK_TENSOR(&y, AC_BF16, SCALAR, VALUES(264));
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_mse_loss(&x, &target, &y));
    CHECK_TENSOR(&y, AC_F32, SCALAR, VALUES(264.5));
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_mse_loss(&x, &three, &y), AC_ERR_SHAPE, "target");
    ac_tensor_free(&x);
    ac_tensor_free(&target);
    ac_tensor_free(&y);
}

int main(void) {
    batch_norm();
    layer_norm(AC_TABLE_CPU, AC_F16);
    layer_norm(AC_TABLE_CUDA, AC_F32);
    softmax();
    mean();
    a_scope_lifts_the_loss_to_f32();
    return 0;
}
