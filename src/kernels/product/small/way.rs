//! The choice between the ways of a small product. Shortcuts ask it too, and so give the same bits.

use super::limits::{
    MAX_UNPACKED, STACKED, WORTH_TRANSPOSING, beats_transposing, holding_engine, is_deep_grid, native_for, suits,
    suits_chunks, tall_dots_engine, transposes_for_few_rows,
};
use crate::dtype::DType;
use crate::kernels::product::batch::Among;
use crate::kernels::product::direct::Direct;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::turned::{self, Rival};
use crate::kernels::product::{CHUNK, abreast, bands, dots, streams};
use crate::simd::{Isa, Native};
use crate::tensor::Matrix;

#[derive(Clone, Copy)]
pub enum Way {
    Grid,
    /// A grid for each chunk of the depth.
    Chunks,
    Dots,
    Streams,
    Abreast,
    Turned(Among),
    Direct(Direct),
}

impl Way {
    /// For products in `dtype` that are laid out like `a` and `b`, if they are small; and the instruction that it runs on.
    #[inline(never)]
    pub fn of(
        isa: Isa,
        dtype: DType,
        [a, b]: [&Matrix; 2],
        frozen: bool,
        among: Among,
    ) -> Option<(Self, Option<Native>)> {
        let (rows, size @ [depth, cols], far) = (a.rows().size, b.size(), among == Among::Far);
        let copies = [!b.format().is_plain(), !b.cols().is_contiguous()];
        let native = || native_for(isa, dtype, [rows, cols, depth], frozen, copies);
        let grid = || Some((Self::Grid, native()));
        let turned = |rival| {
            let engine = if frozen { None } else { turned::engine_for(isa, dtype, [a, b], among, rival) };
            engine.map(|engine| (Self::Turned(among), engine.native))
        };
        if let way @ Some(_) = turned(Rival::Small) {
            return way;
        }
        if (frozen || !far)
            && let Some(engine) = abreast::engine_for_rows(isa, dtype, [a, b], frozen)
        {
            return Some((Self::Abreast, engine.native));
        }
        if !frozen
            && among == Among::None
            && let Some(engine) = holding_engine(isa, dtype, rows, b)
        {
            return Some((Self::Streams, engine.native));
        }
        if !frozen
            && b.cols().is_contiguous()
            && Engine::widening(isa).hides_loads()
            && let own = native()
            && is_deep_grid(&Engine::with(isa, own), [a, b], among)
        {
            return Some((Self::Grid, own));
        }
        if !frozen
            && among == Among::None
            && let Some(engine) = tall_dots_engine(isa, dtype, rows, b)
        {
            return Some((Self::Dots, engine.native));
        }
        if !frozen && let Some(direct) = Direct::of(isa, dtype, [a, b], far) {
            return Some((Self::Direct(direct), if direct.pairs() { isa.native() } else { None }));
        }
        if !frozen && a.cols().is_contiguous() && transposes_for_few_rows(isa, dtype, rows, b, among) {
            return grid();
        }
        if let Some(engine) = abreast::engine_for_one_row(isa, dtype, [a, b], frozen)
            && (depth <= CHUNK || frozen || !far || !prefers_bands(&engine, b))
        {
            return Some((Self::Abreast, engine.native));
        }
        // Only tiles suit a weight that lies across the depth, needs no cast and is in a cache.
        let is_near = b.rows().stride != 1 && b.format().is_plain() && !far;
        if !frozen
            && !is_near
            && rows <= dots::MAX_ROWS
            && cols.saturating_mul(depth) <= MAX_UNPACKED
            && let Some(way) = Self::unpacked(isa, dtype, rows, b, far)
        {
            return Some(way);
        }
        if depth > CHUNK {
            let native = if frozen { Engine::native_for(isa, dtype, size) } else { None };
            return suits_chunks(&Engine::with(isa, native), [a, b], frozen, far).then_some((Self::Chunks, native));
        }
        if suits(isa, dtype, a, b, frozen, among) { grid() } else { turned(Rival::Plan) }
    }

    /// For a few rows against a plain weight, if tiles are not the fastest.
    #[inline(never)]
    fn unpacked(isa: Isa, dtype: DType, rows: usize, b: &Matrix, far: bool) -> Option<(Self, Option<Native>)> {
        let (fastest, [depth, cols]) = (Engine::new(isa, dtype, b.size()), b.size());
        let engine = if fastest.can_read(b.format()) { fastest } else { Engine::widening(isa) };
        if dots::can_take(&engine, rows, b) && beats_transposing(&fastest, rows, b) && cols <= dots::MAX_COLS {
            return Some((Self::Dots, engine.native));
        }
        // One row has nothing to gain from pairing two of the operand's. Streams cannot pair an odd number, but can still cast them.
        let is_unpaired = rows == 1 || (!depth.is_multiple_of(2) && !b.format().is_plain());
        let engine = if is_unpaired { Engine::widening(isa) } else { engine };
        let suits_memory = || bands::spaces(&engine, rows, b) || (rows > 1 && prefers_bands(&engine, b));
        let is_worth = (!b.format().is_plain() || (far && suits_memory()))
            && rows < WORTH_TRANSPOSING
            && cols * depth > STACKED
            && rows * cols <= streams::MAX_SUMS;
        let suits = is_worth && streams::can_take(&engine, b) && bands::passes(&engine, b, rows) == 1;
        suits.then_some((Self::Streams, engine.native))
    }
}

/// Whether streams are the fastest way to read a plain `b` from memory.
#[inline(always)]
fn prefers_bands(engine: &Engine, b: &Matrix) -> bool {
    b.dtype().size() == 2 && streams::can_take(engine, b) && bands::fetches_whole_bands(engine, b)
}
