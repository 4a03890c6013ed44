//! Infinities, NaNs, subnormals and ties, through each loop that casts or rounds in a way of its own.

use super::{batch_of_one, dense, product};
use crate::dtype::DType;
use crate::kernels::product::{Product, multiply};
use crate::kernels::testing::{FLOATS, Frozen, Sample, at, for_cases, indices, pick, size};
use crate::tensor::{Layout, Shape, View, ViewMut};
use fastrand::Rng;

/// A short first group is loaded with the start of the second, where it multiplies by zeros.
#[test]
fn an_infinite_input_to_a_narrow_weight_gives_an_infinite_sum() {
    for_cases(240, |isa, rng| {
        let (dtype, n) = (pick(rng, &FLOATS), rng.usize(1..=16));
        let (m, k, stored) =
            (pick(rng, &[1, 32]), pick(rng, &[64, 16 * n.max(8)]) + rng.usize(..16), pick(rng, &[dtype, DType::F32]));
        let mut values = (0..m * k).map(|at| if at % k == (at / k + k % 16) % 32 { f64::INFINITY } else { 1.0 });
        let (a, b) = (dense(stored, m * k, || values.next().unwrap()), dense(dtype, k * n, || 2.0));
        let (a, b) = (
            View::over(&a, stored, batch_of_one(m, k)).cast(dtype),
            Frozen::new(View::over(&b, dtype, batch_of_one(k, n))),
        );
        assert_eq!(product(isa, rng, [&a, &b.view], None, dtype, dtype), vec![f64::INFINITY; m * n]);
    });
}

/// Sizes whose weight is cast as it is loaded: up to so many `rows` by many columns, a few rows by few, a relay's, or few
/// outputs in all.
fn cast_in_place(rng: &mut Rng, rows: usize) -> [usize; 3] {
    match rng.u8(..7) {
        0 => [1, rng.usize(16..=64), rng.usize(300..2500)],
        1 => [pick(rng, &[12, 17]), 256 + size(rng, 70), 112 + size(rng, 20)],
        2 => [size(rng, 3), size(rng, 16), rng.usize(32..400)],
        3 => [size(rng, 20), size(rng, 2), rng.usize(32..200)],
        4 => [rng.usize(2..=4), 16, rng.usize(400..1500)],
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
    for_cases(110, |isa, rng| {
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

/// Dot products cast a few of its rows at a time. The last piece of a long row may be shorter than a turn of their loop.
#[test]
fn a_weight_in_the_other_16_bit_dtype_is_cast_first() {
    for_cases(60, |isa, rng| {
        let [stored, dtype] = pick(rng, &[[DType::F16, DType::Bf16], [DType::Bf16, DType::F16]]);
        let (cols, depth) = pick(rng, &[(300, 32), (60, 500), (14, 4090)]);
        let [m, n, k] = [size(rng, 8), size(rng, cols), depth + rng.usize(..40)];
        // Their sums are exact in any order, but the casts are not.
        let scale = if dtype == DType::F16 { 2f64.powi(-26) } else { 1.0 };
        let a = dense(dtype, m * k, || rng.i8(-3..=3).into());
        let b = dense(stored, n * k, || scale * f64::from(rng.i16(-1000..=1000)));
        let a = View::over(&a, dtype, batch_of_one(m, k));
        let b = View::over(&b, stored, batch_of_one(n, k)).transposed(1, 2);
        let got = product(isa, rng, [&a, &b.cast(dtype)], None, dtype, DType::F32);
        for (index, got) in indices(&[m, n]).zip(got) {
            let term = |i| at(&a, &[0, index[0], i]) * f64::from(dtype.round(at(&b, &[0, i, index[1]]) as f32));
            assert_eq!(got, (0..k).map(term).sum::<f64>());
        }
    });
}

/// Few outputs have the input staged in the weight's dtype, which must not round it a second time. Nor may a bf16 weight make a
/// product in f32 take an instruction for bf16.
#[test]
fn an_input_keeps_its_precision_beside_a_weight_of_any_dtype() {
    for_cases(24, |isa, rng| {
        let ([m, n], k) = (pick(rng, &[[3, 20], [20, 3]]).map(|most| size(rng, most)), 64 + rng.usize(..200));
        let is_linear = rng.bool();
        for dtypes in indices(&[3, 3, 3]) {
            let [dtype, left, right] = [0, 1, 2].map(|which| FLOATS[dtypes[which]]);
            // Their sums are exact in any order, but the inputs are not exact in 16 bits.
            let a = dense(left, m * k, || rng.i16(-3000..=3000).into());
            let b = dense(right, n * k, || rng.i8(-3..=3).into());
            let a = View::over(&a, left, batch_of_one(m, k));
            let b = match is_linear {
                true => View::over(&b, right, batch_of_one(n, k)).transposed(1, 2),
                false => View::over(&b, right, batch_of_one(k, n)),
            };
            let got = product(isa, rng, [&a.cast(dtype), &b.cast(dtype)], None, dtype, DType::F32);
            for (index, got) in indices(&[m, n]).zip(got) {
                let term = |i| f64::from(dtype.round(at(&a, &[0, index[0], i]) as f32)) * at(&b, &[0, i, index[1]]);
                assert_eq!(got, (0..k).map(term).sum::<f64>(), "{left} by {right} in {dtype}");
            }
        }
    });
}

/// That cast scales the weight down and up again, which the input must not be asked to make up for.
#[test]
fn a_huge_input_to_a_cast_weight_gives_a_finite_sum() {
    for_cases(110, |isa, rng| {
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

/// Slim and rolling tiles cast rows as they load them, and other rows are staged. The greatest subnormals round to a normal
/// bf16, which no engine flushes.
#[test]
fn a_narrow_product_casts_every_row_alike() {
    const ODD: [u32; 9] =
        [0x7f_ffff, 0x807f_8000, 0x7f80_0000, 0x7f7f_ffff, 0x3f80_8000, 0x3f81_8000, 0x7f80_0001, !0 >> 1, !0];
    for_cases(100, |isa, rng| {
        let n = if rng.u8(..3) == 0 { 16 * rng.usize(2..=4) } else { rng.usize(1..18) };
        let (dtype, [m, k]) = (pick(rng, &[DType::Bf16, DType::F16]), [300 + size(rng, 30), 56 + size(rng, 20)]);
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
            let is_right = |&sum: &f64| sum == f64::from(dtype.round(value)) || (sum.is_nan() && value.is_nan());
            assert!(got.iter().all(is_right), "{got:?} for {value:e} in {dtype}");
        }
    });
}

/// The CPU's own conversion would flush it, so its tile is rounded in another way.
#[test]
fn a_subnormal_bias_reaches_the_output() {
    for_cases(60, |isa, rng| {
        let (dtype, [m, n, k]) = (DType::Bf16, [size(rng, 20), size(rng, 300), pick(rng, &[2, 70, 600])]);
        let values: Vec<f64> =
            (0..n).map(|col| if rng.u8(..40) == 0 { -(2f64.powi(-130)) } else { col as f64 % 99.0 }).collect();
        let mut each = values.iter();
        let (zeros, bias) = (dense(dtype, m.max(n) * k, || 0.0), dense(dtype, n, || *each.next().unwrap()));
        let [a, b] = [[m, k], [k, n]].map(|[rows, cols]| View::over(&zeros, dtype, batch_of_one(rows, cols)));
        let (b, bias) = (Frozen::new(b), View::over(&bias, dtype, batch_of_one(1, n)));
        let mut bytes = vec![0xee; m * n * dtype.size()];
        let out = ViewMut::over_mut(&mut bytes, dtype, batch_of_one(m, n));
        multiply(isa, &Product { a: &a, b: &b.view, bias: Some(&bias), activation: None, dtype }, &out).unwrap();
        for index in indices(&[1, m, n]) {
            assert_eq!(at(&out.reading(), &index), values[index[2]]);
        }
    });
}
