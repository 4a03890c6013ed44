//! Errors, the version, threads and the choice of kernels.

use super::ac_status;
use super::boundary::{guarded, last_error};
use crate::parallel;
use crate::simd::Isa;
use std::ffi::c_char;

/// The message of the calling thread's latest failure, valid until its next. It is never NULL, and empty before any.
#[unsafe(no_mangle)]
pub extern "C" fn ac_last_error() -> *const c_char {
    last_error()
}

/// The library's version, as "major.minor.patch".
#[unsafe(no_mangle)]
pub extern "C" fn ac_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Sets the most threads that work on one call, the caller included, for the whole process. 0 restores the default:
/// `AC_NUM_THREADS`, else `OMP_NUM_THREADS`, else the CPUs that the process may use. A count above 256 means 256.
/// No result depends on it.
#[unsafe(no_mangle)]
pub extern "C" fn ac_set_num_threads(count: i32) -> ac_status {
    guarded("ac_set_num_threads", || parallel::set_thread_count(count))
}

/// The most threads that work on one call.
#[unsafe(no_mangle)]
pub extern "C" fn ac_get_num_threads() -> i32 {
    parallel::thread_count() as i32
}

/// The kernels in use: "portable", "avx2", "avx512", "avx512bf16", "amx", "neon" or "neonbf16". They are the fastest
/// for this CPU, unless the environment variable `AC_ISA` names others that it has.
#[unsafe(no_mangle)]
pub extern "C" fn ac_isa_name() -> *const c_char {
    Isa::current().c_name().as_ptr()
}

/// With `enabled` nonzero, makes the whole process use the kernels that give the same bits on every CPU: "avx2",
/// "avx512" or "neon". That covers casts, PReLU, add, mul, relu and products with a frozen weight, NaN's bits aside.
/// 0 restores the default. Fails with `AC_ERR_ARGUMENT` on an x86-64 CPU without AVX2, which has no such kernels.
#[unsafe(no_mangle)]
pub extern "C" fn ac_set_reproducible(enabled: i32) -> ac_status {
    guarded("ac_set_reproducible", || Isa::set_reproducible(enabled != 0))
}
