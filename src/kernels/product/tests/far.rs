//! The loops for a plain weight in memory. A plan asks for them only with weights that are too large to test many of.

use super::dense;
use crate::dtype::DType;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::{dots, streams};
use crate::kernels::testing::{FLOATS, for_cases, pick};
use crate::process::block::Block;
use crate::simd::Isa;
use crate::tensor::{Matrix, MatrixMut};
use fastrand::Rng;

/// Multiplies small whole numbers by the columns of a weight from `first` on. Its lines are `stride` elements apart, and run along
/// the depth for dot products, or else across it.
fn assert_exact(isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3], [first, stride]: [usize; 2], is_dots: bool) {
    let dtype = pick(rng, &FLOATS);
    let (stored, lines) = (pick(rng, &[dtype, DType::F32]), if is_dots { n } else { k });
    let [left, right] = [m * k, lines * stride].map(|len| (0..len).map(|_| rng.i8(-3..=3)).collect::<Vec<_>>());
    let [a, b] = [&left, &right].map(|values| {
        let mut values = values.iter();
        dense(stored, values.len(), || f64::from(*values.next().unwrap()))
    });
    let a = Matrix::over(&a, stored, [m, k], k).cast(dtype);
    let b = Matrix::over(&b, stored, [lines, n + k - lines], stride).cast(dtype);
    let (b, cols) = (if is_dots { b.transposed() } else { b }, n - first);
    for engine in &[Engine::new(isa, dtype, [k, n]), Engine::widening(isa)] {
        let (bytes, multiply): (_, fn(&_, &Matrix, (&Matrix, _, _), &Finish, &mut _)) = match is_dots {
            true if dots::can_take(engine, m, &b) => {
                (dots::scratch_bytes(engine, b.format(), [m, cols, k]), dots::multiply)
            }
            false if streams::can_take(engine, &b) => (streams::scratch_bytes(engine, [m, cols, k]), streams::multiply),
            _ => continue,
        };
        let (mut sums, mut scratch) = (vec![f32::NAN; m * cols], Block::new(bytes, "scratch space").unwrap());
        multiply(
            engine,
            &a,
            (&b, first..n, true),
            &Finish::plain(MatrixMut::over_f32(&mut sums, [m, cols])),
            scratch.bytes_mut(),
        );
        for (index, &sum) in sums.iter().enumerate() {
            let (row, col) = (index / cols, first + index % cols);
            let weight = |at: usize| right[if is_dots { col * stride + at } else { at * stride + col }];
            let exact: i32 = (0..k).map(|at| i32::from(left[row * k + at] * weight(at))).sum();
            assert_eq!(sum, exact as f32, "[{row}, {col}] of {m} x {n} x {k} in {dtype} on {}", isa.name());
        }
    }
}

/// On Zen 5, how far apart the rows are sets the size of a strip and of its bands. The last of each is not whole.
#[test]
fn strips_of_streams_are_exact() {
    for_cases(60, |isa, rng| {
        let (stride, sizes) = (pick(rng, &[1024, 1030, 2048, 2560]), [rng.usize(1..=18), 2 * rng.usize(1..24)]);
        let cols = stride - pick(rng, &[0, 1, 70]);
        let first = pick(rng, &[0, 0, 320, (cols - 1) & !63]);
        assert_exact(isa, rng, [sizes[0], cols, sizes[1]], [first, stride], false);
    });
}

/// Several passes take long rows in pieces.
#[test]
fn dot_products_are_exact() {
    for_cases(60, |isa, rng| {
        let (cols, depth) = pick(rng, &[(170, 200), (70, 510), (40, 1020), (20, 2050), (14, 4200)]);
        let sizes @ [.., depth] = [rng.usize(1..=17), cols + rng.usize(..7), depth + rng.usize(..9)];
        let place = [pick(rng, &[0, 0, 5]), depth + rng.usize(..3)];
        assert_exact(isa, rng, sizes, place, true);
    });
}
