//! The size of a narrow product's tiles, and what their kernels read.
#![forbid(unsafe_code)]

use super::{CHAINS, MAX_COLS};
use crate::dtype::DType;
use crate::simd::{Isa, MAX_LANES, Simd, cpu, loads_quad, with_token};
use crate::tensor::Format;

/// The most rows in a tile.
pub const TALLEST: usize = 6;
/// The columns in half a vector of the set whose rows share one.
const SHARED: usize = MAX_LANES / CHAINS / 2;

/// The tiles for a weight on an instruction set.
#[derive(Clone, Copy)]
pub struct Tile {
    pub rows: usize,
    /// The weight's columns, with their padding.
    pub width: usize,
    /// What is multiplied: f32, or bf16 if a chain takes a pair of terms at a step.
    pub operand: DType,
    pub vectors: usize,
    /// Whether two rows share the last vector, which is at most half full. Its columns are then packed in both halves.
    pub shares: bool,
    /// Whether the kernels for f32 widen bf16, and f16, as they load them.
    widens: [bool; 2],
    /// Whether they also cast f32 to f16.
    casts: bool,
}

impl Tile {
    #[inline(always)]
    pub fn of(isa: Isa, cols: usize, pairs: bool) -> Self {
        #[inline(always)]
        fn on<S: Simd>(_: S, cols: usize) -> Tile {
            let mut tile = Tile::on::<S>(cols);
            // A group is widened as often as it is repeated, which for f16 pays only beside the multiply-adds.
            tile.widens[1] &= S::LANES <= CHAINS || !cpu::widening_delays_multiplies();
            // Intel's cores would take as long to join two rows as to multiply one.
            tile.shares &= !cpu::widening_delays_multiplies();
            tile
        }
        Self { operand: if pairs { DType::Bf16 } else { DType::F32 }, ..with_token!(isa, |s| on(s, cols)) }
    }

    #[inline(always)]
    pub const fn on<S: Simd>(cols: usize) -> Self {
        // Without specialising, few widths have kernels.
        let lanes = (cols * CHAINS).next_multiple_of(if S::SPECIALISES { S::LANES } else { 4 * S::LANES });
        let vectors = lanes / S::LANES;
        let widens = [loads_quad::<S>(DType::Bf16), loads_quad::<S>(DType::F16)];
        let (rows, width) = (height(S::REGISTERS, vectors), lanes / CHAINS);
        let shares = S::MASKS && (width - cols) * CHAINS >= S::LANES / 2;
        Self { rows, width, operand: DType::F32, vectors, shares, widens, casts: S::LANES == 16 }
    }

    #[inline(always)]
    pub fn pairs(&self) -> bool {
        self.operand == DType::Bf16
    }

    /// The terms that are multiplied as so many `words`.
    #[inline(always)]
    pub fn terms(&self, words: usize) -> usize {
        words << u32::from(self.pairs())
    }

    /// How many of so many `rows` the usual tiles take, if [low](low_height) ones can take the rest.
    #[inline(always)]
    pub fn rows_before_low(&self, rows: usize) -> usize {
        let (low, rest) = (low_height(self.vectors), (rows as u32 % self.rows as u32) as usize);
        match rest {
            _ if rest == 0 || rest > low => rows,
            _ if rows > self.rows && self.rows + rest <= 2 * low => rows - rest - self.rows,
            _ => rows - rest,
        }
    }

    /// The column at this `place` of a packed step, which may be beyond the weight's last.
    #[inline(always)]
    pub fn column_at(&self, place: usize) -> usize {
        if self.shares && place + SHARED >= self.width { place - SHARED } else { place }
    }

    /// The terms in a group.
    #[inline(always)]
    pub fn group(&self) -> usize {
        self.terms(CHAINS)
    }

    /// Whether the kernels read rows of this `format`.
    #[inline(always)]
    pub const fn reads(&self, format: Format) -> bool {
        match (self.operand, format.dtype) {
            (DType::Bf16, DType::F32) => matches!(format.rounding, DType::Bf16),
            (_, DType::F32) if matches!(format.rounding, DType::F16) => self.widens[1] && self.casts,
            _ if !format.is_plain() => false,
            (DType::Bf16, dtype) => matches!(dtype, DType::Bf16),
            (_, DType::Bf16) => self.widens[0],
            (_, DType::F16) => self.widens[1],
            (_, dtype) => matches!(dtype, DType::F32),
        }
    }
}

/// The rows in a low tile, which takes the last ones where that saves padding. A lower one would wait for its chains.
pub const fn low_height(vectors: usize) -> usize {
    if vectors < 4 { 4 } else { 2 }
}

/// The rows in a usual tile that is so many `vectors` wide.
pub const fn height(registers: usize, vectors: usize) -> usize {
    const HEIGHTS: [[u8; MAX_COLS]; 2] = [[6, 6, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1], [6, 6, 6, 4, 4, 4, 3, 3, 2, 2, 2, 2]];
    HEIGHTS[registers / 32][vectors - 1] as usize
}
