//! The integer types of the C interface, and their checked Rust values.
#![forbid(unsafe_code)]

use crate::autocast::{Op, Policy, Preset};
use crate::dtype::DType;
use crate::error::{Error, Result, error};

/// `AC_OK`, or one of `AC_ERR_*`, which `ac_last_error` then explains. Later releases may add statuses.
pub type ac_status = i32;
/// The call succeeded.
pub const AC_OK: ac_status = 0;
/// NULL, an unknown constant, a malformed descriptor or parameter, a tensor that was freed or replaced, or an output
/// that cannot be written.
pub const AC_ERR_ARGUMENT: ac_status = 1;
/// Valid dtypes that the operation does not take together.
pub const AC_ERR_DTYPE: ac_status = 2;
/// Valid shapes that the operation does not take together, or a dimension out of range.
pub const AC_ERR_SHAPE: ac_status = 3;
/// An exit or a policy change with no scope open, or more than 64 nested scopes.
pub const AC_ERR_SCOPE: ac_status = 4;
/// There is no memory for a result, a packed copy or scratch space.
pub const AC_ERR_MEMORY: ac_status = 5;
/// A weights file cannot be read, or is malformed.
pub const AC_ERR_IO: ac_status = 6;
/// A fault in the library. The values in outputs are unspecified; the library can still be used.
pub const AC_ERR_INTERNAL: ac_status = 7;

/// The type of a tensor's elements.
pub type ac_dtype = i32;
/// No dtype: an output for the library to allocate, or autocast turned off.
pub const AC_DTYPE_NONE: ac_dtype = 0;
/// IEEE 754 binary32: `float`.
pub const AC_F32: ac_dtype = 1;
/// bfloat16: the upper 16 bits of a `float`.
pub const AC_BF16: ac_dtype = 2;
/// IEEE 754 binary16.
pub const AC_F16: ac_dtype = 3;
/// IEEE 754 binary64: `double`. Of the operations, only `ac_cast` and `ac_contiguous` take it.
pub const AC_F64: ac_dtype = 4;

/// What an operation's inputs are cast to inside a scope.
pub type ac_policy = i32;
/// Nothing is cast, and the operation's own rule for dtypes applies, as it does with autocast off.
pub const AC_POLICY_FALLTHROUGH: ac_policy = 0;
/// Every input is cast to the scope's dtype.
pub const AC_POLICY_LOWER_PRECISION: ac_policy = 1;
/// Every input is cast to f32.
pub const AC_POLICY_FP32: ac_policy = 2;
/// Every input is cast to the widest of their dtypes; bf16 with f16 gives f32.
pub const AC_POLICY_PROMOTE: ac_policy = 3;
/// Every input is cast to the dtype of `input` (or `a`, or `inputs[0]`).
pub const AC_POLICY_FOLLOW_INPUT: ac_policy = 4;

/// A ready-made policy for every operation.
pub type ac_table = i32;
/// PyTorch's table for CPUs, from which the outermost scope starts.
pub const AC_TABLE_CPU: ac_table = 0;
/// PyTorch's table for CUDA, for the dtypes that a model had on a GPU.
pub const AC_TABLE_CUDA: ac_table = 1;

/// A row of the policy table.
pub type ac_op = i32;
/// `ac_prelu` and `ac_prelu_backward`: lower precision in both tables.
pub const AC_OP_PRELU: ac_op = 0;
/// Lower precision in both tables.
pub const AC_OP_MATMUL: ac_op = 1;
/// Lower precision in both tables.
pub const AC_OP_LINEAR: ac_op = 2;
/// Lower precision in both tables.
pub const AC_OP_CONV2D: ac_op = 3;
/// Fallthrough in both tables.
pub const AC_OP_BATCH_NORM: ac_op = 4;
/// Fallthrough in the CPU table, fp32 in the CUDA table.
pub const AC_OP_LAYER_NORM: ac_op = 5;
/// Fallthrough in the CPU table, fp32 in the CUDA table.
pub const AC_OP_SOFTMAX: ac_op = 6;
/// Fallthrough in both tables.
pub const AC_OP_ADD: ac_op = 7;
/// Fallthrough in both tables.
pub const AC_OP_MUL: ac_op = 8;
/// Fallthrough in both tables.
pub const AC_OP_RELU: ac_op = 9;
/// Fallthrough in both tables.
pub const AC_OP_GELU: ac_op = 10;
/// Fallthrough in both tables.
pub const AC_OP_MAX_POOL2D: ac_op = 11;
/// Fallthrough in both tables.
pub const AC_OP_MEAN: ac_op = 12;
/// Promote in the CPU table, fallthrough in the CUDA table.
pub const AC_OP_CAT: ac_op = 13;
/// Fp32 in both tables.
pub const AC_OP_MSE_LOSS: ac_op = 14;

pub(super) fn status_of(error: Error) -> ac_status {
    match error {
        Error::Argument => AC_ERR_ARGUMENT,
        Error::DType => AC_ERR_DTYPE,
        Error::Shape => AC_ERR_SHAPE,
        Error::Scope => AC_ERR_SCOPE,
        Error::Memory => AC_ERR_MEMORY,
        Error::Io => AC_ERR_IO,
        Error::Internal => AC_ERR_INTERNAL,
    }
}

#[inline(always)]
pub(super) fn dtype_code(dtype: DType) -> ac_dtype {
    match dtype {
        DType::F32 => AC_F32,
        DType::Bf16 => AC_BF16,
        DType::F16 => AC_F16,
        DType::F64 => AC_F64,
    }
}

#[inline(always)]
pub(super) fn known_dtype(code: ac_dtype) -> Option<DType> {
    [DType::F32, DType::Bf16, DType::F16, DType::F64].into_iter().find(|&dtype| dtype_code(dtype) == code)
}

pub(super) fn dtype_from(code: ac_dtype) -> Result<DType> {
    known_dtype(code).ok_or_else(|| error!(Argument, "dtype is {code}, not AC_F32, AC_BF16, AC_F16 or AC_F64"))
}

/// The value number `code` of `values`, for the argument `name`, whose constants are `family`.
pub(super) fn numbered<T: Copy>(values: &[T], code: i32, name: &str, family: &str) -> Result<T> {
    let found = usize::try_from(code).ok().and_then(|index| values.get(index));
    found.copied().ok_or_else(|| error!(Argument, "{name} is {code}, not one of {family} (0 to {})", values.len() - 1))
}

pub(super) fn op_from(code: ac_op) -> Result<Op> {
    numbered(Op::ALL, code, "op", "AC_OP_*")
}

pub(super) fn policy_from(code: ac_policy) -> Result<Policy> {
    numbered(&Policy::ALL, code, "policy", "AC_POLICY_*")
}

pub(super) fn preset_from(code: ac_table) -> Result<Preset> {
    numbered(&[Preset::Cpu, Preset::Cuda], code, "table", "AC_TABLE_*")
}
