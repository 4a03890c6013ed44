//! The operations as the header defines them, one element at a time, in f64. `None` stands for a refusal.

pub mod pointwise;
pub mod products;
pub mod statistics;

use super::descriptor::{Descriptor, Index};
use super::numbers::{Bounds, decode, round};
use super::scopes::Scope;
use super::world::World;
use autocast::ffi::*;

type Element = dyn Fn(&World, &[i64]) -> Bounds;

pub struct Expected {
    pub dtype: ac_dtype,
    pub shape: Vec<i64>,
    /// How many input elements go into one of the result.
    pub terms: i64,
    /// Whether an f32 output may skip the last rounding.
    pub may_stay_f32: bool,
    /// The element at an index, before the last rounding.
    pub element: Box<Element>,
}

impl Expected {
    fn new(
        dtype: ac_dtype,
        shape: &[i64],
        terms: i64,
        element: impl Fn(&World, &[i64]) -> Bounds + 'static,
    ) -> Option<Self> {
        Some(Self { dtype, shape: shape.to_vec(), terms, may_stay_f32: dtype != AC_F64, element: Box::new(element) })
    }
}

/// A valid input, with its dtype after the policy's cast.
#[derive(Clone, Copy)]
pub struct Input {
    tensor: ac_tensor,
    dtype: ac_dtype,
}

impl Input {
    fn shape(&self) -> &[i64] {
        self.tensor.sizes()
    }

    fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The element at `index` of a shape that this input broadcasts to.
    fn at(&self, world: &World, index: &[i64]) -> f64 {
        let mut own = Index::default();
        for (dim, &at) in (0..self.rank()).rev().zip(index.iter().rev()) {
            own[dim] = if self.tensor.shape[dim] == 1 { 0 } else { at };
        }
        let bits = world.load(self.tensor.address(&own), self.tensor.element_size());
        round(decode(bits, self.tensor.dtype), self.dtype)
    }
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

fn widest(dtypes: impl IntoIterator<Item = ac_dtype>) -> ac_dtype {
    dtypes.into_iter().reduce(|a, b| if a == b { a } else { AC_F32 }).unwrap()
}

/// What the policy for `op` makes of inputs of these dtypes.
fn cast_dtypes(scope: &Scope, op: ac_op, dtypes: Vec<ac_dtype>) -> Option<Vec<ac_dtype>> {
    require(!dtypes.is_empty() && !dtypes.contains(&AC_F64))?;
    let all = match scope.table[op as usize] {
        _ if scope.dtype == AC_DTYPE_NONE => return Some(dtypes),
        AC_POLICY_LOWER_PRECISION => scope.dtype,
        AC_POLICY_FP32 => AC_F32,
        AC_POLICY_PROMOTE => widest(dtypes.iter().copied()),
        AC_POLICY_FOLLOW_INPUT => dtypes[0],
        _ => return Some(dtypes),
    };
    Some(vec![all; dtypes.len()])
}

fn autocast(scope: &Scope, op: ac_op, tensors: &[ac_tensor]) -> Option<Vec<Input>> {
    let dtypes = cast_dtypes(scope, op, tensors.iter().map(|tensor| tensor.dtype).collect())?;
    Some(tensors.iter().zip(dtypes).map(|(&tensor, dtype)| Input { tensor, dtype }).collect())
}

/// As [`autocast`], for an operation whose inputs must then have one dtype.
fn of_one_dtype(scope: &Scope, op: ac_op, tensors: &[ac_tensor]) -> Option<Vec<Input>> {
    autocast(scope, op, tensors).filter(|inputs| inputs.iter().all(|input| input.dtype == inputs[0].dtype))
}

fn broadcast(a: &[i64], b: &[i64]) -> Option<Vec<i64>> {
    let size = |shape: &[i64], from_end: usize| shape.len().checked_sub(from_end).map_or(1, |dim| shape[dim]);
    let common = |from_end| match (size(a, from_end), size(b, from_end)) {
        (1, other) | (other, 1) => Some(other),
        (a, b) => (a == b).then_some(a),
    };
    (1..=a.len().max(b.len())).rev().map(common).collect()
}

/// The dimension that `dim` names. A scalar counts as having one.
pub fn dimension(dim: i32, rank: usize) -> Option<usize> {
    let count = rank.max(1) as i32;
    (-count..count).contains(&dim).then(|| dim.rem_euclid(count) as usize)
}

/// The dimensions that `dims` name, if none is named twice.
pub fn dimensions(dims: &[i32], rank: usize) -> Option<Vec<usize>> {
    let found: Vec<_> = dims.iter().map(|&dim| dimension(dim, rank)).collect::<Option<_>>()?;
    (1..found.len()).all(|at| !found[..at].contains(&found[at])).then_some(found)
}

/// Calls `visit` with every index of `shape` that equals `index` outside `dims`.
fn for_each_along(shape: &[i64], dims: &[usize], index: &mut [i64], visit: &mut dyn FnMut(&[i64])) {
    let Some((&dim, inner)) = dims.split_first() else { return visit(index) };
    if dims.iter().all(|&dim| shape[dim] > 0) {
        for at in 0..shape[dim] {
            index[dim] = at;
            for_each_along(shape, inner, index, visit);
        }
    }
}

/// How many indices [`for_each_along`] visits.
fn count_along(shape: &[i64], dims: &[usize]) -> i64 {
    dims.iter().fold(1, |count: i64, &dim| count.saturating_mul(shape[dim]))
}
