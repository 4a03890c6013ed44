//! The small products that this thread has lately made. A model asks for the same few again and again, and to check their shapes and
//! choose their kernels would take longer than their sums.
//!
//! A call whose descriptors have the [`outline`]s of a [`known`] one is as valid, and takes the same route. On any doubt, a
//! repeat declines, having changed nothing.

mod known;
mod outline;
mod table;

use super::{ac_tensor, dense};
use crate::autocast::{Op, scope};
use crate::error::Result;
use crate::kernels::product::BatchRoute;
use crate::kernels::product::tiny::{Route, Setting};
use crate::ops::dense::Done;
use crate::process::checks::sure;
use crate::process::env;
use crate::simd::Isa;
use known::{Inputs, Kept, Pattern};
use outline::MOST_DIMS;
use std::cell::Cell;
use table::{Table, Tag};

/// The arguments of a product. The bias may be null.
#[derive(Clone, Copy)]
pub struct Call {
    pub op: Op,
    pub inputs: [*const ac_tensor; 3],
    /// Of the PReLU that follows.
    pub slope: Option<*const ac_tensor>,
    pub out: *mut ac_tensor,
}

impl Call {
    /// The call's tag, its inputs and its output. The tag's low half is the operation, its policies and the `setting`. The rest tells most
    /// products apart.
    ///
    /// # Safety
    /// The descriptors are as the header's preamble says, and `out` is not written for `'a`.
    #[inline(always)]
    unsafe fn read<'a>(&self, setting: Setting) -> Option<(Tag, Inputs<&'a ac_tensor>, &'a ac_tensor)> {
        let (&Self { op, inputs: [a, b, bias], slope, out }, mut policies) = (self, scope::fingerprint(self.op));
        if (a.addr() | b.addr() | bias.addr() | slope.map_or(0, <*const _>::addr) | out.addr())
            % align_of::<ac_tensor>()
            != 0
        {
            return None;
        }
        // SAFETY: the caller vouches for those that are not null.
        let (inputs, out) = unsafe {
            let slope = if let Some(slope) = slope { Some(slope.as_ref()?) } else { None };
            (Inputs { a: a.as_ref()?, b: b.as_ref()?, bias: bias.as_ref(), slope }, out.as_ref()?)
        };
        let last = inputs.b.ndim.wrapping_sub(1) as usize;
        if !(1..MOST_DIMS).contains(&last) || inputs.a.ndim == 0 {
            return None;
        }
        if slope.is_some() {
            policies |= (scope::fingerprint(Op::Prelu) & 0xf) << 4 | 1 << 15;
        }
        let (Inputs { a, b, bias, .. }, kinds) =
            (inputs, [inputs.a.dtype.into(), inputs.b.dtype.into(), out.dtype.into()]);
        let marks = [
            i64::from(bias.is_some()),
            i64::from(b.handle != 0),
            a.shape[0],
            a.strides[0],
            b.shape[last - 1],
            b.shape[last],
            b.strides[0],
        ];
        let hash = kinds.iter().chain(&marks).fold(0u32, |hash, &mark| hash.wrapping_mul(9).wrapping_add(mark as u32));
        let exact = u64::from(policies) | u64::from(setting.bits()) << 16 | (op as u64) << 24;
        Some((u64::from(hash.wrapping_mul(0x9e37_79b9)) << 32 | exact, inputs, out))
    }
}

/// The usual case of [`repeat_or`], in half its instructions: there is no slope, and the output fits as it is.
///
/// # Safety
/// The descriptors are as the header's preamble says.
#[inline(always)]
pub unsafe fn repeat_in_place(call: Call) -> Option<()> {
    if std::ptr::eq(call.inputs[0], call.out) {
        return None;
    }
    // SAFETY: the caller's promise, and `out` is written last.
    let (tag, inputs, out) = unsafe { Call { slope: None, ..call }.read(Setting::current()) }?;
    let table = Table::of_this_thread()?;
    let (_, known) = table.tagged(tag).next()?;
    let (places, earlier) = (known.pattern.accept(&inputs)?, known.pattern.fits(&inputs, out)?);
    // SAFETY: the inputs are like the route's, and so is the output, which overlaps none.
    unsafe {
        known.route.follow(&places, out.data.cast())?;
        if let Some(earlier) = earlier {
            dense::write_back(Done::Renewed(earlier.renew()), call.out);
        }
    }
    Some(())
}

/// Makes a product that is known. Otherwise it tries `shortcut` or else takes the `general` path, and remembers the route that either
/// leaves.
///
/// # Safety
/// The descriptors are as the header's preamble says, and both make this very call, on the kernels that they are given. Another
/// thread may change those at any moment, and the route would then be kept for the wrong ones.
#[inline(always)]
pub unsafe fn repeat_or(
    call: &Call,
    shortcut: impl FnOnce(Isa, &mut Option<Route>) -> Option<()>,
    general: impl Fn(Isa, &Cell<Option<BatchRoute>>) -> Result,
) -> Result {
    let (setting, mut batch) = (Setting::current(), Cell::new(None));
    // SAFETY: the caller's promise, and `out` is written only once nothing is read from these.
    let Some((tag, inputs, _)) = unsafe { call.read(setting) }.filter(|_| !env::settings().verbose) else {
        return general(setting.isa(), &batch);
    };
    // SAFETY: as above.
    if unsafe { repeat(call, tag, &inputs) }.is_some() {
        return Ok(());
    }
    // The output may be the descriptor of an input, so these come first.
    let (outlines, mut single) = (inputs.outlines(), None);
    if inputs.b.ndim > 2 || shortcut(setting.isa(), &mut single).is_none() {
        single = None;
        general(setting.isa(), &batch)?;
    }
    // SAFETY: the descriptor was read before, and its call is over.
    let out = unsafe { &*call.out };
    let (dtype, is_frozen) = match (&single, batch.get_mut()) {
        (Some(route), _) => (route.dtype(), route.is_frozen()),
        // An output that overlaps an input is written by way of a copy, which has other strides.
        (_, Some(route)) if route.wrote_to(out.data.cast()) => (route.dtype(), route.is_frozen()),
        _ => return Ok(()),
    };
    if let Some(pattern) = &outlines.and_then(|inputs| Pattern::of(inputs, out, dtype, is_frozen)) {
        // A route is large, so it goes straight to its place.
        table::keep(tag, pattern, || match &single {
            Some(route) => Kept::Single(*route),
            None => Kept::Batch(*sure(batch.get_mut().as_ref())),
        });
    }
    Ok(())
}

/// # Safety
/// The descriptors are as the header's preamble says, and `inputs` are those of `call`.
#[inline(always)]
unsafe fn repeat(call: &Call, tag: Tag, inputs: &Inputs<&ac_tensor>) -> Option<()> {
    let table = Table::of_this_thread()?;
    for (_, known) in table.tagged(tag) {
        // SAFETY: the caller's promise.
        if let Some(done) = unsafe { known.repeat(call, inputs) } {
            // SAFETY: nothing more is read from the inputs.
            unsafe { dense::write_back(done, call.out) };
            return Some(());
        }
    }
    None
}
