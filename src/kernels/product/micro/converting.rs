//! The loop of a tile whose right operand lies in [another format](Operands::foreign) than it is multiplied in. Few rows would not
//! repay a copy, so each tile casts or pairs it as it loads.

use super::Operands;
use crate::dtype::DType;
use crate::kernels::product::method::{Method, Vector};
use crate::kernels::product::strip::Segment;
use crate::simd::cpu::LINE;
use crate::simd::{Simd, each, hidden, opaque, prefetch_lines, unrolled};

/// How many steps ahead a tile prefetches, unless it is [told](Operands::fetching). From memory, that gains up to twice.
const AHEAD: isize = 8;
/// The fewest bytes in a row of the left operand that repay it.
const WORTH_FETCHING: usize = 256;

/// The row that an odd last one is paired with, as long as the widest tile.
static ZEROS: [f32; 128] = [0.0; _];

/// Adds to the `sums` of the tile whose rows start at `a`, and whose columns start at `b`. Its last vector has so many `lanes`. If it
/// is the first of its strip, it brings the columns into the cache for the others.
///
/// # Safety
/// As for [`super::tile`]. There is one segment, and the method [converts](Method::CONVERTS) the operand.
#[inline(always)]
pub unsafe fn accumulate<M: Method, const ROWS: usize, const VECTORS: usize>(
    s: M::Simd,
    (operands, segment): (&Operands, &Segment),
    (mut a, b): ([*const u8; ROWS], *const u8),
    (lanes, is_first): (usize, bool),
    sums: &mut [[Vector<M>; VECTORS]; ROWS],
) {
    const { assert!(VECTORS * M::Simd::LANES <= ZEROS.len()) };
    let (mut at, mut end) = (segment.offset as isize, (segment.offset + (segment.bytes & !3)) as isize);
    let (mut is_odd, mut words) = (M::PAIRS && segment.bytes & 2 != 0, [0; ROWS]);
    let (mut rows, step) = ([b, b.wrapping_offset(operands.b_step)], operands.b_step << u32::from(M::PAIRS));
    let own = if is_first && segment.bytes >= WORTH_FETCHING { step.wrapping_mul(AHEAD) as usize } else { 0 };
    let lead = operands.fetching.map_or(own, |fetching| fetching.lead);
    macro_rules! steps {
        ($stored:expr) => {
            while at < end {
                // SAFETY: this step is inside the segment, for which the caller vouches, or is its last term beside zeros.
                unsafe { multiply::<M, ROWS, VECTORS>(s, (&a, at), converted::<M, VECTORS>(s, (rows, $stored), [lanes, lead]), sums) };
                at = hidden!(reg, at + 4);
                rows = [opaque(rows[0].wrapping_offset(step)), rows[1].wrapping_offset(step)];
            }
        };
    }
    loop {
        if M::PAIRS && operands.foreign == Some(DType::Bf16) {
            steps!(DType::Bf16);
        } else {
            steps!(DType::F32);
        }
        if !is_odd {
            return;
        }
        // The rows end with half a word, whose other half is then zero on both sides.
        unrolled!(ROWS, at most 12, |row| {
            // SAFETY: that half is in the segment.
            words[row] = u32::from(unsafe { a[row].offset(at).cast::<u16>().read_unaligned() });
        });
        unrolled!(ROWS, at most 12, |row| a[row] = words.as_ptr().wrapping_add(row).cast());
        // If it knew that this was the end, the compiler would copy the loops for this step.
        (rows[1], at, end, is_odd) = (ZEROS.as_ptr().cast(), 0, 4, hidden!(reg, 0_usize) != 0);
    }
}

/// Adds the products of a step's `values` with the words so many bytes along the rows of `a`.
///
/// # Safety
/// The words are readable, and the CPU has the method's instructions.
#[inline(always)]
unsafe fn multiply<M: Method, const ROWS: usize, const VECTORS: usize>(
    s: M::Simd,
    (a, at): (&[*const u8; ROWS], isize),
    values: [Vector<M>; VECTORS],
    sums: &mut [[Vector<M>; VECTORS]; ROWS],
) {
    // SAFETY: the caller's promise.
    unrolled!(ROWS, at most 12, |row| unsafe {
        if const { VECTORS == 1 } {
            sums[row][0] = M::multiply_word(s, a[row], at, values[0], sums[row][0]);
        } else {
            let word = s.load_splat(a[row].offset(at));
            unrolled!(VECTORS, at most 8, |v| sums[row][v] = M::multiply(s, word, values[v], sums[row][v]));
        }
    });
}

/// A step of the right operand from one of its `rows`, or from both for pairs. A whole panel is prefetched `lead` bytes further
/// on, unless that is 0.
///
/// # Safety
/// As for [`Method::convert`], of all the vectors. The last has so many `lanes`.
#[inline(always)]
unsafe fn converted<M: Method, const VECTORS: usize>(
    s: M::Simd,
    (rows, stored): ([*const u8; 2], DType),
    [lanes, lead]: [usize; 2],
) -> [Vector<M>; VECTORS] {
    let bytes = M::Simd::LANES * stored.size();
    if const { VECTORS >= 4 } && hidden!(reg, lead) != 0 {
        for row in &rows[..1 + usize::from(M::PAIRS)] {
            prefetch_lines::<1>(row.wrapping_add(lead), (VECTORS * bytes).div_ceil(LINE));
        }
    }
    each!(s, |v| {
        let from = [rows[0].wrapping_add(v * bytes), rows[1].wrapping_add(v * bytes)];
        // SAFETY: the caller's promise.
        unsafe { M::convert(s, from, stored, if v + 1 == VECTORS { lanes } else { M::Simd::LANES }) }
    })
}

#[cfg(test)]
mod tests {
    use crate::dtype::DType::{Bf16, F16, F32};
    use crate::kernels::product::engine::Engine;
    use crate::kernels::product::finish::Finish;
    use crate::kernels::product::grid::multiply;
    use crate::kernels::product::pack::{pack, packed_bytes};
    use crate::kernels::product::strip::{Panels, Strip};
    use crate::kernels::product::upcoming::Upcoming;
    use crate::kernels::testing::{for_cases, pick};
    use crate::kernels::transfer::transfer;
    use crate::tensor::{Matrix, MatrixMut};

    /// Only Zen 5 asks for most of these tiles. What lies around both operands is NaN, and each has an infinity in its last step.
    #[test]
    fn tiles_that_convert_have_the_sums_of_a_packed_copy() {
        for_cases(600, |isa, rng| {
            let [rows, cols, depth] =
                [pick(rng, &[2, 12, 40]), 280, pick(rng, &[3, 150])].map(|most| rng.usize(1..=most));
            let (stored, dtype) = pick(rng, &[(F32, F16), (F32, Bf16), (Bf16, Bf16)]);
            let engine = &Engine::new(isa, dtype, [depth, cols]);
            let mut operand = |dtype, [rows, cols]: [usize; 2], infinite: usize| {
                let mut values: Vec<_> = (0..rows * cols).map(|_| rng.f32() - 0.5).collect();
                let mut bytes = vec![0xff; 4 * (rows + 1) * (cols + 3)];
                values[infinite] = f32::INFINITY;
                let to = MatrixMut::over_mut(&mut bytes, dtype, [rows, cols], cols + 3);
                transfer(isa, &Matrix::of_f32(&values, [rows, cols]), &to);
                bytes
            };
            let (a, b) =
                (operand(engine.operand(), [rows, depth], depth - 1), operand(stored, [depth, cols], depth * cols - 1));
            let a = Matrix::over(&a, engine.operand(), [rows, depth], depth + 3);
            let b = Matrix::over(&b, stored, [depth, cols], cols + 3).cast(dtype);
            let Some(foreign) = Panels::foreign(engine, &b) else { return };
            let mut packed = vec![0; packed_bytes(engine, engine.operand(), b.size())];
            pack(engine, &b, engine.operand(), &mut packed);
            let (strip, is_transposed) = (Strip::of(engine, &a, rows).unwrap(), rng.bool());
            let [usual, converted] =
                [Panels::packed(engine, &packed, engine.operand(), b.size()), foreign].map(|panels| {
                    let mut sums = vec![f32::NAN; rows * cols];
                    let out = match is_transposed {
                        true => MatrixMut::over_f32(&mut sums, [cols, rows]).transposed(),
                        false => MatrixMut::over_f32(&mut sums, [rows, cols]),
                    };
                    multiply(engine, (&strip, &panels), (&Finish::plain(out), [0, 0], cols), &mut Upcoming::idle());
                    sums
                });
            assert!(usual == converted, "{rows} by {cols} by {depth} from {stored} in {dtype}");
        });
    }
}
