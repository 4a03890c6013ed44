//! Arguments for matmul, linear and conv2d. The calls are sound for the reason given in `operations`.

use super::Session;
use super::reference::{Expected, pointwise, products};
use super::world::{Argument, Role};
use autocast::ffi::*;
use std::ptr;

impl Session<'_> {
    /// A weight that is often frozen, and often one that may have packed copies already.
    fn weight(&mut self, ranks: &[usize], shape: impl FnOnce(&mut Self, usize) -> Vec<i64>) -> Argument {
        let is_frozen = |it: &ac_tensor| self.world.role(it.handle) == Some(Role::Frozen);
        let known = self.world.tensors.iter().rposition(|it| is_frozen(it) && ranks.contains(&(it.ndim as usize)));
        if known.is_some() && self.choose.one_in(2) {
            return known;
        }
        let rank = self.choose.among(ranks);
        let shape = shape(self, rank);
        let weight = if self.choose.oddly(8) { self.any_input() } else { self.input(&shape) };
        if self.choose.one_in(2) {
            self.freeze(weight);
        }
        weight
    }

    fn matrices(&mut self, rank: usize) -> Vec<i64> {
        let room = self.room();
        [self.choose.shape(rank.saturating_sub(2), 6), self.choose.shape(rank.min(2), room)].concat()
    }

    /// The sizes of an input, all but the `depth` that is summed over.
    fn rows(&mut self, ranks: &[usize], depth: i64) -> Vec<i64> {
        let (rank, room) = (self.choose.among(ranks), self.room());
        self.choose.shape(rank, (room / depth.max(1)).clamp(4, 400))
    }

    pub fn matmul(&mut self) {
        let b = self.weight(&[2, 2, 3, 4, 1], Self::matrices);
        let shape = self.shape_of(b);
        let (batch, matrix) = shape.split_at(shape.len().saturating_sub(2));
        let depth = matrix.first().copied().unwrap_or(1);
        let rows = self.rows(if batch.is_empty() { &[1, 1, 2, 0] } else { &[1] }, depth);
        let shape = [self.choose.narrower(batch), rows, vec![depth]].concat();
        let inputs = [self.layer_input(&shape), b];
        let expected = self.expect(&inputs, &[], products::matmul);
        // SAFETY: see the module's comment.
        self.operate("ac_matmul", &inputs, &(), expected, |t, out| unsafe { ac_matmul(t[0], t[1], out) });
    }

    /// Half the time a slope, as the one element of the vector, with the result after that PReLU.
    fn fuse(&mut self, layer: Option<Expected>) -> (Vec<Argument>, Option<Expected>) {
        if !self.choose.one_in(2) {
            return (vec![], layer);
        }
        let slope = self.slope(layer.as_ref().map_or(&[], |layer| &layer.shape));
        (vec![slope], self.expect(&[slope], &[], |scope, t| pointwise::prelu(scope, layer?, t[0])))
    }

    pub fn linear(&mut self) {
        let weight = self.weight(&[2, 2, 2, 2, 1], Self::matrices);
        let mut features = self.shape_of(weight);
        let depth = features.pop().unwrap_or(1);
        let rows = self.rows(&[1, 1, 2, 3, 0], depth);
        let input = self.layer_input(&[&rows[..], &[depth]].concat());
        let bias = if self.choose.one_in(4) { self.choose.narrower(&[rows, features].concat()) } else { features };
        let bias = self.optional_input(&bias);
        let (slope, expected) = self.fuse(self.expect(&[input, weight], &[bias], products::linear));
        let name = ["ac_linear", "ac_linear_prelu"][slope.len()];
        // SAFETY: see the module's comment.
        self.operate(name, &[vec![input, weight, bias], slope].concat(), &(), expected, |t, out| unsafe {
            match t.get(3) {
                None => ac_linear(t[0], t[1], t[2], out),
                Some(&slope) => ac_linear_prelu(t[0], t[1], t[2], slope, out),
            }
        });
    }

    pub fn conv2d(&mut self) {
        let (mut groups, is_depthwise) = (self.choose.among(&[1, 1, 2, 3]), self.choose.one_in(4));
        let weight = self.weight(&[4], |session, _| {
            let (room, widest) = (session.room(), session.choose.among(&[3, 3, 1, 7]));
            let (mut sizes, taps) = (session.choose.shape(2, room / 12), session.pair(1, widest));
            if is_depthwise {
                (groups, sizes) = (sizes[0].min(150), vec![session.choose.among(&[1, 1, 2]), 1]);
            }
            vec![sizes[0].saturating_mul(groups), sizes[1], taps[0].saturating_abs(), taps[1].saturating_abs()]
        });
        let mut sizes = self.shape_of(weight);
        sizes.resize(4, 1);
        let mut params = ac_conv2d_params { groups, reserved: self.reserved(), ..Default::default() };
        for (pair, most) in [
            (&mut params.stride, 3),
            (&mut params.padding, 3),
            (&mut params.extra_padding, 1),
            (&mut params.dilation, 3),
        ] {
            *pair = if self.choose.one_in(2) { self.pair(0, most) } else { *pair };
        }
        if self.choose.oddly(8) {
            params.groups = self.choose.near(0, 4);
        }
        let (channels, batch) =
            (sizes[1].saturating_mul(groups), self.choose.among(&[&[1][..], &[2], &[], &[3], &[1], &[0]]));
        let room = self.room() / channels.max(1);
        let image = self.choose.shape(2, room.clamp(4, 2000));
        let image =
            [0, 1].map(|dim| image[dim].saturating_add(self.choose.among(&[1, 1, 2, 0]) * sizes[2 + dim].min(9)));
        let (input, bias) =
            (self.layer_input(&[batch, &[channels], &image].concat()), self.optional_input(&sizes[..1]));
        let params = Some(&params).filter(|_| !self.choose.one_in(16));
        let layer = self.expect(&[input, weight], &[bias], |scope, tensors| {
            products::conv2d(scope, tensors, params.copied().unwrap_or_default())
        });
        let ((slope, expected), pointer) = (self.fuse(layer), params.map_or(ptr::null(), ptr::from_ref));
        let name = ["ac_conv2d", "ac_conv2d_prelu"][slope.len()];
        // SAFETY: see the module's comment.
        self.operate(name, &[vec![input, weight, bias], slope].concat(), &params, expected, |t, out| unsafe {
            match t.get(3) {
                None => ac_conv2d(t[0], t[1], t[2], pointer, out),
                Some(&slope) => ac_conv2d_prelu(t[0], t[1], t[2], pointer, slope, out),
            }
        });
    }
}
