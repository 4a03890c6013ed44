//! Rolling tiles for AVX-512, whose turn is less than a vector of each row. A turn may stage a run of one row.

use super::{Kernel, Rows};
use crate::dtype::DType;
use crate::kernels::product::engine::{Engine, TILE_ROWS};
use crate::kernels::product::method::{Method, Pairs, Widening};
use crate::kernels::product::micro::{self, Operands};
use crate::simd::avx512::Avx512;
use crate::simd::cpu::{self, LINE};
use crate::simd::{Isa, Simd, enter, prefetch_lines};
use crate::tensor::Matrix;

/// Staged vectors in a run. The turns on one panel are then enough for a tile's rows.
const RUN: usize = 2;
/// The time that a turn takes, in the unit of a [`pace`].
const TURN: isize = 16;

type Wide = Widening<Avx512, { DType::F32 as u8 }, { DType::F32 as u8 }>;
type FromF16 = Widening<Avx512, { DType::F16 as u8 }, { DType::F32 as u8 }>;

/// See [`super::select`].
#[inline(always)]
pub fn select(engine: &Engine, a: &Matrix, panels: DType, width: usize) -> Option<Kernel> {
    let (run, is_whole) = (RUN * Avx512::LANES * engine.group, width == engine.panel);
    // Intel's cores have no idle pipes. They save only the wait for loads and stores, which narrower tiles have anyway, and
    // which for shorter rows is less than the cost of taking each tile apart.
    let gains = !cpu::widening_delays_multiplies() || (is_whole && a.cols().size >= 2 * run);
    if !gains || !engine.in_vectors || a.cols().size < run {
        return None;
    }
    let is_in = |dtype: DType| a.format().precision() == dtype && engine.can_read(a.format());
    let kernels: &[Kernel] = match (engine.native, panels) {
        (Some(_), _) if a.format() == Pairs::<true>::FORMAT => {
            &[kernel::<Pairs<false>, 4>, kernel::<Pairs<false>, 3>, kernel::<Pairs<false>, 2>]
        }
        (None, DType::F32) if is_in(DType::Bf16) => &[kernel::<Wide, 4>],
        (None, DType::F32) if is_in(DType::F16) => &[kernel::<Wide, 4>, kernel::<Wide, 3>, kernel::<Wide, 2>],
        (None, DType::F16) if is_in(DType::F16) => &[kernel::<FromF16, 4>],
        _ => &[],
    };
    kernels.get((engine.panel - width) / Avx512::LANES).copied()
}

/// # Safety
/// As for [`Kernel`].
unsafe fn kernel<M: Method<Simd = Avx512>, const VECTORS: usize>(
    isa: Isa,
    operands: &mut Operands,
    Rows { a, down, stage, .. }: &Rows,
) {
    let s = M::token(isa);
    enter!(s, {
        let ([rows, depth], mut top) = (a.size(), operands.rows.start);
        let strides = [a.row_step(), stage.row_step()];
        // Only the widest tiles on f32 stage bf16.
        let is_f16 = VECTORS < 4 || M::FORMAT.dtype == DType::F16 || a.format().precision() == DType::F16;
        let pace =
            pace(depth.div_ceil(1 + usize::from(M::PAIRS)), operands.end, micro::unroll::<M>(TILE_ROWS, VECTORS));
        for done in (1..=down.len() / TILE_ROWS).map(|tiles| down.start + tiles * TILE_ROWS) {
            let next_top = if top + TILE_ROWS < stage.rows().size { top + TILE_ROWS } else { 0 };
            let mut next = Staging {
                from: a.data().wrapping_offset(done.min(rows - TILE_ROWS) as isize * strides[0]),
                to: stage.data().wrapping_offset(next_top as isize * strides[1]),
                strides,
                is_cast: a.dtype() == DType::F32,
                is_f16,
                rows: if done < rows { TILE_ROWS } else { 0 },
                at: 0,
                depth,
            };
            operands.rows = top..top + TILE_ROWS;
            let mut wait = 0;
            // SAFETY: these are tiles that the caller vouches for. `next` has a tile's rows of the matrix, for which the
            // kernel was chosen, and the other half has room for them.
            unsafe {
                for panel in 0..operands.end {
                    micro::tile::<M, TILE_ROWS, VECTORS, false>(
                        s,
                        operands,
                        [top, panel],
                        #[inline(always)]
                        |step, _, _| {
                            if step == 0 {
                                wait -= TURN;
                                if wait < 0 && next.rows > 0 {
                                    wait += pace;
                                    next.advance::<M>(s);
                                }
                            }
                        },
                    );
                }
                while next.rows > 0 {
                    next.advance::<M>(s);
                }
            }
            (top, operands.sink) = (next_top, operands.sink.moved(TILE_ROWS, 0));
        }
    });
}

/// The time from one run to the next, for rows of so many `steps` by so many `panels`, whose turns take `each` of those. The last comes
/// a sixteenth before the tiles end. Were they all at the start, memory would hold those turns up and stand idle in the others, which
/// costs Zen 5 up to a third.
#[inline(never)]
fn pace(steps: usize, panels: usize, each: usize) -> isize {
    let (turns, runs) = (panels * steps / each, TILE_ROWS * steps.div_ceil(RUN * Avx512::LANES));
    if cpu::is_amd_since_zen5() { (TURN - 1) * (turns as isize) / (runs as isize) } else { 0 }
}

/// The rows that are still to be staged, of which the first is done up to the element `at`.
struct Staging {
    from: *const u8,
    to: *mut u8,
    /// Of both, in bytes.
    strides: [isize; 2],
    /// Whether they are f32, and whether they are or become f16.
    is_cast: bool,
    is_f16: bool,
    rows: usize,
    at: usize,
    depth: usize,
}

impl Staging {
    /// Stages one run, and prefetches the same of the tile after. The last run of a row overlaps the one before.
    ///
    /// # Safety
    /// There is a row on both sides, and a kernel of `M` was [chosen](select) for it.
    #[inline(always)]
    unsafe fn advance<M: Method<Simd = Avx512>>(&mut self, s: Avx512) {
        let group = 1 + usize::from(M::PAIRS);
        let len = RUN * Avx512::LANES * group;
        let at = self.at.min(self.depth - len);
        macro_rules! run {
            ($dtype:ident, |$from:ident| $vector:expr) => {{
                let (size, to) = (DType::$dtype.size(), self.to.add(4 * at / group));
                let from = self.from.add(at * size);
                let ahead = from.wrapping_offset(self.strides[0].wrapping_mul(TILE_ROWS as isize));
                prefetch_lines::<2>(ahead, len * size / LINE);
                for v in 0..RUN {
                    let $from = from.add(v * len * size / RUN);
                    s.store(to.add(v * LINE), $vector);
                }
            }};
        }
        // SAFETY: the caller's promise.
        unsafe {
            match (M::PAIRS, self.is_cast, self.is_f16) {
                (true, ..) => run!(F32, |from| s.narrow_two_flushing(s.load(from), s.load(from.add(LINE)))),
                (_, true, true) => run!(F32, |from| s.widen_f16(s.narrow_f16(s.load(from)))),
                (_, false, true) => run!(F16, |from| s.load_as(DType::F16, from)),
                (_, true, false) => run!(F32, |from| s.round_bf16(s.load(from))),
                (_, false, false) => run!(Bf16, |from| s.load_as(DType::Bf16, from)),
            }
        }
        self.at += len;
        if self.at >= self.depth {
            self.from = self.from.wrapping_offset(self.strides[0]);
            self.to = self.to.wrapping_offset(self.strides[1]);
            (self.rows, self.at) = (self.rows - 1, 0);
        }
    }
}
