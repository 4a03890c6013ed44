/* fingerprint [--reproducible]: prints a hash of the results of each operation that promises the same bits on every
   CPU, and last the name of the kernels in use. The scripts here compare these between instruction sets. */
#include "samples.h"

#include <inttypes.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

static const char *const dtype_names[] = {"none", "f32", "bf16", "f16"};
static uint64_t hash;

/* Adds a result to the hash, with every NaN as the same one, and frees it. */
static void absorb(ac_tensor *result) {
    ac_tensor dense = {0};
    CHECK_OK(ac_contiguous(result, &dense));
    const int wide = dense.dtype == AC_F32;
    const uint32_t magnitude = wide ? 0x7fffffffu : 0x7fffu;
    const uint32_t infinity = wide ? 0x7f800000u : dense.dtype == AC_BF16 ? 0x7f80u : 0x7c00u;
    for (size_t i = 0, count = bytes_of(&dense) / (wide ? 4 : 2); i < count; i++) {
        const uint32_t bits = wide ? ((uint32_t *)dense.data)[i] : ((uint16_t *)dense.data)[i];
        hash = (hash ^ ((bits & magnitude) > infinity ? magnitude : bits)) * 0x9e3779b97f4a7c15u + 1;
        hash ^= hash >> 32;
    }
    ac_tensor_free(&dense);
    ac_tensor_free(result);
}

/* Stands for the output of a call inside ABSORB. */
static ac_tensor out;

#define ABSORB(call) (CHECK_OK(call), absorb(&out))

/* Makes the call again into f32, as rounding to 16 bits hides most differences in the order of a sum. */
#define ABSORB_SUMS(call)                                                                                              \
    do {                                                                                                               \
        CHECK_OK(call);                                                                                                \
        ac_tensor rounded = out;                                                                                       \
        memset(&out, 0, sizeof out);                                                                                   \
        CHECK_OK(ac_tensor_alloc(AC_F32, rounded.ndim, rounded.shape, &out));                                          \
        absorb(&rounded);                                                                                              \
        ABSORB(call);                                                                                                  \
    } while (0)

static void free_all(ac_tensor *tensors, size_t count) {
    for (size_t i = 0; i < count; i++)
        ac_tensor_free(&tensors[i]);
}

static void casts(ac_dtype dtype) {
    ac_tensor inputs[] = {SAMPLE(ANY, AC_F32, 20011), SAMPLE(ANY, AC_F64, 4001), SAMPLE(ANY, AC_BF16, 1 << 16),
                          SAMPLE(ANY, AC_F16, 1 << 16)};
    for (size_t i = 0; i < 4001; i += 2) /* just beyond a tie, where rounding twice would show */
        ((uint64_t *)inputs[1].data)[i] |= 1;
    for (uint32_t bits = 0; bits < 1 << 16; bits++)
        ((uint16_t *)inputs[2].data)[bits] = ((uint16_t *)inputs[3].data)[bits] = (uint16_t)bits;
    for (size_t i = 0; i < COUNT(inputs); i++)
        ABSORB(ac_cast(&inputs[i], dtype, &out));
    free_all(inputs, COUNT(inputs));
}

static void prelu(ac_dtype dtype) {
    const int64_t shapes[][3] = {{2, 5, 1003}, {3, 28, 49}, {200, 28, 1}};
    for (size_t i = 0; i < COUNT(shapes); i++) {
        ac_tensor inputs[] = {sample(ANY, i % 2 ? dtype : AC_F32, 3, shapes[i]), SAMPLE(SPIKED, AC_F32, shapes[i][1])};
        ABSORB(ac_prelu(&inputs[0], &inputs[1], &out));
        free_all(inputs, COUNT(inputs));
    }
}

static void pointwise(ac_dtype dtype) {
    ac_tensor inputs[] = {SAMPLE(ANY, dtype, 37, 131), SAMPLE(ANY, dtype, 37, 131), SAMPLE(ORDINARY, dtype, 37, 1)};
    for (size_t other = 1; other < COUNT(inputs); other++) {
        ABSORB(ac_add(&inputs[0], &inputs[other], &out));
        ABSORB(ac_mul(&inputs[0], &inputs[other], &out));
    }
    ABSORB(ac_relu(&inputs[0], &out));
    free_all(inputs, COUNT(inputs));
}

/* Rows, columns and depth: beside the edges of tiles, and over several chunks of the depth. */
static const int64_t product_sizes[][3] = {{1, 133, 530}, {2, 70, 33},  {7, 17, 1100}, {33, 67, 65},
                                           {50, 1, 600},  {70, 5, 100}, {13, 200, 3}};

static void products(ac_dtype dtype, enum values kind, int linear) {
    for (size_t i = 0; i < COUNT(product_sizes); i++) {
        const int64_t m = product_sizes[i][0], n = product_sizes[i][1], k = product_sizes[i][2];
        ac_tensor inputs[] = {SAMPLE(kind, i % 2 ? dtype : AC_F32, m, k),
                              SAMPLE(kind, AC_F32, linear ? n : k, linear ? k : n), SAMPLE(kind, AC_F32, n)};
        CHECK_OK(ac_tensor_freeze(&inputs[1]));
        if (linear)
            ABSORB_SUMS(ac_linear(&inputs[0], &inputs[1], &inputs[2], &out));
        else
            ABSORB_SUMS(ac_matmul(&inputs[0], &inputs[1], &out));
        free_all(inputs, COUNT(inputs));
    }
}

static void convolutions(ac_dtype dtype, enum values kind, int channels_last) {
    static const struct {
        int64_t in, out, side, kernel, stride, padding, dilation, groups;
    } layers[] = {{3, 10, 17, 3, 2, 1, 1, 1},  {64, 20, 5, 3, 1, 1, 1, 1}, {24, 70, 7, 1, 1, 0, 1, 1},
                  {19, 19, 9, 3, 1, 1, 1, 19}, {6, 12, 9, 5, 2, 2, 1, 6},  {12, 18, 8, 3, 1, 2, 2, 3},
                  {16, 1, 9, 3, 1, 1, 1, 1}};
    for (size_t i = 0; i < COUNT(layers); i++) {
        const int64_t in = layers[i].in, side = layers[i].side, kernel = layers[i].kernel;
        ac_conv2d_params params = {.groups = layers[i].groups};
        for (int axis = 0; axis < 2; axis++) {
            params.stride[axis] = layers[i].stride;
            params.padding[axis] = layers[i].padding;
            params.dilation[axis] = layers[i].dilation;
        }
        ac_tensor inputs[] = {channels_last ? SAMPLE(kind, dtype, 1, side, side + 1, in)
                                            : SAMPLE(kind, AC_F32, 1, in, side, side + 1),
                              SAMPLE(kind, AC_F32, layers[i].out, in / params.groups, kernel, kernel),
                              SAMPLE(ORDINARY, AC_F32, layers[i].out)};
        if (channels_last)
            CHECK_OK(ac_tensor_permute(&inputs[0], (int32_t[]){0, 3, 1, 2}, 4));
        CHECK_OK(ac_tensor_freeze(&inputs[1]));
        ABSORB_SUMS(ac_conv2d(&inputs[0], &inputs[1], kind == TINY ? NULL : &inputs[2], &params, &out));
        free_all(inputs, COUNT(inputs));
    }
}

static void report(const char *operation, const char *values) {
    printf("%-4s %-22s %-8s %016" PRIx64 "\n", dtype_names[ac_autocast_dtype()], operation, values, hash);
    hash = 0;
}

int main(int argc, char **argv) {
    static const char *const kinds[] = {"ordinary", "tiny", "spiked", "any"};
    if (argc > 1) {
        CHECK(argc == 2 && strcmp(argv[1], "--reproducible") == 0);
        CHECK_OK(ac_set_reproducible(1));
    }
    for (ac_dtype dtype = AC_F32; dtype <= AC_F16; dtype++) {
        CHECK_OK(ac_autocast_enter(dtype));
        casts(dtype);
        report("cast", kinds[ANY]);
        prelu(dtype);
        report("prelu", kinds[ANY]);
        pointwise(dtype);
        report("add, mul and relu", kinds[ANY]);
        for (enum values kind = ORDINARY; kind < ANY; kind++) {
            for (int second = 0; second < 2; second++) {
                products(dtype, kind, second);
                report(second ? "linear" : "matmul", kinds[kind]);
                convolutions(dtype, kind, second);
                report(second ? "conv2d, channels last" : "conv2d, channels first", kinds[kind]);
            }
        }
        CHECK_OK(ac_autocast_exit());
    }
    puts(ac_isa_name());
    return 0;
}
