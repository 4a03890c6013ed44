//! The bare grids of a batch, several at a time. What must be cast or packed of each group goes on the stack.

use super::Small;
use super::limits::FEW_ROWS;
use crate::kernels::pieces_of;
use crate::kernels::product::ahead::Lead;
use crate::kernels::product::batch::{Item, Line};
use crate::kernels::product::engine::Engine;
use crate::kernels::product::grid::repeats::{self, Fetched, MOST, Rights};
use crate::kernels::product::pack::{is_led, pack};
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::transfer::staged;
use crate::parallel::{Near, carve, room_for};
use crate::tensor::Matrix;
use std::ops::Range;

/// Bytes of right operands that stay in the first-level cache, for the tiles of further rows.
const REREAD: usize = 24 << 10;
/// The most bytes in a right operand that fits that cache beside the next.
const SHORT: usize = 32 << 10;

/// How to cut a line into groups.
#[derive(Clone, Copy)]
pub struct Groups {
    /// Products in each.
    len: usize,
    /// Bytes in the copy of a left operand and of a right one, or 0 if it is read where it lies.
    copies: [usize; 2],
    lead: Option<Lead>,
}

impl Groups {
    /// It needs none if a product's copies fit the stack, as they do unless it is deep.
    #[inline(always)]
    pub fn scratch_bytes(&self) -> usize {
        Some(room_for(self.copies[0]) + self.copies[1]).filter(|&bytes| bytes > Near::BYTES).unwrap_or(0)
    }
}

impl Small {
    /// For the products of such a `line`, if they can go in groups.
    #[inline(never)]
    pub fn groups(&self, line: &Line, frozen: bool) -> Option<Groups> {
        let (Self { engine, form, .. }, Item { a, b, .. }) = (self, &line.at(0));
        let ([rows, depth], right) = (a.size(), form.bytes(engine));
        let packs = self.repacks || !(frozen || Panels::unpacked(engine, b).is_some());
        // A product on its own would pack an operand that is shared only once, or beside its multiply-adds.
        if !self.is_bare || (packs && (frozen || line.shares_right() || is_led(engine, rows, b))) {
            return None;
        }
        let is_read = Strip::of(engine, a, rows).is_some() && line.a.step() >= 0;
        let copies = [if is_read { 0 } else { rows * depth * engine.operand().size() }, if packs { right } else { 0 }];
        // Rounding the left ones up to a cache line may take one.
        let fitting = (Near::BYTES - room_for(1)) / (copies[0] + copies[1]).max(1);
        let cached = if rows > engine.tile_rows { (REREAD / right).max(1) } else { MOST };
        let lead = (!frozen && !packs && gains_from_fetching(engine, rows, b)).then(|| Lead::of(&line.b, 1));
        (fitting > 0 || lead.is_some()).then(|| Groups { len: fitting.min(cached).clamp(1, MOST), copies, lead })
    }

    /// Finishes some products of a line. If their right operands are frozen, `copies` has all those of the batch.
    #[inline(never)]
    pub fn by_groups(
        &self,
        groups: &Groups,
        (line, products): (&Line, Range<usize>),
        copies: Option<&[u8]>,
        scratch: &mut [u8],
    ) {
        let (Self { engine, form, .. }, [left, right], mut near) = (self, groups.copies, Near::new());
        let space = &mut if scratch.is_empty() { near.bytes() } else { scratch };
        let stage = carve(space, groups.len * left);
        for own in pieces_of(products, groups.len) {
            let (mut a, b, bytes) = (line.a.some(own.clone()), line.b.some(own.clone()), form.bytes(engine));
            if left > 0 {
                a = staged(engine.isa, &a, engine.operand(), stage);
            }
            let b = match copies {
                Some(copies) => {
                    let [first, next] = [own.start, own.start + 1].map(|index| line.matrix(index) * bytes);
                    Rights::Packed { form, bytes: &copies[first..], step: next - first }
                }
                None if right > 0 => {
                    (0..b.len()).for_each(|at| pack(engine, &b.get(at), form.dtype, &mut space[at * right..]));
                    Rights::Packed { form, bytes: space, step: right }
                }
                None => Rights::Plain(b, groups.lead.map(|lead| fetched(&lead, &b.first(), &own))),
            };
            repeats::store_each(engine, &a, &b, &line.out.some(own));
        }
    }
}

/// Whether so many `rows` gain by prefetching a `b` that they read in place. Zen 5 gains up to twice from memory, and loses little in
/// the caches. By itself, it keeps up with two rows of f32.
#[inline(always)]
fn gains_from_fetching(engine: &Engine, rows: usize, b: &Matrix) -> bool {
    engine.hides_loads()
        && rows <= FEW_ROWS
        && (b.format().precision().size() == 2 || rows > 2)
        && b.cols().size <= 2 * engine.panel
}

/// What some `products` of `b` prefetch. Their tiles pass over a whole operand with one lead.
#[inline(always)]
fn fetched(lead: &Lead, b: &Matrix, products: &Range<usize>) -> Fetched {
    match b.rows().size * b.cols().size * b.dtype().size() <= SHORT {
        true => Fetched { lead: lead.across, products: lead.followed.saturating_sub(products.start) },
        false => Fetched { lead: lead.along, products: products.len() },
    }
}
