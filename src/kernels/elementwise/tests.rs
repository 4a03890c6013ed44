use super::{Lanewise, map};
use crate::dtype::DType;
use crate::kernels::copy::copy;
use crate::kernels::pointwise::{Add, Identity, Mul, Relu};
use crate::kernels::prelu::{Prelu, WeightGradient};
use crate::kernels::reduce::reduce;
use crate::kernels::testing::{FLOATS, Sample, assert_rounded, at, for_cases, indices, isas, pick, size};
use crate::simd::Isa;
use crate::tensor::{Layout, Shape, View, ViewMut};
use fastrand::Rng;

fn shape(rng: &mut Rng) -> Vec<usize> {
    let rank = rng.usize(..6);
    (0..rank).map(|_| size(rng, [0, 20_000, 300, 50, 17, 8][rank])).collect()
}

fn with_some_ones(rng: &mut Rng, shape: &[usize]) -> Vec<usize> {
    shape.iter().map(|&size| if rng.bool() { size } else { 1 }).collect()
}

#[test]
fn every_rounding_boundary_is_cast_as_half_casts_it() {
    for (isa, dtype) in isas().into_iter().flat_map(|isa| [(isa, DType::Bf16), (isa, DType::F16)]) {
        let line = |len: usize| Layout::row_major(&Shape::of(&[len]));
        let (every, mut exact): (Vec<u16>, _) = ((0..=u16::MAX).collect(), vec![0f32; 1 << 16]);
        let widened = ViewMut::over_mut(bytemuck::cast_slice_mut(&mut exact), DType::F32, line(1 << 16));
        let every = View::over(bytemuck::cast_slice(&every), dtype, line(1 << 16));
        copy(isa, &every, &widened);
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan());
        assert!(exact.iter().enumerate().all(|(index, &value)| same(value, at(&every, &[index]) as f32)));

        let ties = exact.windows(2).map(|pair| ((f64::from(pair[0]) + f64::from(pair[1])) / 2.0) as f32);
        let edges = [65520.0, f32::MAX, f32::from_bits(0x7f80_0001), f32::from_bits(u32::MAX)];
        let near = |value: f32| [0, 1, -1].map(|step| f32::from_bits(value.to_bits().wrapping_add_signed(step)));
        let values: Vec<f32> = ties.chain(edges).flat_map(near).collect();
        let from = View::over(bytemuck::cast_slice(&values), DType::F32, line(values.len()));
        for stored in [dtype, DType::F32] {
            let mut bytes = vec![0; values.len() * 4];
            let to = ViewMut::over_mut(&mut bytes, stored, line(values.len()));
            copy(isa, &from.cast(dtype), &to);
            for (index, &value) in values.iter().enumerate() {
                assert!(same(at(&to.reading(), &[index]) as f32, dtype.round(value)), "{value:e} on {}", isa.name());
            }
        }
    }
}

/// Which neighbours a NaN has in its vector depends on how the work is cut between threads.
#[test]
fn a_nan_is_cast_alike_beside_any_value() {
    let line = Layout::row_major(&Shape::of(&[64]));
    for isa in isas() {
        let cast = |other: f32| {
            let (mut values, mut halves) = ([other; 64], [0u16; 64]);
            values[0] = f32::from_bits(0xffea_1234);
            let to = ViewMut::over_mut(bytemuck::cast_slice_mut(&mut halves), DType::Bf16, line);
            copy(isa, &View::over(bytemuck::cast_slice(&values), DType::F32, line), &to);
            halves[0]
        };
        assert_eq!(cast(1.0), cast(1e-40), "on {}", isa.name());
    }
}

/// The whole turns of a line may take other instructions than its end, and threads decide which an element is in.
#[test]
fn any_bf16_gives_the_same_bits_in_a_long_line_as_in_a_short_one() {
    fn check<const N: usize>(isa: Isa, op: &impl Lanewise<N>, inputs: [&[u16]; N]) {
        let [long, short] = [1 << 16, 8].map(|len| {
            let (line, mut results) = (Layout::row_major(&Shape::of(&[len])), vec![0u16; 1 << 16]);
            for (index, out) in results.chunks_exact_mut(len).enumerate() {
                let views = inputs.map(|all| View::over(bytemuck::cast_slice(&all[index * len..]), DType::Bf16, line));
                map(isa, op, views.each_ref(), &ViewMut::over_mut(bytemuck::cast_slice_mut(out), DType::Bf16, line));
            }
            results
        });
        assert!(long == short, "on {}", isa.name());
    }
    let (every, mut rng): (Vec<u16>, _) = ((0..=u16::MAX).collect(), Rng::with_seed(0));
    // Which of two NaNs a sum keeps is the compiler's choice.
    let near: Vec<_> = every.iter().map(|bits| (bits ^ rng.u16(..) & 0x83ff) & !0x4000).collect();
    for isa in isas() {
        check(isa, &Relu, [&every]);
        check(isa, &Add, [&every, &near]);
        check(isa, &Mul, [&every, &near]);
    }
}

#[test]
fn copies_take_any_strides_and_dtypes() {
    for_cases(200, |isa, rng| {
        let [from, to] = [(); 2].map(|()| pick(rng, &[DType::F32, DType::Bf16, DType::F16, DType::F32, DType::F64]));
        let shape = shape(rng);
        let mut values = rng.fork();
        let input = Sample::from_fn(rng, from, &shape, |_| (values.f32() - 0.5).into());
        let mut out = Sample::nans(rng, to, &shape);
        copy(isa, &input.view(), &out.view_mut());
        assert_eq!(out.into_values(), input.values_as(to));
    });
}

#[test]
fn a_function_of_two_is_exact_for_any_strides_and_broadcast() {
    for_cases(300, |isa, rng| {
        let ([x, w, dtype], shape) = ([(); 3].map(|()| pick(rng, &FLOATS)), shape(rng));
        let (w_shape, stored) = (with_some_ones(rng, &shape), pick(rng, &[dtype, DType::F32]));
        let x_shape = if rng.u8(..4) == 0 { with_some_ones(rng, &shape) } else { shape.clone() };
        let (x, w) = (Sample::random(rng, x, &x_shape), Sample::random(rng, w, &w_shape));
        let (inputs, mut out) = ([x.view().cast(dtype), w.view().cast(dtype)], Sample::nans(rng, stored, &shape));
        map(isa, &Prelu, inputs.each_ref(), &out.view_mut());
        for (index, got) in indices(&shape).zip(out.into_values()) {
            let [x, w] = inputs.each_ref().map(|input| dtype.round(at(input, &index) as f32));
            assert_eq!(got, f64::from(stored.round(if x > 0.0 { x } else { w * x })));
        }
    });
}

#[test]
fn either_term_of_a_sum_may_be_broadcast() {
    for_cases(100, |isa, rng| {
        let shape = shape(rng);
        let terms = [(); 2].map(|()| {
            let (dtype, own) = (pick(rng, &FLOATS), with_some_ones(rng, &shape));
            Sample::random(rng, dtype, &own)
        });
        let (inputs, mut out) = (terms.each_ref().map(Sample::view), Sample::nans(rng, DType::F32, &shape));
        map(isa, &Add, inputs.each_ref(), &out.view_mut());
        for (index, got) in indices(&shape).zip(out.into_values()) {
            assert_eq!(got as f32, at(&inputs[0], &index) as f32 + at(&inputs[1], &index) as f32);
        }
    });
}

#[test]
fn sums_over_any_dimensions_are_within_their_bound() {
    for_cases(200, |isa, rng| {
        let (dtype, shape) = (pick(rng, &FLOATS), shape(rng));
        let kept = with_some_ones(rng, &shape);
        let (x, g) = (Sample::random(rng, dtype, &shape), Sample::random(rng, dtype, &shape));
        let mut out = Sample::nans(rng, DType::F32, &kept);
        reduce(isa, &WeightGradient, [&x.view(), &g.view()], 1.0, &out.view_mut()).unwrap();
        let mut sums = vec![(0.0, 0.0); kept.iter().product()];
        for ((index, x), g) in indices(&shape).zip(x.values_as(dtype)).zip(g.values_as(dtype)) {
            let sum = &mut sums[index.iter().zip(&kept).fold(0, |flat, (at, size)| flat * size + at % size)];
            *sum = (sum.0 + x.min(0.0) * g, sum.1 + (x.min(0.0) * g).abs());
        }
        for (got, (exact, magnitude)) in out.into_values().into_iter().zip(sums) {
            assert_rounded(got, exact, 70.0 * 2f64.powi(-24) * magnitude, DType::F32);
        }
    });
}

#[test]
fn a_mean_of_small_integers_is_correctly_rounded() {
    for_cases(100, |isa, rng| {
        let (dtype, [rows, len], mut values) = (pick(rng, &FLOATS), [size(rng, 20), size(rng, 300)], rng.fork());
        let x = Sample::dense(dtype, &[rows, len], &[0, 1]).filled(|_| f64::from(values.i8(..)));
        let mut out = Sample::nans(rng, DType::F32, &[rows, 1]);
        reduce(isa, &Identity, [&x.view()], len as f64, &out.view_mut()).unwrap();
        for (got, row) in out.into_values().into_iter().zip(x.values_as(dtype).chunks(len)) {
            assert_eq!(got as f32, row.iter().sum::<f64>() as f32 / len as f32);
        }
    });
}
