#include "tensors.h"

#include <math.h>

ac_tensor wrap(void *data, ac_dtype dtype, Shape shape) {
    ac_tensor tensor = {0};
    CHECK_OK(ac_tensor_wrap(data, dtype, shape.ndim, shape.sizes, NULL, &tensor));
    return tensor;
}

ac_tensor cast(ac_tensor tensor, ac_dtype dtype) {
    ac_tensor copy = {0};
    CHECK_OK(ac_cast(&tensor, dtype, &copy));
    return copy;
}

/* Decodes a 16-bit float that has `fraction_bits` after its sign and exponent. */
static double decode(uint16_t bits, int fraction_bits) {
    int top = 0x7fff >> fraction_bits, exponent = (bits & 0x7fff) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1), scale = -top / 2 - fraction_bits;
    double magnitude = exponent == top ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, 1 + scale)
                                       : ldexp(fraction + (1 << fraction_bits), exponent + scale);
    return bits & 0x8000 ? -magnitude : magnitude;
}

double element(const ac_tensor *tensor, int64_t position) {
    int64_t offset = 0;
    for (int32_t d = tensor->ndim - 1; d >= 0; d--) {
        offset += position % tensor->shape[d] * tensor->strides[d];
        position /= tensor->shape[d];
    }
    /* The data may be unaligned. */
    union {
        double f64;
        float f32;
        uint16_t half;
    } value;
    int64_t size = tensor->dtype == AC_F64 ? 8 : tensor->dtype == AC_F32 ? 4 : 2;
    memcpy(&value, (const char *)tensor->data + offset * size, (size_t)size);
    return size == 8 ? value.f64 : size == 4 ? value.f32 : decode(value.half, tensor->dtype == AC_BF16 ? 7 : 10);
}

void check_tensor(const char *file, int line, const ac_tensor *tensor, ac_dtype dtype, Shape shape, Values expected,
                  double tolerance) {
    size_t count = 1;
    if (tensor->dtype != dtype)
        check_fail(file, line, "the dtype is %d, not %d", (int)tensor->dtype, (int)dtype);
    if (tensor->ndim != shape.ndim)
        check_fail(file, line, "the rank is %d, not %d", (int)tensor->ndim, (int)shape.ndim);
    for (int d = 0; d < shape.ndim; d++) {
        if (tensor->shape[d] != shape.sizes[d])
            check_fail(file, line, "size %d is %ld, not %ld", d, (long)tensor->shape[d], (long)shape.sizes[d]);
        count *= (size_t)shape.sizes[d];
    }
    if (count != expected.count)
        check_fail(file, line, "the test lists %d values for %d elements", (int)expected.count, (int)count);
    for (size_t i = 0; i < count; i++) {
        double found = element(tensor, (int64_t)i), wanted = expected.values[i];
        if (!(found == wanted || fabs(found - wanted) <= tolerance || (isnan(found) && isnan(wanted))))
            check_fail(file, line, "element %d is %.9g, not %.9g", (int)i, found, wanted);
    }
}
