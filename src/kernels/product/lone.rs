//! A band of [`super::streams`] for one row. Its values stay in registers, so the loop only reads the right operand, a
//! cache line of each row in turn.

use super::method::{Method, with_widening};
use crate::dtype::DType;
use crate::simd::cpu::LINE;
use crate::simd::{Isa, Simd, each, enter, hidden, prefetch, unrolled, with_token};
use crate::tensor::{Matrix, MatrixMut, Span};

/// Rows of the right operand in a band.
pub const STEPS: usize = 8;
/// In bytes.
const SHORT_ROW: usize = 4096;

/// Adds the product of `a`, in f32, and `b` to `sums`, whose columns are pairs of vectors in the kernels' order. If `b`
/// is `far`, the next band may be fetched meanwhile.
#[inline(always)]
pub fn accumulate(isa: Isa, a: &Matrix, (b, far): (&Matrix, bool), sums: &MatrixMut) {
    fn on<S: Simd>(_: S, isa: Isa, operands: [&Matrix; 2], far: bool, sums: &MatrixMut) {
        assert!(S::SPECIALISES);
        if const { S::SPECIALISES } {
            with_widening!(S, operands[1].format(), add_band::<_>(isa, operands, far, sums));
        }
    }
    with_token!(isa, |s| on(s, isa, [a, b], far, sums));
}

fn add_band<M: Method>(isa: Isa, [a, b]: [&Matrix; 2], far: bool, sums: &MatrixMut) {
    let (s, turn) = (M::token(isa), 2 * M::Simd::LANES);
    enter!(s, {
        let (a, b, sums) = (a.row(0).known_f32(), b.adjacent().known_as(M::FORMAT), sums.row(0).known_f32());
        assert!(b.size() == [STEPS, sums.len()]);
        let values: [_; STEPS] = each!(s, |step| a.splat(s, step));
        let starts: [_; STEPS] = std::array::from_fn(|step| b.row(step).address(0).cast_const());
        let next = b.rows().stride.wrapping_mul((STEPS * M::BYTES) as isize);
        // The CPU's own prefetchers are slow to start on each row, which counts if the rows are short.
        let prefetches = far && (M::Simd::READS_AHEAD || sums.len() * M::BYTES <= SHORT_ROW);
        for col in (0..sums.len() / turn).map(|index| index * turn) {
            let (at, mut totals) = (hidden!(reg, col * M::BYTES), sums.load(s, Span::<2>::full(col)));
            if prefetches {
                for line in (0..(turn * M::BYTES).div_ceil(LINE)).map(|line| at + line * LINE) {
                    starts.iter().for_each(|start| prefetch::<2>(start.wrapping_offset(next).wrapping_add(line)));
                }
            }
            // SAFETY: each row of `b` has these two vectors, and the method was chosen for this CPU.
            unrolled!(STEPS, at most 8, |step| totals = each!(s, |i| unsafe {
                M::multiply(s, values[step], M::load_of_two(s, starts[step].add(at), i), totals[i])
            }));
            sums.store(s, Span::full(col), totals);
        }
    });
}
