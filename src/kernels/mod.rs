//! Loops over strided views, written once over [`crate::simd::Simd`].

pub mod batch_norm;
pub mod conv;
pub mod copy;
pub mod elementwise;
pub mod embedding;
mod exp;
pub mod lines;
mod long_cast;
pub mod pointwise;
pub mod pool;
pub mod prelu;
pub mod product;
pub mod reduce;
mod stores;
#[cfg(test)]
pub mod testing;
pub mod transfer;
mod transpose;

use std::ops::Range;

/// Evaluates an expression with a dtype other than f64. It is compiled for each dtype if the instruction set specialises, and
/// otherwise once.
macro_rules! specialised {
    ($simd:ident, $dtype:expr, |$name:ident| $value:expr) => {
        if const { $simd::SPECIALISES } {
            $crate::dtype::with_dtype!($dtype, |DTYPE| {
                let $name = DTYPE;
                $value
            })
        } else {
            let $name = $dtype;
            $value
        }
    };
}
use specialised;

/// `0..len` in pieces of `step`, the last perhaps shorter.
#[inline(always)]
pub fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    pieces_of(0..len, step)
}

/// The same of any range.
#[inline(always)]
pub fn pieces_of(Range { mut start, end }: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    std::iter::from_fn(move || {
        let range = start..end.min(start + step);
        start = range.end;
        (!range.is_empty()).then_some(range)
    })
}

/// The piece number `index` of [`pieces`].
#[inline(always)]
pub fn piece(len: usize, step: usize, index: usize) -> Range<usize> {
    index * step..len.min((index + 1) * step)
}

/// A size, for an estimate. x86-64 converts a signed number in one instruction, and an unsigned one in ten.
#[inline(always)]
pub fn real(size: usize) -> f32 {
    size as isize as f32
}

/// The step, a multiple of `unit`, that cuts `len` into as few pieces as `most` would, and as evenly as it can.
#[inline(never)]
pub fn even_step(len: usize, most: usize, unit: usize) -> usize {
    let count = len.div_ceil((most / unit).max(1) * unit).max(1);
    len.div_ceil(count).next_multiple_of(unit).max(unit)
}

/// The piece number `index` of `count`, which start at multiples of `unit` and differ by at most one unit. Any run of
/// them is about as long as any other of as many.
#[inline(never)]
pub fn even_piece(len: usize, [count, unit]: [usize; 2], index: usize) -> Range<usize> {
    if count == 1 {
        return 0..len;
    }
    let units = len.div_ceil(unit);
    let start = |index: usize| (index * (units / count) + index * (units % count) / count) * unit;
    start(index)..len.min(start(index + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn even_pieces_cover_their_length_within_the_even_step() {
        for (len, most, unit) in (1..1100).flat_map(|len| [(len, 64, 6), (len, 100, 16), (len, 1, 32)]) {
            let (step, mut end) = (even_step(len, most, unit), 0);
            let count = len.div_ceil(step);
            for piece in (0..count).map(|index| even_piece(len, [count, unit], index)) {
                assert!(piece.start == end && end % unit == 0 && (1..=step).contains(&piece.len()));
                assert!(piece.len() + 2 * unit > step, "{piece:?} of {len}");
                end = piece.end;
            }
            assert_eq!(end, len);
        }
    }
}
