//! What the tests of the C interface share.

use autocast::ffi::*;
use std::ffi::CStr;

/// Asserts that a call gave `wanted`, with a message that has `words` in it.
#[track_caller]
pub fn assert_refused(status: ac_status, wanted: ac_status, words: &str) {
    // SAFETY: the message is a string that lasts until this thread's next failure.
    let message = unsafe { CStr::from_ptr(ac_last_error()) }.to_string_lossy();
    assert!(status == wanted && message.contains(words), "status {status}, not {wanted} with {words:?}: {message}");
}

/// The values of a tensor in row-major order.
#[track_caller]
pub fn values(tensor: &ac_tensor) -> Vec<f32> {
    let shape = &tensor.shape[..tensor.ndim as usize];
    let (mut values, mut out) = (vec![0f32; shape.iter().product::<i64>() as usize], ac_tensor::default());
    // SAFETY: `out` describes the vector, which has room for the shape.
    unsafe {
        let data = values.as_mut_ptr().cast();
        assert_eq!(ac_tensor_wrap(data, AC_F32, tensor.ndim, shape.as_ptr(), std::ptr::null(), &mut out), AC_OK);
        assert_eq!(ac_cast(tensor, AC_F32, &mut out), AC_OK);
    }
    values
}
