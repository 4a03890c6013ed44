//! Matmul and the layers with weights.

use super::boundary::{general, guarded, guarded_in_line, operation, read};
use super::descriptor::{self, view};
use super::recent::{self, Call};
use super::{ac_status, ac_tensor, dense};
use crate::autocast::Op;
use crate::error::{Result, ensure, in_place};
use crate::kernels::product::tiny::Route;
use crate::ops::{self, ConvParams, Layer};
use crate::simd::Isa;
use crate::tensor::Dense;

/// cbindgen:ignore
type Descriptor = *const ac_tensor;

/// The matrix product, with PyTorch's rules for vectors and batches. The library's result is row-major.
///
/// Unless the policy casts them, both inputs must have one dtype. Barring overflow and underflow, a sum of K products
/// is within `(K + 2) * 2^-23 * sum |a||b|` of exact before the last rounding. With a frozen `b`, an element of the
/// result does not depend on the batch size, the other rows or any strides.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_matmul(a: *const ac_tensor, b: *const ac_tensor, out: *mut ac_tensor) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { product(a, b, std::ptr::null(), out, Op::Matmul) }
}

/// `ac_matmul` or `ac_linear`.
///
/// # Safety
/// The descriptors are as the header's preamble says.
#[inline(never)]
unsafe fn product(a: Descriptor, b: Descriptor, bias: Descriptor, out: *mut ac_tensor, op: Op) -> ac_status {
    let (function, call) =
        (if op == Op::Matmul { "ac_matmul" } else { "ac_linear" }, Call { op, inputs: [a, b, bias], slope: None, out });
    guarded_in_line(
        function,
        #[inline(always)]
        // SAFETY: the caller's promise.
        || unsafe { if recent::repeat_in_place(call).is_some() { Ok(()) } else { any_product(function, &{ call }) } },
    )
}

/// The body of those exports, and of the one with a slope.
///
/// # Safety
/// As for [`product`].
#[inline(never)]
unsafe fn any_product(function: &str, call: &Call) -> Result {
    let &Call { op, inputs: inputs @ [a, b, _], slope, out } = call;
    // SAFETY: the caller's promise.
    unsafe {
        recent::repeat_or(
            call,
            |isa, kept| shortcut(call, isa, kept),
            |isa, kept| {
                general(function, out, &|call, out| {
                    call.isa = isa;
                    match op {
                        Op::Matmul => ops::matmul(call, view!(a), view!(b), out, kept),
                        _ => with_layer(inputs, slope, &mut |layer| ops::linear(call, layer, out)),
                    }
                })
            },
        )
    }
}

/// See [`dense::attempt`].
///
/// # Safety
/// As for [`product`].
#[inline(never)]
unsafe fn shortcut(call: &Call, isa: Isa, kept: &mut Option<Route>) -> Option<()> {
    #[inline(never)]
    unsafe fn input<'a>(tensor: Descriptor) -> Option<Dense<'a>> {
        // SAFETY: the caller's promise.
        unsafe { dense::input(tensor) }
    }
    let &Call { op, inputs: [a, b, bias], slope, out } = call;
    // SAFETY: the caller's promise.
    unsafe {
        dense::attempt(
            out,
            #[inline(always)]
            |out| {
                let (a, mut shape) = (input(a)?, [0; 2]);
                let b = dense::weight(b, &mut shape)?;
                let slope = if let Some(slope) = slope { Some(input(slope)?) } else { None };
                let bias = if bias.is_null() { None } else { Some(input(bias)?) };
                ops::dense::product(isa, op, (&a, &b), [bias, slope], out, kept)
            },
        )
    }
}

/// Gives `run` a layer with an input, a weight, an optional bias and perhaps a slope.
///
/// # Safety
/// As for [`product`].
#[inline(never)]
unsafe fn with_layer(
    [input, weight, bias]: [Descriptor; 3],
    slope: Option<Descriptor>,
    run: &mut dyn FnMut(&Layer) -> Result,
) -> Result {
    // SAFETY: the caller vouches for the descriptors.
    unsafe {
        run(&Layer {
            input: view!(input),
            weight: view!(weight),
            bias: view!(bias?),
            slope: in_place(&mut slope.map(|slope| descriptor::input(slope, "slope")).transpose())?.as_ref(),
        })
    }
}

/// `input * transpose(weight) + bias`, for an input of `[..., in]` and a weight of `[out, in]`. `bias` may be NULL,
/// and is added before the one rounding. Otherwise as `ac_matmul`, with `weight` for `b`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_linear(
    input: *const ac_tensor,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the descriptors.
    unsafe { product(input, weight, bias, out, Op::Linear) }
}

/// `ac_linear` and then `ac_prelu` with the weight `slope`, each under its own policy. It gives the bits of the two
/// calls, a NaN's aside, with no tensor between them, if `weight` is frozen or the library allocates the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_linear_prelu(
    input: *const ac_tensor,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    slope: *const ac_tensor,
    out: *mut ac_tensor,
) -> ac_status {
    let (function, call) =
        ("ac_linear_prelu", Call { op: Op::Linear, inputs: [input, weight, bias], slope: Some(slope), out });
    // SAFETY: the caller vouches for the descriptors.
    guarded(function, || unsafe { any_product(function, &call) })
}

/// The parameters of `ac_conv2d`. Each pair is {height, width}, and 0 asks for PyTorch's default. So
/// `stride=2` is `{2, 2}`, and `{2}` means `{2, 1}`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ac_conv2d_params {
    /// By default 1.
    pub stride: [i64; 2],
    /// Zeros on both sides.
    pub padding: [i64; 2],
    /// Further zeros at the bottom and right, as "same" padding needs with an even filter.
    pub extra_padding: [i64; 2],
    /// By default 1.
    pub dilation: [i64; 2],
    /// By default 1.
    pub groups: i64,
    /// Must be 0.
    pub reserved: [i64; 4],
}

impl ac_conv2d_params {
    fn checked(&self) -> Result<ConvParams> {
        ensure!(self.reserved == [0; 4], Argument, "params.reserved is {:?}; start params as {{0}}", self.reserved);
        ensure!(self.groups >= 0, Argument, "params.groups is {}; it must not be negative", self.groups);
        let pair = |name: &str, values: [i64; 2], least: usize| {
            ensure!(
                values.iter().all(|&value| value >= 0),
                Argument,
                "params.{name} is {values:?}; it must not be negative"
            );
            Ok(values.map(|value| least.max(value as usize)))
        };
        Ok(ConvParams {
            stride: pair("stride", self.stride, 1)?,
            padding: pair("padding", self.padding, 0)?,
            extra_padding: pair("extra_padding", self.extra_padding, 0)?,
            dilation: pair("dilation", self.dilation, 1)?,
            groups: self.groups.max(1) as usize,
        })
    }
}

/// # Safety
/// As for [`product`], and `params` is null or readable.
unsafe fn conv2d(
    function: &str,
    tensors: [*const ac_tensor; 3],
    params: *const ac_conv2d_params,
    slope: Option<*const ac_tensor>,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe {
        operation(function, out, |call, out| {
            with_layer(tensors, slope, &mut |layer| {
                let params = if params.is_null() { ac_conv2d_params::default() } else { read(params, "params")? };
                ops::conv2d(call, layer, &params.checked()?, out)
            })
        })
    }
}

/// Convolves an input of `[N, C, H, W]` or `[C, H, W]` with a weight of `[out, C / groups, height, width]`.
/// `bias` and `params` may be NULL.
///
/// Channels-last is a matter of strides, not of shape, and is the faster order. The library's result is channels-last
/// if the input or the weight is so and is not also row-major. Dtypes, the error bound and the effect of freezing
/// `weight` are as for `ac_matmul`. A weight that is not frozen is packed anew in each call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_conv2d(
    input: *const ac_tensor,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    params: *const ac_conv2d_params,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { conv2d("ac_conv2d", [input, weight, bias], params, None, out) }
}

/// `ac_conv2d` and then `ac_prelu` with the weight `slope`, each under its own policy. It gives the bits of the two
/// calls, a NaN's aside, with no tensor between them, if `weight` is frozen or the library allocates the result.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ac_conv2d_prelu(
    input: *const ac_tensor,
    weight: *const ac_tensor,
    bias: *const ac_tensor,
    params: *const ac_conv2d_params,
    slope: *const ac_tensor,
    out: *mut ac_tensor,
) -> ac_status {
    // SAFETY: the caller vouches for the pointers.
    unsafe { conv2d("ac_conv2d_prelu", [input, weight, bias], params, Some(slope), out) }
}
