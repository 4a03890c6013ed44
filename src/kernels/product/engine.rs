//! The instruction that a product runs on, and the sizes that follow from it.
#![forbid(unsafe_code)]

use super::micro::widest;
use crate::dtype::DType;
use crate::simd::{Isa, Native, Simd, cpu, with_token};
use crate::tensor::{Format, Matrix};

/// Rows in a tile of vectors. With [`panel_vectors`], three quarters of the registers hold sums.
pub const TILE_ROWS: usize = 6;
/// Rows in a tile that is one vector wide, which needs more of them to hide the latency of a multiply-add.
pub const NARROW_TILE_ROWS: usize = 8;
/// The same for `vdpbf16ps`, whose latency is longer.
pub const TALLEST_TILE: usize = 12;

/// Rows in the tall tiles of a core that [waits for loads](Engine::waits_for_loads). Those of f32 have the second number alone.
/// More would lack registers for their addresses.
pub const TALL_ROWS: [usize; 2] = [10, 8];

/// The fewest rows that repay widening whole panels of f16 in [a leading tile](Engine::leads), and of bf16.
const WORTH_LEADING: [usize; 2] = [14, 24];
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

    /// The fastest engine for many rows by a right operand of this depth and these columns, in `dtype`.
    #[inline]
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
        if cols <= self.lanes { self.narrow_rows } else { self.tile_rows }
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

    /// The rows in a tile of a panel that is `cols` wide, if a slim kernel is the faster on long rows. Those multiply
    /// little or no padding, but shuffle the left operand.
    #[inline(always)]
    pub fn slim_rows(&self, cols: usize) -> Option<usize> {
        let gains = match (self.lanes, cols) {
            _ if !self.in_vectors || !self.isa.specialises() => false,
            (8, 1..=4 | 9..=12) | (16, 1..=14) => true,
            // The usual tiles then wait for a load for each multiply-add.
            (16, 15..=SLIM_COLS) => self.hides_loads() || self.waits_for_loads(),
            _ => false,
        };
        gains.then(|| slim_tile(self.lanes, cols))
    }

    /// How many times as long a multiply-add takes in a tile that is one vector wide, which makes a load for each and has
    /// few sums in flight.
    #[inline(always)]
    pub fn narrow_cost(&self) -> f32 {
        match () {
            () if self.lanes == 16 && self.in_vectors && cpu::loads_delay_multiplies() => 1.75,
            () if self.hides_loads() => 1.6,
            () => 1.25,
        }
    }

    /// Whether a wide tile's loads and conversions take next to no time from its multiply-adds.
    #[inline(always)]
    pub fn hides_loads(&self) -> bool {
        self.lanes == 16 && cpu::is_amd_since_zen5()
    }

    /// Whether low tiles over an operand in place are faster without prefetches. Ice Lake gains up to twice in f32, but loses a
    /// tenth on 16 bits from memory.
    #[inline(always)]
    pub fn follows_strides(&self, dtype: DType) -> bool {
        self.hides_loads() || (self.lanes == 16 && dtype == DType::F32 && cpu::loads_delay_multiplies())
    }

    /// Whether one pass of so many `rows` along the lines of `b`, which is not far, is faster without prefetches. They take the
    /// turns of loads on Ice Lake, which gains up to a third without them, unless its vectors straddle cache lines.
    #[inline(never)]
    pub fn spares_prefetches(&self, rows: usize, b: &Matrix) -> bool {
        let is_lean = self.lanes == 16 && cpu::loads_delay_multiplies() && b.format() == Format::plain(DType::F32);
        is_lean && rows <= 4 && b.has_aligned_rows()
    }

    /// About how many columns of a wide tile take as long as `cols` of a slim one.
    #[inline(always)]
    pub fn slim_cost(&self, cols: usize) -> usize {
        match self.lanes {
            16 if cpu::is_amd_before_zen5() => (cols + 3).clamp(7, 15),
            16 if cols > 14 => cols + 7,
            16 if cpu::shuffles_beside_multiplies() => (cols + 3).max(10),
            16 if cpu::is_intel_before_ice_lake() => (cols + 6).min(19),
            16 => (cols + 8).min(19),
            _ if cols <= 2 => cols + 4,
            _ => (cols.next_multiple_of(4) + 4).min(self.padded_cols(cols) - 1),
        }
    }

    /// Whether a tile or a band of so many `rows` drives its own lines out of the first-level cache, where they are so
    /// many bytes `apart`. That has eight ways, and AVX2's kernels come back to a line several times.
    #[inline(always)]
    pub fn thrashes(&self, rows: usize, apart: isize) -> bool {
        self.lanes == 8 && rows > 8 && apart.unsigned_abs().is_multiple_of(cpu::PAGE)
    }

    /// Whether slim kernels can read a left operand in `format` where it lies.
    #[inline(always)]
    pub fn slim_reads(&self, format: Format) -> bool {
        if self.lanes == 16 { self.can_read(format) } else { self.widens(format) }
    }

    /// Whether a run of so many elements is the four words that slim kernels need at least.
    #[inline(always)]
    pub fn is_slim_depth(&self, depth: usize) -> bool {
        depth >= 4 * self.group
    }

    /// How many of a last panel's columns are left to the usual kernels, if slim ones take the others. On Zen 5
    /// and Intel's cores, one more vector costs the usual kernels less than a slim tile would take.
    #[inline(always)]
    pub fn cols_before_slim(&self, cols: usize) -> usize {
        if self.lanes == 16 && cpu::is_amd_before_zen5() { cols & !15 } else { 0 }
    }

    /// Whether the multiply-adds that a slim tile of `cols` saves over `depth` repay sorting its sums, and the ends of its
    /// `segments`. If other columns come `before` it, it also reads the rows once more.
    #[inline(always)]
    pub fn repays_slim_tiles(&self, [before, cols]: [usize; 2], depth: usize, segments: usize) -> bool {
        if self.lanes < 16 {
            // Before Zen 3, the shuffles for nine columns or more take as long as the multiply-adds that they save.
            return !cpu::is_amd_before_zen3() || cols <= 2 || (cols <= 4 && depth >= 8);
        }
        let saved = if before > 0 {
            12_usize.saturating_sub(cols) * (depth >> self.group.ilog2())
        } else {
            // The widest tiles save loads instead, which are worth about two columns.
            (16 - cols).max(2) * depth
        };
        saved >= 32 + 48 * segments
    }

    /// The rows in most tiles of a tall product that is `cols` wide.
    #[inline(always)]
    pub fn usual_rows(&self, cols: usize) -> usize {
        let is_tall = || cols > self.lanes && cols <= 3 * self.lanes && self.waits_for_loads();
        self.slim_rows(cols).unwrap_or_else(|| if is_tall() { TALL_ROWS[1] } else { self.tile_rows_for(cols) })
    }

    /// Whether its tiles of under a panel make their loads more slowly than their multiply-adds.
    #[inline(always)]
    pub fn waits_for_loads(&self) -> bool {
        self.masks() && self.native.is_none() && cpu::loads_delay_multiplies()
    }

    /// Whether a tile can pack a panel from `format` as it multiplies. A cast to bf16 takes too many instructions to gain by it.
    #[inline(always)]
    pub fn can_lead(&self, format: Format) -> bool {
        self.masks() && self.native.is_none() && self.can_read(format) && format.rounding != DType::Bf16
    }

    /// Whether the first tile of an output of this size packs the whole panels, where it [can](Self::can_lead).
    #[inline(always)]
    pub fn leads(&self, [rows, cols]: [usize; 2]) -> bool {
        let suits = self.can_lead(Format::plain(DType::F32)) && cpu::widening_delays_multiplies();
        suits && rows >= TILE_ROWS && cols >= self.panel
    }

    /// Whether an output of this size repays widening a right operand in `dtype` once, rather than in every tile.
    #[inline(always)]
    pub fn widens_apart(&self, dtype: DType, [rows, cols]: [usize; 2]) -> bool {
        let delays = cpu::widening_delays_multiplies();
        let fewest = match (dtype, self.lanes, delays) {
            // In a tile, it takes a quarter of the time, a seventh, a tenth and a twentieth.
            (DType::F16, 16, true) => 32,
            (DType::Bf16, 16, true) => 96,
            (DType::F16 | DType::Bf16, _, true) => 192,
            // Only then do so few columns have rolling tiles.
            (DType::F16, 16, false) if (2 * self.lanes..self.panel).contains(&cols) => 96,
            (DType::F16, 16, false) => 512,
            // In a tile it takes a quarter of the time, and a tile is slow beside the widening pass.
            (DType::F16, _, false) if cpu::is_amd_before_zen3() => 12,
            _ => return false,
        };
        // On Intel's cores, a tile of half a panel waits for its loads, not for its multipliers. On Zen 4 it gains a sixth.
        let narrowest = match (delays, dtype) {
            (true, DType::F16) if self.lanes == 16 => self.lanes + 1,
            (true, _) => self.panel / 2 + 1,
            _ if self.lanes == 16 => self.lanes,
            _ => self.lanes + 1,
        };
        // A leading tile is repaid sooner, by the share of the columns that are whole panels.
        let repays_leading = || {
            let led = WORTH_LEADING[usize::from(dtype == DType::Bf16)];
            self.leads([rows, cols]) && rows >= led && (rows - led) * cols >= (fewest - led) * (cols & (self.panel - 1))
        };
        (rows >= fewest || repays_leading()) && cols >= narrowest && self.native.is_none() && self.isa.specialises()
    }

    /// Whether an operand in `format` needs nothing but widening.
    #[inline(always)]
    pub fn widens(&self, format: Format) -> bool {
        self.native.is_none() && format.is_plain()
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
        (rows + 2) as f32 * self.padded_cols(cols) as f32 * (depth + 8) as f32 * self.cycles * CYCLE / self.lanes as f32
    }
}

/// Spares small products a division: `unit` is a power of two.
#[inline(always)]
fn round_up(value: usize, unit: usize) -> usize {
    (value + unit - 1) & !(unit - 1)
}
