mod batches;
mod exact;
mod far;
mod order;
mod turned;
mod values;

use super::{Activation, Product, multiply};
use crate::dtype::DType;
use crate::kernels::testing::{FLOATS, Frozen, Sample, assert_rounded, at, for_cases, indices, isas, pick, size};
use crate::process::block::Block;
use crate::simd::Isa;
use crate::tensor::{Layout, MatrixMut, Shape, View, ViewMut};
use fastrand::Rng;

/// Rows, columns and depth, of which at most two are large.
fn sizes(rng: &mut Rng) -> [usize; 3] {
    pick(
        rng,
        &[[20, 130, 1100], [130, 20, 1100], [500, 12, 40], [200, 200, 40], [70, 70, 600], [9, 600, 600], [600, 4, 600]],
    )
    .map(|limit| size(rng, limit))
}

/// The bytes of so many adjacent values.
fn dense(dtype: DType, len: usize, mut value: impl FnMut() -> f64) -> Vec<u8> {
    let mut bytes = vec![0; len * dtype.size()];
    let row = MatrixMut::over_mut(&mut bytes, dtype, [1, len], 0).row(0);
    (0..len).for_each(|at| row.set(at, value()));
    bytes
}

fn batch_of_one(rows: usize, cols: usize) -> Layout {
    Layout::row_major(&Shape::of(&[1, rows, cols]))
}

/// The sums of one product in row-major order. Each element is read from its view once, as that is most of the cost on an
/// emulator.
fn reference(a: &View, b: &View) -> Vec<f64> {
    let (last, depth) = (b.shape().len() - 1, a.shape()[a.shape().len() - 1]);
    let [rows, cols] = [a, &b.transposed(last - 1, last)]
        .map(|view| indices(view.shape()).map(|index| at(view, &index)).collect::<Vec<_>>());
    rows.chunks(depth).flat_map(|row| cols.chunks(depth).map(|col| dot(row, col))).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn product(isa: Isa, rng: &mut Rng, [a, b]: [&View; 2], bias: Option<&View>, dtype: DType, stored: DType) -> Vec<f64> {
    let mut out = Sample::nans(rng, stored, &[a.shape()[0].max(b.shape()[0]), a.shape()[1], b.shape()[2]]);
    multiply(isa, &Product { a, b, bias, activation: None, dtype }, &out.view_mut()).unwrap();
    out.into_values()
}

#[test]
fn products_of_any_layout_are_within_their_bound() {
    for_cases(400, |isa, rng| {
        let ([m, n, k], dtype, batch) = (sizes(rng), pick(rng, &FLOATS), pick(rng, &[1, 1, 1, 2]));
        let (k, stored) = (if rng.u8(..50) == 0 { 0 } else { k }, pick(rng, &[dtype, DType::F32]));
        let shapes = [[batch, m, k], [pick(rng, &[1, batch]), k, n], [1, pick(rng, &[1, 1, m]), pick(rng, &[1, n, n])]];
        let samples = shapes.map(|shape| {
            let stored = if rng.bool() { dtype } else { pick(rng, &FLOATS) };
            Sample::random(rng, stored, &shape)
        });
        let [a, b, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let (frozen, bias) = (rng.bool().then(|| Frozen::new(b)), rng.bool().then_some(&bias));
        let got = product(isa, rng, [&a, frozen.as_ref().map_or(&b, |frozen| &frozen.view)], bias, dtype, stored);
        let [a, b, _] = samples.each_ref().map(|sample| sample.values_as(dtype));
        for (index, got) in indices(&[batch, m, n]).zip(got) {
            let (row, col) = ((index[0] * m + index[1]) * k, index[0] % shapes[1][0] * k * n + index[2]);
            let bias = bias.map(|bias| f64::from(dtype.round(at(bias, &index) as f32)));
            let terms = (0..k).map(|i| a[row + i] * b[col + i * n]).chain(bias);
            let (exact, magnitude) =
                terms.fold((0.0, 0.0), |(sum, magnitude), term| (sum + term, magnitude + term.abs()));
            assert_rounded(got, exact, (k + 3) as f64 * 2f64.powi(-23) * magnitude, stored);
        }
    });
}

/// A freed 16-bit result may leave a block that is not whole words.
#[test]
fn a_frozen_weight_is_packed_into_a_recycled_block_of_any_size() {
    let (rng, [n, k]) = (&mut Rng::with_seed(1), [12, 1000]);
    for isa in isas() {
        let [a, b] = [[1, 1, k], [1, k, n]].map(|shape| Sample::from_fn(rng, DType::F32, &shape, |_| 1.0));
        Block::zeroed(4 * n * k + 2, "a test").unwrap().recycle();
        let got = product(isa, rng, [&a.view(), &Frozen::new(b.view()).view], None, DType::F32, DType::F32);
        assert_eq!(got, vec![k as f64; n]);
    }
}

#[test]
fn a_fused_activation_rounds_as_two_operations_do() {
    for_cases(60, |isa, rng| {
        let ([m, n, k], roundings) = (sizes(rng), [(); 2].map(|()| pick(rng, &FLOATS)));
        let [dtype, activated] = roundings;
        let samples =
            [[1, m, k], [1, k, n], [1, 1, pick(rng, &[1, n])]].map(|shape| Sample::random(rng, DType::F32, &shape));
        let (a, b, slope) =
            (samples[0].view().cast(dtype), Frozen::new(samples[1].view().cast(dtype)), samples[2].view());
        let plain = product(isa, rng, [&a, &b.view], None, dtype, dtype);
        let (mut out, cast_slope) = (Sample::nans(rng, activated, &[1, m, n]), slope.cast(activated));
        let activation = Some(Activation { slope: &cast_slope, roundings });
        multiply(isa, &Product { a: &a, b: &b.view, bias: None, activation, dtype }, &out.view_mut()).unwrap();
        for ((index, got), x) in indices(&[1, m, n]).zip(out.into_values()).zip(plain) {
            let [x, slope] = [x, at(&slope, &index)].map(|value| activated.round(value as f32));
            assert_eq!(got, f64::from(activated.round(if x > 0.0 { x } else { slope * x })));
        }
    });
}

/// Sizes beyond every block and task. Small whole numbers make the sums exact, and so cheap to check by their totals.
#[test]
fn large_products_cover_every_output() {
    if crate::kernels::testing::is_emulated() {
        return;
    }
    let rng = &mut Rng::with_seed(1);
    for [m, n, k] in [
        [1100, 700, 530],
        [9, 5000, 600],
        [3000, 30, 4200],
        [2, 2100, 4200],
        [7, 1900, 3500],
        [700, 2500, 20],
        [1200, 10, 1030],
        [300, 544, 700],
    ] {
        for dtype in FLOATS {
            let mut values = rng.fork();
            let [a, b] =
                [[1, m, k], [1, k, n]].map(|shape| Sample::from_fn(rng, dtype, &shape, |_| values.i8(-3..=3).into()));
            let (weights, right): (Vec<f64>, _) = ((0..n).map(|_| values.u8(1..).into()).collect(), b.values_as(dtype));
            let folded: Vec<f64> = right.chunks(n).map(|row| dot(row, &weights)).collect();
            let (left, frozen) = (a.values_as(dtype), Frozen::new(b.view()));
            for (isa, b) in isas().into_iter().flat_map(|isa| [(isa, b.view()), (isa, frozen.view)]) {
                let got = product(isa, rng, [&a.view(), &b], None, dtype, DType::F32);
                assert!(got.chunks(n).zip(left.chunks(k)).all(|(got, row)| dot(got, &weights) == dot(row, &folded)));
            }
        }
    }
}

/// The last vector of a row is masked, or else stored over the start of the next where the rows follow each other.
#[test]
fn ragged_rows_end_where_the_output_does() {
    for_cases(90, |isa, rng| {
        let ([tallest, widest], dtype) = (pick(rng, &[[500, 64], [40, 150]]), pick(rng, &FLOATS));
        let [m, n, k] = [size(rng, tallest), rng.usize(1..widest), size(rng, 60)];
        let layout = |rows: usize, cols: usize| Layout::row_major(&Shape::of(&[rows, cols]));
        let mut values = rng.fork();
        let [a, b, bias] = [[m, k], [k, n], [1, n]]
            .map(|shape| (dense(dtype, shape[0] * shape[1], || values.i8(-2..=2).into()), layout(shape[0], shape[1])));
        let [a, b, bias] = [&a, &b, &bias].map(|(bytes, layout)| View::over(bytes, dtype, *layout));
        let (frozen, stride) = (Frozen::new(b), n + pick(rng, &[0, 0, 1]));
        let (mut bytes, mut spaced) = (vec![0xee; m * stride * dtype.size() + 128], layout(m, stride));
        spaced.shape[1] = n;
        let (out, b) = (ViewMut::over_mut(&mut bytes, dtype, spaced), pick(rng, &[&b, &frozen.view]));
        multiply(isa, &Product { a: &a, b, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
        for (index, sum) in indices(&[m, n]).zip(reference(&a, b)) {
            assert_eq!(at(&out.reading(), &index), sum + at(&bias, &[0, index[1]]));
        }
        let (rows, rest) = bytes.split_at(m * stride * dtype.size());
        let gaps = rows.chunks(stride * dtype.size()).flat_map(|row| &row[n * dtype.size()..]);
        assert!(gaps.chain(rest).all(|&byte| byte == 0xee), "{m} by {n} by {k}");
    });
}
