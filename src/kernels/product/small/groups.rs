//! The bare grids of a batch, several at a time. What must be cast or packed of each group goes on the stack.

use super::Small;
use crate::kernels::pieces_of;
use crate::kernels::product::batch::{Item, Line};
use crate::kernels::product::grid::repeats::{self, MOST, Rights};
use crate::kernels::product::pack::{is_led, pack};
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::transfer::transfer_stack;
use crate::parallel::{Near, carve, room_for};
use crate::tensor::StackMut;
use std::ops::Range;

/// Bytes of right operands that stay in the first-level cache, for the tiles of further rows.
const REREAD: usize = 24 << 10;

/// How to cut a line into groups.
#[derive(Clone, Copy)]
pub struct Groups {
    /// Products in each.
    len: usize,
    /// Bytes in the copy of a left operand and of a right one, or 0 if it is read where it lies.
    copies: [usize; 2],
}

impl Small {
    /// For the products of such a `line`, if they can go in groups.
    #[inline(never)]
    pub fn groups(&self, line: &Line, frozen: bool) -> Option<Groups> {
        let (Self { engine, form, .. }, Item { a, b, .. }) = (self, &line.at(0));
        let ([rows, depth], right) = (a.size(), form.bytes(engine));
        let packs = self.repacks || !(frozen || Panels::in_place(engine, b).is_some());
        // A product on its own would pack an operand that is shared only once, or beside its multiply-adds.
        if !self.is_bare || (packs && (frozen || line.shares_right() || is_led(engine, rows, b))) {
            return None;
        }
        let is_read = Strip::of(engine, a, rows).is_some() && line.a.step() >= 0;
        let copies = [if is_read { 0 } else { rows * depth * engine.operand().size() }, if packs { right } else { 0 }];
        // Rounding the left ones up to a cache line may take one.
        let fitting = (Near::BYTES - room_for(1)) / (copies[0] + copies[1]).max(1);
        let cached = if rows > engine.tile_rows { (REREAD / right).max(1) } else { MOST };
        (fitting > 0).then(|| Groups { len: fitting.min(cached).min(MOST), copies })
    }

    /// Finishes some products of a line. If their right operands are frozen, `copies` has all those of the batch.
    #[inline(never)]
    pub fn by_groups(&self, groups: &Groups, (line, products): (&Line, Range<usize>), copies: Option<&[u8]>) {
        let (Self { engine, form, .. }, [left, right], mut near) = (self, groups.copies, Near::new());
        let space = &mut near.bytes();
        let stage = carve(space, groups.len * left);
        for own in pieces_of(products, groups.len) {
            let (mut a, b, bytes) = (line.a.some(own.clone()), line.b.some(own.clone()), form.bytes(engine));
            if left > 0 {
                let staged = StackMut::over_mut(stage, engine.operand(), own.len(), a.first().size());
                transfer_stack(engine.isa, &a, &staged);
                a = staged.reading();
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
                None => Rights::Plain(b),
            };
            repeats::store_each(engine, &a, &b, &line.out.some(own));
        }
    }
}
