//! The instruction that a product runs on, and the sizes that follow from it.
#![forbid(unsafe_code)]

mod fringe;
mod speeds;

#[cfg(target_arch = "x86_64")]
pub use fringe::Fringe;

use super::micro::widest;
use crate::dtype::DType;
use crate::kernels::real;
use crate::simd::{Isa, Native, Simd, with_token};
use crate::tensor::Format;

/// Rows in a tile of vectors. With [`panel_vectors`], three quarters of the registers hold sums.
pub const TILE_ROWS: usize = 6;
/// Rows in a tile that is one vector wide, which needs more of them to hide the latency of a multiply-add.
pub const NARROW_TILE_ROWS: usize = 8;
/// The same for `vdpbf16ps`, whose latency is longer.
pub const TALLEST_TILE: usize = 12;
/// Rows in its tile of two vectors. With twelve sums, Zen 5 would reach only seven eighths of its peak.
pub const HALF_TILE_OF_PAIRS: usize = 8;

/// Rows in the tall tiles of a core that [waits for loads](Engine::waits_for_loads). Those of f32 have the second number alone.
/// More would lack registers for their addresses.
pub const TALL_ROWS: [usize; 2] = [10, 8];

/// The fewest elements of a right operand that repay padding each row of the left one for AMX.
const AMX_WEIGHT: usize = 512;

/// Vectors across a tile.
pub const fn panel_vectors<S: Simd>() -> usize {
    S::REGISTERS / 8
}

/// The most columns in a slim tile.
pub const SLIM_COLS: usize = 16;

/// Rows in a slim tile of so many columns, on vectors of `lanes`. See [`Engine::slim_rows`].
pub const fn slim_tile(lanes: usize, cols: usize) -> usize {
    match (lanes, cols) {
        (8, ..=2) => 16,
        (8, ..=4) => 12,
        (8, _) => 6,
        _ => 16,
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Engine {
    pub isa: Isa,
    /// Without it, operands are widened to f32 for fused multiply-adds.
    pub native: Option<Native>,
    /// Columns are padded with zeros to a multiple of this.
    pub lanes: usize,
    /// Columns in a tile, and in a panel of packed weights.
    pub panel: usize,
    /// Whether the kernels are those of [`super::micro`], which can span panels and finish their own tiles.
    pub in_vectors: bool,
    pub tile_rows: usize,
    /// Rows in a tile that is one vector wide.
    pub narrow_rows: usize,
    /// How many adjacent elements along the depth one lane multiplies at once.
    pub group: usize,
    /// The depth is padded with zeros to a multiple of this.
    pub depth_unit: usize,
    /// If above 1, the left operand must be a plain matrix that can be read to a multiple of this many rows.
    pub row_unit: usize,
    /// About how many cycles the multiply-adds of `lanes` elements take.
    pub cycles: f32,
}

impl Engine {
    /// Fused multiply-adds in f32.
    #[inline]
    pub fn widening(isa: Isa) -> Self {
        Self::with(isa, None)
    }

    /// The fastest for `dtype` among those whose kernels are [in vectors](Engine::in_vectors).
    #[inline(always)]
    pub fn of_vectors(isa: Isa, dtype: DType) -> Self {
        Self::with(isa, if dtype == DType::Bf16 && isa.has_pairs() { isa.native() } else { None })
    }

    /// The fastest engine for many rows by a right operand of this depth and these columns, in `dtype`.
    #[inline(never)]
    pub fn new(isa: Isa, dtype: DType, size: [usize; 2]) -> Self {
        Self::with(isa, Self::native_for(isa, dtype, size))
    }

    /// The instruction of [`Engine::new`]. The rows have no bearing on it, so a frozen weight has one for any batch.
    #[inline(always)]
    pub fn native_for(isa: Isa, dtype: DType, [depth, cols]: [usize; 2]) -> Option<Native> {
        let native = if dtype == DType::Bf16 { isa.native() } else { None };
        native.filter(|native| !native.is_amx() || depth.saturating_mul(cols.max(16)) >= AMX_WEIGHT)
    }

    /// `native` is the instruction of `isa`, or none.
    #[inline]
    pub fn with(isa: Isa, native: Option<Native>) -> Self {
        fn on<S: Simd>(_: S, isa: Isa, native: Option<Native>) -> Engine {
            Engine::on::<S>(isa, native)
        }
        with_token!(isa, |s| on(s, isa, native))
    }

    /// `S` is the token of `isa`, and `native` its instruction or none.
    #[inline(always)]
    pub fn on<S: Simd>(isa: Isa, native: Option<Native>) -> Self {
        // Grids go by `masks` and kernels by the constant. Were they to differ, a tile would be stored past its row.
        const { assert!(S::MASKS == (S::LANES == 16)) };
        let (lanes, panel) = (S::LANES, S::LANES * panel_vectors::<S>());
        let cycles = if lanes == 16 { 0.75 } else { 0.5 };
        let base = Self {
            isa,
            native,
            lanes,
            panel,
            in_vectors: true,
            tile_rows: TILE_ROWS,
            narrow_rows: NARROW_TILE_ROWS,
            group: 1,
            depth_unit: 1,
            row_unit: 1,
            cycles,
        };
        match native {
            None => base,
            #[cfg(target_arch = "x86_64")]
            Some(Native::Pairs) => {
                Self { narrow_rows: TALLEST_TILE, group: 2, depth_unit: 2, cycles: base.cycles / 2.0, ..base }
            }
            #[cfg(target_arch = "x86_64")]
            Some(Native::Tiles) => Self {
                panel: 32,
                in_vectors: false,
                tile_rows: 32,
                narrow_rows: 32,
                group: 2,
                depth_unit: 32,
                row_unit: 16,
                cycles: 0.08,
                ..base
            },
            #[cfg(target_arch = "aarch64")]
            Some(Native::Quads) => {
                Self { panel: 12, in_vectors: false, tile_rows: 8, group: 4, depth_unit: 4, cycles: 0.2, ..base }
            }
        }
    }

    /// Whether it is AMX, whose kernel cuts a whole strip into tiles itself, and finishes them to any column.
    #[inline(always)]
    pub fn is_amx(&self) -> bool {
        self.native.is_some_and(Native::is_amx)
    }

    /// Whether one call of a kernel takes many tiles, and finishes them into its sink.
    #[inline(always)]
    pub fn finishes_tiles(&self) -> bool {
        self.in_vectors || self.is_amx()
    }

    /// Whether its tiles can end in a part of a vector. See [`Simd::MASKS`].
    #[inline(always)]
    pub fn masks(&self) -> bool {
        self.in_vectors && self.lanes == 16
    }

    /// Keeps this thread ready to run the kernels until it is dropped.
    #[inline(always)]
    pub fn hold(&self) -> Option<impl Sized + use<>> {
        #[cfg(target_arch = "x86_64")]
        return self.is_amx().then(crate::simd::amx::Tiles::configure);
        #[cfg(not(target_arch = "x86_64"))]
        None::<()>
    }

    /// The dtype in which the micro kernels read the left operand, and in which a passing right one is packed.
    #[inline(always)]
    pub fn operand(&self) -> DType {
        if self.native.is_some() { DType::Bf16 } else { DType::F32 }
    }

    /// The most rows in a tile of a product that is `cols` wide.
    #[inline(always)]
    pub fn tile_rows_for(&self, cols: usize) -> usize {
        match () {
            () if cols <= self.lanes => self.narrow_rows,
            () if cols <= 2 * self.lanes && self.native.is_some_and(Native::is_pairs) => HALF_TILE_OF_PAIRS,
            () => self.tile_rows,
        }
    }

    /// The most columns in a tile of a product of so many rows.
    #[inline(always)]
    pub fn widest(&self, rows: usize) -> usize {
        if self.in_vectors {
            widest(rows.min(TILE_ROWS), self.panel >> self.lanes.ilog2()) * self.lanes
        } else {
            self.panel
        }
    }

    /// Whether an operand in `format` needs nothing but the widening that tiles do. Portable ones leave f16 to a pass of its own, as
    /// they would call a function for each vector.
    #[inline(always)]
    pub fn widens(&self, format: Format) -> bool {
        self.native.is_none() && format.is_plain() && (self.isa.specialises() || format.dtype != DType::F16)
    }

    /// Whether the usual tiles can cast or pair a right operand in `format` where it lies.
    #[inline(always)]
    pub fn can_convert(&self, format: Format) -> bool {
        let cast = |rounding| format == Format { dtype: DType::F32, rounding };
        self.masks()
            && if self.native.is_some() {
                cast(DType::Bf16) || format == Format::plain(DType::Bf16)
            } else {
                cast(DType::F16)
            }
    }

    /// Whether the kernels that cast as they load can read `format`. None casts one 16-bit dtype to the other.
    #[inline(always)]
    pub fn can_read(&self, format: Format) -> bool {
        let fits = self.native.is_none() || format.precision() == DType::Bf16;
        self.in_vectors && fits && (format.is_plain() || (format.dtype == DType::F32 && self.isa.specialises()))
    }

    #[inline(always)]
    pub fn registers(&self) -> usize {
        self.panel / self.lanes * 8
    }

    #[inline(always)]
    pub fn padded_depth(&self, depth: usize) -> usize {
        round_up(depth, self.depth_unit)
    }

    #[inline(always)]
    pub fn padded_cols(&self, cols: usize) -> usize {
        round_up(cols, self.lanes)
    }

    #[inline(always)]
    pub fn padded_rows(&self, rows: usize) -> usize {
        round_up(rows, self.row_unit)
    }

    /// About how many nanoseconds a product of this size takes.
    #[inline(always)]
    pub fn nanoseconds(&self, [rows, cols, depth]: [usize; 3]) -> f32 {
        const CYCLE: f32 = 0.3;
        // Reading the right operand takes about as long as two more rows would.
        real(rows + 2) * real(self.padded_cols(cols)) * real(depth + 8) * self.cycles * CYCLE / real(self.lanes)
    }
}

/// Spares small products a division: `unit` is a power of two.
#[inline(always)]
fn round_up(value: usize, unit: usize) -> usize {
    (value + unit - 1) & !(unit - 1)
}
