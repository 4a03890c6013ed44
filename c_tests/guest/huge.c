/* Tensors of more than 2^31 elements. All but a few rows of the input are zero, and those rows must give what they give
 * in a small tensor. It takes 4 GiB of memory. */
#include "host.h"
#include "workload.h"

#include <math.h>

enum { WIDTH = 64, ROWS = (1 << 25) + 64, ROW_BYTES = 2 * WIDTH };
/* Around 2^31 bytes, around 2^31 elements, and at both ends. */
static const int64_t marked[] = {0, (1 << 24) - 1, 1 << 24, (1 << 25) - 1, 1 << 25, ROWS - 1};

/* Its `rows` are the small tensor. */
static Operands small;

static char *row(const ac_tensor *tensor, int64_t index) { return (char *)tensor->data + index * ROW_BYTES; }

/* The rows as the pixels of one channels-last image. */
static ac_tensor as_image(ac_tensor rows) {
    CHECK_OK(ac_tensor_reshape(&rows, 4, (int64_t[]){1, -1, 2, WIDTH}));
    CHECK_OK(ac_tensor_permute(&rows, (int32_t[]){0, 3, 1, 2}, 4));
    return rows;
}

enum { ROW_OPERATIONS = 11 };

/* An operation in which a row of the result depends only on that row of the input. */
static ac_status on_rows(int which, const ac_tensor *in, ac_tensor *out) {
    const ac_tensor *vector = &small.vector;
    ac_tensor image = as_image(*in), out_image = as_image(*out), filter = small.matrix, halves[2] = {*in, *in};
    CHECK_OK(ac_tensor_reshape(&filter, 4, (int64_t[]){WIDTH, WIDTH, 1, 1}));
    CHECK_OK(ac_tensor_slice(&halves[0], 0, 0, -1, 1));
    CHECK_OK(ac_tensor_slice(&halves[1], 0, -1, INT64_MAX, 1));
    /* clang-format off */
    switch (which) {
    case 0: return ac_relu(in, out);
    case 1: return ac_contiguous(in, out);
    case 2: return ac_prelu(in, vector, out);
    case 3: return ac_add(in, vector, out);
    case 4: return ac_cat(halves, 2, 0, out);
    case 5: return ac_softmax(in, 1, out);
    case 6: return ac_layer_norm(in, 1, vector, vector, 1e-5, out);
    case 7: return ac_batch_norm(in, vector, vector, NULL, NULL, 2, out);
    case 8: return ac_linear(in, &small.matrix, vector, out);
    case 9: return ac_conv2d(&image, &filter, NULL, NULL, &out_image);
    default: return ac_max_pool2d(&image, &(ac_pool2d_params){.kernel = {1, 1}}, &out_image);
    }
    /* clang-format on */
}

static void check_rows(const ac_tensor *in) {
    ac_tensor out = fenced(AC_BF16, SHAPE(ROWS, WIDTH), FENCE_AFTER);
    ac_tensor expected = fenced(AC_BF16, SHAPE(COUNT(marked), WIDTH), FENCE_AFTER);
    for (int which = 0; which < ROW_OPERATIONS; which++) {
        for (size_t i = 0; i < COUNT(marked); i++)
            memset(row(&out, marked[i]), 0xff, ROW_BYTES);
        CHECK_OK(on_rows(which, in, &out));
        CHECK_OK(on_rows(which, &small.rows, &expected));
        for (size_t i = 0; i < COUNT(marked); i++)
            if (memcmp(row(&out, marked[i]), row(&expected, (int64_t)i), ROW_BYTES) != 0)
                FAIL("operation %d is wrong in row %ld", which, (long)marked[i]);
    }
    unmap(&out);
}

static void check_sums(ac_tensor in) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < (int64_t)COUNT(marked) * WIDTH; i++) {
        sum += element(&small.rows, i);
        squares += pow(element(&small.rows, i), 2);
    }
    const double count = (double)ROWS * WIDTH;
    ac_tensor out = F32(SCALAR, 0), zero = F32(SCALAR, 0);
    CHECK_OK(ac_tensor_reshape(&in, 1, (int64_t[]){-1}));
    CHECK_OK(ac_mean(&in, NULL, 0, 0, &out));
    CHECK_NEAR(&out, AC_F32, SCALAR, VALUES(sum / count), 1e-3 / count);
    CHECK_OK(ac_autocast_enter(AC_BF16));
    CHECK_OK(ac_mse_loss(&in, &zero, &out));
    CHECK_NEAR(&out, AC_F32, SCALAR, VALUES(squares / count), 1e-3 / count);
    CHECK_OK(ac_matmul(&in, &in, &out));
    CHECK_NEAR(&out, AC_F32, SCALAR, VALUES(squares), 1e-3);
    CHECK_OK(ac_autocast_exit());
}

int main(void) {
    if (!getenv("AUTOCAST_TEST_HUGE")) {
        puts("set AUTOCAST_TEST_HUGE=1 to run this test, as `make test-huge` does");
        return SKIPPED;
    }
    small = make_operands((Recipe){1, WIDTH, COUNT(marked), 1, AC_BF16, FENCE_AFTER, 1});
    ac_tensor in = fenced(AC_BF16, SHAPE(ROWS, WIDTH), FENCE_AFTER), gathered = {0};
    for (size_t i = 0; i < COUNT(marked); i++)
        memcpy(row(&in, marked[i]), row(&small.rows, (int64_t)i), ROW_BYTES);
    make_read_only(&in);
    CHECK_OK(ac_embedding(&in, marked, COUNT(marked), &gathered));
    CHECK(digest(&gathered) == digest(&small.rows));
    check_rows(&in);
    check_sums(in);
    return 0;
}
