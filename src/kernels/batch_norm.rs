//! Batch norm for inference: a scale and a shift for each channel, and then one multiply-add an element.
#![forbid(unsafe_code)]

use super::elementwise::{Lanewise, Loops, map};
use super::pointwise::functions;
use crate::dtype::DType;
use crate::error::Result;
use crate::simd::{Isa, Simd};
use crate::tensor::{CHANNEL, Layout, Owned, Shape, View, ViewMut};

/// Of the variance and the weight.
struct Scale {
    eps: f32,
}

impl Lanewise<2> for Scale {
    const COST: f32 = 0.4;
    const LOOPS: Loops = Loops::NONE;
    const WHOLE: usize = 2;

    #[inline(always)]
    fn apply<S: Simd>(&self, s: S, [variance, weight]: [S::F; 2]) -> S::F {
        s.div(weight, s.sqrt(s.add(variance, s.splat(self.eps))))
    }
}

functions! {
    Shift<3> in NONE whole 3 = |s, [mean, scale, bias]| s.mul_add(s.sub(s.splat(-0.0), mean), scale, bias);
    MulAdd<3> whole 1 = |s, [x, scale, shift]| s.mul_add(x, scale, shift);
}

/// Each parameter has a value for each channel, or one for all. They are read before `out` is written.
pub fn batch_norm(isa: Isa, input: &View, parameters: [&View; 4], eps: f64, out: &ViewMut) -> Result {
    let [mean, variance, weight, bias] = parameters;
    let factors = Owned::new(DType::F32, Layout::row_major(&Shape::of(&[2, input.shape()[CHANNEL]])))?;
    let channels = Layout::row_major(&Shape::of(&[input.shape()[CHANNEL]]));
    let [scale, shift] = [0, channels.shape[0]].map(|offset| factors.view().restrided(offset as isize, channels));
    map(isa, &Scale { eps: eps as f32 }, [variance, weight], &scale);
    map(isa, &Shift, [mean, &scale.reading(), bias], &shift);
    let [scale, shift] = [scale, shift].map(|factor| factor.reading().along(CHANNEL, input.rank()));
    map(isa, &MulAdd, [input, &scale, &shift], out);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::{FLOATS, Sample, assert_rounded, at, for_cases, indices, pick, size};

    #[test]
    fn batch_norm_is_within_its_bound() {
        for_cases(60, |isa, rng| {
            let shape: Vec<_> = (0..rng.usize(2..5)).map(|dim| size(rng, [4, 70, 9, 9][dim])).collect();
            let (dtype, channels, mut values) = (pick(rng, &FLOATS), &shape[CHANNEL..=CHANNEL], rng.fork());
            let [mean, weight, bias] = [(); 3].map(|()| Sample::random(rng, dtype, channels));
            let variance = Sample::from_fn(rng, DType::F32, channels, |_| values.f64());
            let (input, mut out) = (Sample::random(rng, dtype, &shape), Sample::nans(rng, DType::F32, &shape));
            let parameters = [&mean, &variance, &weight, &bias].map(Sample::view);
            batch_norm(isa, &input.view(), parameters.each_ref(), 1e-5, &out.view_mut()).unwrap();
            for ((index, x), got) in indices(&shape).zip(input.values_as(dtype)).zip(out.into_values()) {
                let [mean, variance, weight, bias] = parameters.each_ref().map(|view| at(view, &[index[CHANNEL]]));
                let scale = weight / (variance + 1e-5).sqrt();
                let slack = 6.0 * 2f64.powi(-24) * ((x.abs() + mean.abs()) * scale.abs() + bias.abs());
                assert_rounded(got, (x - mean) * scale + bias, slack, DType::F32);
            }
        });
    }
}
