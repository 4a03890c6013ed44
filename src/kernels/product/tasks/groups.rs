//! The bare grids of a batch, whose tiles are cut once for them all. Several at a time cast or pack what they must, on the stack.

use crate::kernels::pieces_of;
use crate::kernels::product::ahead::Lead;
use crate::kernels::product::batch::{Item, Line};
use crate::kernels::product::engine::Engine;
use crate::kernels::product::grid::recorded::Recorded;
use crate::kernels::product::pack::{is_led, pack};
use crate::kernels::product::small::{FEW_ROWS, Small};
use crate::kernels::product::strip::{Panels, Strip};
use crate::kernels::transfer::staged;
use crate::parallel::{Near, carve, room_for};
use crate::process::checks::{require, sure};
use crate::simd::cpu::LINE;
use crate::simd::{hidden_address, prefetch};
use crate::tensor::{Matrix, MatrixLayout};
use std::ops::Range;
use std::ptr::null;

/// The most bytes in a right operand that fits the first-level cache beside the next.
const SHORT: usize = 32 << 10;
/// The most lines of a left operand that are [asked for](fetch_rows) at once.
const FETCHED_LINES: usize = 128;

/// How to cut a line into groups.
#[derive(Clone, Copy)]
pub struct Groups {
    small: Small,
    /// Products in each.
    len: usize,
    /// Bytes in the copy of a left operand and of a right one, or 0 if it is read where it lies.
    copies: [usize; 2],
    /// How many bytes further on the tiles prefetch, in so many of a line's first products.
    fetched: (isize, usize),
    /// For operands and an output with these layouts, and a right one that is frozen or not.
    tiles: Recorded,
    layouts: [MatrixLayout; 3],
    is_frozen: bool,
}

impl Groups {
    /// For the products of such a `line`, if they can go in groups.
    #[inline(never)]
    pub fn of(small: &Small, line: &Line, is_frozen: bool) -> Option<Self> {
        if !small.is_bare {
            return None;
        }
        let (Small { engine, form, .. }, Item { a, b, finish, .. }) = (small, &line.at(0));
        let ([rows, depth], in_place) = (a.size(), if is_frozen { None } else { Panels::unpacked(engine, b) });
        let packs = small.repacks || !(is_frozen || in_place.is_some());
        // A product on its own would pack an operand that is shared only once, or beside its multiply-adds.
        if packs && (is_frozen || line.shares_right() || is_led(engine, rows, b)) {
            return None;
        }
        let (strip, row_bytes) = (Strip::of(engine, a, rows), depth * engine.operand().size());
        let copies = [if strip.is_some() { 0 } else { rows * row_bytes }, if packs { form.bytes(engine) } else { 0 }];
        // Rounding the left ones up to a cache line may take one.
        let fitting = (Near::BYTES - room_for(1)) / (copies[0] + copies[1]).max(1);
        let fetches = !is_frozen && !packs && gains_from_fetching(engine, rows, b);
        if fitting == 0 && !fetches {
            return None;
        }
        // SAFETY: these stand in for copies that are yet to be made, and nothing is read as tiles are recorded.
        let (strip, panels) = unsafe {
            let depth = engine.padded_depth(depth);
            let strip = strip.unwrap_or_else(|| Strip::at(null(), [rows, depth], row_bytes, row_bytes as isize));
            (strip, in_place.filter(|_| !packs).unwrap_or_else(|| Panels::at(engine, null(), form.dtype, form.size)))
        };
        let (tiles, fetched) = (Recorded::of(engine, (&strip, &panels), &finish.out)?, fetches.then(|| fetched(line)));
        let layouts = layouts(line);
        Some(Self {
            small: *small,
            len: fitting.max(1),
            copies,
            fetched: fetched.unwrap_or((0, 0)),
            tiles,
            layouts,
            is_frozen,
        })
    }

    #[inline(always)]
    pub fn small(&self) -> &Small {
        &self.small
    }

    /// It needs none if a product's copies fit the stack, as they do unless it is deep.
    #[inline(always)]
    pub fn scratch_bytes(&self) -> usize {
        Some(room_for(self.copies[0]) + self.copies[1]).filter(|&bytes| bytes > Near::BYTES).unwrap_or(0)
    }

    /// Finishes some products of a line. If their right operands are frozen, `copies` has all those of the batch.
    #[inline(never)]
    pub fn multiply(&self, (line, products): (&Line, Range<usize>), copies: Option<&[u8]>, scratch: &mut [u8]) {
        let Small { engine, form, .. } = &self.small;
        require(layouts(line) == self.layouts && copies.is_some() == self.is_frozen);
        let ([left, right], bytes, mut near) = (self.copies, form.bytes(engine), Near::new());
        let space = &mut if scratch.is_empty() { near.bytes() } else { scratch };
        let stage = carve(space, self.len * left);
        for own in pieces_of(products, self.len) {
            let (a, b, out) = (line.a.some(own.clone()), line.b.some(own.clone()), line.out.some(own.clone()));
            let a = if left > 0 { staged(engine.isa, &a, engine.operand(), stage) } else { a };
            let (b, b_step) = match copies {
                Some(copies) => {
                    let [first, last, next] = [own.start, own.end - 1, own.start + 1].map(|at| line.matrix(at) * bytes);
                    (sure(copies.get(first..last + bytes)).as_ptr(), (next - first) as isize)
                }
                None if right > 0 => {
                    for at in 0..b.len() {
                        if left == 0 && self.small.is_far && engine.hides_loads() {
                            fetch_rows(&a.get(at));
                        }
                        pack(engine, &b.get(at), form.dtype, &mut space[at * right..]);
                    }
                    (space.as_ptr(), right as isize)
                }
                None => (b.first().data().cast_const(), b.step()),
            };
            let (starts, steps) = ([a.first().data(), b, out.first().data()], [a.step(), b_step, out.step()]);
            let fetched = (self.fetched.0, self.fetched.1.saturating_sub(own.start));
            // SAFETY: each product is laid out like the recorded one, or has the copies that stand in its place.
            unsafe { self.tiles.store_each(own.len(), (starts, steps), fetched) };
        }
    }
}

/// Asks for the start of a left operand that is read in place. Its tiles would wait for memory one line of each row at a time.
#[inline(never)]
fn fetch_rows(a: &Matrix) {
    let lines = (a.cols().size * a.dtype().size()).div_ceil(LINE);
    for row in 0..a.rows().size.min(FETCHED_LINES / lines.max(1)) {
        let (start, mut line) = (a.row(row).address(0), 0);
        while line < lines {
            prefetch::<1>(start.wrapping_add(line * LINE));
            // The compiler would unroll this loop.
            line = hidden_address(line + 1);
        }
    }
}

#[inline(always)]
fn layouts(line: &Line) -> [MatrixLayout; 3] {
    [line.a.first().layout(), line.b.first().layout(), line.out.first().layout()]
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

/// See [`Groups::fetched`]. Tiles pass over a whole operand with one lead.
#[inline(always)]
fn fetched(line: &Line) -> (isize, usize) {
    let (lead, b) = (Lead::of(&line.b, 1), line.b.first());
    match b.rows().size * b.cols().size * b.dtype().size() <= SHORT {
        true => (lead.across, lead.followed),
        false => (lead.along, line.len()),
    }
}
