/* Describing memory, and what is refused in a descriptor. */
#include "tensors.h"

static void wrapping(void) {
    float data[] = {1, 2, 3, 4, 5, 6};
    ac_tensor t = wrap(data, AC_F32, SHAPE(2, 3));
    CHECK(t.data == data && t.strides[0] == 3 && t.strides[1] == 1 && t.flags == 0 && t.handle == 0);
    CHECK_TENSOR(&t, AC_F32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));

    CHECK_REFUSED(ac_tensor_wrap(data, 99, 1, (int64_t[]){6}, NULL, &t), AC_ERR_ARGUMENT, "99");
    CHECK_REFUSED(ac_tensor_wrap(data, AC_F32, 9, (int64_t[9]){1}, NULL, &t), AC_ERR_ARGUMENT, "9");
    CHECK_REFUSED(ac_tensor_wrap(data, AC_F32, 1, (int64_t[]){-6}, NULL, &t), AC_ERR_ARGUMENT, "-6");
    CHECK_REFUSED(ac_tensor_wrap(NULL, AC_F32, 1, (int64_t[]){6}, NULL, &t), AC_ERR_ARGUMENT, "NULL");
    CHECK_REFUSED(ac_tensor_wrap(data, AC_F32, 1, (int64_t[]){6}, NULL, NULL), AC_ERR_ARGUMENT, "out");
    CHECK_TENSOR(&t, AC_F32, SHAPE(2, 3), VALUES(1, 2, 3, 4, 5, 6));
}

static void any_strides(void) {
    float data[] = {1, 2, 3, 4, 5, 6};
    ac_tensor t, copy = {0};
    CHECK_OK(ac_tensor_wrap(&data[2], AC_F32, 2, (int64_t[]){3, 2}, (int64_t[]){-1, 3}, &t));
    CHECK_OK(ac_contiguous(&t, &copy));
    CHECK_TENSOR(&copy, AC_F32, SHAPE(3, 2), VALUES(3, 6, 2, 5, 1, 4));
    CHECK(copy.strides[0] == 2 && copy.strides[1] == 1);

    CHECK_OK(ac_tensor_wrap(data, AC_F32, 1, (int64_t[]){3}, (int64_t[]){0}, &t));
    CHECK(t.flags == AC_TENSOR_EXPANDED);
    CHECK_OK(ac_contiguous(&t, &copy));
    CHECK_TENSOR(&copy, AC_F32, SHAPE(3), VALUES(1, 1, 1));
    ac_tensor_free(&copy);
}

static void unaligned_and_empty(void) {
    float values[] = {1.5f, -2}, storage[3];
    memcpy((char *)storage + 1, values, sizeof values);
    ac_tensor t = wrap((char *)storage + 1, AC_F32, SHAPE(2)), copy = {0};
    CHECK_OK(ac_contiguous(&t, &copy));
    CHECK_TENSOR(&copy, AC_F32, SHAPE(2), VALUES(1.5, -2));

    t = wrap(NULL, AC_F32, SHAPE(0, 3));
    CHECK_OK(ac_contiguous(&t, &copy));
    CHECK(copy.ndim == 2 && copy.shape[0] == 0 && copy.shape[1] == 3);
    ac_tensor_free(&copy);
}

static void filled_in_by_hand(void) {
    float data[] = {1, 2, 3};
    ac_tensor t = {.data = data, .dtype = AC_F32, .ndim = 1, .shape = {3}}, copy = {0};
    CHECK_REFUSED(ac_contiguous(&t, &copy), AC_ERR_ARGUMENT, "strides");
    t.strides[0] = INT64_MAX;
    CHECK_REFUSED(ac_contiguous(&t, &copy), AC_ERR_ARGUMENT, "input");
    t.strides[0] = 1;
    t.flags = 2;
    CHECK_REFUSED(ac_contiguous(&t, &copy), AC_ERR_ARGUMENT, "flags");
    CHECK_REFUSED(ac_contiguous(NULL, &copy), AC_ERR_ARGUMENT, "input");
    CHECK(copy.data == NULL && copy.dtype == AC_DTYPE_NONE && copy.handle == 0);

    t.flags = 0;
    CHECK_OK(ac_contiguous(&t, &copy));
    CHECK_TENSOR(&copy, AC_F32, SHAPE(3), VALUES(1, 2, 3));
    ac_tensor_free(&copy);
}

static void usual_slips(void) {
    float data[48] = {0};
    ac_tensor x = wrap(data, AC_F32, SHAPE(1, 2)), w = wrap(data, AC_F32, SHAPE(3, 2)), y = {0};
    CHECK_REFUSED(ac_linear(&x, &w, NULL, &(ac_tensor){.dtype = 12345}), AC_ERR_ARGUMENT, "ac_tensor out = {0}");
    CHECK_REFUSED(ac_linear(&x, &w, NULL, &(ac_tensor){.dtype = AC_F32}), AC_ERR_ARGUMENT, "zero all of it");
    CHECK_REFUSED(ac_linear(&x, &w, &(ac_tensor){0}, &y), AC_ERR_ARGUMENT, "pass NULL");
    x.ndim = 0;
    CHECK_REFUSED(ac_linear(&x, &w, NULL, &y), AC_ERR_SHAPE, "ndim 0");

    ac_tensor picture = wrap(data, AC_F32, SHAPE(1, 4, 4, 3)), filter = wrap(data, AC_F32, SHAPE(1, 3, 1, 1));
    CHECK_REFUSED(ac_conv2d(&picture, &filter, NULL, NULL, &y), AC_ERR_SHAPE, "{0, 3, 1, 2}");
}

int main(void) {
    wrapping();
    any_strides();
    unaligned_and_empty();
    filled_in_by_hand();
    usual_slips();
    return 0;
}
