//! Short operands, cast onto the stack.

use crate::dtype::DType;
use crate::kernels::transfer::transfer_rows;
use crate::parallel::carve;
use crate::simd::{Isa, Simd, enter};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, for_spans};

/// The most elements of an operand that is padded, or is packed by a loop that is quick to start.
pub const SHORT: usize = 1024;

/// The values in `dtype`: where they lie, or else at the front of `space` if they fit.
#[inline(always)]
pub fn cast<'a, S: Simd>(isa: Isa, from: &Row<'a>, dtype: DType, space: &mut &'a mut [u8]) -> Option<Row<'a>> {
    let size = [1, from.len()];
    if from.format() == Format::plain(dtype) {
        return Some(from.known_as(Format::plain(dtype)));
    }
    if from.len() * dtype.size() > space.len() {
        return None;
    }
    let bytes = carve(space, from.len() * dtype.size());
    convert::<S>(isa, from, &MatrixMut::over_mut(bytes, dtype, size, 0).row(0));
    Some(Matrix::over(bytes, dtype, size, 0).row(0))
}

/// The values as f32 at the front of `space`, and then zeros up to `len`. That is at least a vector, and the zeros
/// are fewer than one.
#[inline(always)]
pub fn padded<'a, S: Simd>(isa: Isa, from: &Row, len: usize, space: &mut &'a mut [u8]) -> &'a [u8] {
    let bytes = carve(space, 4 * len);
    bytes[4 * (len - S::LANES)..].fill(0);
    convert::<S>(isa, from, &MatrixMut::over_mut(bytes, DType::F32, [1, from.len()], 0).row(0));
    bytes
}

/// As [`transfer_rows`] of one row, whose search for a loop takes as long as casting 400 elements.
#[inline(always)]
fn convert<S: Simd>(isa: Isa, from: &Row, to: &RowMut) {
    enter!(isa.token::<S>(), by_format::<S>(isa, from, to));
}

#[inline(always)]
fn by_format<S: Simd>(isa: Isa, from: &Row, to: &RowMut) {
    let (s, len) = (isa.token::<S>(), to.len());
    macro_rules! loops {
        ($($stored:ident $rounding:ident $to:ident),*) => {
            match (from.format().dtype, from.format().rounding, to.format().dtype) {
                $((DType::$stored, DType::$rounding, DType::$to) if const { S::MAY_CONVERT_BF16 || DType::$to.size() == 4 } => {
                    // A store of 16 bits rounds.
                    let rounding = if DType::$to == DType::F32 { DType::$rounding } else { DType::F32 };
                    let from = from.cast(rounding).known_as(Format { dtype: DType::$stored, rounding });
                    let (from, to) = (from.shaped([1, len]).row(0), to.known_as(Format::plain(DType::$to)));
                    for_spans!(S, len, |span| to.store(s, span, from.load_quickly(s, span)));
                })*
                _ => transfer_rows(isa, &from.shaped([1, len]), &to.shaped([1, len])),
            }
        };
    }
    loops!(F32 F32 F32, F16 F32 F32, Bf16 F32 F32, F32 F16 F32, F32 Bf16 F32, F32 Bf16 Bf16);
}
