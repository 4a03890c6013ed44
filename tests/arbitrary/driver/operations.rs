//! Arguments for the operations other than products.
//!
//! Each call is sound for one reason: `operate` hands out pointers that are NULL or to live descriptors, and leaves
//! out any call in which a well-formed descriptor lacks its memory.

use super::Session;
use super::descriptor::{Descriptor, overlap};
use super::reference::{Expected, pointwise, statistics};
use super::scopes::Scope;
use super::world::Argument;
use autocast::ffi::*;
use std::ptr;

impl Session<'_> {
    /// What `reference` makes of the `required` inputs and the `optional` ones that are not NULL, if all are valid.
    pub fn expect<T>(
        &self,
        required: &[Argument],
        optional: &[Argument],
        reference: impl FnOnce(&Scope, &[ac_tensor]) -> Option<T>,
    ) -> Option<T> {
        let given = required.iter().chain(optional.iter().filter(|argument| argument.is_some()));
        let tensors: Vec<_> = given.map(|&argument| self.world.valid(argument)).collect::<Option<_>>()?;
        reference(&self.scopes.current(), &tensors)
    }

    /// PReLU's weight for an input of this shape.
    pub fn slope(&mut self, shape: &[i64]) -> Argument {
        let channels = [shape.get(1).copied().unwrap_or(1)];
        let shape = self.choose.among(&[&channels[..], &channels, &[1], &[]]);
        let slope = self.input(shape);
        if self.choose.one_in(4) {
            self.freeze(slope);
        }
        slope
    }

    pub fn pointwise(&mut self) {
        type Binary = unsafe extern "C" fn(*const ac_tensor, *const ac_tensor, *mut ac_tensor) -> ac_status;
        type Reference = fn(&Scope, &[ac_tensor]) -> Option<Expected>;
        let binaries: [(_, Binary, Reference); 4] = [
            ("ac_prelu", ac_prelu, |scope, t| pointwise::prelu(scope, pointwise::copy(t[0], t[0].dtype)?, t[1])),
            ("ac_add", ac_add, |scope, tensors| pointwise::binary(scope, AC_OP_ADD, tensors)),
            ("ac_mul", ac_mul, |scope, tensors| pointwise::binary(scope, AC_OP_MUL, tensors)),
            ("ac_mse_loss", ac_mse_loss, statistics::mse_loss),
        ];
        let (input, which) = (self.any_input(), self.choose.below(binaries.len()));
        let ((name, function, reference), shape) = (binaries[which], self.shape_of(input));
        let inputs = if name == "ac_prelu" {
            [input, self.slope(&shape)]
        } else {
            let mut other = self.choose.narrower(&shape);
            other.iter_mut().filter(|size| **size == 1).for_each(|size| *size = self.choose.among(&[1, 1, 1, 1, 3]));
            let other = self.input(&other);
            if self.choose.one_in(8) {
                self.freeze(other);
            }
            self.choose.among(&[[input, other], [other, input]])
        };
        // SAFETY: see the module's comment.
        self.operate(name, &inputs, &(), self.expect(&inputs, &[], reference), |t, out| unsafe {
            function(t[0], t[1], out)
        });
    }

    pub fn unary(&mut self) {
        let inputs = [self.any_input()];
        let (which, dtype, form) = (self.choose.below(5), self.choose.near32(1, 4), self.choose.near32(0, 1));
        let expected = self.expect(&inputs, &[], |scope, t| match which {
            0 => pointwise::copy(t[0], t[0].dtype),
            1 => pointwise::relu(scope, t[0]),
            2 => pointwise::gelu(scope, t[0], form),
            _ => pointwise::cast(t[0], dtype),
        });
        let name = ["ac_contiguous", "ac_relu", "ac_gelu", "ac_cast"][which.min(3)];
        // SAFETY: see the module's comment.
        self.operate(name, &inputs, &(dtype, form), expected, |t, out| unsafe {
            match which {
                0 => ac_contiguous(t[0], out),
                1 => ac_relu(t[0], out),
                2 => ac_gelu(t[0], form, out),
                _ => ac_cast(t[0], dtype, out),
            }
        });
    }

    pub fn prelu_backward(&mut self) {
        let input = self.any_input();
        let shape = self.shape_of(input);
        let inputs = [input, self.slope(&shape), self.input(&shape)];
        let results = self.expect(&inputs, &[], pointwise::prelu_backward);
        let outs = [0, 1].map(|which| {
            if self.choose.one_in(5) { None } else { self.output(results.as_ref().map(|both| &both[which]), &inputs) }
        });
        let are_one = outs[0].is_some() && outs[0] == outs[1];
        // What two outputs that overlap each other end up holding is not specified.
        let reach = |out: Argument| {
            let out = self.world.valid(out)?;
            Some((out.handle, self.world.region_around(&out.bytes()?)?.bytes.clone()))
        };
        let clash =
            reach(outs[0]).zip(reach(outs[1])).is_some_and(|(a, b)| (a.0 != 0 && a.0 == b.0) || overlap(&a.1, &b.1));
        if are_one || !clash {
            // SAFETY: see the module's comment.
            self.operate_on("ac_prelu_backward", &inputs, &(), &outs, results.filter(|_| !are_one), |t, outs| unsafe {
                ac_prelu_backward(t[2], t[0], t[1], outs[0], outs[1])
            });
        }
    }

    pub fn reserved(&mut self) -> [i64; 4] {
        [0, 0, 0, self.choose.oddly(32).into()]
    }

    /// A height and a width, which are often the same.
    pub fn pair(&mut self, low: i64, high: i64) -> [i64; 2] {
        let first = self.choose.near(low, high);
        [first, if self.choose.one_in(3) { self.choose.near(low, high) } else { first }]
    }

    pub fn max_pool2d(&mut self) {
        let (inputs, widest) = ([self.leading(&[4, 3])], self.choose.among(&[2, 3, 20]));
        let kernel = self.pair(1, widest);
        let padding = kernel.map(|taps| self.choose.among(&[0, taps / 2, taps / 2, 1]));
        let (stride, dilation, ceil_mode) = (self.pair(0, 3), self.pair(0, 2), self.choose.near(0, 1));
        let params = ac_pool2d_params { kernel, stride, padding, dilation, ceil_mode, reserved: self.reserved() };
        let params = Some(&params).filter(|_| !self.choose.one_in(64));
        let expected = self.expect(&inputs, &[], |scope, t| statistics::max_pool2d(scope, t[0], *params?));
        // SAFETY: see the module's comment.
        self.operate("ac_max_pool2d", &inputs, &params, expected, |t, out| unsafe {
            ac_max_pool2d(t[0], params.map_or(ptr::null(), ptr::from_ref), out)
        });
    }

    fn eps(&mut self) -> f64 {
        if self.choose.one_in(8) { self.choose.among(&[0.0, -1.0, f64::NAN, f64::INFINITY, 1e-60, 2.5]) } else { 1e-5 }
    }

    pub fn batch_norm(&mut self) {
        let input = self.leading(&[4, 2, 3, 5]);
        let (channels, eps) = ([self.shape_of(input).get(1).copied().unwrap_or(1)], self.eps());
        let required = [input, self.input(&channels), self.input(&channels)];
        let affine = [self.optional_input(&channels), self.optional_input(&channels)];
        let given = affine.map(|it| it.is_some());
        let expected = self.expect(&required, &affine, |scope, t| statistics::batch_norm(scope, t, given, eps));
        // SAFETY: see the module's comment.
        self.operate("ac_batch_norm", &[&required[..], &affine].concat(), &eps, expected, |t, out| unsafe {
            ac_batch_norm(t[0], t[1], t[2], t[3], t[4], eps, out)
        });
    }

    pub fn layer_norm(&mut self) {
        let (input, eps) = (self.any_input(), self.eps());
        let shape = self.shape_of(input);
        let dims = self.choose.near32(1, shape.len().max(1) as i32);
        let line = &shape[shape.len().saturating_sub(dims.max(0) as usize)..];
        let [weight, bias] = [self.optional_input(line), self.optional_input(line)];
        let given = [weight.is_some(), bias.is_some()];
        let expected = self.expect(&[input], &[weight, bias], |s, t| statistics::layer_norm(s, t, given, dims, eps));
        // SAFETY: see the module's comment.
        self.operate("ac_layer_norm", &[input, weight, bias], &(dims, eps), expected, |t, out| unsafe {
            ac_layer_norm(t[0], dims, t[1], t[2], eps, out)
        });
    }

    pub fn softmax(&mut self) {
        let input = self.any_input();
        let dim = self.choose.dim(self.shape_of(input).len());
        let expected = self.expect(&[input], &[], |scope, t| statistics::softmax(scope, t[0], dim));
        // SAFETY: see the module's comment.
        self.operate("ac_softmax", &[input], &dim, expected, |t, out| unsafe { ac_softmax(t[0], dim, out) });
    }

    pub fn mean(&mut self) {
        let (input, keepdim) = (self.any_input(), self.choose.near32(0, 1));
        let rank = self.shape_of(input).len();
        let dims: Vec<_> = (0..self.choose.among(&[1, 0, 2, 1, 2, 3, 9])).map(|_| self.choose.dim(rank)).collect();
        let expected = self.expect(&[input], &[], |scope, t| statistics::mean(scope, t[0], &dims, keepdim != 0));
        // SAFETY: see the module's comment.
        self.operate("ac_mean", &[input], &(&dims, keepdim), expected, |t, out| unsafe {
            ac_mean(t[0], dims.as_ptr(), dims.len(), keepdim, out)
        });
    }

    pub fn embedding(&mut self) {
        let weight = self.leading(&[2]);
        let last = self.shape_of(weight).first().map_or(0, |&rows| (rows - 1).clamp(0, 60_000));
        let indices: Vec<_> = (0..self.choose.below(12)).map(|_| self.choose.near(0, last)).collect();
        let expected = self.expect(&[weight], &[], |_, t| pointwise::embedding(t[0], indices.clone()));
        // SAFETY: see the module's comment.
        self.operate("ac_embedding", &[weight], &indices, expected, |t, out| unsafe {
            ac_embedding(t[0], indices.as_ptr(), indices.len(), out)
        });
    }

    pub fn cat(&mut self) {
        let mut inputs = vec![self.any_input()];
        let mut shape = self.shape_of(inputs[0]);
        let dim = self.choose.dim(shape.len());
        for _ in 0..self.choose.below(4) {
            if let Some(joined) = super::reference::dimension(dim, shape.len()).and_then(|dim| shape.get_mut(dim)) {
                *joined = self.choose.size(joined.saturating_add(3));
            }
            let is_placeholder = self.choose.one_in(12);
            inputs.push(self.input(if is_placeholder { &[0] } else { &shape }));
        }
        inputs.retain(|input| input.is_some());
        let array: Vec<_> = inputs.iter().flatten().map(|&slot| self.world.tensors[slot]).collect();
        let expected = self.expect(&inputs, &[], |scope, tensors| pointwise::cat(scope, tensors, dim));
        // SAFETY: see the module's comment.
        self.operate("ac_cat", &inputs, &dim, expected, |_, out| unsafe {
            ac_cat(array.as_ptr(), array.len(), dim, out)
        });
    }
}
