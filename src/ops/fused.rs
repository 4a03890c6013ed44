//! What linear and conv2d share: their policy, and a PReLU on their result.

use super::call::{Cast, same_dtype};
use super::output::Reads;
use super::prelu::{check_weight, spread};
use super::{Call, Output};
use crate::autocast::{Op, scope};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernels::prelu::prelu;
use crate::kernels::product::{Activation, is_faster_apart};
use crate::simd::Isa;
use crate::tensor::{CHANNEL, Layout, Owned, View, ViewMut};

/// The tensors of a layer with a weight.
pub struct Layer<'a> {
    pub input: &'a View<'a>,
    pub weight: &'a View<'a>,
    pub bias: Option<&'a View<'a>>,
    /// Of a PReLU that follows.
    pub slope: Option<&'a View<'a>>,
}

/// A kernel that takes the slopes as a view of at most one dimension, and returns the name of the way that it took.
pub type Kernel<'a> = &'a dyn Fn(Isa, Option<Activation<&View>>, &ViewMut) -> Result<&'static str>;

impl Layer<'_> {
    /// The dtype that the layer itself computes in, and the one that its result has after the PReLU.
    pub fn dtypes(&self, call: &mut Call, op: Op) -> Result<[DType; 2]> {
        let inputs = [("input", self.input), ("weight", self.weight), ("bias", self.bias.unwrap_or(self.weight))];
        let dtype = call.one_dtype(op, &inputs[..2 + usize::from(self.bias.is_some())])?;
        let Some(slope) = self.slope else { return Ok([dtype; 2]) };
        // This refuses and logs the slope. Its verdict lacks the result that PReLU gets as its input.
        call.autocast(Op::Prelu, &[("slope", slope)])?;
        let cast = scope::cast(Op::Prelu, dtype, dtype.widest(slope.dtype()));
        Ok([
            dtype,
            same_dtype(Op::Prelu, Cast(cast), [("the layer's result", dtype), ("slope", slope.dtype())].into_iter())?,
        ])
    }

    /// Has `kernel` write the result. `features` is the dimension that the kernel runs the slopes along.
    #[inline(never)]
    pub fn write(
        &self,
        call: &mut Call,
        roundings: [DType; 2],
        (layout, features): (&Layout, Option<usize>),
        out: &mut Output,
        kernel: Kernel,
    ) -> Result {
        let [dtype, result] = roundings;
        let inputs = [self.input, self.weight, self.bias.unwrap_or(self.input), self.slope.unwrap_or(self.input)];
        if let Some(slope) = self.slope {
            check_weight(&layout.shape, "slope", slope)?;
        }
        let mut way = "none";
        out.write(call, result, layout, Reads::Anywhere(&inputs), |isa, out| {
            let slope = self.slope.map(|slope| slope.cast(result));
            // PReLU's channel is always dimension 1. Where the features are not there, it is a pass of its own.
            let in_place = roundings == [out.dtype(); 2];
            let is_apart = |slope: &&View| {
                (slope.shape().elements() > 1 && features != Some(CHANNEL)) || (in_place && is_faster_apart(isa, out))
            };
            let apart = slope.as_ref().filter(is_apart);
            let plain = apart.filter(|_| !in_place).map(|_| Owned::new(dtype, *layout)).transpose()?;
            let (plain, fused) = (plain.as_ref().map_or(out, Owned::view), slope.as_ref().filter(|_| apart.is_none()));
            way = kernel(isa, fused.map(|slope| Activation { slope, roundings }), plain)?;
            if let Some(slope) = apart {
                prelu(isa, [&plain.reading().cast(result), &spread(*slope, out.rank())], out);
            }
            Ok(())
        })?;
        call.note(format_args!("path={way}"));
        Ok(())
    }
}
