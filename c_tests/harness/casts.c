/* Casts round once, to nearest even, and keep the special values. */
#include "tensors.h"

#include <math.h>

static void rounding(void) {
    ac_tensor x = F32(SHAPE(5), 257, 259, 2049, 2051, 65520), y = {0};
    CHECK_OK(ac_cast(&x, AC_BF16, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(5), VALUES(256, 260, 2048, 2048, 65536));
    CHECK_OK(ac_cast(&x, AC_F16, &y));
    CHECK_TENSOR(&y, AC_F16, SHAPE(5), VALUES(257, 259, 2048, 2052, INFINITY));

    /* By way of f32 this would become a tie, and go down. */
    x = wrap((double[]){257 + 0x1p-30}, AC_F64, SCALAR);
    CHECK_OK(ac_cast(&x, AC_BF16, &y));
    CHECK_TENSOR(&y, AC_BF16, SCALAR, VALUES(258));
    CHECK_OK(ac_cast(&y, AC_F64, &y));
    CHECK_TENSOR(&y, AC_F64, SCALAR, VALUES(258));
    ac_tensor_free(&y);
}

static void special_values(ac_dtype dtype, float smallest) {
    ac_tensor y = cast(F32(SHAPE(4), -0.0f, smallest, -INFINITY, NAN), dtype);
    CHECK_TENSOR(&y, dtype, SHAPE(4), VALUES(0, smallest, -INFINITY, NAN));
    CHECK(*(uint16_t *)y.data == 0x8000);
    ac_tensor_free(&y);
}

static void scopes_are_ignored(void) {
    ac_tensor x = F32(SHAPE(1), 257), y = {0};
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_cast(&x, AC_F16, &y));
    CHECK_TENSOR(&y, AC_F16, SHAPE(1), VALUES(257));
    CHECK_OK(ac_contiguous(&x, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1), VALUES(257));
    CHECK_OK(ac_autocast_exit());
    ac_tensor_free(&y);
}

static void refusals(void) {
    ac_tensor x = F32(SHAPE(1), 1), y = {0}, given = F32(SHAPE(1), 0);
    CHECK_REFUSED(ac_cast(&x, AC_DTYPE_NONE, &y), AC_ERR_ARGUMENT, "dtype");
    CHECK_REFUSED(ac_cast(&x, AC_BF16, &given), AC_ERR_DTYPE, "out");
    CHECK_REFUSED(ac_cast(&x, AC_BF16, NULL), AC_ERR_ARGUMENT, "out");
}

int main(void) {
    rounding();
    special_values(AC_BF16, 0x1p-133f);
    special_values(AC_F16, 0x1p-24f);
    scopes_are_ignored();
    refusals();
    return 0;
}
