//! Mixed-precision CPU kernels with PyTorch's autocast policies, behind a C ABI.
//!
//! A call goes down these layers once, and no layer imports one above it:
//! `ffi`, `ops`, `autocast`, `kernels`, then `tensor`, `parallel` and `simd`, which rest on `process`, `dtype` and
//! `error`. The C interface is the only one that is kept stable.

mod autocast;
mod dtype;
mod error;
pub mod ffi;
mod kernels;
mod ops;
mod parallel;
mod process;
mod simd;
mod tensor;
