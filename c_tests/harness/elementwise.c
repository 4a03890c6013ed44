/* Add, mul, the activations, cat and embedding. */
#include "tensors.h"

static void broadcasting(void) {
    ac_tensor column = F32(SHAPE(2, 1), 10, -20), row = F32(SHAPE(3), 1, 2, 3), pair = F32(SHAPE(2), 1, 2), y = {0};
    CHECK_OK(ac_add(&column, &row, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 3), VALUES(11, 12, 13, -19, -18, -17));
    CHECK_OK(ac_mul(&column, &row, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 3), VALUES(10, 20, 30, -20, -40, -60));
    CHECK_REFUSED(ac_add(&row, &pair, &y), AC_ERR_SHAPE, "[3]");
    CHECK_REFUSED(ac_mul(&row, NULL, &y), AC_ERR_ARGUMENT, "NULL");
    ac_tensor_free(&y);
}

static void the_widest_dtype_but_for_scalars(void) {
    ac_tensor x = cast(F32(SHAPE(1), 3), AC_BF16), vector = F32(SHAPE(1), 257), scalar = F32(SCALAR, 257), y = {0};
    CHECK_OK(ac_mul(&x, &vector, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1), VALUES(771));
    CHECK_OK(ac_mul(&x, &scalar, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1), VALUES(772)); /* 768 if the scalar were rounded first */
    ac_tensor_free(&x);
    ac_tensor_free(&y);
}

static void activations(void) {
    ac_tensor x = F32(SHAPE(3), -1, 0, 2), wide = wrap((double[]){1}, AC_F64, SHAPE(1)), y = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_relu(&x, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(3), VALUES(0, 0, 2));
    CHECK_OK(ac_gelu(&x, AC_GELU_ERF, &y));
    CHECK_NEAR(&y, AC_F32, SHAPE(3), VALUES(-0.15865525, 0, 1.95449974), 1e-6);
    CHECK_OK(ac_gelu(&x, AC_GELU_TANH, &y));
    CHECK_NEAR(&y, AC_F32, SHAPE(3), VALUES(-0.15880801, 0, 1.95459769), 1e-6);
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_gelu(&x, 2, &y), AC_ERR_ARGUMENT, "form");
    CHECK_REFUSED(ac_relu(&wide, &y), AC_ERR_DTYPE, "f64");
    ac_tensor_free(&y);
}

static void cat(void) {
    ac_tensor parts[] = {cast(F32(SHAPE(2, 1), 1, 2), AC_BF16), cast(F32(SHAPE(2, 2), 3, 4, 5, 6), AC_F16)}, y = {0};
    CHECK_OK(ac_cat(parts, 2, -1, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 3), VALUES(1, 3, 4, 2, 5, 6));
    CHECK_REFUSED(ac_cat(parts, 2, 0, &y), AC_ERR_SHAPE, "[2, 2]");
    CHECK_REFUSED(ac_cat(parts, 2, 2, &y), AC_ERR_SHAPE, "dim");
    CHECK_REFUSED(ac_cat(parts, 0, 0, &y), AC_ERR_ARGUMENT, "count");
    ac_tensor_free(&parts[0]);
    ac_tensor_free(&parts[1]);
    ac_tensor_free(&y);
}

static void embedding(void) {
    ac_tensor table = cast(F32(SHAPE(3, 2), 1, 2, 3, 4, 5, 6), AC_F16), y = {0};
    CHECK_OK(ac_embedding(&table, (int64_t[]){2, 0, 2}, 3, &y));
    CHECK_REFUSED(ac_embedding(&table, (int64_t[]){1, 1, 3}, 3, &y), AC_ERR_ARGUMENT, "3");
    CHECK_REFUSED(ac_embedding(&table, (int64_t[]){-1}, 1, &y), AC_ERR_ARGUMENT, "-1");
    CHECK_TENSOR(&y, AC_F16, SHAPE(3, 2), VALUES(5, 6, 1, 2, 5, 6));
    ac_tensor_free(&table);
    ac_tensor_free(&y);
}

int main(void) {
    broadcasting();
    the_widest_dtype_but_for_scalars();
    activations();
    cat();
    embedding();
    return 0;
}
