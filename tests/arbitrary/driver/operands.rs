//! Arbitrary descriptors: mostly what an operation needs, in any layout, and now and then anything else.

use super::Session;
use super::descriptor::{Descriptor, describe, elements};
use super::numbers::{encode, size_of_dtype};
use super::reference::{Expected, pointwise};
use super::world::{Argument, Role};
use autocast::ffi::*;

/// The most elements that a new buffer spans. A longer tensor repeats its values.
const MAX_SPAN: i64 = 1 << 17;
const SPECIAL: [f64; 10] = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, 1e-40, -6e-8, 65504.0, 3e38, -200.0];

impl Session<'_> {
    /// How many elements the next call's tensors should have at most: now and then, enough for threads.
    pub fn room(&mut self) -> i64 {
        self.choose.among(&[60, 300, 300, 2000, 2000, 2000, 10_000, 60_000])
    }

    pub fn dtype(&mut self) -> ac_dtype {
        if self.choose.one_in(12) { self.choose.among(&[AC_F32, AC_BF16, AC_F16, AC_F32, AC_F64]) } else { self.usual }
    }

    /// The sizes, as far as the descriptor has any, made fit to derive other shapes from.
    pub fn shape_of(&self, argument: Argument) -> Vec<i64> {
        argument.map_or(vec![], |index| self.world.tensors[index].sizes().iter().map(|&size| size.max(0)).collect())
    }

    /// A descriptor from an earlier step, most often a recent one.
    pub fn earlier(&mut self) -> Argument {
        let count = self.world.tensors.len();
        let reach = self.choose.among(&[1, 4, count]).min(count);
        (reach > 0).then(|| count - 1 - self.choose.below(reach))
    }

    /// The latest descriptor of a live result that is `suitable`.
    fn latest_result(&self, suitable: impl Fn(&ac_tensor) -> bool) -> Argument {
        self.world.tensors.iter().rposition(|it| self.world.role(it.handle) == Some(Role::Result) && suitable(it))
    }

    /// A product's input, which now and then is made a result first, as the layer before would have left it.
    pub fn layer_input(&mut self, shape: &[i64]) -> Argument {
        let input = self.input(shape);
        let Some(tensor) = self.world.valid(input).filter(|_| self.choose.one_in(4)) else { return input };
        let (out, copy) = (self.world.add(ac_tensor::default()), pointwise::cast(tensor, tensor.dtype));
        // SAFETY: as in `operations`.
        self.operate_on("ac_cast", &[input], &(), &[out], copy.map(|it| vec![it]), |t, outs| unsafe {
            ac_cast(t[0], tensor.dtype, outs[0])
        });
        out
    }

    /// An operand that the others are made to fit. It is mostly of one of the `ranks`.
    pub fn leading(&mut self, ranks: &[usize]) -> Argument {
        if self.choose.oddly(3) && !self.world.tensors.is_empty() {
            return self.earlier();
        }
        let result = self.latest_result(|it| ranks.contains(&it.sizes().len()));
        if result.is_some() && self.choose.one_in(4) {
            return result;
        }
        let rank = if self.choose.oddly(8) { self.choose.below(AC_MAX_DIMS + 1) } else { self.choose.among(ranks) };
        let room = self.room();
        let shape = self.choose.shape(rank, room);
        self.input(&shape)
    }

    pub fn any_input(&mut self) -> Argument {
        self.leading(&[2, 1, 3, 4, 4, 0, 5])
    }

    /// An input that mostly has this shape.
    pub fn input(&mut self, shape: &[i64]) -> Argument {
        let dtype = self.dtype();
        self.operand(shape, dtype, true)
    }

    pub fn optional_input(&mut self, shape: &[i64]) -> Argument {
        if self.choose.one_in(3) { None } else { self.input(shape) }
    }

    /// An output for the result that is expected, if one is, of a call with these inputs.
    pub fn output(&mut self, expected: Option<&Expected>, inputs: &[Argument]) -> Argument {
        let (shape, dtype) = expected.map_or((vec![2], self.usual), |it| (it.shape.clone(), it.dtype));
        if self.choose.oddly(8) {
            return if self.choose.one_in(2) { self.earlier() } else { self.damaged(ac_tensor::default()) };
        }
        let can_be_out = |&input: &Argument| {
            let is_result = |it: &ac_tensor| self.world.role(it.handle) == Some(Role::Result);
            self.world.valid(input).is_some_and(|it| is_result(&it) || (it.sizes() == shape && it.dtype == dtype))
        };
        let (in_place, result): (Vec<_>, _) =
            (inputs.iter().copied().filter(can_be_out).collect(), self.latest_result(|_| true));
        match self.choose.below(16) {
            3..7 if !in_place.is_empty() => self.choose.among(&in_place),
            5..9 if result.is_some() => result,
            0..9 => self.world.add(ac_tensor::default()),
            9 if !inputs.is_empty() => self.choose.among(inputs),
            10 => self.operand(&shape, AC_F32, false),
            _ => self.operand(&shape, dtype, false),
        }
    }

    fn operand(&mut self, shape: &[i64], dtype: ac_dtype, is_input: bool) -> Argument {
        let shape = &shape[..shape.len().min(AC_MAX_DIMS)];
        let kind = if self.choose.oddly(12) { 120 + self.choose.below(8) } else { self.choose.below(120) };
        let alike = |tensor: &ac_tensor| tensor.sizes() == shape && tensor.dtype == dtype;
        match (kind, self.world.tensors.iter().rposition(alike)) {
            (127, _) => None,
            (126, _) => self.earlier(),
            (100..120, Some(index)) => Some(index),
            _ => {
                let tensor = self.new_tensor(shape, dtype, is_input);
                if kind >= 120 { self.damaged(tensor) } else { self.world.add(tensor) }
            }
        }
    }

    /// Dense strides in any order, with gaps, reversals and, for an input, repeats.
    fn strides(&mut self, shape: &[i64], may_repeat: bool) -> Vec<i64> {
        let (mut strides, mut span, is_odd) = (vec![0; shape.len()], 1i64, self.choose.oddly(2));
        for dim in self.choose.order(shape.len()) {
            let stride = match if is_odd { self.choose.below(8) } else { 0 } {
                3 => span + 1 + self.choose.below(4) as i64,
                4 => span * 2,
                5 => -span,
                6 if may_repeat => 0,
                7 if shape[dim] <= 1 => self.choose.extreme(),
                _ => span,
            };
            let longer = stride.saturating_abs().saturating_mul((shape[dim] - 1).max(0)).saturating_add(span);
            if longer <= MAX_SPAN {
                (strides[dim], span) = (stride, longer);
            }
        }
        strides
    }

    /// A tensor at any alignment in a buffer of its own, or else on top of memory that is in use.
    pub fn new_tensor(&mut self, shape: &[i64], dtype: ac_dtype, is_input: bool) -> ac_tensor {
        const ANYWHERE: usize = 1 << 40;
        let strides = self.strides(shape, is_input);
        let bytes = describe(ANYWHERE, dtype, shape, Some(&strides)).bytes().unwrap_or(ANYWHERE..ANYWHERE + 8);
        let starting_at = |start: usize| describe(start + ANYWHERE - bytes.start, dtype, shape, Some(&strides));
        if bytes.is_empty() {
            return describe(self.choose.among(&[0, 1, ANYWHERE]), dtype, shape, Some(&strides));
        }
        if self.choose.oddly(if is_input { 12 } else { 2 })
            && let Some(host) = self.world.regions.iter().rfind(|region| region.bytes.len() >= bytes.len())
        {
            let slack = (host.bytes.len() - bytes.len()).min(self.choose.among(&[0, 8, 60_000]));
            return starting_at(host.bytes.start + (self.choose.below(slack + 1) & self.choose.among(&[!3, !3, !0])));
        }
        let [before, after] = if self.choose.oddly(2) {
            self.choose.among(&[[1, 0], [6, 64], [0, 1]])
        } else {
            self.choose.among(&[[0, 0], [0, 0], [64, 64]])
        };
        let fence = self.choose.among(&[None, Some(true), Some(true), Some(false)]);
        let tensor = starting_at(self.world.allocate(before + bytes.len() + after, fence) + before);
        if is_input && tensor.bytes().is_some() {
            self.fill(&tensor);
        }
        tensor
    }

    pub fn fill(&mut self, tensor: &ac_tensor) {
        let (kind, mut random) = (self.choose.below(16), fastrand::Rng::with_seed(self.choose.below(256) as u64));
        let (size, count) = (tensor.element_size(), elements(tensor.sizes()).clamp(1, MAX_SPAN) as usize);
        for address in tensor.addresses() {
            let bits = match kind {
                15 => random.u64(..),
                14 if random.usize(..count) < 3 => encode(SPECIAL[random.usize(..SPECIAL.len())], tensor.dtype),
                11..14 => encode(random.f64() * 4.0, tensor.dtype),
                _ => encode(random.f64() * 4.0 - 2.0, tensor.dtype),
            };
            self.world.store(address, size, bits);
        }
    }

    /// The descriptor with one field changed. It may still be valid.
    pub fn damaged(&mut self, mut tensor: ac_tensor) -> Argument {
        let dim = self.choose.below(tensor.sizes().len().max(1));
        let step = if self.choose.one_in(2) { self.choose.extreme() } else { self.choose.among(&[-1, 1, -2, 4]) };
        match self.choose.below(12) {
            0 => tensor.shape[dim] = tensor.shape[dim].wrapping_add(step),
            1 => tensor.strides[dim] = tensor.strides[dim].wrapping_add(step),
            2 => (tensor.shape[dim], tensor.strides[dim]) = (step, 0),
            3 => tensor.strides[dim] = self.choose.near(-2, 2),
            4 => tensor.strides = Default::default(),
            5 => tensor.ndim = tensor.ndim.wrapping_add(step as i32),
            6 => tensor.dtype = self.choose.near32(0, 5),
            7 => tensor.flags ^= step as u64,
            8 => tensor.handle = self.earlier().map_or(0, |index| self.world.tensors[index].handle),
            9 => tensor.handle = self.choose.among(&[0, tensor.handle ^ step as u64]),
            10 => tensor.data = std::ptr::without_provenance_mut(self.choose.among(&[0, 1, usize::MAX - 3])),
            _ => {
                let size = size_of_dtype(tensor.dtype).unwrap_or(1);
                tensor.data = tensor.data.wrapping_byte_offset((step as isize).wrapping_mul(size as isize));
            }
        }
        self.world.add(tensor)
    }
}
