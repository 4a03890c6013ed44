//! Casts whose output outgrows a cache, so that memory sets their pace.

use super::stores::{LONG_STREAM, Stores, fetch_ahead, fetch_far};
use super::transfer::transfer;
use crate::dtype::{DType, with_dtype};
use crate::simd::{Isa, Patience, Simd, dispatch};
use crate::tensor::{Format, Matrix, MatrixMut, Row, RowMut, Span};

/// Vectors in a turn of the loop.
const TURN: usize = 4;

/// As [`transfer`], with the same bits. If `stores` are fetched or streamed, the two do not overlap.
pub fn cast(isa: Isa, from: &Matrix, to: &MatrixMut, stores: Stores) {
    let is_cast = from.dtype() != to.dtype() && from.format().is_plain();
    let is_long = from.cols().stride == 1 && to.cols().stride == 1 && to.cols().size >= LONG_STREAM;
    if stores == Stores::Plain || !is_cast || !is_long || !isa.specialises() {
        return transfer(isa, from, to);
    }
    for row in 0..to.rows().size {
        let done = dispatch!(isa, |s| by_dtypes(s, &from.row(row), &to.row(row), stores));
        let rest = done..to.cols().size;
        transfer(isa, &from.part(row..row + 1, rest.clone()), &to.part(row..row + 1, rest));
    }
}

#[inline(always)]
fn by_dtypes<S: Simd>(s: S, from: &Row, to: &RowMut, stores: Stores) -> usize {
    with_dtype!(from.format().dtype, |FROM| with_dtype!(to.format().dtype, |TO| {
        if const { S::SPECIALISES } && FROM != TO {
            whole_turns(s, from.known_as(Format::plain(FROM)), to.known_as(Format::plain(TO)), stores)
        } else {
            0
        }
    }))
}

/// Returns how many elements it wrote.
#[inline(always)]
fn whole_turns<S: Simd>(s: S, from: Row, to: RowMut, stores: Stores) -> usize {
    let (turn, dtype) = (TURN * S::LANES, to.format().dtype);
    let (turns, stores) = (to.len() / turn, stores.at(to.address(0)));
    let (spreads, mut patience) = (stores.spreads(), Patience::over(to.len()));
    for at in (0..turns).map(|index| index * turn) {
        if s.reads_ahead() {
            fetch_ahead(from.address(at), turn * from.format().dtype.size());
        }
        fetch_far::<S>(spreads, from.address(at), turn * from.format().dtype.size());
        let (span, place) = (Span::<TURN>::full(at), |vector: usize| to.address(at + vector * S::LANES));
        if stores != Stores::Streamed {
            if stores == Stores::Fetched {
                fetch_ahead(place(0), turn * dtype.size());
            }
            to.store_from(s, span, &from, &mut patience);
            continue;
        }
        let values = from.load(s, span);
        let values = if dtype == DType::Bf16 { s.narrow_twos_bf16(values) } else { values };
        for i in 0..TURN {
            // SAFETY: the turn is inside the row and aligned as its start is. Nothing reads it before the streams end.
            unsafe {
                match dtype {
                    DType::F16 => s.stream_half(place(i), s.narrow_f16(values[i])),
                    DType::Bf16 if i % 2 == 1 => {}
                    _ => s.stream(place(i), values[i]),
                }
            }
        }
    }
    if stores == Stores::Streamed {
        s.end_streams();
    }
    turns * turn
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{FLOATS, isas};
    use crate::simd::STREAM_ALIGN;

    #[test]
    fn every_way_to_store_gives_the_bits_of_a_transfer_and_leaves_the_gaps() {
        const SIZE: [usize; 2] = [3, LONG_STREAM + 77];
        const STRIDE: usize = LONG_STREAM + 83;
        let mut rng = fastrand::Rng::with_seed(1);
        let source: Vec<u8> = (0..4 * SIZE[0] * STRIDE).map(|_| rng.u8(..)).collect();
        for (isa, from, to) in
            isas().into_iter().flat_map(|isa| FLOATS.into_iter().flat_map(move |from| FLOATS.map(|to| (isa, from, to))))
        {
            // The rows start at an aligned address, and at others.
            let written = |stores| {
                let mut bytes = vec![0xee; source.len() + STREAM_ALIGN];
                let start = bytes.as_ptr().align_offset(STREAM_ALIGN);
                let out = MatrixMut::over_mut(&mut bytes[start..], to, SIZE, STRIDE);
                cast(isa, &Matrix::over(&source, from, SIZE, STRIDE), &out, stores);
                bytes[start..][..source.len()].to_vec()
            };
            let expected = written(Stores::Plain);
            for stores in [Stores::Far, Stores::Fetched, Stores::Streamed] {
                assert!(written(stores) == expected, "{from} to {to}, {stores:?}, on {}", isa.name());
            }
        }
    }
}
