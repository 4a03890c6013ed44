//! The products of a batch: folds them into fewer where it can, and hands each one's matrices out.
#![forbid(unsafe_code)]

use super::engine::Engine;
use super::finish::{Activation, Finish};
use super::matmul::Product;
use super::pack::{Form, allocate};
use crate::error::Result;
use crate::tensor::{Axis, CopyKey, Dims, Frozen, Loop, Matrix, Nest, Packed, Stack, View, ViewMut, Write};

/// The places of the operands among a batch loop's strides. The last counts the matrices of `b`.
const A: usize = 0;
const B: usize = 1;
const BIAS: usize = 2;
const PACKED: usize = 3;

/// See [`Among::Far`].
const FAR: usize = 2 << 20;

/// The other products of a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Among {
    None,
    Near,
    /// Their distinct right operands outgrow the nearer caches. Such are the keys and values of a decoder, which its weights have
    /// driven out to memory.
    Far,
}

/// One product, and what becomes of it.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub a: Matrix<'a>,
    pub b: Matrix<'a>,
    pub finish: Finish<'a>,
    /// The number of `b` among the batch's distinct matrices.
    pub matrix: usize,
}

/// The first product, and the batch if there are more.
pub struct Items<'a> {
    pub first: Item<'a>,
    pub frozen: Option<Frozen>,
    pub batch: Option<&'a Batch<'a>>,
}

/// The loops over the batch, of which the innermost is apart, and over the rows of each product.
pub struct Batch<'a> {
    product: &'a Product<'a>,
    out: &'a ViewMut<'a>,
    outer: Nest<4>,
    inner: Loop<4>,
    rows: Loop<4>,
    /// Of the slopes.
    slope_rows: isize,
}

/// The products along a batch's innermost loop. Their places are checked once for them all.
struct Line<'a> {
    /// The number of the first in the batch, and of its matrix of `b`.
    first: usize,
    matrix: isize,
    operands: [Stack<'a>; 2],
    bias: Option<Stack<'a>>,
    activation: Option<Activation<Matrix<'a>>>,
    out: Stack<'a, Write>,
}

/// Finds the products of a batch, and is quickest if they are asked for in order.
pub struct Cursor<'a> {
    batch: &'a Batch<'a>,
    line: Line<'a>,
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn new(product: &'a Product<'a>, out: &'a ViewMut<'a>) -> Self {
        let Product { a, b, bias, activation, .. } = product;
        let last = out.rank() - 2;
        let stride = |view: &View, dim: usize| view.axis(dim).stride;
        let along = |dim: usize, b: isize, packed: isize| Loop {
            size: out.shape()[dim],
            lead: out.axis(dim).stride,
            others: [stride(a, dim), b, bias.map_or(0, |bias| stride(bias, dim)), packed],
        };
        let slope_rows = activation.as_ref().map_or(0, |activation| stride(activation.slope, last));
        let (outer, inner) = (Nest::default(), Loop::default());
        let mut batch = Self { product, out, outer, inner, rows: along(last, 0, 0), slope_rows };
        if last == 0 {
            return batch;
        }
        let mut matrices = 1;
        batch.outer = Nest::of((0..last).rev().map(|dim| {
            let packed = if stride(b, dim) == 0 { 0 } else { matrices };
            matrices *= if packed == 0 { 1 } else { b.shape()[dim] as isize };
            along(dim, stride(b, dim), packed)
        }));
        // Products with the same right operand are more rows of one product, if the strides agree.
        while let Some(inner) = batch.outer.loops.last().filter(|inner| inner.others[B] == 0 && slope_rows == 0) {
            let [rows] = *Nest::of([*inner, batch.rows].into_iter()).loops else { break };
            batch.rows = rows;
            batch.outer.pop();
        }
        batch.inner = batch.outer.pop();
        batch
    }

    #[inline(always)]
    pub fn items(&'a self) -> Items<'a> {
        Items { first: self.at(0), frozen: self.product.b.frozen(), batch: Some(self).filter(|_| self.inner.size > 1) }
    }

    #[inline(always)]
    pub fn at(&self, step: usize) -> Item<'a> {
        self.line(if step == 0 { 0 } else { step / self.inner.size }).at(step, &self.inner)
    }

    #[inline(always)]
    pub fn cursor(&'a self) -> Cursor<'a> {
        Cursor { batch: self, line: self.line(0) }
    }

    /// Bytes in the distinct matrices of `b`.
    #[inline(never)]
    fn right_bytes(&self) -> usize {
        let b = self.product.b;
        let moving = (0..b.rank()).map(|dim| b.axis(dim)).filter(|axis| axis.stride != 0);
        moving.fold(b.dtype().size(), |bytes, axis| bytes.saturating_mul(axis.size))
    }

    #[inline(never)]
    fn line(&self, index: usize) -> Line<'a> {
        let (Product { a, b, bias, activation, .. }, Self { inner, rows, .. }) = (self.product, self);
        let ((lead, offsets), last) = (self.outer.offsets(index), self.out.rank() - 1);
        let cols = |view: &View| Axis::new(self.out.shape()[last], view.axis(last).stride);
        Line {
            first: index * inner.size,
            matrix: offsets[PACKED],
            operands: [
                a.stack(offsets[A], [inner.axis(A), rows.axis(A), a.axis(last)]),
                b.stack(offsets[B], [inner.axis(B), b.axis(last - 1), b.axis(last)]),
            ],
            bias: bias.map(|bias| bias.stack(offsets[BIAS], [inner.axis(BIAS), rows.axis(BIAS), cols(bias)])),
            activation: activation
                .map(|it| it.map(|slope| slope.matrix(0, Axis::new(rows.size, self.slope_rows), cols(slope)))),
            out: self.out.stack(lead, [inner.lead_axis(), rows.lead_axis(), self.out.axis(last)]),
        }
    }
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn at(&mut self, step: usize) -> Item<'a> {
        let inner = &self.batch.inner;
        if step.wrapping_sub(self.line.first) >= inner.size {
            self.line = self.batch.line(step / inner.size);
        }
        self.line.at(step, inner)
    }
}

impl<'a> Line<'a> {
    #[inline(always)]
    fn at(&self, step: usize, inner: &Loop<4>) -> Item<'a> {
        let (Self { operands: [a, b], bias, activation, out, matrix, .. }, index) = (self, step - self.first);
        let bias = bias.as_ref().map(|bias| bias.get(index));
        let finish = Finish { carry: None, bias, activation: *activation, out: out.get(index) };
        let matrix = (matrix + index as isize * inner.others[PACKED]) as usize;
        Item { a: a.get(index), b: b.get(index), finish, matrix }
    }
}

impl<'a> Items<'a> {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.batch.map_or(1, |batch| batch.outer.steps() * batch.inner.size)
    }

    #[inline(always)]
    pub fn among(&self) -> Among {
        self.batch.map_or(Among::None, |batch| if batch.right_bytes() > FAR { Among::Far } else { Among::Near })
    }

    /// [`Items::copy`] in `form`.
    #[inline(always)]
    pub fn packed_copy(&self, engine: &Engine, form: &Form) -> Result<Packed> {
        self.copy(form.recipe(engine, 0), form.checked_bytes(engine), &|b, to| form.pack(engine, b, 0, to))
    }

    /// Every distinct matrix of a frozen `b`, from the last dimension of the batch to the first. Each is packed into so
    /// many `bytes`, unless they are too many to count.
    #[inline(always)]
    pub fn copy(&self, recipe: [usize; 4], bytes: Option<usize>, pack: &dyn Fn(&Matrix, &mut [u8])) -> Result<Packed> {
        let frozen = self.frozen.expect("only a frozen operand is packed ahead");
        let moving = |b: &View<'_>| {
            (0..b.rank() - 2).map(|dim| b.axis(dim)).filter(|axis| axis.stride != 0).collect::<Dims<_>>()
        };
        let b = self.batch.map(|batch| batch.product.b).filter(|b| !moving(b).is_empty());
        let key = b.map_or_else(|| CopyKey::of_matrix(&self.first.b, recipe), |b| CopyKey::new(b, recipe));
        frozen.copy(&key, || {
            let axes = b.map(moving).unwrap_or_default();
            let batch = Nest::<0> {
                loops: axes.iter().map(|axis| Loop { size: axis.size, lead: axis.stride, others: [] }).collect(),
            };
            // A recycled block may be longer than was asked for.
            let (mut block, bytes) = (allocate(bytes, batch.steps())?, bytes.unwrap_or(0));
            for step in 0..batch.steps() {
                let at = |b: &View<'a>| b.matrix(batch.offsets(step).0, b.axis(b.rank() - 2), b.axis(b.rank() - 1));
                pack(&b.map_or(self.first.b, at), &mut block.bytes_mut()[step * bytes..][..bytes]);
            }
            Ok(block)
        })
    }
}
