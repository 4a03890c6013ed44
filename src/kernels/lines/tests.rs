use super::{layer_norm, softmax};
use crate::dtype::DType;
use crate::kernels::testing::{FLOATS, Sample, assert_rounded, for_cases, indices, isas, pick, size};
use crate::simd::Isa;
use fastrand::Rng;
use std::ops::Range;

const ULP: f64 = 1.0 / (1 << 24) as f64;

fn shape(rng: &mut Rng) -> Vec<usize> {
    let rank = rng.usize(1..5);
    (0..rank).map(|_| size(rng, [0, 5000, 300, 40, 12][rank])).collect()
}

/// The row-major positions of the elements of each line through `dims`.
fn lines(shape: &[usize], dims: &Range<usize>) -> Vec<Vec<usize>> {
    let [outer, len, inner] = [0..dims.start, dims.clone(), dims.end..shape.len()].map(|d| shape[d].iter().product());
    indices(&[outer, inner]).map(|at| (0..len).map(|step| (at[0] * len + step) * inner + at[1]).collect()).collect()
}

fn check_softmax(isa: Isa, rng: &mut Rng, shape: &[usize], dim: usize) {
    let ([given, dtype], spread, mut values) =
        ([(); 2].map(|()| pick(rng, &FLOATS)), pick(rng, &[1.0, 100.0]), rng.fork());
    let masked = |values: &mut Rng| if values.u8(..16) == 0 { f64::NEG_INFINITY } else { values.f64() - 0.7 };
    let input = Sample::from_fn(rng, given, shape, |_| masked(&mut values) * spread);
    let stored = pick(rng, &[dtype, DType::F32]);
    let mut out = Sample::nans(rng, stored, shape);
    softmax(isa, &input.view().cast(dtype), dim..dim + 1, &out.view_mut()).unwrap();
    let (x, got) = (input.values_as(dtype), out.into_values());
    for line in lines(shape, &(dim..dim + 1)) {
        let most = line.iter().map(|&at| x[at]).fold(f64::NEG_INFINITY, f64::max);
        let sum: f64 = line.iter().map(|&at| (x[at] - most).exp()).sum();
        for at in line {
            let (below, exact) = (most - x[at], (x[at] - most).exp() / sum);
            if below >= 88.0 && !sum.is_nan() {
                assert_eq!(got[at], 0.0);
            } else {
                assert_rounded(got[at], exact, (24.0 + below) * ULP * exact + 2f64.powi(-126), stored);
            }
        }
    }
}

fn check_layer_norm(isa: Isa, rng: &mut Rng, shape: &[usize], dims: Range<usize>) {
    let ([given, dtype], centre, mut values) =
        ([(); 2].map(|()| pick(rng, &FLOATS)), pick(rng, &[0.0, 1e3]), rng.fork());
    let input = Sample::from_fn(rng, given, shape, |_| centre + values.f64() * 4.0 - 2.0);
    let affine = [(); 2].map(|()| rng.bool().then(|| Sample::random(rng, given, &shape[dims.clone()])));
    let views = affine.each_ref().map(|each| Some(each.as_ref()?.view().cast(dtype).with_rank(shape.len())));
    let stored = pick(rng, &[dtype, DType::F32]);
    let mut out = Sample::nans(rng, stored, shape);
    let (x, parameters) = (input.view().cast(dtype), views.each_ref().map(Option::as_ref));
    layer_norm(isa, &x, dims.clone(), parameters, 1e-12, &out.view_mut()).unwrap();
    let (x, got) = (input.values_as(dtype), out.into_values());
    let [weight, bias] = affine.map(|each| Some(each?.values_as(dtype)));
    for line in lines(shape, &dims) {
        let mean = line.iter().map(|&at| x[at]).sum::<f64>() / line.len() as f64;
        let variance = line.iter().map(|&at| (x[at] - mean).powi(2)).sum::<f64>() / line.len() as f64;
        for (step, at) in line.into_iter().enumerate() {
            let (weight, bias) =
                (weight.as_ref().map_or(1.0, |all| all[step]), bias.as_ref().map_or(0.0, |all| all[step]));
            let z = (x[at] - mean) / (variance + 1e-12).sqrt();
            let slack = 24.0 * ULP * ((z.abs() + 1.0) * weight.abs() + bias.abs());
            assert_rounded(got[at], z * weight + bias, slack, stored);
        }
    }
}

#[test]
fn softmax_over_any_dimension_is_within_its_bound() {
    for_cases(150, |isa, rng| {
        let shape = shape(rng);
        let dim = rng.usize(..shape.len());
        check_softmax(isa, rng, &shape, dim);
    });
}

#[test]
fn layer_norm_over_any_trailing_dimensions_is_within_its_bound() {
    for_cases(150, |isa, rng| {
        let shape = shape(rng);
        let dims = rng.usize(..shape.len())..shape.len();
        check_layer_norm(isa, rng, &shape, dims);
    });
}

#[test]
fn lines_too_long_to_keep_are_within_the_same_bounds() {
    for_cases(2, |isa, rng| {
        check_softmax(isa, rng, &[140_001], 0);
        check_softmax(isa, rng, &[2100, 65], 0);
        check_layer_norm(isa, rng, &[3, 220, 220], 0..3);
    });
}

/// Parameters stay staged from one tile to the next, unless the lines are of more than a few chunks.
#[test]
fn every_one_of_several_long_lines_gets_its_own_parameters() {
    for_cases(24, |isa, rng| {
        let len = pick(rng, &[1025, 3000, 8192, 8193, 9500]);
        check_layer_norm(isa, rng, &[4, len], 1..2);
    });
}

#[test]
fn a_nan_or_an_infinity_spoils_its_own_line_and_no_other() {
    let rng = &mut Rng::with_seed(0);
    for (isa, len) in isas().into_iter().flat_map(|isa| [3, 21, 1100].map(|len| (isa, len))) {
        let special = [f64::NAN, 1.0, f64::INFINITY];
        let input = Sample::from_fn(rng, DType::F32, &[3, len], |at| if at[1] == 1 { special[at[0]] } else { 1.0 });
        let [mut soft, mut normed] = [(); 2].map(|()| Sample::nans(rng, DType::F32, &[3, len]));
        softmax(isa, &input.view(), 1..2, &soft.view_mut()).unwrap();
        layer_norm(isa, &input.view(), 1..2, [None; 2], 1e-12, &normed.view_mut()).unwrap();
        for (out, middle) in [(soft, 1.0 / len as f64), (normed, 0.0)] {
            for (at, got) in out.into_values().into_iter().enumerate() {
                assert_rounded(got, if at / len == 1 { middle } else { f64::NAN }, 24.0 * ULP * middle, DType::F32);
            }
        }
    }
}
