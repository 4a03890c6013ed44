//! Picks the cheapest way to compute a product. With a plain weight, it follows from shapes, strides and dtypes alone.
#![forbid(unsafe_code)]

mod costs;
mod ways;

use super::CHUNK;
use super::block::Feed;
use super::engine::Engine;
use super::grid::rolling;
use super::pack::Form;
use crate::dtype::DType;
use crate::parallel::may_share;
use crate::simd::{Isa, cpu};
use crate::tensor::{Axis, Format, Matrix};
use std::ops::RangeInclusive;

/// A right operand that spans no more than this stays in the cache where it lies, whatever its stride.
pub const COMPACT: usize = 64 << 10;
/// A right operand of more bytes than this is taken to come from memory.
const FAR: usize = 12 << 20;
/// So is any frozen weight where all take more than this, as a model passes through the others before it comes back.
const LARGE_MODEL: usize = 64 << 20;
/// So many rows take as long to multiply by an element as one of its bytes takes to come from memory.
const ROWS_PER_BYTE: usize = 10;
/// The rows whose tiles fetch their own panels on Zen 5: from the third-level cache, and from memory. In that cache, the others of
/// the second range gain up to a tenth by fetching nothing.
const PACED_ROWS: [RangeInclusive<usize>; 2] = [7..=9, 3..=32];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// Tiles over the frozen weight's packed copy.
    Frozen,
    /// Tiles over blocks of that copy, which are widened as they are needed.
    Widening,
    /// Tiles over blocks that are packed as they are needed.
    Packing,
    /// See [`super::grid::relay`].
    Relay,
    /// Tiles over the right operand where it lies.
    InPlace,
    /// See [`super::dots`].
    Dots,
    /// See [`super::streams`].
    Streams,
}

impl Way {
    pub fn reads_copy(self) -> bool {
        matches!(self, Self::Frozen | Self::Widening)
    }

    pub fn is_tiled(self) -> bool {
        !matches!(self, Self::Dots | Self::Streams)
    }
}

/// One of a batch of products.
pub struct Problem<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    /// The output's rows and columns.
    pub out: [Axis; 2],
    pub dtype: DType,
    /// Whether `b` is frozen, which fixes the order of summation.
    pub frozen: bool,
    /// See [`super::batch::Among::Far`].
    pub in_far_batch: bool,
    /// Whether its finish is known to [be simple](super::finish::Finish::is_simple), but for an activation. That must not change
    /// the order of the sums, and so has no bearing on the plan.
    pub is_simple: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub engine: Engine,
    pub way: Way,
    /// Whether the transposed product is computed: the transpose of `b` times that of `a`.
    pub swapped: bool,
    /// About how many cycles it takes to make the left operand ready once, the right one, and to do all the rest.
    pub cycles: [f32; 3],
}

impl<'a> Problem<'a> {
    #[inline(always)]
    pub fn swapped(&self) -> Self {
        Self {
            a: self.b.transposed(),
            b: self.a.transposed(),
            out: [self.out[1], self.out[0]],
            in_far_batch: false,
            is_simple: false,
            ..*self
        }
    }

    /// Rows, columns and depth.
    #[inline(always)]
    pub fn size(&self) -> [usize; 3] {
        [self.out[0].size, self.out[1].size, self.a.cols().size]
    }

    /// See [`FAR`].
    #[inline(always)]
    pub fn is_far(&self) -> bool {
        self.right_bytes() > FAR
    }

    /// Those of the right operand's elements, as they are stored.
    #[inline(always)]
    pub fn right_bytes(&self) -> usize {
        let [_, cols, depth] = self.size();
        cols.saturating_mul(depth).saturating_mul(self.b.dtype().size())
    }

    /// Whether tiles surely read the left operand where it lies. AMX may too, but that hangs on an address, which must not change the plan.
    #[inline(always)]
    pub fn reads_a_in_place(&self, engine: &Engine) -> bool {
        self.a.format() == Format::plain(engine.operand()) && self.a.cols().is_contiguous() && engine.row_unit == 1
    }

    /// Whether slim kernels can take most of the rows, and so cast them as they read.
    #[inline(always)]
    pub fn is_slim(&self, engine: &Engine, way: Way) -> bool {
        let [rows, cols, depth] = self.size();
        let is_ready = way == Way::Packing
            || (way == Way::Frozen && Form::lasting(engine, self.dtype, [depth, cols]).dtype == engine.operand());
        is_ready && engine.slim_rows(cols).is_some_and(|height| rows >= height) && engine.is_slim_depth(depth)
    }

    /// Whether AVX2's tiles hide most of the staging of the left operand. See [`rolling`].
    #[inline(never)]
    pub fn rolls(&self, engine: &Engine) -> bool {
        let ([_, cols, depth], is_direct) = (self.size(), self.out[1].is_contiguous());
        // One panel does not repay shorter chunks.
        let a = self.a.some_cols(0..depth.min(if cols > engine.panel { CHUNK } else { 2 * CHUNK }));
        engine.lanes == 8
            && cols <= rolling::COLS_OF_AVX2[0]
            && rolling::select(engine, &a, DType::F32, cols, is_direct).is_some()
    }

    pub fn plan(&self, isa: Isa) -> Plan {
        let (fastest, widening, swapped) =
            (Engine::new(isa, self.dtype, self.b.size()), Engine::widening(isa), self.swapped());
        let mut best = self.by_tiles(fastest, false, self.frozen);
        let mut consider = |plan: Option<Plan>| {
            best = plan.filter(|plan| plan.total() < best.total()).unwrap_or(best);
        };
        // Threads could not divide a few rows once they are columns. A frozen weight has the same bits either way.
        let is_few = || self.size()[0] < 2 * fastest.panel && may_share(fastest.nanoseconds(self.size()) / 2.0);
        if !(self.frozen && self.out[1].is_contiguous() && is_few()) {
            consider(Some(swapped.by_tiles(fastest, true, false)));
        }
        if !self.frozen {
            consider(self.by_dots(widening, false));
            consider(swapped.by_dots(widening, true));
            if fastest.native.is_some() {
                consider(self.by_dots(fastest, false));
                consider(swapped.by_dots(fastest, true));
                consider(Some(self.by_tiles(widening, false, false)));
                consider(Some(swapped.by_tiles(widening, true, false)));
            }
        }
        best
    }
}

impl Plan {
    #[inline(always)]
    pub fn total(&self) -> f32 {
        self.cycles[0] + self.cycles[1] + self.cycles[2]
    }

    /// How a packed copy of so many `bytes` is read, where those of all tensors take `all`. It has no bearing on results, so it
    /// may go by whether the copy [`is_cold`](super::distance::Distance::is_cold).
    #[inline(always)]
    pub fn feed(&self, problem: &Problem, [bytes, all]: [usize; 2], is_cold: bool) -> Feed {
        let is_far = self.way.reads_copy() && (bytes > FAR || all > LARGE_MODEL);
        let rows = problem.size()[0];
        let is_one_pass = rows <= self.engine.tile_rows;
        let waits = is_far && self.engine.in_vectors && rows <= ROWS_PER_BYTE * problem.dtype.size();
        // One pass has no other prefetches, and from three rows on Skylake keeps too few of its loads in flight.
        let is_starved = || {
            self.engine.lanes == 16 && (3..=self.engine.tile_rows).contains(&rows) && cpu::is_intel_before_ice_lake()
        };
        match () {
            () if self.way == Way::Widening => Feed::Widened { spreads: waits && cpu::gains_from_many_streams() },
            () if waits && (cpu::gains_from_many_streams() || is_starved()) => Feed::Spread,
            () if self.way == Way::Frozen && all > FAR && is_one_pass && self.engine.isa.reads_far_ahead() => {
                Feed::Fetched
            }
            () if self.way == Way::Frozen && self.engine.hides_loads() && self.engine.in_vectors => match () {
                () if all <= cpu::second_level_cache() || !PACED_ROWS[1].contains(&rows) => Feed::Direct,
                () if !PACED_ROWS[0].contains(&rows) && !is_far && !is_cold => Feed::Unaided,
                () => Feed::Fetched,
            },
            () => Feed::Direct,
        }
    }

    pub fn name(&self) -> &'static str {
        ["frozen", "widening", "packing", "relay", "in-place", "dots", "streams"][self.way as usize]
    }
}
