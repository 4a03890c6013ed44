use super::{Convolution, Sweep, convolve};
use crate::dtype::DType;
use crate::kernels::product::Activation;
use crate::kernels::testing::{
    FLOATS, Frozen, Sample, assert_rounded, at, for_cases, indices, is_emulated, pick, size,
};
use crate::simd::Isa;
use crate::tensor::View;
use fastrand::Rng;

struct Case {
    batch: usize,
    groups: usize,
    /// Of a group.
    channels: usize,
    filters: usize,
    sweeps: [Sweep; 2],
    dtype: DType,
}

impl Case {
    fn new(rng: &mut Rng, image: usize) -> Self {
        let limits = pick(rng, &[[1, 70, 70], [1, 4, 40], [80, 1, 2], [80, 1, 1], [4, 9, 9]]);
        let ([groups, channels, filters], pointwise) = (limits.map(|limit| size(rng, limit)), rng.u8(..5) == 0);
        let sweeps = [(); 2].map(|()| {
            let [taps, stride, dilation] =
                [4, 3, 3].map(|limit| if pointwise || rng.u8(..3) == 0 { 1 } else { rng.usize(1..=limit) });
            let [padding, after] = [(); 2].map(|()| if pointwise { 0 } else { rng.usize(..3) });
            let input = (taps - 1) * dilation + size(rng, image);
            let output = (input + padding + after - (taps - 1) * dilation - 1) / stride + 1;
            Sweep { input, output, taps, stride, dilation, padding }
        });
        Self { batch: rng.usize(1..=2), groups, channels, filters, sweeps, dtype: pick(rng, &FLOATS) }
    }

    /// The input, the weight and the bias.
    fn samples(&self, rng: &mut Rng) -> [Sample; 3] {
        let ([down, across], outputs) = (self.sweeps, self.groups * self.filters);
        let input = [self.batch, self.groups * self.channels, down.input, across.input];
        [&input[..], &[outputs, self.channels, down.taps, across.taps], &[outputs]].map(|shape| {
            let stored = pick(rng, &[self.dtype, DType::F32]);
            Sample::random(rng, stored, shape)
        })
    }

    fn out_shape(&self, batch: usize) -> [usize; 4] {
        [batch, self.groups * self.filters, self.sweeps[0].output, self.sweeps[1].output]
    }

    fn run(&self, isa: Isa, rng: &mut Rng, [input, weight, bias]: [&View; 3], stored: DType) -> Vec<f64> {
        let mut out = Sample::nans(rng, stored, &self.out_shape(input.shape()[0]));
        let Self { sweeps, groups, dtype, .. } = *self;
        let conv = Convolution { input, weight, bias: Some(bias), activation: None, sweeps, groups, dtype };
        convolve(isa, &conv, &out.view_mut()).unwrap();
        out.into_values()
    }

    /// Compares every `step`th output with its sum in f64.
    fn check(&self, isa: Isa, rng: &mut Rng, step: usize) {
        let (samples, stored, [down, across]) = (self.samples(rng), pick(rng, &[self.dtype, DType::F32]), self.sweeps);
        let got =
            self.run(isa, rng, samples.each_ref().map(|sample| sample.view().cast(self.dtype)).each_ref(), stored);
        let [input, weight, bias] = samples.each_ref().map(|sample| sample.values_as(self.dtype));
        let terms: Vec<_> = indices(&[self.channels, down.taps, across.taps]).collect();
        let position = |sweep: Sweep, output: usize, tap: usize| {
            (output * sweep.stride + tap * sweep.dilation).checked_sub(sweep.padding).filter(|&at| at < sweep.input)
        };
        for (index, got) in indices(&self.out_shape(self.batch)).zip(got).step_by(step) {
            let first = (index[0] * self.groups + index[1] / self.filters) * self.channels;
            let products = terms.iter().zip(&weight[index[1] * terms.len()..]).filter_map(|(term, weight)| {
                let (y, x) = (position(down, index[2], term[1])?, position(across, index[3], term[2])?);
                Some(weight * input[((first + term[0]) * down.input + y) * across.input + x])
            });
            let (exact, magnitude) =
                products.chain([bias[index[1]]]).fold((0.0, 0.0), |(a, b), term| (a + term, b + term.abs()));
            assert_rounded(got, exact, (terms.len() + 3) as f64 * 2f64.powi(-23) * magnitude, stored);
        }
    }
}

#[test]
fn convolutions_of_any_layout_are_within_their_bound() {
    for_cases(250, |isa, rng| Case::new(rng, 14).check(isa, rng, 1));
}

#[test]
fn images_larger_than_a_tile_are_covered() {
    if !is_emulated() {
        for_cases(16, |isa, rng| Case::new(rng, 130).check(isa, rng, 37));
    }
}

#[test]
fn filters_longer_than_a_chunk_and_wider_than_a_task_are_summed_whole() {
    for_cases(4, |isa, rng| {
        let sweep = |taps, dilation| Sweep { input: 30, output: 2, taps, stride: 1, dilation, padding: 1 };
        let (batch, dtype) = (1, pick(rng, &FLOATS));
        Case { batch, groups: 3, channels: 1, filters: 1, sweeps: [sweep(25, 1); 2], dtype }.check(isa, rng, 1);
        Case { batch, groups: 1, channels: 61, filters: 530, sweeps: [sweep(3, 14); 2], dtype }.check(isa, rng, 7);
    });
}

#[test]
fn filters_that_many_pixels_widen_apart_are_summed_whole() {
    if !is_emulated() {
        for_cases(2, |isa, rng| {
            let sweeps = [Sweep { input: 24, output: 24, taps: 3, stride: 1, dilation: 1, padding: 1 }; 2];
            for (dtype, [channels, filters]) in
                [DType::Bf16, DType::F16].into_iter().flat_map(|dtype| [(dtype, [60, 70]), (dtype, [4, 40])])
            {
                Case { batch: 1, groups: 2, channels, filters, sweeps, dtype }.check(isa, rng, 13);
            }
        });
    }
}

#[test]
fn with_a_frozen_weight_an_image_does_not_depend_on_the_batch_or_the_strides() {
    for_cases(60, |isa, rng| {
        let case = Case { batch: 2, ..Case::new(rng, 10) };
        let samples = case.samples(rng);
        let [input, weight, bias] = samples.each_ref().map(|sample| sample.view().cast(case.dtype));
        let last = input.narrowed(0, 1..2);
        let (alone, weight) =
            (Sample::from_fn(rng, case.dtype, last.shape(), |index| at(&last, index)), Frozen::new(weight));
        let both = case.run(isa, rng, [&input, &weight.view, &bias], DType::F32);
        assert_eq!(both[both.len() / 2..], case.run(isa, rng, [&alone.view(), &weight.view, &bias], DType::F32));
    });
}

/// With channels first, the product is transposed, so its biases go down the rows. Some depths are of several chunks.
#[test]
fn a_frozen_pointwise_filter_gives_the_same_bits_with_channels_first_and_last() {
    for_cases(if is_emulated() { 12 } else { 80 }, |isa, rng| {
        let sizes = pick(rng, &[[300, 40, 30], [600, 220, 16], [40, 420, 14], [100, 100, 4]]);
        let ([channels, filters, side], dtype) = (sizes.map(|most| rng.usize(most / 8 + 1..=most)), pick(rng, &FLOATS));
        let sweeps = [Sweep { input: side, output: side, taps: 1, stride: 1, dilation: 1, padding: 0 }; 2];
        let case = Case { batch: 1, groups: 1, channels, filters, sweeps, dtype };
        let (samples, stored) = (case.samples(rng), pick(rng, &[dtype, DType::F32]));
        let [input, weight, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let (weight, bias) = (Frozen::new(weight), Some(&bias));
        let [first, last] = [[0, 1, 2, 3], [0, 2, 3, 1]].map(|order| {
            let copy = Sample::dense(input.dtype(), input.shape(), &order).filled(|index| at(&input, index));
            let (input, mut out) = (&copy.view().cast(dtype), Sample::dense(stored, &case.out_shape(1), &order));
            let conv = Convolution { input, weight: &weight.view, bias, activation: None, sweeps, groups: 1, dtype };
            convolve(isa, &conv, &out.view_mut()).unwrap();
            out.into_values()
        });
        assert!(first == last, "{channels} to {filters} channels at {side} in {dtype} on {}", isa.name());
    });
}

/// Some values make sums of -0, or would make NaN of the padding.
#[test]
fn depthwise_filters_give_the_same_bits_with_channels_first_and_last() {
    for_cases(200, |isa, rng| {
        let ((taps, stride), dtype) = (pick(rng, &[(3, 1), (3, 2), (5, 1)]), pick(rng, &FLOATS));
        let [channels, height, width] = pick(rng, &[[140, 9, 9], [9, 20, 40], [2, 100, 130], [2, 20, 1000]]);
        let sweeps = [height, width].map(|most| {
            let ([padding, after], input) = ([(); 2].map(|()| pick(rng, &[0, 1, 1, 2, 2, 7, 19])), size(rng, most));
            let input = input.max(usize::saturating_sub(taps + (taps - 1) * stride, padding + after)).max(2);
            Sweep { input, output: (input + padding + after - taps) / stride + 1, taps, stride, dilation: 1, padding }
        });
        let (batch, groups, style) = (rng.usize(1..=2), size(rng, channels).max(2), rng.u8(..3));
        let mut values = rng.fork();
        let mut value = |_: &[usize]| match style {
            0 => pick(&mut values, &[-1e-30, 1e-30, 0.0, -0.0]),
            1 if values.u8(..40) == 0 => pick(&mut values, &[f64::INFINITY, f64::NAN]),
            _ => values.f64() * 4.0 - 2.0,
        };
        let samples = [&[batch, groups, sweeps[0].input, sweeps[1].input][..], &[groups, 1, taps, taps], &[groups]]
            .map(|shape| Sample::dense(pick(rng, &FLOATS), shape, &[0, 1, 2, 3][..shape.len()]).filled(&mut value));
        let [input, weight, bias] = samples.each_ref().map(|sample| sample.view().cast(dtype));
        let slope = bias.narrowed(0, 0..pick(rng, &[1, groups]));
        let activation = (rng.u8(..3) == 0).then_some(Activation { slope: &slope, roundings: [dtype; 2] });
        let (bias, stored) =
            (rng.bool().then_some(&bias), if activation.is_some() || rng.bool() { dtype } else { DType::F32 });
        let run = |order: [usize; 4]| {
            let copy = Sample::dense(input.dtype(), input.shape(), &order).filled(|index| at(&input, index));
            let mut out = Sample::dense(stored, &[batch, groups, sweeps[0].output, sweeps[1].output], &order);
            let input = &copy.view().cast(dtype);
            let conv = Convolution { input, weight: &weight, bias, activation, sweeps, groups, dtype };
            let path = convolve(isa, &conv, &out.view_mut()).unwrap();
            let bits = out.into_values().into_iter().map(|value| (!value.is_nan()).then(|| value.to_bits()));
            (path, bits.collect::<Vec<_>>())
        };
        let [(first_path, first), (last_path, last)] = [[0, 1, 2, 3], [0, 2, 3, 1]].map(run);
        let slides = isa.specialises() && (taps == 3 || isa.lanes() == 16);
        assert_eq!([first_path, last_path], [if slides { "planes" } else { "depthwise" }, "depthwise"]);
        assert!(first == last, "{groups} channels of {sweeps:?}");
    });
}
