mod order;

use super::batch::Batch;
use super::matmul::multiply_on;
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

/// A short first group is loaded with the start of the second, where it multiplies by zeros.
#[test]
fn an_infinite_input_to_a_narrow_weight_gives_an_infinite_sum() {
    for_cases(60, |isa, rng| {
        let (dtype, [m, n, k]) = (pick(rng, &FLOATS), [16, rng.usize(1..=12), rng.usize(64..80)]);
        let mut values = (0..m * k).map(|at| if at % k == at / k { f64::INFINITY } else { 1.0 });
        let (a, b) = (dense(dtype, m * k, || values.next().unwrap()), dense(dtype, k * n, || 2.0));
        let (a, b) =
            (View::over(&a, dtype, batch_of_one(m, k)), Frozen::new(View::over(&b, dtype, batch_of_one(k, n))));
        assert_eq!(product(isa, rng, [&a, &b.view], None, dtype, dtype), vec![f64::INFINITY; m * n]);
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

/// Their rows are finished a strip at a time, and a plain weight is packed for many rows and for very few.
#[test]
fn narrow_products_of_any_height_are_exact() {
    for_cases(60, |isa, rng| {
        let sizes = [
            pick(rng, &[1, 40, 128]) + size(rng, 50) - 1,
            rng.usize(1..=12),
            pick(rng, &[64, 250, 510, 1000]) + rng.usize(..8),
        ];
        assert_exact(isa, rng, sizes);
    });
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
    ] {
        for dtype in FLOATS {
            let mut values = rng.fork();
            let [a, b] =
                [[1, m, k], [1, k, n]].map(|shape| Sample::from_fn(rng, dtype, &shape, |_| values.i8(-3..=3).into()));
            let (weights, right): (Vec<f64>, _) = ((0..n).map(|_| values.u8(1..).into()).collect(), b.values_as(dtype));
            let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
            let folded: Vec<f64> = right.chunks(n).map(|row| dot(row, &weights)).collect();
            let (left, frozen) = (a.values_as(dtype), Frozen::new(b.view()));
            for (isa, b) in isas().into_iter().flat_map(|isa| [(isa, b.view()), (isa, frozen.view)]) {
                let got = product(isa, rng, [&a.view(), &b], None, dtype, DType::F32);
                assert!(got.chunks(n).zip(left.chunks(k)).all(|(got, row)| dot(got, &weights) == dot(row, &folded)));
            }
        }
    }
}

/// Sizes whose weight is cast as it is loaded: up to so many `rows` by many columns, or one row by few.
fn cast_in_place(rng: &mut Rng, rows: usize) -> [usize; 3] {
    match rng.u8(..3) {
        0 => [1, rng.usize(16..=64), rng.usize(300..2500)],
        _ => [size(rng, rows), 256 + size(rng, 70), size(rng, 86)],
    }
}

/// Few rows cast a plain weight as they load it, in fewer instructions than any other cast takes.
#[test]
fn a_weight_is_cast_exactly_whatever_its_values() {
    const ODD: [u32; 10] = [
        0x7f80_0000,
        0x7f7f_ffff,
        0x7f7f_7fff,
        0x7f80_0001,
        0x7fff_ffff,
        0x8000,
        0x1_8000,
        0x7f_ffff,
        0x3f7f_ffff,
        0x3f80_8000,
    ];
    for_cases(90, |isa, rng| {
        let (dtype, [m, n, k]) = (pick(rng, &[DType::Bf16, DType::F16]), cast_in_place(rng, 12));
        // Each output is a quarter of one weight, so it shows that weight's cast, and is infinite only if that is.
        let (step, mut weights) = (rng.usize(..k), vec![0f32; n * k]);
        let values: Vec<f32> = (0..n)
            .map(|_| if rng.bool() { pick(rng, &ODD) } else { rng.u32(..) & pick(rng, &[!0, !0x7fff]) } | u32::from(rng.bool()) << 31)
            .map(f32::from_bits)
            .collect();
        let mut layout = Layout::row_major(&Shape::of(&[1, k, n]));
        if rng.bool() {
            (layout.strides[1], layout.strides[2]) = (1, k as isize);
        }
        for (col, &value) in values.iter().enumerate() {
            weights[step * layout.strides[1] as usize + col * layout.strides[2] as usize] = value;
        }
        let a = Sample::from_fn(rng, dtype, &[1, m, k], |index| f64::from(index[2] == step) / 4.0);
        let b = View::over(bytemuck::cast_slice(&weights), DType::F32, layout).cast(dtype);
        let got = product(isa.without_native(), rng, [&a.view(), &b], None, dtype, DType::F32);
        for (got, &value) in got.into_iter().zip(values.iter().cycle()) {
            assert!(
                4.0 * got == f64::from(dtype.round(value)) || (got.is_nan() && value.is_nan()),
                "{got:e} for {value:e}"
            );
        }
    });
}

/// That cast scales the weight down and up again, which the input must not be asked to make up for.
#[test]
fn a_huge_input_to_a_cast_weight_gives_a_finite_sum() {
    for_cases(90, |isa, rng| {
        let ([m, n, k], dtype) = (cast_in_place(rng, 9), DType::Bf16);
        let huge: Vec<_> =
            (0..m).map(|_| (rng.usize(..k), pick(rng, &[1.0, -1.0]) * 2f64.powi(rng.i32(110..126)))).collect();
        let a = Sample::from_fn(rng, dtype, &[1, m, k], |at| if at[2] == huge[at[1]].0 { huge[at[1]].1 } else { 0.0 });
        let weights = dense(DType::F32, n * k, || rng.i8(-3..=3).into());
        let b = match rng.bool() {
            true => View::over(&weights, DType::F32, batch_of_one(n, k)).transposed(1, 2),
            false => View::over(&weights, DType::F32, batch_of_one(k, n)),
        };
        let got = product(isa, rng, [&a.view(), &b.cast(dtype)], None, dtype, DType::F32);
        for (index, got) in indices(&[m, n]).zip(got) {
            let (step, value) = huge[index[0]];
            assert_eq!(got, value * at(&b, &[0, step, index[1]]));
        }
    });
}

/// The last turn along a row overlaps the one before, where it multiplies by zeros.
#[test]
fn an_infinite_weight_gives_an_infinite_sum_wherever_it_lies() {
    for_cases(100, |isa, rng| {
        let (dtype, [m, n, k]) = (pick(rng, &FLOATS), [size(rng, 9), size(rng, 40), 16 + size(rng, 70)]);
        let (stored, places): (_, Vec<_>) =
            (pick(rng, &[dtype, DType::F32]), (0..n).map(|_| rng.usize(..2 * k)).collect());
        // This is infinite only once it is cast.
        let large = if stored == dtype { f64::INFINITY } else { f32::MAX.into() };
        let mut weights = (0..n * k).map(|at| if places[at / k] == at % k { large } else { 1.0 });
        let weights = dense(stored, n * k, || weights.next().unwrap());
        let b = View::over(&weights, stored, Layout::row_major(&Shape::of(&[1, n, k]))).transposed(1, 2).cast(dtype);
        let a = Sample::from_fn(rng, dtype, &[1, m, k], |_| 2.0);
        let got = product(isa, rng, [&a.view(), &b], None, dtype, DType::F32);
        for (got, &place) in got.into_iter().zip(places.iter().cycle()) {
            assert_eq!(got, if place < k { f64::INFINITY } else { 2.0 * k as f64 });
        }
    });
}

/// Small whole numbers make the sums exact. The batch has two loops, as its strides do not let them merge.
#[test]
fn each_product_of_a_batch_has_its_own_operands() {
    for_cases(100, |isa, rng| {
        let (dtype, [m, n, k]) =
            (pick(rng, &FLOATS), pick(rng, &[[7, 80, 70], [20; 3], [140, 12, 100]]).map(|limit| size(rng, limit)));
        let ([outer, inner], mut values) = ([size(rng, 3), size(rng, 4)], rng.fork());
        let shapes = [[m, k], [k, n], [1, n]]
            .map(|[rows, cols]| [pick(rng, &[1, outer, outer]), pick(rng, &[1, inner, inner]), rows, cols]);
        let samples = shapes.map(|shape| {
            let stored = pick(rng, &[dtype, DType::F32]);
            Sample::from_fn(rng, stored, &shape, |_| values.i8(-3..=3).into())
        });
        let [a, b, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let (frozen, mut out) = (Frozen::new(b), Sample::nans(rng, DType::F32, &[outer, inner, m, n]));
        let product = Product { a: &a, b: pick(rng, &[&b, &frozen.view]), bias: Some(&bias), activation: None, dtype };
        multiply_on(isa, &product, &out.view_mut(), Some(rng.usize(1..4))).unwrap();
        for (index, got) in indices(&[outer, inner, m, n]).zip(out.into_values()) {
            let [outer, inner, row, col] = index[..] else { unreachable!() };
            let sum: f64 = (0..k).map(|i| at(&a, &[outer, inner, row, i]) * at(&b, &[outer, inner, i, col])).sum();
            assert_eq!(got, sum + at(&bias, &index));
        }
    });
}

/// A tile may be rounded in registers or in memory, and which it is depends on the other rows and the strides.
#[test]
fn a_nan_has_the_same_bits_in_any_column() {
    for_cases(20, |isa, rng| {
        let [m, n] = [size(rng, 20), size(rng, 150)];
        let (nan, ones) = (pick(rng, &[0x7fc0u16, 0xffc0, 0x7fff, 0xffff, 0x7f81]), vec![0x3f80u16; n]);
        let (nans, mut out) = (vec![nan; m], vec![0u16; m * n]);
        let layout = |rows: usize, cols: usize| Layout::row_major(&Shape::of(&[rows, cols]));
        let a = View::over(bytemuck::cast_slice(&nans), DType::Bf16, layout(m, 1));
        let b = Frozen::new(View::over(bytemuck::cast_slice(&ones), DType::Bf16, layout(1, n)));
        let product = Product { a: &a, b: &b.view, bias: None, activation: None, dtype: DType::Bf16 };
        multiply(isa, &product, &ViewMut::over_mut(bytemuck::cast_slice_mut(&mut out), DType::Bf16, layout(m, n)))
            .unwrap();
        assert!(out.iter().all(|&bits| bits == out[0] && half::bf16::from_bits(bits).is_nan()));
    });
}

/// Dense rows are stored as whole vectors, each over the end of the one before.
#[test]
fn narrow_rows_end_where_the_output_does() {
    for_cases(60, |isa, rng| {
        let (dtype, [m, n, k]) = (pick(rng, &FLOATS), [size(rng, 500), rng.usize(1..64), size(rng, 60)]);
        let layout = |rows: usize, cols: usize| Layout::row_major(&Shape::of(&[rows, cols]));
        let mut values = rng.fork();
        let [a, b, bias] = [[m, k], [k, n], [1, n]]
            .map(|shape| (dense(dtype, shape[0] * shape[1], || values.i8(-2..=2).into()), layout(shape[0], shape[1])));
        let [a, b, bias] = [&a, &b, &bias].map(|(bytes, layout)| View::over(bytes, dtype, *layout));
        let (frozen, mut bytes) = (Frozen::new(b), vec![0xee; m * n * dtype.size() + 128]);
        let out = ViewMut::over_mut(&mut bytes, dtype, layout(m, n));
        multiply(isa, &Product { a: &a, b: &frozen.view, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
        for index in indices(&[m, n]) {
            let sum: f64 = (0..k).map(|i| at(&a, &[index[0], i]) * at(&b, &[i, index[1]])).sum();
            assert_eq!(at(&out.reading(), &index), sum + at(&bias, &[0, index[1]]));
        }
        assert_eq!(bytes[m * n * dtype.size()..], [0xee; 128]);
    });
}

/// Multiplies small whole numbers, whose sums are exact in any order, by a plain weight and by a frozen one.
fn assert_exact(isa: Isa, rng: &mut Rng, [m, n, k]: [usize; 3]) {
    let (dtype, mut values) = (pick(rng, &FLOATS), rng.fork());
    let stored = [(); 3].map(|()| pick(rng, &[dtype, dtype, DType::F32]));
    let [a, b, bias] =
        [(0, m * k), (1, k * n), (2, n)].map(|(which, len)| dense(stored[which], len, || values.i8(-3..=3).into()));
    let (a, bias) = (View::over(&a, stored[0], batch_of_one(m, k)), View::over(&bias, stored[2], batch_of_one(1, n)));
    let b = match rng.bool() {
        true => View::over(&b, stored[1], batch_of_one(n, k)).transposed(1, 2),
        false => View::over(&b, stored[1], batch_of_one(k, n)),
    };
    let [a, b, bias] = [a, b, bias].map(|view| view.cast(dtype));
    let (frozen, written) = (Frozen::new(b), pick(rng, &[dtype, DType::F32]));
    for b in [&b, &frozen.view] {
        let mut bytes = vec![0xee; m * n * written.size() + 128];
        let out = ViewMut::over_mut(&mut bytes, written, batch_of_one(m, n));
        multiply(isa, &Product { a: &a, b, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
        for index in indices(&[1, m, n]) {
            let sum: f64 = (0..k).map(|i| at(&a, &[0, index[1], i]) * at(b, &[0, i, index[2]])).sum();
            assert_rounded(at(&out.reading(), &index), sum + at(&bias, &index), 0.0, written);
        }
        assert_eq!(bytes[m * n * written.size()..], [0xee; 128]);
    }
}

/// One or two columns are stored a vector of rows at a time, and short rows of a weight are loaded with their neighbours.
#[test]
fn products_with_a_very_short_side_are_exact() {
    for_cases(200, |isa, rng| {
        let limits = pick(rng, &[[100, 2, 40], [70, 2, 1100], [70, 3, 200], [12, 150, 15], [2, 70, 1100]]);
        let sizes = limits.map(|most| rng.usize(1..=most));
        assert_exact(isa, rng, sizes);
    });
}

/// Its pieces run abreast, and the last of them overlap along the columns and are short along the depth.
#[test]
fn one_row_of_few_columns_is_exact() {
    for_cases(150, |isa, rng| {
        let sizes = [1, rng.usize(4..=66), pick(rng, &[94, 250, 510, 1020, 2046, 4500]) + rng.usize(..6)];
        assert_exact(isa, rng, sizes);
    });
}

/// With AVX2, that vector shares its tiles with the panel before.
#[test]
fn products_that_end_in_one_vector_are_exact() {
    for_cases(40, |isa, rng| {
        let depth = pick(rng, &[7, 90, 90, 1100]);
        let sizes = [rng.usize(14..50), 16 * rng.usize(1..4) + pick(rng, &[4, 5, 7, 8, 8, 8]), rng.usize(1..=depth)];
        assert_exact(isa, rng, sizes);
    });
}

/// With AVX2, each tile stages the next. The last rows, and the last terms of each, are not whole.
#[test]
fn many_rows_by_a_few_whole_panels_are_exact() {
    for_cases(40, |isa, rng| {
        let (depth, panels) = pick(rng, &[(24, 8), (400, 3), (1030, 2)]);
        let sizes = [(17_000 / depth).max(48) + rng.usize(..12), 16 * rng.usize(1..=panels), depth + rng.usize(..9)];
        assert_exact(isa, rng, sizes);
    });
}

/// Slim tiles leave rows that are whole pages apart to the usual ones, or have them staged.
#[test]
fn narrow_products_of_long_rows_are_exact() {
    for_cases(20, |isa, rng| {
        let sizes = [rng.usize(12..40), pick(rng, &[1, 2, 4, 18]), pick(rng, &[1024, 2048])];
        assert_exact(isa, rng, sizes);
    });
}

/// Streams pass over such a weight up to three times, in bands whose height depends on its stride.
#[test]
fn few_rows_against_a_wide_weight_are_exact() {
    for_cases(16, |isa, rng| {
        let cols = pick(rng, &[300, 512, 1024, 2048]);
        let sizes = [rng.usize(2..20), cols, 66_000 / cols + rng.usize(1..20)];
        assert_exact(isa, rng, sizes);
    });
}

/// With AVX2, each band has rows from all over such a weight, and the last few rows and columns are left over.
#[test]
fn few_rows_against_a_deep_weight_are_exact() {
    for_cases(24, |isa, rng| {
        let cols = pick(rng, &[32, 64, 80, 128, 203]);
        let sizes = [rng.usize(1..=4), cols, 66_000 / cols + rng.usize(1..400)];
        assert_exact(isa, rng, sizes);
    });
}

/// The keys and values of such a batch are read in several streams, though each is small.
#[test]
fn a_batch_from_memory_has_the_sums_of_each_product() {
    for_cases(12, |isa, rng| {
        let (dtype, m, [tokens, width]) =
            (pick(rng, &FLOATS), rng.usize(1..=4), [rng.usize(200..460), rng.usize(60..140)]);
        let (batch, is_keys, mut values) = ((1 << 20) / (tokens * width) + 2, rng.bool(), rng.fork());
        let [n, k] = if is_keys { [tokens, width] } else { [width, tokens] };
        let [a, b] = [m * k, n * k].map(|len| dense(dtype, batch * len, || values.i8(-3..=3).into()));
        let mut some = |first: usize, count: usize| {
            let [a, b] = [(&a, [m, k]), (&b, [tokens, width])].map(|(bytes, [rows, cols])| {
                let layout = Layout::row_major(&Shape::of(&[count, rows, cols]));
                View::over(&bytes[first * rows * cols * dtype.size()..], dtype, layout)
            });
            product(isa, rng, [&a, &if is_keys { b.transposed(1, 2) } else { b }], None, dtype, DType::F32)
        };
        for (index, sums) in some(0, batch).chunks(m * n).enumerate() {
            assert!(some(index, 1) == sums);
        }
    });
}

#[test]
fn a_shared_right_operand_counts_once_towards_a_far_batch() {
    let (bytes, mut sums) = (vec![0; 4 << 20], vec![0; 1 << 20]);
    let layout = |shape: [usize; 4]| Layout::row_major(&Shape::of(&shape));
    let (a, out) = (View::over(&bytes, DType::F32, layout([8, 8, 2, 256])), layout([8, 8, 2, 64]));
    let out = ViewMut::over_mut(&mut sums, DType::F32, out);
    for ([outer, inner], is_far) in [([8, 8], true), ([1, 8], false), ([8, 1], false)] {
        let b = View::over(&bytes, DType::F32, layout([outer, inner, 256, 64]));
        let product = Product { a: &a, b: &b, bias: None, activation: None, dtype: DType::F32 };
        assert_eq!(Batch::new(&product, &out).items().is_far(), is_far);
    }
}

/// The carry of a rounding would turn one whose payload is all ones into a zero.
#[test]
fn a_nan_in_any_operand_reaches_the_output() {
    for_cases(100, |isa, rng| {
        let ([m, n, k], dtype) = ([size(rng, 20), size(rng, 70), pick(rng, &[1, 30, 600])], pick(rng, &FLOATS));
        let (shapes, spoilt) = ([[m, k], [k, n], [1, n]], rng.usize(..3));
        let stored = [(); 3].map(|()| pick(rng, &FLOATS));
        let mut bytes = [0, 1, 2].map(|which| dense(stored[which], shapes[which][0] * shapes[which][1], || 1.0));
        bytes[spoilt][..stored[spoilt].size()].fill(0xff);
        let [a, b, bias] = [0, 1, 2].map(|which| {
            View::over(&bytes[which], stored[which], batch_of_one(shapes[which][0], shapes[which][1])).cast(dtype)
        });
        for b in [&b, &Frozen::new(b).view] {
            let mut bytes = vec![0; m * n * dtype.size()];
            let out = ViewMut::over_mut(&mut bytes, dtype, batch_of_one(m, n));
            multiply(isa, &Product { a: &a, b, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
            for index in indices(&[1, m, n]) {
                assert_eq!(at(&out.reading(), &index).is_nan(), index[if spoilt == 0 { 1 } else { 2 }] == 0);
            }
        }
    });
}

/// Slim tiles cast rows as they load them, and the rows that are left over are staged. The greatest subnormal rounds to a
/// normal bf16, which no engine flushes.
#[test]
fn a_narrow_product_casts_every_row_alike() {
    const ODD: [u32; 5] = [0x7f_ffff, 0x7f80_0000, 0x7f7f_ffff, 0x3f80_8000, 0x3f81_8000];
    for_cases(100, |isa, rng| {
        let (dtype, [m, n, k]) =
            (pick(rng, &[DType::Bf16, DType::F16]), [300 + size(rng, 30), rng.usize(1..18), 56 + size(rng, 20)]);
        // Each row has one value, which is all its sums.
        let (mut rows, ones) = (vec![0f32; m * k], vec![1f32; k * n]);
        let values: Vec<f32> =
            (0..m).map(|_| if rng.bool() { f32::from_bits(pick(rng, &ODD)) } else { rng.f32() }).collect();
        for (row, &value) in values.iter().enumerate() {
            rows[row * k + rng.usize(..k)] = value;
        }
        let a = View::over(bytemuck::cast_slice(&rows), DType::F32, batch_of_one(m, k)).cast(dtype);
        let b = Frozen::new(View::over(bytemuck::cast_slice(&ones), DType::F32, batch_of_one(k, n)).cast(dtype));
        let stored = pick(rng, &[dtype, DType::F32]);
        for (got, &value) in product(isa, rng, [&a, &b.view], None, dtype, stored).chunks(n).zip(&values) {
            assert_eq!(got, vec![f64::from(dtype.round(value)); n], "{value:e} in {dtype}");
        }
    });
}
