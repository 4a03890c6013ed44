/* No result depends on the number of threads, or on whether the output lies over an input. */
#include "workload.h"

static void on_any_threads(void) {
    Operands operands = make_operands(LARGE);
    CHECK_OK(ac_set_num_threads(1));
    uint64_t alone = run_steps(&operands);
    for (int threads = 2; threads <= 7; threads += 5) {
        CHECK_OK(ac_set_num_threads(threads));
        CHECK(run_steps(&operands) == alone);
    }
    free_operands(&operands);
}

enum { ROOM = 1 << 16 };
static float input[ROOM], apart[ROOM], weights[64 * 64];

static ac_status linear(const ac_tensor *x, ac_tensor *out) {
    ac_tensor weight = wrap(weights, AC_F32, SHAPE(64, 64));
    return ac_linear(x, &weight, NULL, out);
}

static ac_status softmax(const ac_tensor *x, ac_tensor *out) { return ac_softmax(x, 0, out); }

static ac_status mean(const ac_tensor *x, ac_tensor *out) { return ac_mean(x, (int32_t[]){0}, 1, 0, out); }

static ac_tensor strided(float *data, Shape shape, Shape strides) {
    ac_tensor tensor;
    CHECK_OK(ac_tensor_wrap(data, AC_F32, shape.ndim, shape.sizes, strides.sizes, &tensor));
    return tensor;
}

/* The gaps in `out` bear on the order of summation, so whatever stands in for it must have them too. */
static void over_the_input(ac_status (*operation)(const ac_tensor *, ac_tensor *), ac_tensor x, ac_tensor out) {
    for (int i = 0; i < ROOM; i++)
        input[i] = apart[i] = weights[i % COUNT(weights)] = (float)(i * 7919 % 1009) / 1009 - 0.5f;
    CHECK_OK(operation(&x, &out));
    out.data = input;
    CHECK_OK(operation(&x, &out));
    CHECK(memcmp(input, apart, sizeof input) == 0);
}

int main(void) {
    on_any_threads();
    over_the_input(linear, wrap(input, AC_F32, SHAPE(8, 2, 64)), strided(apart, SHAPE(8, 2, 64), SHAPE(192, 64, 1)));
    over_the_input(softmax, wrap(input, AC_F32, SHAPE(200, 4, 4)), strided(apart, SHAPE(200, 4, 4), SHAPE(20, 5, 1)));
    over_the_input(mean, strided(input, SHAPE(100, 16, 16), SHAPE(512, 32, 2)),
                   strided(apart, SHAPE(16, 16), SHAPE(20, 1)));
    return 0;
}
