//! The same tiles on each of several small products, which cutting them anew would take as long as multiplying.

use super::store_with;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::micro::{Fetching, Micro, Operands};
use crate::kernels::product::pack::Form;
use crate::kernels::product::strip::{Panels, Segment, Strip};
use crate::process::checks::{require, sure};
use crate::simd::Isa;
use crate::tensor::{MatrixMut, Stack, StackMut};

/// The most products that go together.
pub const MOST: usize = 16;

/// The right operands of some products.
pub enum Rights<'a> {
    /// The engine can read them [where they lie](Panels::unpacked). Only AVX-512 can prefetch them.
    Plain(Stack<'a>, Option<Fetched>),
    /// Blocks of one chunk, which start so many bytes apart.
    Packed { form: &'a Form, bytes: &'a [u8], step: usize },
}

/// The tiles of so many of the first `products` prefetch `lead` bytes further on.
#[derive(Clone, Copy)]
pub struct Fetched {
    pub lead: isize,
    pub products: usize,
}

/// Where the operands of each product are, beside those of the first.
pub(super) struct Repeats<'a> {
    /// For each, the rows of its left operand as a piece of the first one's.
    segments: &'a [Segment],
    /// Bytes from each right operand to the next, and from each output.
    steps: [isize; 2],
    /// How so many of the first prefetch.
    fetching: (Fetching, usize),
}

impl Repeats<'_> {
    /// # Safety
    /// As for [`Micro`], where the `operands` are those of the first product. Each later one is laid out alike, at its segment and its
    /// steps.
    #[inline(always)]
    pub(super) unsafe fn run<'a>(&'a self, isa: Isa, kernel: Micro, mut operands: Operands<'a>) {
        let ((fetching, fetched), is_near) = (&self.fetching, operands.is_near);
        for (index, segment) in self.segments.iter().enumerate() {
            operands.segments = std::slice::from_ref(segment);
            (operands.fetching, operands.is_near) =
                if index < *fetched { (Some(fetching), false) } else { (None, is_near) };
            // SAFETY: the caller's promise.
            unsafe { kernel(isa, &mut operands) };
            operands.b = operands.b.wrapping_offset(self.steps[0]);
            operands.sink.pass(self.steps[1]);
        }
    }
}

/// As [`super::store`] without a bias, for each of up to [`MOST`] products. The engine can read the left operands where they lie,
/// and none is before the first.
#[inline(always)]
pub fn store_each(engine: &Engine, a: &Stack, b: &Rights, out: &StackMut) {
    let (count, [rows, depth]) = (out.len(), a.first().size());
    let (strip, a_step) = (sure(Strip::of(engine, &a.first(), rows)), sure(usize::try_from(a.step()).ok()));
    let (panels, b_step) = match *b {
        Rights::Plain(b, _) => (sure(Panels::unpacked(engine, &b.first()).filter(|_| b.len() == count)), b.step()),
        Rights::Packed { form, bytes, step } => {
            let first = sure(bytes.get(..bytes.len().wrapping_sub(step.saturating_mul(count - 1))));
            (Panels::packed(engine, first, form.dtype, form.size), step as isize)
        }
    };
    let (mut segments, bytes) = ([Segment::default(); MOST], depth * engine.operand().size());
    let segments = sure(segments.get_mut(..count).filter(|_| a.len() == count));
    segments.iter_mut().zip(0..).for_each(|(segment, at)| *segment = Segment { offset: at * a_step, bytes });
    let fetching = match *b {
        Rights::Plain(_, Some(Fetched { lead, products })) if engine.masks() => {
            (Fetching { lead: lead as usize, ..Fetching::NEAR }, products)
        }
        _ => (Fetching::NEAR, 0),
    };
    store_apart(engine, (&strip, &panels), &out.first(), &Repeats { segments, steps: [b_step, out.step()], fetching });
}

/// The same for one product, in the same code.
#[inline(always)]
pub fn store_one(engine: &Engine, operands @ (strip, _): (&Strip, &Panels), out: &MatrixMut) {
    require(strip.segments().len() == 1);
    store_apart(
        engine,
        operands,
        out,
        &Repeats { segments: strip.segments(), steps: [0; 2], fetching: (Fetching::NEAR, 0) },
    );
}

#[inline(never)]
fn store_apart(engine: &Engine, operands: (&Strip, &Panels), out: &MatrixMut, repeats: &Repeats) {
    store_with(engine, operands, None, out, Some(repeats));
}
