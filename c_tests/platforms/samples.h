/* Tensors of pseudo-random values. They are made with integer arithmetic, so every CPU gets the same. */
#ifndef AUTOCAST_TESTS_SAMPLES_H
#define AUTOCAST_TESTS_SAMPLES_H

#include "check.h"

enum values {
    ORDINARY, /* between 1/16 and 16 in size */
    TINY,     /* so small that products are subnormal or zero */
    SPIKED,   /* ordinary, but for a few zeros and infinities */
    ANY,      /* every exponent, and many subnormals, NaNs and ties of a 16-bit rounding */
};

static inline uint32_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(state >> 32);
}

static inline uint32_t random_f32(enum values kind) {
    static const uint32_t sign = 0x80000000u, exponent = 0x7f800000u, fraction = 0x007fffffu;
    const uint32_t bits = random_bits(), choice = random_bits() >> 16;
    if (kind == SPIKED && choice % 400 < 8)
        return (bits & sign) | (choice % 400 ? 0 : exponent);
    if (kind != ANY)
        return (bits & ~exponent) | ((kind == TINY ? 50 : 123) + choice % 8) << 23;
    const uint32_t forms[] = {
        bits,
        bits & sign,
        bits & ~exponent,
        bits | exponent,
        (bits | exponent) & ~fraction,
        (bits & ~0xffffu) | 0x8000u,                                /* a tie in bf16 */
        (bits & 0x807fe000u) | 0x1000u | (100 + choice % 45) << 23, /* a tie in f16, or beside its limits */
        (bits & ~exponent) | (120 + choice % 15) << 23,
    };
    return forms[choice / 64 % (sizeof forms / sizeof *forms)];
}

static inline size_t bytes_of(const ac_tensor *tensor) {
    size_t bytes = tensor->dtype == AC_F64 ? 8 : tensor->dtype == AC_F32 ? 4 : 2;
    for (int dim = 0; dim < tensor->ndim; dim++)
        bytes *= (size_t)tensor->shape[dim];
    return bytes;
}

/* A row-major tensor, for the caller to free. */
static inline ac_tensor sample(enum values kind, ac_dtype dtype, int32_t ndim, const int64_t *shape) {
    ac_tensor tensor = {0};
    CHECK_OK(ac_tensor_alloc(AC_F32, ndim, shape, &tensor));
    for (size_t i = 0, count = bytes_of(&tensor) / 4; i < count; i++)
        ((uint32_t *)tensor.data)[i] = random_f32(kind);
    if (dtype != AC_F32) {
        ac_tensor wide = tensor;
        memset(&tensor, 0, sizeof tensor);
        CHECK_OK(ac_cast(&wide, dtype, &tensor));
        ac_tensor_free(&wide);
    }
    return tensor;
}

#define SAMPLE(kind, dtype, ...)                                                                                       \
    sample(kind, dtype, sizeof(int64_t[]){__VA_ARGS__} / sizeof(int64_t), (int64_t[]){__VA_ARGS__})

#endif
