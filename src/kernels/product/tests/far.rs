//! The loops for a plain weight in memory. A plan asks for them only with weights that are too large to test many of.

use super::dense;
use crate::dtype::DType;
use crate::kernels::product::distance::Distance;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::finish::Finish;
use crate::kernels::product::{dots, streams};
use crate::kernels::testing::{FLOATS, for_cases, pick};
use crate::process::block::Block;
use crate::simd::Isa;
use crate::tensor::{Matrix, MatrixMut};
use fastrand::Rng;

/// The columns of a weight from `first` on. Its lines are `stride` elements apart, and run along the depth for dot products, or else
/// across it.
struct Case {
    size: [usize; 3],
    first: usize,
    stride: usize,
    is_dots: bool,
}

impl Case {
    /// On Zen 5, how far apart the rows are sets the size of a strip and of its bands. The last of each is not whole.
    fn of_streams(rng: &mut Rng) -> Self {
        let stride = pick(rng, &[200, 520, 1024, 1030, 2048, 2560]);
        let size @ [_, cols, _] = [rng.usize(1..=18), stride - pick(rng, &[0, 1, 70]), 2 * rng.usize(1..40)];
        Self { size, first: pick(rng, &[0, 0, (cols / 4) & !63, (cols - 1) & !63]), stride, is_dots: false }
    }

    /// Several passes take long rows in pieces.
    fn of_dots(rng: &mut Rng) -> Self {
        let (cols, depth) = pick(rng, &[(170, 200), (70, 510), (40, 1020), (20, 2050), (14, 4200)]);
        let size @ [.., depth] = [rng.usize(1..=17), cols + rng.usize(..7), depth + rng.usize(..9)];
        Self { size, first: pick(rng, &[0, 0, 5]), stride: depth + rng.usize(..3), is_dots: true }
    }

    fn lines(&self) -> usize {
        self.size[if self.is_dots { 1 } else { 2 }]
    }

    fn operands(&self, mut value: impl FnMut() -> f64) -> [Vec<f64>; 2] {
        [self.size[0] * self.size[2], self.lines() * self.stride].map(|len| (0..len).map(|_| value()).collect())
    }

    /// The sums at each of the `distances`, for each engine that can take the product.
    fn sums<const N: usize>(
        &self,
        (isa, rng): (Isa, &mut Rng),
        operands: &[Vec<f64>; 2],
        distances: [Distance; N],
    ) -> Vec<[Vec<f32>; N]> {
        let (&Self { size: [m, n, k], first, stride, is_dots }, dtype) = (self, pick(rng, &FLOATS));
        let stored = pick(rng, &[dtype, DType::F32]);
        let [a, b] = operands.each_ref().map(|values| {
            let mut values = values.iter();
            dense(stored, values.len(), || *values.next().unwrap())
        });
        let a = Matrix::over(&a, stored, [m, k], k).cast(dtype);
        let b = Matrix::over(&b, stored, [self.lines(), n + k - self.lines()], stride).cast(dtype);
        let (b, cols) = (if is_dots { b.transposed() } else { b }, n - first);
        let on = |engine: &Engine| {
            let (bytes, multiply): (_, fn(&_, &Matrix, (&Matrix, _, _), &Finish, &mut _)) = match is_dots {
                true if dots::can_take(engine, m, &b) => {
                    (dots::scratch_bytes(engine, b.format(), [m, cols, k]), dots::multiply)
                }
                false if streams::can_take(engine, &b) => {
                    (streams::scratch_bytes(engine, [m, cols, k]), streams::multiply)
                }
                _ => return None,
            };
            Some(distances.map(|distance| {
                let (mut sums, mut scratch) = (vec![f32::NAN; m * cols], Block::new(bytes, "scratch space").unwrap());
                let finish = &Finish::plain(MatrixMut::over_f32(&mut sums, [m, cols]));
                multiply(engine, &a, (&b, first..n, distance), finish, scratch.bytes_mut());
                sums
            }))
        };
        [Engine::new(isa, dtype, [k, n]), Engine::widening(isa)].iter().filter_map(on).collect()
    }

    /// Multiplies small whole numbers.
    fn assert_exact(&self, isa: Isa, rng: &mut Rng) {
        let &Self { size: [m, n, k], first, stride, is_dots } = self;
        let operands @ [left, right] = &self.operands(|| rng.i8(-3..=3).into());
        for [sums] in self.sums((isa, rng), operands, [Distance::by_size(true)]) {
            for (index, &sum) in sums.iter().enumerate() {
                let (row, col) = (index / (n - first), first + index % (n - first));
                let weight = |at: usize| right[if is_dots { col * stride + at } else { at * stride + col }];
                let exact: f64 = (0..k).map(|at| left[row * k + at] * weight(at)).sum();
                assert_eq!(f64::from(sum), exact, "[{row}, {col}] of {m} x {n} x {k} on {}", isa.name());
            }
        }
    }
}

#[test]
fn strips_of_streams_are_exact() {
    for_cases(60, |isa, rng| Case::of_streams(rng).assert_exact(isa, rng));
}

#[test]
fn dot_products_are_exact() {
    for_cases(60, |isa, rng| Case::of_dots(rng).assert_exact(isa, rng));
}

#[test]
fn what_was_read_before_changes_no_bit() {
    for_cases(120, |isa, rng| {
        let (case, is_far) = (if rng.bool() { Case::of_dots(rng) } else { Case::of_streams(rng) }, rng.bool());
        let (operands, distances) =
            (case.operands(|| rng.f64() - 0.5), [false, true].map(|is_cold| Distance { is_far, is_cold }));
        for [warm, cold] in case.sums((isa, rng), &operands, distances) {
            assert!(warm == cold, "{:?} on {}", case.size, isa.name());
        }
    });
}
