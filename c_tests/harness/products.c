/* Matmul and linear. */
#include "tensors.h"

static void matmul_ranks(void) {
    ac_tensor v = F32(SHAPE(2), 1, 2), m = F32(SHAPE(2, 3), 1, 2, 3, 4, 5, 6), y = {0};
    ac_tensor batch = F32(SHAPE(2, 1, 2), 1, 0, 1, -1);
    CHECK_OK(ac_matmul(&v, &v, &y));
    CHECK_TENSOR(&y, AC_F32, SCALAR, VALUES(5));
    CHECK_OK(ac_matmul(&v, &m, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(3), VALUES(9, 12, 15));
    CHECK_OK(ac_matmul(&batch, &m, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(2, 1, 3), VALUES(1, 2, 3, -3, -3, -3));
    CHECK_REFUSED(ac_matmul(&m, &v, &y), AC_ERR_SHAPE, "[2, 3]");

    ac_tensor no_columns = wrap(NULL, AC_F32, SHAPE(1, 0)), no_rows = wrap(NULL, AC_F32, SHAPE(0, 2));
    CHECK_OK(ac_matmul(&no_columns, &no_rows, &y));
    CHECK_TENSOR(&y, AC_F32, SHAPE(1, 2), VALUES(0, 0));
    ac_tensor_free(&y);
}

/* The sums are 257 and 259, and the bias adds 1 to the first before it is rounded. */
static void linear_rounds_once(void) {
    ac_tensor x = F32(SHAPE(1, 2), 256, 1), w = F32(SHAPE(2, 2), 1, 1, 1, 3), bias = F32(SHAPE(2), 1, 0);
    ac_tensor y = {0}, unrounded = F32(SHAPE(1, 2), 0, 0), long_bias = F32(SHAPE(3), 0, 0, 0);
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_linear(&x, &w, &bias, &y));
    CHECK_TENSOR(&y, AC_BF16, SHAPE(1, 2), VALUES(258, 260));
    CHECK_OK(ac_linear(&x, &w, NULL, &unrounded));
    CHECK_TENSOR(&unrounded, AC_F32, SHAPE(1, 2), VALUES(257, 259));
    CHECK_REFUSED(ac_linear(&x, &w, &long_bias, &y), AC_ERR_SHAPE, "bias");
    CHECK_OK(ac_autocast_exit());
    CHECK_REFUSED(ac_linear(&y, &w, NULL, &y), AC_ERR_DTYPE, "bf16");
    ac_tensor_free(&y);
}

/* Odd sizes that span several tiles and are worth a second thread. Sums of small integers are exact in any order. */
enum { M = 67, N = 83, K = 301 };
static float inputs[M][K], weights[N][K];
static double sums[M * N];

static void fill_large_case(void) {
    for (int k = 0; k < K; k++) {
        for (int m = 0; m < M; m++)
            inputs[m][k] = (float)((m * 31 + k * k) % 13 - 6);
        for (int n = 0; n < N; n++)
            weights[n][k] = (float)((n * n + k * 17) % 11 - 5);
    }
    for (int i = 0; i < M * N; i++)
        for (int k = 0; k < K; k++)
            sums[i] += inputs[i / N][k] * weights[i % N][k];
}

static void large_case(ac_dtype dtype, int frozen, int rows) {
    ac_tensor x = wrap(inputs, AC_F32, SHAPE(rows, K)), w = wrap(weights, AC_F32, SHAPE(N, K)), y = {0};
    Values expected = {(size_t)rows * N, sums};
    CHECK_OK(ac_tensor_alloc(AC_F32, 2, (int64_t[]){rows, N}, &y));
    if (frozen)
        CHECK_OK(ac_tensor_freeze(&w));
    CHECK_OK(ac_autocast_enter(dtype));
    CHECK_OK(ac_linear(&x, &w, NULL, &y));
    CHECK_OK(ac_autocast_exit());
    CHECK_TENSOR(&y, AC_F32, SHAPE(rows, N), expected);
    ac_tensor_free(&w);
    ac_tensor_free(&y);
}

int main(void) {
    const ac_dtype dtypes[] = {AC_F32, AC_BF16, AC_F16};
    matmul_ranks();
    linear_rounds_once();
    fill_large_case();
    CHECK_OK(ac_set_num_threads(2));
    for (size_t i = 0; i < COUNT(dtypes); i++)
        for (int frozen = 0; frozen < 2; frozen++) {
            large_case(dtypes[i], frozen, 1);
            large_case(dtypes[i], frozen, M);
        }
    return 0;
}
