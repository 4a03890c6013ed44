use super::{Inner, Side, can_pair, chains_for};
use crate::dtype::DType;
use crate::kernels::product::finish::Finish;
use crate::kernels::testing::{FLOATS, for_cases, isas, pick, size};
use crate::tensor::{Matrix, MatrixMut};
use fastrand::Rng;

/// Rows of small whole numbers, with a NaN in the gap after each.
fn spaced_rows(rng: &mut Rng, dtype: DType, [rows, depth]: [usize; 2]) -> (Vec<u8>, Vec<i8>) {
    let mut bytes = vec![0xff; rows * (depth + 1) * dtype.size()];
    let values: Vec<_> = (0..rows * depth).map(|_| rng.i8(-3..=3)).collect();
    let matrix = MatrixMut::over_mut(&mut bytes, dtype, [rows, depth], depth + 1);
    values.iter().enumerate().for_each(|(at, &value)| matrix.row(at / depth).set(at % depth, value.into()));
    (bytes, values)
}

/// The sizes pass each limit of a block: its rows of either operand, its outputs, and its bytes.
#[test]
fn either_operand_may_be_held_in_any_number_of_blocks() {
    for_cases(120, |isa, rng| {
        let limits = pick(rng, &[[9, 9, 200], [5, 270, 40], [70, 30, 32], [3, 40, 1300]]);
        let [count, rows, more] = limits.map(|most| size(rng, most));
        let (depth, dtype, side) =
            (chains_for(count) + more - 1, pick(rng, &FLOATS), pick(rng, &[Side::Left, Side::Right]));
        let pairs = dtype == DType::Bf16 && isa.has_pairs() && can_pair(depth, count);
        let inner = Inner { isa, pairs, flushes: rng.bool(), is_far: rng.bool(), depth };
        let dtype = if isa.specialises() { dtype } else { DType::F32 };
        let stored = [pick(rng, &FLOATS), pick(rng, &[dtype, DType::F32])];
        let (held, passing) = (spaced_rows(rng, stored[0], [count, depth]), spaced_rows(rng, stored[1], [rows, depth]));
        let operands = [(&held.0, stored[0], count), (&passing.0, stored[1], rows)]
            .map(|(bytes, stored, rows)| Matrix::over(bytes, stored, [rows, depth], depth + 1).cast(dtype));
        let [a, b] = if side == Side::Left { [&passing.1, &held.1] } else { [&held.1, &passing.1] };
        let ([m, n], gap) = ([a.len() / depth, b.len() / depth], rng.usize(..2));
        let (bias, mut sums) = ((0..n).map(|col| col as f32).collect::<Vec<_>>(), vec![0.5; m * (n + gap)]);
        let out = MatrixMut::over_f32(&mut sums, [m, n + gap]).some_cols(0..n);
        let finish = Finish { bias: Some(Matrix::of_f32(&bias, [1, n]).broadcast([m, n])), ..Finish::plain(out) };
        inner.multiply(operands.each_ref(), side, &finish);
        for (row, sums) in a.chunks(depth).zip(sums.chunks(n + gap)) {
            let dot = |col: &[i8]| row.iter().zip(col).map(|(&a, &b)| i32::from(a * b)).sum::<i32>() as f32;
            let expected = b.chunks(depth).zip(&bias).map(|(col, bias)| dot(col) + bias).chain([0.5]);
            assert!(expected.take(n + gap).eq(sums.iter().copied()), "{m} x {n} x {depth} on {}", isa.name());
        }
    });
}

/// Threads may leave a task a single row. This subnormal rounds up to a normal bf16, unless it is flushed.
#[test]
fn a_row_alone_is_cast_as_it_is_among_others() {
    const DEPTH: usize = 256;
    let (rows, ones) = ([f32::from_bits(0x007f_ffff); 2 * DEPTH], [1.0; 2 * DEPTH]);
    let [rows, ones] = [&rows, &ones].map(|values| Matrix::of_f32(values, [2, DEPTH]).cast(DType::Bf16));
    for (isa, flushes) in isas().into_iter().flat_map(|isa| [(isa, false), (isa, true)]) {
        let (inner, mut room) =
            (Inner { isa, pairs: isa.has_pairs(), flushes, is_far: false, depth: DEPTH }, [0; 8 * DEPTH]);
        if !inner.can_pass(&rows) {
            continue;
        }
        let held = inner.copy(&ones, &mut room);
        let [alone, among] = [1, 2].map(|count| {
            let mut sums = [f32::NAN; 4];
            let finish = Finish::plain(MatrixMut::over_f32(&mut sums, [count, 2]));
            inner.multiply([&held, &rows.some_rows(0..count)], Side::Left, &finish);
            sums[0]
        });
        assert_eq!(alone, among, "on {}", isa.name());
        assert!(flushes || alone == DEPTH as f32 * f32::MIN_POSITIVE);
    }
}
