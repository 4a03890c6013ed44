//! The copies of frozen weights.

use super::{pack, packed_bytes};
use crate::dtype::DType;
use crate::error::{Result, error};
use crate::kernels::pieces;
use crate::kernels::product::CHUNK;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::strip::Panels;
use crate::process::block::Block;
use crate::simd::cpu;
use crate::tensor::{Frozen, Matrix};
use std::ops::Range;

/// The greatest depth of an operand that is kept wider than its dtype.
const SLIM_DEPTH: usize = 8 << 10;
/// The most elements of bf16 that a [small](Form::small) product keeps in f32, and the fewest rows for which it does. Widening f16
/// takes twice as long, so twice as many of those are.
const WIDE_ELEMENTS: usize = 4 << 10;
const WIDE_ROWS: usize = 4;

/// Memory for `count` packed operands of so many `bytes`.
pub fn allocate(bytes: Option<usize>, count: usize) -> Result<Block> {
    let bytes = bytes.and_then(|bytes| bytes.checked_mul(count));
    Block::new(
        bytes.ok_or_else(|| error!(Memory, "a packed copy of the weight is too large"))?,
        "a packed copy of the weight",
    )
}

/// The form of a whole right operand that is packed ahead: a block of all its columns for each [`CHUNK`] of the depth,
/// so that a product of few rows reads it straight through.
#[derive(Clone, Copy)]
pub struct Form {
    pub dtype: DType,
    /// The depth and the columns.
    pub size: [usize; 2],
}

impl Form {
    /// The form of a copy that is kept, of an operand in `dtype`. Slim kernels do not widen, and their operand is small.
    #[inline(always)]
    pub fn lasting(engine: &Engine, dtype: DType, size @ [depth, cols]: [usize; 2]) -> Self {
        let deepest = if engine.is_barely_slim(cols) { CHUNK } else { SLIM_DEPTH };
        let is_slim = depth <= deepest && engine.slim_rows(cols).is_some();
        Self { dtype: if is_slim { engine.operand() } else { dtype }, size }
    }

    /// The same for a single small product of so many `rows`. Where widening takes the turns of multiply-adds, a few rows gain up to
    /// two fifths by a copy in f32. One row may lose as much, and only one copy is pinned, so once there is one, it decides.
    #[inline(always)]
    pub fn small(engine: &Engine, dtype: DType, [rows, cols, depth]: [usize; 3], frozen: Frozen) -> Self {
        let is_small = match dtype {
            DType::F16 => cols.saturating_mul(depth) <= 2 * WIDE_ELEMENTS,
            // The even and the odd columns of two vectors are so much the quicker to round.
            DType::Bf16 => cols.saturating_mul(depth) <= WIDE_ELEMENTS && engine.padded_cols(cols) != 2 * engine.lanes,
            _ => false,
        };
        let is_wide =
            || Self::pinned(dtype, [depth, cols], frozen).map_or(rows >= WIDE_ROWS, |form| form.dtype != dtype);
        if is_small && engine.native.is_none() && cpu::widening_delays_multiplies() && is_wide() {
            return Self { dtype: DType::F32, size: [depth, cols] };
        }
        Self::lasting(engine, dtype, [depth, cols])
    }

    /// The form that such an operand has if it is the one that the tensor has pinned. Without any pinned copy, there is none.
    #[inline(always)]
    pub fn pinned(dtype: DType, size: [usize; 2], frozen: Frozen) -> Option<Self> {
        let is_wide = frozen.pinned_recipe()?[0] == DType::F32 as usize;
        Some(Self { dtype: if is_wide { DType::F32 } else { dtype }, size })
    }

    #[inline(always)]
    pub fn bytes(&self, engine: &Engine) -> usize {
        packed_bytes(engine, self.dtype, self.size)
    }

    /// [`Form::bytes`], unless they are too many to count.
    #[inline(always)]
    pub fn checked_bytes(&self, engine: &Engine) -> Option<usize> {
        engine.padded_depth(self.size[0]).checked_mul(engine.padded_cols(self.size[1]))?.checked_mul(self.dtype.size())
    }

    /// What tells a copy in this form from others of the same view.
    #[inline(always)]
    pub fn recipe(&self, engine: &Engine, groups: usize) -> [usize; 4] {
        [self.dtype as usize, engine.panel << 16 | engine.lanes << 8 | engine.depth_unit, self.size[0], groups]
    }

    /// The offset of the block with the chunk `depth`, from the panel that starts at column `col`.
    #[inline(always)]
    pub fn offset(&self, engine: &Engine, depth: &Range<usize>, col: usize) -> usize {
        packed_bytes(engine, self.dtype, [depth.start, self.size[1]])
            + packed_bytes(engine, self.dtype, [depth.len(), col])
    }

    /// Packs `b`, the columns of the operand from `col` on, into the whole operand's `bytes`.
    pub fn pack(&self, engine: &Engine, b: &Matrix, col: usize, bytes: &mut [u8]) {
        for depth in pieces(self.size[0], CHUNK) {
            let offset = self.offset(engine, &depth, col);
            pack(engine, &b.some_rows(depth), self.dtype, &mut bytes[offset..]);
        }
    }

    #[inline(always)]
    pub fn panels<'a>(
        &self,
        engine: &Engine,
        bytes: &'a [u8],
        depth: &Range<usize>,
        cols: &Range<usize>,
    ) -> Panels<'a> {
        Panels::packed(engine, &bytes[self.offset(engine, depth, cols.start)..], self.dtype, [depth.len(), cols.len()])
    }
}
