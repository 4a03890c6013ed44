//! The same tiles on each of several small products, which cutting them anew would take as long as multiplying.

use super::store_with;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::micro::{Fetching, Operands};
use crate::kernels::product::pack::Form;
use crate::kernels::product::strip::{Panels, Segment, Strip};
use crate::process::checks::sure;
use crate::tensor::{Stack, StackMut};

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
    let (fetching, fetched) = match *b {
        Rights::Plain(_, Some(Fetched { lead, products })) if engine.masks() => {
            (Fetching { lead: lead as usize, ..Fetching::NEAR }, products)
        }
        _ => (Fetching::NEAR, 0),
    };
    store_with(engine, (&strip, &panels), None, &out.first(), &mut |kernel, first| {
        let mut operands = Operands { rows: first.rows.clone(), upcoming: first.upcoming, ..*first };
        let is_near = operands.is_near;
        for (index, segment) in segments.iter().enumerate() {
            operands.segments = std::slice::from_ref(segment);
            (operands.fetching, operands.is_near) =
                if index < fetched { (Some(&fetching), false) } else { (None, is_near) };
            // SAFETY: each product is laid out like the first. Its left operand is at its segment, and the rest at their steps.
            unsafe { kernel(engine.isa, &mut operands) };
            operands.b = operands.b.wrapping_offset(b_step);
            operands.sink.pass(out.step());
        }
    });
}
