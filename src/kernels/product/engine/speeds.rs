//! Which of an engine's kernels are the faster on this kind of core.

use super::{Engine, SLIM_COLS, TALL_ROWS, TILE_ROWS, slim_tile};
use crate::dtype::DType;
use crate::simd::cpu;
use crate::tensor::{Format, Matrix};

/// The fewest rows that repay widening whole panels of f16 in [a leading tile](Engine::leads), and of bf16.
const WORTH_LEADING: [usize; 2] = [14, 24];
/// On Zen 5, the most rows that do not repay a copy that is cast, and one that is only paired.
const CONVERTING_ROWS: [usize; 2] = [64, 128];

impl Engine {
    /// The rows in a tile of a panel that is `cols` wide, if a slim kernel is the faster on long rows. Those multiply
    /// little or no padding, but shuffle the left operand.
    #[inline(never)]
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

    /// Whether slim tiles of so many `cols` gain too little to repay a wider copy of a deep weight, or the way to them from a
    /// tiny product.
    #[inline(always)]
    pub fn is_barely_slim(&self, cols: usize) -> bool {
        (15..=SLIM_COLS).contains(&cols) && self.waits_for_loads()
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

    /// How many sums a tile needs to keep the multipliers busy.
    #[inline(always)]
    pub fn chains(&self) -> usize {
        let halves = self.lanes == 16 && cpu::is_amd_before_zen5();
        (if self.native.is_some() { 12 } else { 8 }) >> u32::from(halves)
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

    /// See [`cpu::gains_from_fetching_bands`].
    #[inline(always)]
    pub fn fetches_narrow_bands(&self) -> bool {
        self.lanes == 8 && cpu::gains_from_fetching_bands()
    }

    /// Whether slim tiles of `cols` read `rows` where they lie, in chunks of `depth`. Some that they could cast had better be staged
    /// for the usual tiles: Zen 5 gains up to a quarter.
    #[inline(always)]
    pub fn slim_takes(&self, rows: &Matrix, cols: usize, depth: usize) -> bool {
        let repays_staging =
            || self.hides_loads() && self.native.is_none() && cols > 14 && !self.repays_slim_tiles([0, cols], depth, 1);
        self.slim_reads(rows.format()) && rows.cols().is_contiguous() && !repays_staging()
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
    #[inline(never)]
    pub fn usual_rows(&self, cols: usize) -> usize {
        let is_tall = || cols > self.lanes && cols <= 3 * self.lanes && self.waits_for_loads();
        self.slim_rows(cols)
            .or_else(|| self.fringed_rows(cols))
            .unwrap_or_else(|| if is_tall() { TALL_ROWS[1] } else { self.tile_rows_for(cols) })
    }

    /// Whether its tiles of under a panel make their loads more slowly than their multiply-adds.
    #[inline(always)]
    pub fn waits_for_loads(&self) -> bool {
        self.masks() && self.native.is_none() && cpu::loads_delay_multiplies()
    }

    /// Whether AVX-512 had better take a last vector along with the panel before it.
    #[inline(always)]
    pub fn has_tails(&self) -> bool {
        self.waits_for_loads() || (self.masks() && self.hides_loads())
    }

    /// The most columns that [a tail](Self::has_tails) takes beyond its panel.
    #[inline(always)]
    pub fn tail_cols(&self) -> usize {
        if self.has_tails() { self.lanes } else { 0 }
    }

    /// Whether the tiles of so many `rows` had better each [convert](Self::can_convert) a right operand in `format` than share a copy.
    /// Zen 5 hides most of that among its multiply-adds. Elsewhere, one tile of a cast is spared the copy's stores and loads.
    #[inline(always)]
    pub fn converts(&self, format: Format, rows: usize) -> bool {
        let most = match () {
            () if self.hides_loads() => CONVERTING_ROWS[usize::from(format.is_plain())],
            () if format.is_plain() => 0,
            () => TILE_ROWS - 1,
        };
        rows <= most && self.can_convert(format)
    }

    /// Whether a tile can pack a panel from `format` as it multiplies. A cast to bf16 takes too many instructions to gain by it.
    #[inline(always)]
    pub fn can_lead(&self, format: Format) -> bool {
        self.masks() && self.native.is_none() && self.can_read(format) && format.rounding != DType::Bf16
    }

    /// Whether an output of this size gains by panels that its first tile packs, where it [can](Self::can_lead).
    #[inline(always)]
    pub fn leads(&self, size: [usize; 2]) -> bool {
        cpu::widening_delays_multiplies() && self.leads_packing(size)
    }

    /// Whether that tile packs the panels that must be packed anyway. Zen 5 hides that among its multiply-adds.
    #[inline(always)]
    pub fn leads_packing(&self, [rows, cols]: [usize; 2]) -> bool {
        let suits =
            self.can_lead(Format::plain(DType::F32)) && (cpu::widening_delays_multiplies() || self.hides_loads());
        suits && rows >= TILE_ROWS && cols >= self.panel
    }

    /// Whether an output of this size repays widening a right operand in `dtype` once, rather than in every tile.
    #[inline(never)]
    pub fn widens_apart(&self, dtype: DType, [rows, cols]: [usize; 2]) -> bool {
        if !self.isa.specialises() {
            return !self.widens(Format::plain(dtype));
        }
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
        (rows >= fewest || repays_leading()) && cols >= narrowest && self.native.is_none()
    }
}
