//! Max pooling and its parameters.

use super::boundary::{operation, read};
use super::descriptor::view;
use super::{ac_status, ac_tensor};
use crate::error::{Result, ensure};
use crate::kernels::pool::Window;
use crate::ops;

/// The parameters of `ac_max_pool2d`. Each pair is {height, width}, with values below `2^31`, and 0 asks for PyTorch's
/// default. So `ac_pool2d_params p = {.kernel = {2, 2}};` is `max_pool2d(x, 2)`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct ac_pool2d_params {
    /// The taps of a window. It has no default.
    pub kernel: [i64; 2],
    /// The step between windows; by default, `kernel`.
    pub stride: [i64; 2],
    /// Minus infinity added on both sides: at most half of `kernel`.
    pub padding: [i64; 2],
    /// The step between taps; by default, 1.
    pub dilation: [i64; 2],
    /// If not 0, a last window that runs past the padding counts too, provided that it starts before the input ends.
    pub ceil_mode: i64,
    /// Must be 0.
    pub reserved: [i64; 4],
}

impl ac_pool2d_params {
    fn windows(&self) -> Result<[Window; 2]> {
        let Self { kernel, stride, padding, dilation, reserved, .. } = *self;
        ensure!(
            reserved == [0; 4],
            Argument,
            "params.reserved is {reserved:?}; it must be 0, so start params as {{0}}"
        );
        let most = i64::from(i32::MAX);
        for (name, pair, least) in
            [("kernel", kernel, 1), ("stride", stride, 0), ("padding", padding, 0), ("dilation", dilation, 0)]
        {
            let valid = pair.iter().all(|value| (least..=most).contains(value));
            ensure!(
                valid,
                Argument,
                "params.{name} is {pair:?}; give a height and a width, each from {least} to {most}"
            );
        }
        ensure!(
            (0..2).all(|dim| padding[dim] <= kernel[dim] / 2),
            Argument,
            "params.padding is {padding:?}; it must be at most half of the kernel, {kernel:?}"
        );
        Ok([0, 1].map(|dim| Window {
            kernel: kernel[dim] as usize,
            stride: if stride[dim] == 0 { kernel[dim] } else { stride[dim] } as usize,
            padding: padding[dim] as usize,
            dilation: dilation[dim].max(1) as usize,
        }))
    }
}

/// The largest value in each window of `input`, which is `[N, C, H, W]` or `[C, H, W]`; only `N` may be 0. A window
/// with NaN gives NaN. It equals PyTorch's bit for bit, and the result's dimensions lie in the order of the input's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_max_pool2d(
    input: *const ac_tensor,
    params: *const ac_pool2d_params,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        operation("ac_max_pool2d", out, |call, out| {
            let params = read(params, "params")?;
            ops::max_pool2d(call, view!(input), &params.windows()?, params.ceil_mode != 0, out)
        })
    }
}
