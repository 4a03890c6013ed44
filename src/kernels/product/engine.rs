//! The instruction that a product runs on, and the sizes that follow from it.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::simd::{Isa, Native, Simd, cpu, with_token};
use crate::tensor::Format;

/// Rows in a tile of vectors. With [`panel_vectors`], three quarters of the registers hold sums.
pub const TILE_ROWS: usize = 6;
/// Rows in a tile that is one vector wide, which needs more of them to hide the latency of a multiply-add.
pub const NARROW_TILE_ROWS: usize = 8;
/// The same for `vdpbf16ps`, whose latency is longer.
pub const TALLEST_TILE: usize = 12;

/// Vectors across a tile.
pub const fn panel_vectors<S: Simd>() -> usize {
    S::REGISTERS / 8
}

/// Rows in a slim tile of so many fours of columns, on vectors of `lanes`. See [`Engine::slim_rows`].
pub const fn slim_tile(lanes: usize, quads: usize) -> usize {
    match (lanes, quads) {
        (8, 1) => 12,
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

    /// The fastest engine for a large product in `dtype`.
    #[inline]
    pub fn new(isa: Isa, dtype: DType) -> Self {
        Self::with(isa, if dtype == DType::Bf16 { isa.native() } else { None })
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

    /// The rows in a tile of a panel that is `cols` wide, if a slim kernel is the faster on long rows. Those pad the
    /// columns to fours only, but shuffle the left operand.
    #[inline(always)]
    pub fn slim_rows(&self, cols: usize) -> Option<usize> {
        let gains = match (self.lanes, cols.div_ceil(4)) {
            _ if !self.in_vectors || !self.isa.specialises() => false,
            (8, 1 | 3) | (16, 1 | 2) => true,
            (16, 3) => cpu::shuffles_beside_multiplies(),
            _ => false,
        };
        gains.then(|| slim_tile(self.lanes, cols.div_ceil(4)))
    }

    /// Whether a run of so many elements fills the 128 bits that slim kernels read at a time.
    #[inline(always)]
    pub fn is_slim_depth(&self, depth: usize) -> bool {
        depth >= 4 * self.group
    }

    /// Whether what a slim tile saves over `depth` repays sorting its sums. With twelve columns of sixteen, that is little.
    #[inline(always)]
    pub fn repays_slim_tiles(&self, cols: usize, depth: usize) -> bool {
        self.lanes < 16 || cols <= 8 || depth >= 32 * self.group
    }

    /// The rows in most tiles of a tall product that is `cols` wide.
    #[inline(always)]
    pub fn usual_rows(&self, cols: usize) -> usize {
        self.slim_rows(cols).unwrap_or(self.tile_rows_for(cols))
    }

    /// Whether an output of this size repays widening a packed right operand in `dtype` once, rather than in every tile.
    #[inline(always)]
    pub fn widens_apart(&self, dtype: DType, [rows, cols]: [usize; 2]) -> bool {
        let delays = cpu::widening_delays_multiplies();
        let fewest = match (dtype, self.lanes, delays) {
            // In a tile, it takes a quarter of the time, a seventh, a tenth and a twentieth.
            (DType::F16, 16, true) => 32,
            (DType::Bf16, 16, true) => 96,
            (DType::F16 | DType::Bf16, _, true) => 192,
            (DType::F16, 16, false) => 512,
            _ => return false,
        };
        // On Intel's cores, a tile of half a panel waits for its loads, not for its multipliers. On Zen 4 it gains a sixth.
        let narrowest = if delays { self.panel / 2 + 1 } else { self.lanes };
        rows >= fewest && cols >= narrowest && self.native.is_none() && self.isa.specialises()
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
