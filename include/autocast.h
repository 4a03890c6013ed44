/* autocast: mixed-precision CPU kernels with PyTorch's autocast policies.
 * Generated from src/ffi by `make header`; edit the comments there.
 *
 * Calls
 *   A function that can fail returns an ac_status. A failure leaves every output, descriptor and scope as it was, and
 *   ac_last_error() names its cause. No input makes the library abort, print or unwind. What it cannot check is that
 *   pointers point to what they should, and that no other thread writes or frees a tensor while a call uses it.
 *   Any number of threads may call at once and share inputs. Shapes, broadcasting and edge cases are those of the
 *   PyTorch function of the same name, and a negative dimension counts from the end.
 *
 * Inputs
 *   They may have any strides and alignment, may be empty, and are never written. No byte outside the elements that a
 *   descriptor names is read or written.
 *
 * Outputs come in two forms. Either may overlap the inputs: the result is as if they had been read first.
 *   The library's: `out` is zeroed (`ac_tensor y = {0};`) or holds an earlier result. The library allocates the result
 *   in the dtype that the policy gives, and frees the earlier one. So model code reads
 *   `ac_linear(&x, &w, &b, &y); ac_prelu(&y, &slope, &y);` in any precision, and calls ac_tensor_free once at its end.
 *   To keep the earlier result, use another `out`; to write into a part of it, zero that view's handle. The result is
 *   dense. Unless a function says otherwise, its dimensions lie in the order of the first input that has its rank and
 *   is not broadcast, or else row-major.
 *   The caller's: `out` describes the caller's memory, or a part of an ac_tensor_alloc tensor. It has the result's
 *   shape, and its dtype or AC_F32, which skips the last rounding. Its elements must not coincide: sorted by
 *   magnitude, each stride exceeds the span of the smaller ones.
 *
 * Arithmetic
 *   It is f32 on the cast inputs, with one rounding to the output's dtype, in the default floating-point environment
 *   whatever the caller's is. No result depends on the run, the number of threads or the addresses of buffers, but
 *   for the sign and payload of a NaN.
 *
 * Environment, read once; an unusable value is ignored
 *   AC_NUM_THREADS  see ac_set_num_threads
 *   AC_ISA          see ac_isa_name
 *   AC_VERBOSE=1    logs each operation to standard error
 */
/* clang-format off */

#ifndef AUTOCAST_H
#define AUTOCAST_H

#include <stddef.h>
#include <stdint.h>

/* Defined in dlpack.h, which may be included before or after this header, or not at all. */
struct DLManagedTensorVersioned;

/**
 * GELU as defined, with the error function: PyTorch's default.
 */
#define AC_GELU_ERF 0

/**
 * GELU's approximation with tanh.
 */
#define AC_GELU_TANH 1

/**
 * The most dimensions that a tensor can have.
 */
#define AC_MAX_DIMS 8

/**
 * Says that strides which are all zero are meant: one value stands for every element. Without it, such a tensor of
 * several elements is refused, since its strides were most likely forgotten.
 */
#define AC_TENSOR_EXPANDED 1

/**
 * `AC_OK`, or one of `AC_ERR_*`, which `ac_last_error` then explains. Later releases may add statuses.
 */
typedef int32_t ac_status;

/**
 * The type of a tensor's elements.
 */
typedef int32_t ac_dtype;

/**
 * Describes strided memory. A copy of the struct, with any edits to `data`, `ndim`, `shape` and `strides`, is a view
 * of the same tensor; one with a handle must stay inside that tensor's bytes.
 */
typedef struct ac_tensor {
    /**
     * The element at index 0, ..., 0. It needs no alignment, and may be NULL if the tensor is empty.
     */
    void *data;
    /**
     * The type of the elements.
     */
    ac_dtype dtype;
    /**
     * From 0, a scalar, to `AC_MAX_DIMS`.
     */
    int32_t ndim;
    /**
     * The size of each dimension.
     */
    int64_t shape[AC_MAX_DIMS];
    /**
     * In elements. Zero and negative strides are allowed.
     */
    int64_t strides[AC_MAX_DIMS];
    /**
     * 0 or `AC_TENSOR_EXPANDED`.
     */
    uint64_t flags;
    /**
     * The library's, and never used twice. It is 0 in a descriptor that the caller fills in.
     */
    uint64_t handle;
} ac_tensor;

/**
 * The parameters of `ac_max_pool2d`. Each pair is {height, width}, with values below `2^31`, and 0 asks for PyTorch's
 * default. So `ac_pool2d_params p = {.kernel = {2, 2}};` is `max_pool2d(x, 2)`.
 */
typedef struct ac_pool2d_params {
    /**
     * The taps of a window. It has no default.
     */
    int64_t kernel[2];
    /**
     * The step between windows; by default, `kernel`.
     */
    int64_t stride[2];
    /**
     * Minus infinity added on both sides: at most half of `kernel`.
     */
    int64_t padding[2];
    /**
     * The step between taps; by default, 1.
     */
    int64_t dilation[2];
    /**
     * If not 0, a last window that runs past the padding counts too, provided that it starts before the input ends.
     */
    int64_t ceil_mode;
    /**
     * Must be 0.
     */
    int64_t reserved[4];
} ac_pool2d_params;

/**
 * The parameters of `ac_conv2d`. Each pair is {height, width}, and 0 asks for PyTorch's default. So
 * `stride=2` is `{2, 2}`, and `{2}` means `{2, 1}`.
 */
typedef struct ac_conv2d_params {
    /**
     * By default 1.
     */
    int64_t stride[2];
    /**
     * Zeros on both sides.
     */
    int64_t padding[2];
    /**
     * Further zeros at the bottom and right, as "same" padding needs with an even filter.
     */
    int64_t extra_padding[2];
    /**
     * By default 1.
     */
    int64_t dilation[2];
    /**
     * By default 1.
     */
    int64_t groups;
    /**
     * Must be 0.
     */
    int64_t reserved[4];
} ac_conv2d_params;

/**
 * A row of the policy table.
 */
typedef int32_t ac_op;

/**
 * What an operation's inputs are cast to inside a scope.
 */
typedef int32_t ac_policy;

/**
 * A ready-made policy for every operation.
 */
typedef int32_t ac_table;

/**
 * A scope's dtype and table, as plain data that can be copied and needs no release. It is for use within one
 * process, not for storing.
 */
typedef struct ac_scope {
    /**
     * The library's.
     */
    uint64_t opaque[16];
} ac_scope;

/**
 * An open weights file: a number that is never used twice. 0 is none. Any number of threads may use it at once.
 */
typedef uint64_t ac_weights;

/**
 * The call succeeded.
 */
#define AC_OK 0

/**
 * NULL, an unknown constant, a malformed descriptor or parameter, a tensor that was freed or replaced, or an output
 * that cannot be written.
 */
#define AC_ERR_ARGUMENT 1

/**
 * Valid dtypes that the operation does not take together.
 */
#define AC_ERR_DTYPE 2

/**
 * Valid shapes that the operation does not take together, or a dimension out of range.
 */
#define AC_ERR_SHAPE 3

/**
 * An exit or a policy change with no scope open, or more than 64 nested scopes.
 */
#define AC_ERR_SCOPE 4

/**
 * There is no memory for a result, a packed copy or scratch space.
 */
#define AC_ERR_MEMORY 5

/**
 * A weights file cannot be read, or is malformed.
 */
#define AC_ERR_IO 6

/**
 * A fault in the library. The values in outputs are unspecified; the library can still be used.
 */
#define AC_ERR_INTERNAL 7

/**
 * No dtype: an output for the library to allocate, or autocast turned off.
 */
#define AC_DTYPE_NONE 0

/**
 * IEEE 754 binary32: `float`.
 */
#define AC_F32 1

/**
 * bfloat16: the upper 16 bits of a `float`.
 */
#define AC_BF16 2

/**
 * IEEE 754 binary16.
 */
#define AC_F16 3

/**
 * IEEE 754 binary64: `double`. Of the operations, only `ac_cast` and `ac_contiguous` take it.
 */
#define AC_F64 4

/**
 * Nothing is cast, and the operation's own rule for dtypes applies, as it does with autocast off.
 */
#define AC_POLICY_FALLTHROUGH 0

/**
 * Every input is cast to the scope's dtype.
 */
#define AC_POLICY_LOWER_PRECISION 1

/**
 * Every input is cast to f32.
 */
#define AC_POLICY_FP32 2

/**
 * Every input is cast to the widest of their dtypes; bf16 with f16 gives f32.
 */
#define AC_POLICY_PROMOTE 3

/**
 * Every input is cast to the dtype of `input` (or `a`, or `inputs[0]`).
 */
#define AC_POLICY_FOLLOW_INPUT 4

/**
 * PyTorch's table for CPUs, from which the outermost scope starts.
 */
#define AC_TABLE_CPU 0

/**
 * PyTorch's table for CUDA, for the dtypes that a model had on a GPU.
 */
#define AC_TABLE_CUDA 1

/**
 * `ac_prelu` and `ac_prelu_backward`: lower precision in both tables.
 */
#define AC_OP_PRELU 0

/**
 * Lower precision in both tables.
 */
#define AC_OP_MATMUL 1

/**
 * Lower precision in both tables.
 */
#define AC_OP_LINEAR 2

/**
 * Lower precision in both tables.
 */
#define AC_OP_CONV2D 3

/**
 * Fallthrough in both tables.
 */
#define AC_OP_BATCH_NORM 4

/**
 * Fallthrough in the CPU table, fp32 in the CUDA table.
 */
#define AC_OP_LAYER_NORM 5

/**
 * Fallthrough in the CPU table, fp32 in the CUDA table.
 */
#define AC_OP_SOFTMAX 6

/**
 * Fallthrough in both tables.
 */
#define AC_OP_ADD 7

/**
 * Fallthrough in both tables.
 */
#define AC_OP_MUL 8

/**
 * Fallthrough in both tables.
 */
#define AC_OP_RELU 9

/**
 * Fallthrough in both tables.
 */
#define AC_OP_GELU 10

/**
 * Fallthrough in both tables.
 */
#define AC_OP_MAX_POOL2D 11

/**
 * Fallthrough in both tables.
 */
#define AC_OP_MEAN 12

/**
 * Promote in the CPU table, fallthrough in the CUDA table.
 */
#define AC_OP_CAT 13

/**
 * Fp32 in both tables.
 */
#define AC_OP_MSE_LOSS 14

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

/**
 * Converts to `dtype`, rounding once to nearest even, and keeping subnormals, signed zeros, infinities and NaN.
 * It ignores scopes. An `out` in the caller's memory must have that dtype.
 */
ac_status ac_cast(const struct ac_tensor *input, ac_dtype dtype, struct ac_tensor *out);

/**
 * Copies to row-major order. It ignores scopes.
 */
ac_status ac_contiguous(const struct ac_tensor *input, struct ac_tensor *out);

/**
 * Describes a DLPack 1.x tensor, without a copy. It must be on the CPU (else `AC_ERR_ARGUMENT`) and be f32, bf16, f16
 * or f64 (else `AC_ERR_DTYPE`). NULL strides mean row-major. `out` is overwritten, so free a tensor that it held first.
 *
 * On success the library owns `source`, and calls its deleter once `ac_tensor_free` and every export of the tensor
 * have let go of it, on the thread of the last. On any failure, another major version included, the caller still owns
 * it and must call the deleter.
 *
 * As an output the tensor is written in place, as the caller's memory is, or refused if it has the read-only flag.
 * It is not frozen until `ac_tensor_freeze`.
 */
ac_status ac_tensor_from_dlpack(struct DLManagedTensorVersioned *source, struct ac_tensor *out);

/**
 * Shares a tensor or a view as a DLPack 1.x tensor, without a copy. The consumer calls its deleter once, on any thread.
 *
 * Memory that the library holds (a result, or a tensor from `ac_tensor_alloc`, a weights file or DLPack) lives until
 * both that call and `ac_tensor_free`. A result that is replaced meanwhile keeps its values for the consumer. The
 * caller's own memory, whether it has no handle or was frozen, is only lent: keep it valid until the deleter runs.
 * A frozen or read-only tensor has the read-only flag.
 */
ac_status ac_tensor_to_dlpack(const struct ac_tensor *tensor, struct DLManagedTensorVersioned **out);

/**
 * Joins an array of `count` descriptors, at least one, along dimension `dim`.
 *
 * Their shapes may differ only in that dimension; as in PyTorch, one of shape `[0]` goes with any. Unless the policy
 * casts them, the result has the widest of their dtypes, and bf16 with f16 gives f32.
 */
ac_status ac_cat(const struct ac_tensor *inputs, size_t count, int32_t dim, struct ac_tensor *out);

/**
 * Looks up `count` rows of `weight`, which is `[rows, width]`. The result is row-major `[count, width]`, in the
 * weight's dtype; it ignores scopes. An index that is negative or too large gives `AC_ERR_ARGUMENT`.
 */
ac_status ac_embedding(const struct ac_tensor *weight, const int64_t *indices, size_t count, struct ac_tensor *out);

/**
 * `a + b`, with broadcasting, rounded once.
 *
 * Unless the policy casts the inputs, the result has the wider of their dtypes, and bf16 with f16 gives f32. A 0-d
 * operand beside one of a larger rank does not widen the result, and is used unrounded.
 */
ac_status ac_add(const struct ac_tensor *a, const struct ac_tensor *b, struct ac_tensor *out);

/**
 * `a * b`, with the broadcasting and the dtypes of `ac_add`.
 */
ac_status ac_mul(const struct ac_tensor *a, const struct ac_tensor *b, struct ac_tensor *out);

/**
 * `x < 0 ? 0 : x`, so NaN and -0 stay, as in PyTorch.
 */
ac_status ac_relu(const struct ac_tensor *input, struct ac_tensor *out);

/**
 * GELU, in the `form` `AC_GELU_ERF` or `AC_GELU_TANH`.
 *
 * Before the last rounding, and barring underflow, they are within `6 * 2^-24 * |x|` and `3 * 2^-24 * |x|` of exact.
 * Infinity gives infinity, and minus infinity gives -0.
 */
ac_status ac_gelu(const struct ac_tensor *input, int32_t form, struct ac_tensor *out);

/**
 * The largest value in each window of `input`, which is `[N, C, H, W]` or `[C, H, W]`; only `N` may be 0. A window
 * with NaN gives NaN. It equals PyTorch's bit for bit, and the result's dimensions lie in the order of the input's.
 */
ac_status ac_max_pool2d(const struct ac_tensor *input, const struct ac_pool2d_params *params, struct ac_tensor *out);

/**
 * `x > 0 ? x : weight * x`, equal to PyTorch's bit for bit.
 *
 * `weight` has one value, or one for each channel: dimension 1 of `input`. Unless the policy casts them, both must
 * have one dtype.
 */
ac_status ac_prelu(const struct ac_tensor *input, const struct ac_tensor *weight, struct ac_tensor *out);

/**
 * The gradients of `ac_prelu`, under its policy: `x > 0 ? g : weight * g` for the input, and the sum of
 * `x > 0 ? 0 : x * g` for the weight.
 *
 * Either may be NULL. Each has the dtype and shape of the tensor that it belongs to, and is rounded once, to that.
 */
ac_status ac_prelu_backward(const struct ac_tensor *grad_output,
                            const struct ac_tensor *input,
                            const struct ac_tensor *weight,
                            struct ac_tensor *grad_input,
                            struct ac_tensor *grad_weight);

/**
 * The matrix product, with PyTorch's rules for vectors and batches. The library's result is row-major.
 *
 * Unless the policy casts them, both inputs must have one dtype. Barring overflow and underflow, a sum of K products
 * is within `(K + 2) * 2^-23 * sum |a||b|` of exact before the last rounding. With a frozen `b`, an element of the
 * result does not depend on the batch size, the other rows or any strides.
 */
ac_status ac_matmul(const struct ac_tensor *a, const struct ac_tensor *b, struct ac_tensor *out);

/**
 * `input * transpose(weight) + bias`, for an input of `[..., in]` and a weight of `[out, in]`. `bias` may be NULL,
 * and is added before the one rounding. Otherwise as `ac_matmul`, with `weight` for `b`.
 */
ac_status ac_linear(const struct ac_tensor *input,
                    const struct ac_tensor *weight,
                    const struct ac_tensor *bias,
                    struct ac_tensor *out);

/**
 * `ac_linear` and then `ac_prelu` with the weight `slope`, each under its own policy. It gives the bits of the two
 * calls, a NaN's aside, with no tensor between them, if `weight` is frozen or the library allocates the result.
 */
ac_status ac_linear_prelu(const struct ac_tensor *input,
                          const struct ac_tensor *weight,
                          const struct ac_tensor *bias,
                          const struct ac_tensor *slope,
                          struct ac_tensor *out);

/**
 * Convolves an input of `[N, C, H, W]` or `[C, H, W]` with a weight of `[out, C / groups, height, width]`.
 * `bias` and `params` may be NULL.
 *
 * Channels-last is a matter of strides, not of shape, and is the faster order. The library's result is channels-last
 * if the input or the weight is so and is not also row-major. Dtypes, the error bound and the effect of freezing
 * `weight` are as for `ac_matmul`. A weight that is not frozen is packed anew in each call.
 */
ac_status ac_conv2d(const struct ac_tensor *input,
                    const struct ac_tensor *weight,
                    const struct ac_tensor *bias,
                    const struct ac_conv2d_params *params,
                    struct ac_tensor *out);

/**
 * `ac_conv2d` and then `ac_prelu` with the weight `slope`, each under its own policy. It gives the bits of the two
 * calls, a NaN's aside, with no tensor between them, if `weight` is frozen or the library allocates the result.
 */
ac_status ac_conv2d_prelu(const struct ac_tensor *input,
                          const struct ac_tensor *weight,
                          const struct ac_tensor *bias,
                          const struct ac_conv2d_params *params,
                          const struct ac_tensor *slope,
                          struct ac_tensor *out);

/**
 * The message of the calling thread's latest failure, valid until its next. It is never NULL, and empty before any.
 */
const char *ac_last_error(void);

/**
 * The library's version, as "major.minor.patch".
 */
const char *ac_version(void);

/**
 * Sets the most threads that work on one call, the caller included, for the whole process. 0 restores the default:
 * `AC_NUM_THREADS`, else `OMP_NUM_THREADS`, else the CPUs that the process may use. A count above 256 means 256.
 * No result depends on it.
 */
ac_status ac_set_num_threads(int32_t count);

/**
 * The most threads that work on one call.
 */
int32_t ac_get_num_threads(void);

/**
 * The kernels in use: "portable", "avx2", "avx512", "avx512bf16", "amx", "neon" or "neonbf16". They are the fastest
 * for this CPU, unless the environment variable `AC_ISA` names others that it has.
 */
const char *ac_isa_name(void);

/**
 * With `enabled` nonzero, makes the whole process use the kernels that give the same bits on every CPU: "avx2",
 * "avx512" or "neon". That covers casts, PReLU, add, mul, relu and products with a frozen weight, NaN's bits aside.
 * 0 restores the default. Fails with `AC_ERR_ARGUMENT` on an x86-64 CPU without AVX2, which has no such kernels.
 */
ac_status ac_set_reproducible(int32_t enabled);

/**
 * Opens a scope on the calling thread, in which each operation's inputs are cast as the policy table says.
 *
 * `dtype` is `AC_BF16`, `AC_F16` or `AC_F32`, or `AC_DTYPE_NONE` to turn autocast off inside. Scopes nest up to 64
 * deep. The outermost starts from `AC_TABLE_CPU`, an inner one from the table around it. A new thread has none.
 */
ac_status ac_autocast_enter(ac_dtype dtype);

/**
 * Closes the calling thread's innermost scope, and with it undoes its changes to the table.
 */
ac_status ac_autocast_exit(void);

/**
 * The innermost scope's dtype, or `AC_DTYPE_NONE` when autocast is off.
 */
ac_dtype ac_autocast_dtype(void);

/**
 * How many scopes are open on the calling thread.
 */
int32_t ac_autocast_depth(void);

/**
 * Changes one operation's policy until the innermost scope exits.
 */
ac_status ac_autocast_set_policy(ac_op op, ac_policy policy);

/**
 * Reads an operation's policy in the innermost scope, or with none open in `AC_TABLE_CPU`.
 */
ac_status ac_autocast_get_policy(ac_op op, ac_policy *out);

/**
 * Replaces every operation's policy until the innermost scope exits.
 */
ac_status ac_autocast_use_table(ac_table table);

/**
 * Saves the innermost scope's dtype and table, for `ac_autocast_enter_saved` on any thread. With no scope open, it
 * saves autocast off and `AC_TABLE_CPU`.
 */
ac_status ac_autocast_save(struct ac_scope *out);

/**
 * Opens a scope with a saved dtype and table on the calling thread. `ac_autocast_exit` closes it.
 */
ac_status ac_autocast_enter_saved(const struct ac_scope *scope);

/**
 * Batch norm for inference: `(x - mean) / sqrt(variance + eps) * weight + bias`.
 *
 * `input` is `[N, C]` or `[N, C, ...]`, and each parameter is `[C]`; `weight` and `bias` may be NULL. `eps` is not
 * negative. Unless the policy casts them, each parameter has the input's dtype or f32, and the result has the input's.
 *
 * As in PyTorch, it computes `x * scale + shift`. Before the last rounding it is within
 * `6 * 2^-24 * ((|x| + |mean|) * |scale| + |bias|)` of exact, where `scale` is `weight / sqrt(variance + eps)`.
 */
ac_status ac_batch_norm(const struct ac_tensor *input,
                        const struct ac_tensor *mean,
                        const struct ac_tensor *variance,
                        const struct ac_tensor *weight,
                        const struct ac_tensor *bias,
                        double eps,
                        struct ac_tensor *out);

/**
 * Layer norm over the last `trailing_dims` dimensions, at least one: `z * weight + bias`, where `z` is
 * `(x - mean) / sqrt(variance + eps)` with the biased variance.
 *
 * `weight` and `bias` have the shape of those dimensions, and may be NULL. `eps` is not negative. The dtypes are as in
 * `ac_batch_norm`. Before the last rounding it is within `24 * 2^-24 * ((|z| + 1) * |weight| + |bias|)` of exact, even
 * for values far from zero.
 */
ac_status ac_layer_norm(const struct ac_tensor *input,
                        int32_t trailing_dims,
                        const struct ac_tensor *weight,
                        const struct ac_tensor *bias,
                        double eps,
                        struct ac_tensor *out);

/**
 * Softmax over dimension `dim`.
 *
 * Before the last rounding, a result is within `(24 + d) * 2^-24` of exact, relatively, plus `2^-126`, where `d` is
 * how far its input lies below the largest. An input 88 or more below that, such as minus infinity, gives exactly 0.
 * As in PyTorch, a line that has NaN or infinity, or only minus infinity, gives NaN throughout.
 */
ac_status ac_softmax(const struct ac_tensor *input, int32_t dim, struct ac_tensor *out);

/**
 * The mean over the `count` distinct dimensions in `dims`, or over all if `count` is 0. They are removed, or keep size
 * 1 if `keepdim` is not 0. The result is row-major, and the mean of nothing is NaN.
 *
 * Before the last rounding it is within `70 * 2^-24` times the mean of the magnitudes, at any length.
 */
ac_status ac_mean(const struct ac_tensor *input,
                  const int32_t *dims,
                  size_t count,
                  int32_t keepdim,
                  struct ac_tensor *out);

/**
 * The mean of `(input - target)^2`, with broadcasting, as a 0-d tensor. Unless the policy casts the inputs, as both
 * tables do, it has the wider of their dtypes.
 *
 * Before the last rounding it is within `73 * 2^-24` of exact, relatively, at any length.
 */
ac_status ac_mse_loss(const struct ac_tensor *input, const struct ac_tensor *target, struct ac_tensor *out);

/**
 * Describes the caller's memory, which is neither copied nor ever freed. `shape` and `strides` have `ndim` values;
 * NULL strides mean row-major. `out` is overwritten, so free a tensor that it held first.
 */
ac_status ac_tensor_wrap(void *data,
                         ac_dtype dtype,
                         int32_t ndim,
                         const int64_t *shape,
                         const int64_t *strides,
                         struct ac_tensor *out);

/**
 * Allocates a row-major tensor of zeros, for `ac_tensor_free` to release. As an output, it or any part of it is
 * written in place. `out` is overwritten, so free a tensor that it held first.
 */
ac_status ac_tensor_alloc(ac_dtype dtype, int32_t ndim, const int64_t *shape, struct ac_tensor *out);

/**
 * Promises that the values stay as they are, and their memory valid, until `ac_tensor_free`.
 *
 * The library may then keep a bounded number of cast and packed copies of the tensor and its views, for all scopes
 * and threads. That makes it a faster weight in products, whose results also become independent of the batch. A
 * descriptor without a handle gets one; of one that has a handle, the whole tensor is frozen. Nothing that is not
 * frozen is ever cached.
 */
ac_status ac_tensor_freeze(struct ac_tensor *tensor);

/**
 * Releases what the library holds for the tensor, never the caller's memory, and zeroes this descriptor. Other
 * copies of it are refused from then on. Freeing again, or freeing NULL or a descriptor without a handle, is harmless.
 * Any thread may free a tensor once no call is using it.
 */
void ac_tensor_free(struct ac_tensor *tensor);

/**
 * Gives the elements, in row-major order, another shape of `ndim` sizes, of which one may be -1 for whatever is left.
 * Like PyTorch's `view`, it never copies: where the strides do not allow the shape, it gives `AC_ERR_SHAPE`; call
 * `ac_contiguous` first.
 *
 * This and the next three functions edit the descriptor in place and keep its handle. To keep the original, edit a
 * copy of the struct; both are then views of one tensor, which is freed once.
 */
ac_status ac_tensor_reshape(struct ac_tensor *tensor, int32_t ndim, const int64_t *shape);

/**
 * Reorders the dimensions, so that the new dimension `i` is the old `dims[i]`. `count` is the tensor's `ndim`, and
 * each dimension is named once.
 */
ac_status ac_tensor_permute(struct ac_tensor *tensor, const int32_t *dims, size_t count);

/**
 * Keeps the indices `start:stop:step` of dimension `dim`, by Python's rules: a negative bound counts from the end, and
 * bounds are clamped, so `INT64_MAX` means the end. `step` is at least 1.
 */
ac_status ac_tensor_slice(struct ac_tensor *tensor, int32_t dim, int64_t start, int64_t stop, int64_t step);

/**
 * Keeps one index of dimension `dim`, and removes that dimension. A negative index counts from the end; one out of
 * range gives `AC_ERR_SHAPE`.
 */
ac_status ac_tensor_select(struct ac_tensor *tensor, int32_t dim, int64_t index);

/**
 * Maps a `.safetensors` file into memory, for `ac_weights_close` to release. Only its header is read at once.
 *
 * `path` is any bytes on Unix, and UTF-8 on Windows. A file that cannot be read, is truncated or is something else,
 * such as a pickle checkpoint or a Git LFS pointer, gives `AC_ERR_IO` and a message that says which. The file must not
 * be written or shortened until it is closed and its tensors are freed; on Unix it may be deleted or renamed over.
 */
ac_status ac_weights_open(const char *path, ac_weights *out);

/**
 * The number of tensors in the file, whatever their dtypes.
 */
ac_status ac_weights_count(ac_weights weights, size_t *out);

/**
 * The name of tensor number `index`, in `strcmp`'s order. It is valid until `ac_weights_close`.
 */
ac_status ac_weights_name(ac_weights weights, size_t index, const char **out);

/**
 * Describes the tensor `name` where it lies in the file, without a copy. It is frozen, must not be written, and may be
 * unaligned. It has a handle of its own, and keeps the file mapped until `ac_tensor_free`, even after
 * `ac_weights_close`. `out` is overwritten, so free a tensor that it held first.
 *
 * A missing name gives `AC_ERR_ARGUMENT`, a dtype other than F32, BF16, F16 and F64 gives `AC_ERR_DTYPE`, and more than
 * `AC_MAX_DIMS` dimensions give `AC_ERR_SHAPE`.
 */
ac_status ac_weights_get(ac_weights weights, const char *name, struct ac_tensor *out);

/**
 * Closes the file. Tensors that came from it stay valid. Closing again, or closing 0, is harmless.
 */
void ac_weights_close(ac_weights weights);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* AUTOCAST_H */
