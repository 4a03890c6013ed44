/* Short ways to write down a tensor, and to compare one with the values expected. */
#ifndef AUTOCAST_TESTS_TENSORS_H
#define AUTOCAST_TESTS_TENSORS_H

#include "check.h"

typedef struct {
    int32_t ndim;
    const int64_t *sizes;
} Shape;

typedef struct {
    size_t count;
    const double *values;
} Values;

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define SHAPE(...) ((Shape){(int32_t)COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}})
#define SCALAR ((Shape){0, NULL})
#define VALUES(...) ((Values){COUNT(((double[]){__VA_ARGS__})), (double[]){__VA_ARGS__}})

/* A row-major f32 tensor over the values listed. They live until the end of the enclosing block. */
#define F32(shape, ...) wrap((float[]){__VA_ARGS__}, AC_F32, shape)

/* The tensor has this dtype and shape, and these values in row-major order. */
#define CHECK_TENSOR(tensor, dtype, shape, values) check_tensor(__FILE__, __LINE__, tensor, dtype, shape, values, 0)

/* The same, where each value may be off by `tolerance`. */
#define CHECK_NEAR(tensor, dtype, shape, values, tolerance)                                                            \
    check_tensor(__FILE__, __LINE__, tensor, dtype, shape, values, tolerance)

/* Describes the caller's row-major memory. */
ac_tensor wrap(void *data, ac_dtype dtype, Shape shape);

/* A copy in `dtype`, which the caller frees. */
ac_tensor cast(ac_tensor tensor, ac_dtype dtype);

/* The value at a row-major position, decoded without the library's help. */
double element(const ac_tensor *tensor, int64_t position);

void check_tensor(const char *file, int line, const ac_tensor *tensor, ac_dtype dtype, Shape shape, Values expected,
                  double tolerance);

#endif
