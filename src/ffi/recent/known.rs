//! A product that has been made before, and what is left to check of one like it: its addresses and its handles.

use super::Call;
use super::outline::Outline;
use crate::dtype::DType;
use crate::ffi::constants::dtype_code;
use crate::ffi::{ac_tensor, dense};
use crate::kernels::product::BatchRoute;
use crate::kernels::product::tiny::{Places, Route};
use crate::ops::{self, dense::Done};
use crate::process::checks::sure;
use crate::tensor::PendingResult;
use crate::tensor::registry::{Entry, Role};
use std::ops::Range;

/// The inputs of a call: as descriptors, or as their outlines.
#[derive(Clone, Copy, PartialEq)]
pub struct Inputs<T> {
    pub a: T,
    pub b: T,
    pub bias: Option<T>,
    pub slope: Option<T>,
}

impl Inputs<&ac_tensor> {
    #[inline(always)]
    pub fn outlines(&self) -> Option<Inputs<Outline>> {
        let of_any = |tensor: Option<&ac_tensor>| tensor.map_or(Some(None), |tensor| Outline::of(tensor).map(Some));
        Some(Inputs {
            a: Outline::of(self.a)?,
            b: Outline::of(self.b)?,
            bias: of_any(self.bias)?,
            slope: of_any(self.slope)?,
        })
    }
}

/// The route of a product or of a batch.
#[derive(Clone, Copy)]
#[expect(clippy::large_enum_variant, reason = "a call may not allocate")]
pub enum Kept {
    Single(Route),
    Batch(BatchRoute),
}

impl Kept {
    /// # Safety
    /// As for [`Route::follow`], and `b` is frozen if the route's was.
    #[inline(always)]
    pub unsafe fn follow(&self, places: &Places, out: *mut u8) -> Option<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Single(route) => route.follow(places, out),
                Self::Batch(route) => route.follow(places.inputs[0], places.inputs[1], places.frozen, out).ok(),
            }
        }
    }
}

/// A product that has been made.
#[derive(Clone, Copy)]
pub struct Known {
    pub pattern: Pattern,
    pub route: Kept,
}

/// All that a call must share with it.
#[derive(Clone, Copy, PartialEq)]
pub struct Pattern {
    inputs: Inputs<Outline>,
    out: Outline,
    is_frozen: bool,
    /// The dtype of the library's result, if the output is like that.
    result: Option<DType>,
}

impl Pattern {
    /// Of a call that has just written `out`, computing in `dtype`.
    #[inline(always)]
    pub fn of(inputs: Inputs<Outline>, out: &ac_tensor, dtype: DType, is_frozen: bool) -> Option<Self> {
        let out = Outline::of(out)?;
        let result = (out.dtype == dtype_code(dtype) && out.is_row_major()).then_some(dtype);
        Some(Self { inputs, out, is_frozen, result })
    }

    /// The places of the `inputs`, if they are like these and are still there.
    #[inline(always)]
    pub fn accept(&self, inputs: &Inputs<&ac_tensor>) -> Option<Places> {
        let Inputs { a, b, bias, slope } = &self.inputs;
        if !(a.is_like(inputs.a) && b.is_like(inputs.b)) {
            return None;
        }
        a.entry(inputs.a)?;
        match (bias, inputs.bias) {
            (None, None) => {}
            (Some(known), Some(bias)) if known.is_like(bias) => _ = known.entry(bias)?,
            _ => return None,
        }
        if let Some(tensor) = inputs.slope {
            slope.as_ref().filter(|known| known.is_like(tensor))?.entry(tensor)?;
        }
        let frozen = b.entry(inputs.b)?.and_then(|entry| entry.frozen());
        let bias = inputs.bias.map_or(std::ptr::null_mut(), |bias| bias.data);
        let inputs = [inputs.a.data, inputs.b.data, bias].map(|data| data.cast_const().cast());
        (frozen.is_some() == self.is_frozen).then_some(Places { inputs, frozen })
    }

    /// Of `inputs` that it has accepted.
    #[inline(always)]
    fn are_clear_of(&self, inputs: &Inputs<&ac_tensor>, bytes: &Range<usize>) -> bool {
        let is_clear = |known: &Option<Outline>, tensor: Option<&ac_tensor>| match (known, tensor) {
            (Some(known), Some(tensor)) => known.is_clear_of(tensor, bytes),
            _ => true,
        };
        let Inputs { a, b, bias, slope } = &self.inputs;
        a.is_clear_of(inputs.a, bytes)
            && b.is_clear_of(inputs.b, bytes)
            && is_clear(bias, inputs.bias)
            && is_clear(slope, inputs.slope)
    }

    /// As [`Output`](ops::dense::Output) would have it: whether the result can be written to the elements of `out` as they
    /// are, and the earlier result that they are, if any.
    #[inline(always)]
    pub fn fits(&self, inputs: &Inputs<&ac_tensor>, out: &ac_tensor) -> Option<Option<Entry>> {
        if !(self.out.is_like(out) && self.are_clear_of(inputs, &self.out.bytes(out))) {
            return None;
        }
        match self.out.entry(out)? {
            Some(entry) if entry.role() != Role::Buffer => {
                (entry.role() == Role::Result && self.result.is_some() && entry.can_renew(self.out.bytes(out)))
                    .then_some(Some(entry))
            }
            _ => Some(None),
        }
    }
}

impl Known {
    /// Makes the product for any output.
    ///
    /// # Safety
    /// The descriptors are as the header's preamble says, and `inputs` are those of `call`.
    #[inline(always)]
    pub unsafe fn repeat(&self, call: &Call, inputs: &Inputs<&ac_tensor>) -> Option<Done<'_>> {
        let pattern = &self.pattern;
        // SAFETY: the caller's promise, and `out` was read before.
        let (places, out) = (pattern.accept(inputs)?, unsafe { &*call.out });
        let (data, pending, renewed) = match pattern.fits(inputs, out) {
            Some(earlier) => (out.data.cast(), None, earlier),
            None => {
                // The descriptor of an input has been checked.
                let is_input = std::ptr::eq(out, inputs.a) && out.handle != 0;
                let earlier = match is_input {
                    true => Some(pattern.inputs.a.entry(out)?.filter(|entry| entry.role() == Role::Result)?),
                    // SAFETY: as above.
                    false => unsafe { dense::earlier(out) }?,
                };
                let may_overwrite = |start: usize, len: usize| pattern.are_clear_of(inputs, &(start..start + len));
                let pending = PendingResult::new(
                    Some(earlier).filter(|_| pattern.result.is_some())?,
                    pattern.out.bytes,
                    may_overwrite,
                )
                .ok()?;
                (pending.data(), Some(pending), None)
            }
        };
        // SAFETY: the inputs are like the route's, and so is the output, which overlaps none.
        unsafe {
            self.route.follow(&places, data)?;
            if let (Some(slope), Kept::Single(route)) = (call.slope, &self.route) {
                ops::dense::activate(&sure(dense::input(slope)), route.result(data));
            }
        }
        let Some(pending) = pending else {
            return Some(renewed.map_or(Done::Written, |entry| Done::Renewed(entry.renew())));
        };
        let (&last, leading) = sure(pattern.out.shape().split_last());
        let (data, handle) = pending.commit();
        Some(Done::Stored { data, dtype: sure(pattern.result), shape: (leading, last), handle })
    }
}
