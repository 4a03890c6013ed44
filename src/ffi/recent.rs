//! The small products that this thread has lately made. A model asks for the same few again and again, and to check their shapes and
//! choose their kernels would take longer than their sums.
//!
//! A call whose descriptors are like those of a [known](Known) one is as valid, and takes the same route. Only its addresses and handles
//! are left to check. Each function gives `None` on any doubt, having changed nothing.

use super::constants::{dtype_code, known_dtype};
use super::{AC_TENSOR_EXPANDED, ac_dtype, ac_tensor, dense};
use crate::autocast::{Op, scope};
use crate::kernels::product::tiny::{Places, Route, Setting};
use crate::ops::{self, dense::Done};
use crate::process::checks::sure;
use crate::process::per_thread::{Lent, PerThread, Ticket};
use crate::tensor::PendingResult;
use crate::tensor::registry::{Entry, Role};
use std::mem::MaybeUninit;
use std::ops::Range;

/// cbindgen:ignore
const KEPT: usize = 16;
/// Tensors of more dimensions are not remembered.
///
/// cbindgen:ignore
const MOST_DIMS: usize = 4;

/// The arguments of a product. The bias may be null.
#[derive(Clone, Copy)]
pub struct Call {
    pub op: Op,
    pub inputs: [*const ac_tensor; 3],
    /// Of the PReLU that follows.
    pub slope: Option<*const ac_tensor>,
    pub out: *mut ac_tensor,
}

/// A dense tensor's descriptor, but for its address, its flags and its handle.
#[derive(Clone, Copy, PartialEq)]
struct Outline {
    dtype: ac_dtype,
    ndim: i32,
    shape: [i64; MOST_DIMS],
    strides: [i64; MOST_DIMS],
    bytes: usize,
}

impl Outline {
    /// Of a descriptor that a shortcut has accepted.
    #[inline(never)]
    fn of(tensor: &ac_tensor) -> Option<Self> {
        let (&ac_tensor { dtype, ndim, .. }, [mut shape, mut strides]) = (tensor, [[0; MOST_DIMS]; 2]);
        let mut bytes = known_dtype(dtype)?.size();
        for (dim, size) in shape.get_mut(..ndim as usize)?.iter_mut().enumerate() {
            (*size, strides[dim]) = (tensor.shape[dim], tensor.strides[dim]);
            bytes *= *size as usize;
        }
        Some(Self { dtype, ndim, shape, strides, bytes })
    }

    /// Whether `tensor` is like it, and lies in the lower half of the addresses, where no end overflows.
    #[inline(always)]
    fn fits(&self, tensor: &ac_tensor) -> bool {
        if (tensor.dtype, tensor.ndim) != (self.dtype, self.ndim) {
            return false;
        }
        let differs = |dim: usize| (tensor.shape[dim] ^ self.shape[dim]) | (tensor.strides[dim] ^ self.strides[dim]);
        let differences = match self.ndim {
            2 => differs(0) | differs(1),
            ndim => (0..MOST_DIMS.min(ndim as usize)).fold(0, |all, dim| all | differs(dim)),
        };
        differences == 0 && tensor.flags & !AC_TENSOR_EXPANDED == 0 && tensor.data.addr() as isize > 0
    }

    /// Of a `tensor` that it fits.
    #[inline(always)]
    fn bytes(&self, tensor: &ac_tensor) -> Range<usize> {
        tensor.data.addr()..tensor.data.addr() + self.bytes
    }

    /// The entry of such a `tensor`, if it has a handle. Fails if that is stale or does not cover it.
    #[inline(always)]
    fn entry(&self, tensor: &ac_tensor) -> Option<Option<Entry>> {
        if tensor.handle == 0 { Some(None) } else { Entry::holding(tensor.handle, self.bytes(tensor)).map(Some) }
    }

    #[inline(always)]
    fn is_clear_of(&self, tensor: &ac_tensor, bytes: &Range<usize>) -> bool {
        bytes.end <= self.bytes(tensor).start || self.bytes(tensor).end <= bytes.start
    }
}

/// The inputs of a call: as descriptors, or as their outlines.
#[derive(Clone, Copy, PartialEq)]
pub struct Inputs<T> {
    a: T,
    b: T,
    bias: Option<T>,
    slope: Option<T>,
}

/// Its low half is the operation, its policies and the [`Setting`]. The rest tells most products apart, and it is never 0.
///
/// cbindgen:ignore
type Tag = u64;

impl Call {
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
        if inputs.b.ndim != 2 || inputs.a.ndim == 0 {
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
            b.shape[0],
            b.shape[1],
            b.strides[0],
        ];
        let hash = kinds.iter().chain(&marks).fold(0u32, |hash, &mark| hash.wrapping_mul(9).wrapping_add(mark as u32));
        let exact = u64::from(policies) | u64::from(setting.bits()) << 16 | (op as u64) << 24;
        Some((u64::from(hash) << 32 | exact, inputs, out))
    }
}

/// A product that the shortcut has made.
#[derive(Clone, Copy)]
struct Known {
    inputs: Inputs<Outline>,
    out: Outline,
    route: Route,
}

impl Known {
    /// The places of the `inputs`, if they are like these and are still there.
    #[inline(always)]
    fn accept(&self, inputs: &Inputs<&ac_tensor>) -> Option<Places> {
        let Inputs { a, b, bias, slope } = &self.inputs;
        if !(a.fits(inputs.a) && b.fits(inputs.b)) {
            return None;
        }
        a.entry(inputs.a)?;
        match (bias, inputs.bias) {
            (None, None) => {}
            (Some(known), Some(bias)) if known.fits(bias) => _ = known.entry(bias)?,
            _ => return None,
        }
        if let Some(tensor) = inputs.slope {
            slope.as_ref().filter(|known| known.fits(tensor))?.entry(tensor)?;
        }
        let frozen = b.entry(inputs.b)?.and_then(|entry| entry.frozen());
        let bias = inputs.bias.map_or(std::ptr::null_mut(), |bias| bias.data);
        let inputs = [inputs.a.data, inputs.b.data, bias].map(|data| data.cast_const().cast());
        (frozen.is_some() == self.route.is_frozen()).then_some(Places { inputs, frozen })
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

    /// Whether the result can be written to the elements of `out` as they are, and the earlier result that they are, if any.
    #[inline(always)]
    fn fits(&self, inputs: &Inputs<&ac_tensor>, out: &ac_tensor) -> Option<Option<Entry>> {
        if !(self.out.fits(out) && self.are_clear_of(inputs, &self.out.bytes(out))) {
            return None;
        }
        match self.out.entry(out)? {
            Some(entry) if entry.role() != Role::Buffer => {
                (entry.role() == Role::Result && self.is_result() && entry.can_renew(self.out.bytes(out)))
                    .then_some(Some(entry))
            }
            _ => Some(None),
        }
    }

    /// Whether its output has the dtype of the library's result.
    #[inline(always)]
    fn is_result(&self) -> bool {
        self.out.dtype == dtype_code(self.route.dtype())
    }

    /// Makes the product for any output.
    ///
    /// # Safety
    /// The descriptors are as the header's preamble says, and `inputs` are those of `call`.
    #[inline(always)]
    unsafe fn repeat(&self, call: &Call, inputs: &Inputs<&ac_tensor>) -> Option<Done<'_>> {
        // SAFETY: the caller's promise, and `out` was read before.
        let (places, out) = (self.accept(inputs)?, unsafe { &*call.out });
        let (data, pending, renewed) = match self.fits(inputs, out) {
            Some(earlier) => (out.data.cast(), None, earlier),
            None => {
                // The descriptor of an input has been checked.
                let is_input = std::ptr::eq(out, inputs.a) && out.handle != 0;
                let earlier = match is_input {
                    true => Some(self.inputs.a.entry(out)?.filter(|entry| entry.role() == Role::Result)?),
                    // SAFETY: as above.
                    false => unsafe { dense::earlier(out) }?,
                };
                let may_overwrite = |start: usize, len: usize| self.are_clear_of(inputs, &(start..start + len));
                let pending =
                    PendingResult::new(Some(earlier).filter(|_| self.is_result())?, self.out.bytes, may_overwrite)
                        .ok()?;
                (pending.data(), Some(pending), None)
            }
        };
        // SAFETY: the inputs are like the route's, and so is the output, which overlaps none.
        unsafe {
            self.route.follow(&places, data)?;
            if let Some(slope) = call.slope {
                ops::dense::activate(&sure(dense::input(slope)), self.route.result(data));
            }
        }
        let Some(pending) = pending else {
            return Some(renewed.map_or(Done::Written, |entry| Done::Renewed(entry.renew())));
        };
        let (&last, leading) =
            sure(bytemuck::cast_slice(sure(self.out.shape.get(..self.out.ndim as usize))).split_last());
        let (data, handle) = pending.commit();
        Some(Done::Stored { data, dtype: self.route.dtype(), shape: (leading, last), handle })
    }
}

struct Recent {
    /// Each that is not 0 has a product.
    tags: [Tag; KEPT],
    products: [MaybeUninit<Known>; KEPT],
    /// How many have been added.
    added: u64,
}

// SAFETY: zeros are valid in each field.
unsafe impl bytemuck::Zeroable for Recent {}

/// cbindgen:ignore
static ALL: PerThread<Recent> = PerThread::new();

thread_local! {
    static TICKET: Ticket<Recent> = const { Ticket::new() };
}

impl Recent {
    #[inline(always)]
    fn of_this_thread() -> Option<Lent<Self>> {
        TICKET.with(Ticket::lend)
    }

    /// The products with this tag, and their places.
    #[inline(always)]
    fn tagged(&self, tag: Tag) -> impl Iterator<Item = (usize, &Known)> {
        // SAFETY: no call's tag is 0.
        (0..KEPT).filter(move |&at| self.tags[at] == tag).map(|at| (at, unsafe { self.products[at].assume_init_ref() }))
    }

    /// Were the oldest to go, a cycle of one more product than there are places would find none of them.
    fn vacate(&mut self) -> usize {
        const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
        self.added = self.added.wrapping_add(1);
        let any = self.added.wrapping_mul(SCATTER) >> (u64::BITS - KEPT.ilog2());
        self.tags.iter().position(|&tag| tag == 0).unwrap_or(any as usize)
    }
}

/// The usual case of [`repeat`], in half its instructions: there is no slope, and the output fits as it is.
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
    let recent = Recent::of_this_thread()?;
    let (_, known) = recent.tagged(tag).next()?;
    let (places, earlier) = (known.accept(&inputs)?, known.fits(&inputs, out)?);
    // SAFETY: the inputs are like the route's, and so is the output, which overlaps none.
    unsafe {
        known.route.follow(&places, out.data.cast())?;
        if let Some(earlier) = earlier {
            ((*call.out).handle, (*call.out).flags) = (earlier.renew(), 0);
        }
    }
    Some(())
}

/// Makes a product that is known. Otherwise it tries `shortcut`, and remembers the route which that leaves.
///
/// # Safety
/// The descriptors are as the header's preamble says, and `shortcut` makes this very call, in the setting that it is given.
#[inline(always)]
pub unsafe fn repeat(call: &Call, shortcut: impl FnOnce(Setting, &mut Option<Route>) -> Option<()>) -> Option<()> {
    let setting = Setting::current();
    // SAFETY: the caller's promise, and `out` is written only once nothing is read from these.
    let (tag, inputs, _) = unsafe { call.read(setting) }?;
    if let Some(recent) = Recent::of_this_thread() {
        for (_, known) in recent.tagged(tag) {
            // SAFETY: as above.
            if let Some(done) = unsafe { known.repeat(call, &inputs) } {
                // SAFETY: as above.
                unsafe { dense::write_back(done, call.out) };
                return Some(());
            }
        }
    }
    // The output may be the descriptor of an input.
    let (before, mut route) = ([Some(*inputs.a), Some(*inputs.b), inputs.bias.copied(), inputs.slope.copied()], None);
    shortcut(setting, &mut route)?;
    if let Some(route) = &route {
        // SAFETY: as above.
        remember(tag, &before, unsafe { &*call.out }, route);
    }
    Some(())
}

#[inline(never)]
fn remember(tag: Tag, [a, b, bias, slope]: &[Option<ac_tensor>; 4], out: &ac_tensor, route: &Route) -> Option<()> {
    let outline = |tensor: &Option<ac_tensor>| tensor.as_ref().map_or(Some(None), |it| Outline::of(it).map(Some));
    let inputs = Inputs { a: outline(a)??, b: outline(b)??, bias: outline(bias)?, slope: outline(slope)? };
    let out = Outline::of(out)?;
    TICKET.with(|ticket| ALL.claim(ticket));
    let mut recent = Recent::of_this_thread()?;
    let is_same =
        |known: &Known| (known.inputs, known.out, known.route.is_frozen()) == (inputs, out, route.is_frozen());
    let same = recent.tagged(tag).find(|(_, known)| is_same(known)).map(|(at, _)| at);
    let at = same.unwrap_or_else(|| recent.vacate());
    (recent.tags[at], recent.products[at]) = (tag, MaybeUninit::new(Known { inputs, out, route: *route }));
    Some(())
}
