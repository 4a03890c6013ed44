//! The micro kernels of a [`grid`](super::grid), and the operands that they all take. The usual ones are here, one for each size of
//! [`tile`]. Each special kind has a module of its own.

#[cfg(target_arch = "x86_64")]
pub mod amx;
mod converting;
#[cfg(target_arch = "x86_64")]
pub mod fringed;
#[cfg(target_arch = "x86_64")]
pub mod lead;
#[cfg(target_arch = "aarch64")]
pub mod quads;
pub mod relay;
pub mod rolling;
#[cfg(target_arch = "x86_64")]
pub mod shaped;
#[cfg(target_arch = "x86_64")]
mod slim;
mod turns;

#[cfg(target_arch = "x86_64")]
pub use slim::select as select_slim;
#[cfg(target_arch = "x86_64")]
pub use turns::shuffled_rows;
pub use turns::{tile, unroll};

use super::engine::{HALF_TILE_OF_PAIRS, TALLEST_TILE, TILE_ROWS, panel_vectors};
use super::method::{Method, Widening};
use super::sink::Sink;
use super::strip::{Place, Segment, Strip};
use super::upcoming::Upcoming;
use crate::dtype::{DType, with_dtype};
use crate::process::checks::{fail, sure};
use crate::simd::{Isa, Simd, entry, reread};
use std::ops::Range;

/// The most vectors across a tile. One of few rows spans several panels, to have eight sums in flight.
const MAX_VECTORS: usize = 8;

/// How many bytes further on a tile prefetches, in one panel and in several.
const fn ahead(lanes: usize) -> [usize; 2] {
    if lanes == 8 { [2048, 1024] } else { [1024, 4096] }
}

/// What a tile prefetches along its panel. AVX2's ignore the fields, and go by [`ahead`].
pub struct Fetching {
    /// How many bytes further on it starts, and how many of those it loses in each step.
    pub lead: usize,
    pub lag: usize,
    /// Unless it is null, the sums that a single tile goes on from, if it [can fetch](turns::can_fetch): rows of f32, each a panel wide.
    pub begun: *const f32,
}

impl Fetching {
    pub const NEAR: Self = Self { lead: ahead(16)[0], lag: 0, begun: std::ptr::null() };
}

/// Some tiles of one size, and where their operands are.
pub struct Operands<'a> {
    /// The left operand, its [segments](Strip::segments), and the rows that the tiles cover.
    pub strip: &'a Strip<'a>,
    pub segments: &'a [Segment],
    pub rows: Range<usize>,
    /// The first panel, and the bytes from one group along the depth to the next, and from one panel to the next.
    pub b: *const u8,
    pub b_step: isize,
    pub b_next_panel: isize,
    /// The step of the next panel, for a tile that ends in a narrower one.
    pub b_next_step: isize,
    /// See [`Place::readable`](super::strip::Place::readable).
    pub readable: usize,
    /// See [`Place::foreign`](super::strip::Place::foreign). Fringed tiles are told here of any panels of f16.
    pub foreign: Option<DType>,
    /// The first panel of each tile across: `0..end` in steps of `next_tile`.
    pub end: usize,
    pub next_tile: usize,
    /// How many panels apart those of one tile are.
    pub apart: usize,
    /// The columns across a tile. Those of a slim or a fringed one, and of AMX, are without their padding.
    pub cols: usize,
    /// How tiles prefetch their own panels, if they [can](turns::can_fetch). The panels are then packed, except for tiles that widen
    /// or convert with AVX-512. Those may read them in place, and their low tiles take this lead too.
    pub fetching: Option<&'a Fetching>,
    /// Whether the panels are taken to be in the second-level cache or nearer, from which few rows are faster without prefetches.
    pub is_near: bool,
    pub upcoming: &'a mut Upcoming,
    /// It starts at the first of the rows and at the first panel.
    pub sink: Sink,
}

impl<'a> Operands<'a> {
    /// For a kernel that takes so many columns at once, from this place on, and prefetches none of them.
    #[inline(always)]
    pub fn of(
        strip: &'a Strip<'a>,
        rows: Range<usize>,
        (place, cols): (Place, usize),
        upcoming: &'a mut Upcoming,
        sink: Sink,
    ) -> Self {
        let Place { start: b, step: b_step, next_panel: b_next_panel, readable, foreign } = place;
        Self {
            strip,
            segments: strip.segments(),
            rows,
            b,
            b_step,
            b_next_panel,
            b_next_step: b_step,
            readable,
            foreign,
            end: 1,
            next_tile: 1,
            apart: 1,
            cols,
            fetching: None,
            is_near: true,
            upcoming,
            sink,
        }
    }
}

/// Multiplies tiles, and gives them to their sink.
///
/// # Safety
/// The operands describe at least one tile of the kernel's size, whole tiles alone, at least one segment, readable memory for
/// them and for any [begun](Fetching::begun) sums, and a sink that takes them. Each tile's last vector has a column that is
/// [readable](Operands::readable). `Isa` is the one that the kernel was chosen for.
pub type Micro = unsafe fn(isa: Isa, operands: &mut Operands);

#[cfg(not(target_arch = "x86_64"))]
pub fn select_slim(_: &super::engine::Engine, _: usize, _: crate::tensor::Format) -> Micro {
    unreachable!("vectors of four lanes have no slim kernels")
}

/// Tiles are one to four vectors across, or the most.
const WIDTHS: usize = 5;

/// A method's kernels, by the rows and the vectors of their tiles.
pub struct Kernels([[Option<Micro>; WIDTHS]; TALLEST_TILE]);

impl Kernels {
    #[inline(always)]
    pub fn of<M: Method>() -> &'static Self {
        macro_rules! table {
            ($($rows:literal)*) => { [$(table!($rows: 1 2 3 4 8)),*] };
            ($rows:literal: $($vectors:literal)*) => {
                [$(if const { exists::<M>($rows, $vectors) } { Some(kernel::<M, $rows, $vectors>()) } else { None }),*]
            };
        }
        const { &Self(table!(1 2 3 4 5 6 7 8 9 10 11 12)) }
    }

    /// Those of fused multiply-adds, on a right operand in a `dtype` that they [widen](super::engine::Engine::widens).
    #[inline(always)]
    pub fn widening<S: Simd>(_: S, dtype: DType) -> &'static Self {
        with_dtype!(dtype, |DTYPE| if const { S::SPECIALISES || !matches!(DTYPE, DType::F16) } {
            Self::of::<Widening<S, { DTYPE as u8 }, { DType::F32 as u8 }>>()
        } else {
            fail()
        })
    }

    /// Tiles have only the sizes that [exist](exists).
    #[inline(always)]
    pub fn get(&self, rows: usize, vectors: usize) -> Micro {
        let width = if vectors < WIDTHS { vectors } else { WIDTHS * usize::from(vectors == MAX_VECTORS) };
        sure(*sure(sure(self.0.get(rows.wrapping_sub(1))).get(width.wrapping_sub(1))))
    }
}

/// The most vectors across a tile of so many rows, where a panel has `panel`.
#[inline(always)]
pub const fn widest(rows: usize, panel: usize) -> usize {
    match rows {
        1 => MAX_VECTORS,
        2 => 2 * panel,
        3 => MAX_VECTORS / 2,
        0..=TILE_ROWS => panel,
        _ => 1,
    }
}

/// A tile is either at most a panel wide, or as wide as [`widest`] allows. One row may also be as wide as two, which saves
/// waiting for a chain.
const fn exists<M: Method>(rows: usize, vectors: usize) -> bool {
    let panel = panel_vectors::<M::Simd>();
    let widest = widest(rows, panel);
    let fits = vectors == widest
        || (M::Simd::SPECIALISES && rows == 1 && vectors == self::widest(2, panel))
        || (M::PAIRS && vectors == 2 && rows <= HALF_TILE_OF_PAIRS)
        || (vectors < widest && vectors <= panel);
    rows <= M::NARROW_ROWS && fits
}

entry!(const fn kernel = tiles<M: Method, const ROWS, const VECTORS>(operands: &mut Operands));

/// Goes down each panel in turn, so that it stays in the nearest cache that can hold it.
///
/// # Safety
/// As for [`Micro`].
#[inline(always)]
unsafe fn tiles<M: Method, const ROWS: usize, const VECTORS: usize>(s: M::Simd, operands: &mut Operands) {
    let (mut row, mut panel) = (operands.rows.start, 0);
    loop {
        let operands = reread(operands);
        // SAFETY: this is one of the tiles that the caller vouches for.
        unsafe { tile::<M, ROWS, VECTORS, true>(s, operands, [row, panel], |_, _, _| {}) };
        row += ROWS;
        if row == operands.rows.end {
            (row, panel) = (operands.rows.start, panel + operands.next_tile);
            if panel >= operands.end {
                return;
            }
        }
    }
}
