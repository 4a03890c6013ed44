/* The helpers that edit a descriptor in place. Each test gets a copy of one 2 x 3 tensor that holds 1 to 6. */
#include "tensors.h"

static void reshape(ac_tensor t) {
    CHECK_OK(ac_tensor_reshape(&t, 2, (int64_t[]){-1, 2}));
    CHECK_REFUSED(ac_tensor_reshape(&t, 1, (int64_t[]){5}), AC_ERR_SHAPE, "5");
    CHECK_REFUSED(ac_tensor_reshape(NULL, 1, (int64_t[]){6}), AC_ERR_ARGUMENT, "NULL");
    CHECK_TENSOR(&t, AC_F32, SHAPE(3, 2), VALUES(1, 2, 3, 4, 5, 6));
}

static void permute(ac_tensor t) {
    CHECK_OK(ac_tensor_permute(&t, (int32_t[]){-1, 0}, 2));
    CHECK_REFUSED(ac_tensor_permute(&t, (int32_t[]){0, 2}, 2), AC_ERR_SHAPE, "2");
    CHECK_REFUSED(ac_tensor_reshape(&t, 1, (int64_t[]){6}), AC_ERR_SHAPE, "ac_contiguous");
    CHECK_TENSOR(&t, AC_F32, SHAPE(3, 2), VALUES(1, 4, 2, 5, 3, 6));
}

static void slice(ac_tensor t) {
    CHECK_OK(ac_tensor_slice(&t, 1, 0, INT64_MAX, 2));
    CHECK_TENSOR(&t, AC_F32, SHAPE(2, 2), VALUES(1, 3, 4, 6));
    CHECK_OK(ac_tensor_slice(&t, -2, -1, 2, 1));
    CHECK_REFUSED(ac_tensor_slice(&t, 0, 0, 1, 0), AC_ERR_ARGUMENT, "step");
    CHECK_REFUSED(ac_tensor_slice(&t, 2, 0, 1, 1), AC_ERR_SHAPE, "dim");
    CHECK_TENSOR(&t, AC_F32, SHAPE(1, 2), VALUES(4, 6));
    CHECK_OK(ac_tensor_slice(&t, 1, 2, 1, 1));
    CHECK(t.shape[1] == 0);
}

static void select_keeps_the_handle(ac_tensor t) {
    uint64_t handle = t.handle;
    CHECK_OK(ac_tensor_select(&t, 1, -1));
    CHECK_REFUSED(ac_tensor_select(&t, 0, 2), AC_ERR_SHAPE, "index");
    CHECK_TENSOR(&t, AC_F32, SHAPE(2), VALUES(3, 6));
    CHECK_OK(ac_tensor_select(&t, 0, 1));
    CHECK_TENSOR(&t, AC_F32, SCALAR, VALUES(6));
    CHECK(t.handle == handle);
}

int main(void) {
    ac_tensor t = cast(F32(SHAPE(2, 3), 1, 2, 3, 4, 5, 6), AC_F32);
    reshape(t);
    permute(t);
    slice(t);
    select_keeps_the_handle(t);
    ac_tensor_free(&t);
    return 0;
}
