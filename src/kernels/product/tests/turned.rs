//! A few rows against a shallow plain `[N, K]` weight, which Zen 5 turns in registers.

use super::{batch_of_one, dense, reference};
use crate::dtype::DType;
use crate::kernels::product::matmul::multiply_on;
use crate::kernels::product::{Activation, Product};
use crate::kernels::testing::{FLOATS, Sample, assert_rounded, at, for_cases, indices, pick};
use crate::tensor::{View, ViewMut};
use fastrand::Rng;

/// The last tile and the last turn are not whole, and the last piece may be short of a tile.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    let rows = rng.usize(1..=16);
    let depth = rng.usize(2..=if rows > 4 { 16 * rows } else { 33 });
    let cols = match rng.u8(..8) {
        0 if depth < 8 => 2048 + rng.usize(..20),
        0 if depth >= 128 => 128 * rng.usize(2..4) + rng.usize(..20),
        0..=2 => rng.usize(16..200),
        _ => pick(rng, &[224, 256]) + rng.usize(..20),
    };
    [rows, cols, depth]
}

/// The weight ends with its last row, and the others may have gaps after them.
fn weight(rng: &mut Rng, stored: DType, [cols, depth]: [usize; 2], value: impl FnMut() -> f64) -> (Vec<u8>, usize) {
    let stride = depth + pick(rng, &[0, 0, 1, 64]);
    (dense(stored, (cols - 1) * stride + depth, value), stride)
}

fn view(bytes: &[u8], stored: DType, [cols, depth]: [usize; 2], stride: usize) -> View<'_> {
    let mut layout = batch_of_one(depth, cols);
    (layout.strides[1], layout.strides[2]) = (1, stride as isize);
    View::over(bytes, stored, layout)
}

/// Small whole numbers make the sums exact.
#[test]
fn turned_products_are_exact_with_any_finish() {
    for_cases(200, |isa, rng| {
        let ([m, n, k], dtype, mut values) = (sizes(rng), pick(rng, &FLOATS), rng.fork());
        let [left, right, written] = [(); 3].map(|()| pick(rng, &[dtype, DType::F32]));
        let (b, stride) = weight(rng, right, [n, k], || values.i8(-3..=3).into());
        let biases = [1, pick(rng, &[1, 1, m]), pick(rng, &[n, n, 1])];
        let [a, bias] =
            [[1, m, k], biases].map(|shape| Sample::from_fn(rng, left, &shape, |_| values.i8(-3..=3).into()));
        let [a, b, bias] = [a.view(), view(&b, right, [n, k], stride), bias.view()].map(|view| view.cast(dtype));
        let (bias, slope) = (rng.bool().then_some(&bias), dense(DType::F32, 1, || 0.5));
        let slope = &View::over(&slope, DType::F32, batch_of_one(1, 1));
        let activation = (rng.u8(..4) == 0).then_some(Activation { slope, roundings: [DType::F32; 2] });
        let mut out = Sample::nans(rng, written, &[1, m, n]);
        let product = Product { a: &a, b: &b, bias, activation, dtype };
        multiply_on(isa, &product, &out.view_mut(), Some(pick(rng, &[1, 1, 3, 16]))).unwrap();
        for ((index, got), sum) in indices(&[1, m, n]).zip(out.into_values()).zip(reference(&a, &b)) {
            let sum = sum + bias.map_or(0.0, |bias| at(bias, &index));
            assert_rounded(got, if activation.is_some() && sum < 0.0 { sum / 2.0 } else { sum }, 0.0, written);
        }
    });
}

/// A last tile computes some columns again, and a thread's may start among those of another.
#[test]
fn turned_products_have_the_same_bits_on_any_threads() {
    for_cases(80, |isa, rng| {
        let ([m, n, k], dtype, mut values) = (sizes(rng), pick(rng, &FLOATS), rng.fork());
        let stored = pick(rng, &[dtype, DType::F32]);
        let (b, stride) = weight(rng, stored, [n, k], || values.f64() - 0.5);
        let a = dense(stored, m * k, || values.f64() - 0.5);
        let [a, b] = [View::over(&a, stored, batch_of_one(m, k)), view(&b, stored, [n, k], stride)];
        let product = Product { a: &a.cast(dtype), b: &b.cast(dtype), bias: None, activation: None, dtype };
        let [alone, shared @ ..] = [1, 2, rng.usize(3..=16)].map(|threads| {
            let mut bytes = vec![0xff; 4 * m * n];
            let out = ViewMut::over_mut(&mut bytes, DType::F32, batch_of_one(m, n));
            multiply_on(isa, &product, &out, Some(threads)).unwrap();
            bytes
        });
        assert!(shared.iter().all(|bytes| *bytes == alone), "{m} x {n} x {k} in {dtype} on {}", isa.name());
    });
}

/// A short last turn must not meet the values in the gap, nor those of the next row.
#[test]
fn an_infinite_weight_spoils_no_other_column() {
    for_cases(80, |isa, rng| {
        let ([m, n, k], dtype) = (sizes(rng), pick(rng, &FLOATS));
        let (stored, stride, place) =
            (pick(rng, &[dtype, DType::F32]), k + rng.usize(..2), [n, k].map(|len| rng.usize(..len)));
        let mut places = (0..).map(|at| [at / stride, at % stride]);
        let b = dense(stored, n * stride, || match places.next().unwrap() {
            [_, term] if term >= k => f64::NAN,
            here if here == place => f64::INFINITY,
            _ => 1.0,
        });
        let (a, b) = (Sample::from_fn(rng, dtype, &[1, m, k], |_| 1.0), view(&b, stored, [n, k], stride).cast(dtype));
        let got = super::product(isa, rng, [&a.view(), &b], None, dtype, DType::F32);
        for (index, got) in indices(&[m, n]).zip(got) {
            assert_eq!(got, if index[1] == place[0] { f64::INFINITY } else { k as f64 });
        }
    });
}
