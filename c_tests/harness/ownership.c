/* Handles, the two forms of output, and frozen weights. */
#include "tensors.h"

static void allocating_and_freeing(void) {
    ac_tensor t = {0}, out = {0};
    CHECK_OK(ac_tensor_alloc(AC_BF16, 2, (int64_t[]){2, 2}, &t));
    CHECK(t.handle != 0 && t.strides[0] == 2 && t.strides[1] == 1);
    CHECK_TENSOR(&t, AC_BF16, SHAPE(2, 2), VALUES(0, 0, 0, 0));

    ac_tensor view = t;
    view.shape[0] = 3;
    CHECK_REFUSED(ac_contiguous(&view, &out), AC_ERR_ARGUMENT, "input");

    view = t;
    ac_tensor_free(&t);
    CHECK(t.data == NULL && t.dtype == AC_DTYPE_NONE && t.handle == 0);
    CHECK_REFUSED(ac_contiguous(&view, &out), AC_ERR_ARGUMENT, "freed");
    ac_tensor_free(&view);
    ac_tensor_free(&t);
    ac_tensor_free(NULL);
}

static void no_memory(void) {
    int64_t huge[] = {INT64_C(1) << 30, INT64_C(1) << 28};
    float one = 1;
    ac_tensor expanded, out = {0};
    CHECK_REFUSED(ac_tensor_alloc(AC_F32, 2, huge, &out), AC_ERR_MEMORY, "memory");
    CHECK(out.handle == 0);

    out = cast(F32(SHAPE(2), 1, 2), AC_F32);
    CHECK_OK(ac_tensor_wrap(&one, AC_F32, 2, huge, (int64_t[]){0, 0}, &expanded));
    CHECK_REFUSED(ac_contiguous(&expanded, &out), AC_ERR_MEMORY, "memory");
    CHECK_TENSOR(&out, AC_F32, SHAPE(2), VALUES(1, 2));
    ac_tensor_free(&out);
}

static void the_librarys_output(void) {
    ac_tensor x = cast(F32(SHAPE(1, 2), 1, 2), AC_F32), earlier = x, other = {0};
    ac_tensor w = F32(SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    CHECK_OK(ac_matmul(&x, &w, &x));
    CHECK_TENSOR(&x, AC_F32, SHAPE(1, 3), VALUES(9, 12, 15));
    CHECK(x.handle != earlier.handle);
    CHECK_REFUSED(ac_contiguous(&earlier, &other), AC_ERR_ARGUMENT, "input");

    CHECK_REFUSED(ac_matmul(&x, &w, &x), AC_ERR_SHAPE, "[1, 3]");
    CHECK_TENSOR(&x, AC_F32, SHAPE(1, 3), VALUES(9, 12, 15));

    other.ndim = 2;
    CHECK_REFUSED(ac_contiguous(&x, &other), AC_ERR_ARGUMENT, "out");
    ac_tensor_free(&x);
}

static void the_callers_output(void) {
    ac_tensor x = F32(SHAPE(2), 1, 2), whole = F32(SHAPE(4), 9, 9, 9, 9), out = whole;
    CHECK_REFUSED(ac_contiguous(&x, &out), AC_ERR_SHAPE, "out");
    out.shape[0] = 2;
    out.strides[0] = 2;
    CHECK_OK(ac_contiguous(&x, &out));
    CHECK(out.data == whole.data && out.handle == 0);
    CHECK_TENSOR(&whole, AC_F32, SHAPE(4), VALUES(1, 9, 2, 9));

    CHECK_OK(ac_tensor_wrap(whole.data, AC_F32, 1, (int64_t[]){2}, (int64_t[]){0}, &out));
    CHECK_REFUSED(ac_contiguous(&x, &out), AC_ERR_ARGUMENT, "out");
    out = wrap(whole.data, AC_F16, SHAPE(2));
    CHECK_REFUSED(ac_contiguous(&x, &out), AC_ERR_DTYPE, "f16");
    CHECK_TENSOR(&whole, AC_F32, SHAPE(4), VALUES(1, 9, 2, 9));
}

static void output_over_its_input(void) {
    ac_tensor x = F32(SHAPE(2, 2), 1, 2, 3, 4);
    CHECK_OK(ac_matmul(&x, &x, &x));
    CHECK_TENSOR(&x, AC_F32, SHAPE(2, 2), VALUES(7, 10, 15, 22));
}

static void frozen_weights(void) {
    float data[] = {1, 2, 3, 4};
    ac_tensor x = F32(SHAPE(1, 2), 1, 10), w = wrap(data, AC_F32, SHAPE(2, 2)), y = {0};
    CHECK_OK(ac_tensor_freeze(&w));
    CHECK(w.handle != 0 && w.data == data);
    const ac_dtype dtypes[] = {AC_BF16, AC_F16, AC_F32, AC_BF16};
    for (size_t i = 0; i < COUNT(dtypes); i++) {
        CHECK_OK(ac_autocast_enter(dtypes[i]));
        CHECK_OK(ac_linear(&x, &w, NULL, &y));
        CHECK_TENSOR(&y, dtypes[i], SHAPE(1, 2), VALUES(21, 43));
        CHECK_OK(ac_autocast_exit());
    }
    CHECK_REFUSED(ac_matmul(&w, &w, &w), AC_ERR_ARGUMENT, "frozen");
    CHECK_REFUSED(ac_tensor_freeze(NULL), AC_ERR_ARGUMENT, "NULL");

    /* Freeing ends the promise, leaves the caller's memory alone and drops the packed copies. */
    ac_tensor_free(&w);
    data[0] = 5;
    w = wrap(data, AC_F32, SHAPE(2, 2));
    CHECK_OK(ac_tensor_freeze(&w));
    CHECK_OK(ac_linear(&x, &w, NULL, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 2), VALUES(25, 43));
    ac_tensor_free(&w);
    ac_tensor_free(&y);
}

int main(void) {
    allocating_and_freeing();
    no_memory();
    the_librarys_output();
    the_callers_output();
    output_over_its_input();
    frozen_weights();
    return 0;
}
