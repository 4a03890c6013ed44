//! The sizes of the tiles that take a [fringe](crate::kernels::product::grid::fringed), and what they save.

use super::Engine;
use crate::dtype::DType;
use crate::kernels::real;

const LANES: usize = Fringe::QUAD * Fringe::QUAD;
/// The columns that take as long as blending the rows' words, and sorting their sums.
const OVERHEAD: usize = 2;

/// The last columns of a product, from a panel on: so many `whole` vectors, and then one or two `quads`.
#[derive(Clone, Copy)]
pub struct Fringe {
    pub whole: usize,
    quads: usize,
    /// The [height](Self::height) of its tiles.
    pub rows: usize,
}

impl Fringe {
    /// The columns in each vector of a fringe, and its rows.
    pub const QUAD: usize = 4;
    /// The vectors of a panel.
    pub const MOST_WHOLE: usize = 4;

    /// The rows in a tile of so many `whole` vectors. With fewer, it would wait for its chains.
    #[inline(always)]
    pub const fn height(is_paired: bool, whole: usize) -> usize {
        match whole {
            1 if is_paired => 12,
            1 | 2 => 8,
            _ => 4,
        }
    }

    /// About how many columns of the usual tiles it saves the time of, for so many `rows`. Its last tile takes a whole one's time.
    #[inline(always)]
    pub fn saved_cols(&self, rows: usize) -> f32 {
        if rows < self.rows {
            return 0.0;
        }
        let (own, usual) = (LANES * self.whole + Self::QUAD * self.quads + OVERHEAD, LANES * (self.whole + 1));
        let rows = rows.min(1 << 20) as u32;
        (real(usual) - real(own) * real(rows.next_multiple_of(self.rows as u32) as usize) / real(rows as usize))
            .max(0.0)
    }
}

impl Engine {
    /// That of so many `cols` of panels in `dtype`, if they have one. A third quad would save next to nothing, and on Intel's cores its
    /// blends would take the turns of the multiply-adds that they save. No kernel widens bf16.
    #[inline(always)]
    pub fn fringe(&self, dtype: DType, cols: usize) -> Option<Fringe> {
        let (quads, is_read) = ((cols % LANES).div_ceil(Fringe::QUAD), dtype != DType::Bf16 || self.native.is_some());
        (self.masks() && self.hides_loads() && is_read && cols > LANES && (1..=2).contains(&quads)).then(|| {
            let whole = (cols / LANES - 1) % Fringe::MOST_WHOLE + 1;
            Fringe { whole, quads, rows: Fringe::height(self.native.is_some(), whole) }
        })
    }

    /// The rows in a fringed tile, if one may span all the `cols`.
    #[inline(never)]
    pub fn fringed_rows(&self, cols: usize) -> Option<usize> {
        self.fringe(self.operand(), cols).filter(|fringe| fringe.whole == cols / LANES).map(|fringe| fringe.rows)
    }

    /// See [`Fringe::saved_cols`]. It is 0 if so many rows and columns in `dtype` have no use for fringed tiles.
    #[inline(never)]
    pub fn saved_by_fringe(&self, dtype: DType, [rows, cols]: [usize; 2]) -> f32 {
        self.fringe(dtype, cols).map_or(0.0, |fringe| fringe.saved_cols(rows))
    }
}
