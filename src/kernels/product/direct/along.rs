//! Small products that are [inner](Inner) ones. The operand with the fewer rows along the depth is held.
#![forbid(unsafe_code)]

use crate::dtype::DType;
use crate::kernels::product::dots::micro::LONG;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::inner::{Inner, Side, can_pair, chains_for};
use crate::kernels::product::small::is_surely_grid;
use crate::parallel::Near;
use crate::simd::{Isa, cpu};
use crate::tensor::Matrix;

/// The most steps of all outputs, at a vector each. Beyond them, a plan has faster ways.
const MAX_STEPS: usize = 32 << 10;
/// The depth from which `vdpbf16ps` gains one row more than [its own way](super::one_row) spares, and the most elements of the other
/// operand.
const PAIRED_ROW: [usize; 2] = [128, 64 << 10];
/// The most columns of a weight that repays being transposed for this.
const MAX_TRANSPOSED: usize = 16;
/// Its greatest depth for each row of the input.
const TRANSPOSED_PER_ROW: usize = 48;
/// The fewest elements of that input.
const WORTH_TRANSPOSING: usize = 1 << 10;

/// What this way takes beside tiles, in sixteenths of the time that those take for a term of an output.
struct Costs {
    /// A term of an output here, which may be cast again in each pass.
    term: isize,
    /// Adding up the lanes of an output.
    lanes: isize,
    /// What it spares of transposing an element of the weight.
    spared: isize,
}

/// How to compute each product of a batch.
#[derive(Clone, Copy)]
pub struct Along {
    /// The operand that passes.
    pub side: Side,
    pub pairs: bool,
}

impl Along {
    /// For products in `dtype` that are laid out like `a` and `b`, if this is the fastest way.
    #[inline(always)]
    pub fn of(isa: Isa, dtype: DType, [a, b]: [&Matrix; 2]) -> Option<Self> {
        let (rows, [depth, cols], has_pairs) = (a.rows().size, b.size(), dtype == DType::Bf16 && isa.has_pairs());
        let may_repay = match rows.min(cols) {
            1 => depth >= PAIRED_ROW[0] && has_pairs,
            _ if cols <= 4 && b.rows().stride == 1 => depth >= chains_for(2),
            _ => depth >= 2 * chains_for(2),
        };
        let may_hold = b.rows().stride == 1 || cols <= rows.min(MAX_TRANSPOSED);
        if may_repay && may_hold { weigh(isa, has_pairs, [a, b]) } else { None }
    }

    /// Finishes one of them.
    #[inline(never)]
    pub fn multiply(self, isa: Isa, [a, b]: [&Matrix; 2], finish: &Finish) {
        let weights = &b.transposed();
        let operands = if self.side == Side::Left { [weights, a] } else { [a, weights] };
        self.inner(isa, b.rows().size).multiply(operands, self.side, finish);
    }

    #[inline(always)]
    fn inner(self, isa: Isa, depth: usize) -> Inner {
        Inner { isa, pairs: self.pairs, flushes: true, is_far: false, depth }
    }
}

/// `has_pairs` says that the product is in bf16, and the set has `vdpbf16ps`.
#[inline(never)]
fn weigh(isa: Isa, has_pairs: bool, [a, b]: [&Matrix; 2]) -> Option<Along> {
    let (rows, [depth, cols], weights) = (a.rows().size, b.size(), &b.transposed());
    let (side, held, passing) = if rows < cols { (Side::Right, a, weights) } else { (Side::Left, weights, a) };
    let (count, is_along, is_cast) = (held.rows().size, b.rows().stride == 1, !passing.format().is_plain());
    let along = Along { side, pairs: has_pairs && can_pair(depth, count) };
    let (inner, work) = (along.inner(isa, depth), rows.saturating_mul(cols).saturating_mul(depth));
    let most = match () {
        // Other ways can pair an odd number of terms, and cast once for more rows. Dots take five in one pass, and six long ones.
        () if has_pairs && !inner.pairs => MAX_STEPS / if is_cast { 64 } else { 16 },
        () if count == 5
            || (rows == 6 && cols > rows && depth >= LONG && cpu::is_amd_since_zen5())
            || (is_cast && (count > 4 || isa.lanes() == 8)) =>
        {
            MAX_STEPS / 4
        }
        () => MAX_STEPS << u32::from(inner.pairs && !is_cast),
    };
    let fits = work <= most * isa.lanes()
        && inner.can_pass(passing)
        && (inner.can_hold(held) || inner.bytes(count) <= Near::BYTES)
        && (is_along || (depth <= TRANSPOSED_PER_ROW * rows && rows * depth >= WORTH_TRANSPOSING));
    if !fits || count == 1 {
        return (fits && inner.pairs && work <= PAIRED_ROW[1]).then_some(along);
    }
    let Costs { term, lanes, spared } = match (isa.lanes(), is_along, is_cast) {
        (8, false, _) => Costs { term: 20, lanes: 256, spared: -64 },
        (8, true, false) => Costs { term: 19, lanes: 320, spared: 48 },
        (8, true, true) => Costs { term: 26, lanes: 320, spared: 16 },
        (_, false, _) => Costs { term: 28, lanes: 512, spared: -64 },
        (_, true, false) => Costs { term: 18, lanes: if inner.pairs { 1280 } else { 768 }, spared: 160 },
        (_, true, true) => Costs { term: 23, lanes: 1024, spared: 160 },
    };
    // Tiles multiply whole vectors of columns.
    let padded = (cols + isa.lanes() - 1) & !(isa.lanes() - 1);
    let [m, n, k, padded] = [rows, cols, depth, padded].map(|size| size as isize);
    let repays = k * (m * (16 * padded - term * n) + spared * padded) >= lanes * m * n;
    (repays && !is_surely_grid([rows, cols, depth], !is_along, !b.format().is_plain())).then_some(along)
}
