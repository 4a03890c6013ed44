//! The products of a batch: folds them into fewer where it can, and hands each one's matrices out.
#![forbid(unsafe_code)]

mod copies;

use super::finish::{Activation, Finish};
use super::matmul::Product;
use crate::tensor::{Axis, Frozen, Loop, Matrix, Nest, Stack, StackMut, View, ViewMut};
use std::ops::Range;

/// The places of the operands among a batch loop's strides. The last counts the matrices of `b`.
const A: usize = 0;
const B: usize = 1;
const BIAS: usize = 2;
const PACKED: usize = 3;

/// See [`Among::Far`].
pub const FAR: usize = 2 << 20;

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
#[derive(Clone, Copy)]
pub struct Items<'a> {
    pub first: Item<'a>,
    pub frozen: Option<Frozen>,
    pub batch: Option<Batch<'a>>,
    pub among: Among,
}

/// The loops over the batch, of which the innermost is apart, and over the rows of each product.
struct Loops<'a> {
    product: &'a Product<'a>,
    out: &'a ViewMut<'a>,
    outer: Nest<4>,
    inner: Loop<4>,
    rows: Loop<4>,
    /// Of the slopes.
    slope_rows: isize,
}

/// The products along a batch's innermost loop. Their places are checked once for them all.
pub struct Line<'a> {
    pub a: Stack<'a>,
    pub b: Stack<'a>,
    pub bias: Option<Stack<'a>>,
    activation: Option<Activation<Matrix<'a>>>,
    pub out: StackMut<'a>,
    /// The first product's [`Item::matrix`], and how much each next one adds to it.
    matrices: [usize; 2],
}

/// Several products, in one line or more.
#[derive(Clone, Copy)]
pub struct Batch<'a> {
    /// Gives each of so many lines.
    line: &'a dyn Fn(usize) -> Line<'a>,
    count: usize,
    /// Unless it has a route, which has no use for them.
    loops: Option<&'a Loops<'a>>,
    pub first: &'a Line<'a>,
}

/// So many lines that are evenly spaced.
#[derive(Clone, Copy)]
pub struct Spacing {
    pub lines: usize,
    /// From each to the next, in both operands and in the output.
    pub bytes: [isize; 3],
    /// How much each line adds to [`Item::matrix`], and each of its products.
    pub matrices: [usize; 2],
}

/// Gives `work` the products that write `out`. They stay in this frame, as moving them would take as long as making them.
#[inline(never)]
pub fn with_items<R>(product: &Product, out: &ViewMut, work: &dyn Fn(&Items) -> R) -> R {
    let (inner, outer) = (Loop::default(), Nest::default());
    let mut loops = Loops { product, out, outer, inner, rows: inner, slope_rows: 0 };
    loops.arrange();
    let (first, line) = (&loops.line(0), &|index| loops.line(index));
    let batch = (first.len() > 1).then(|| Batch { line, count: loops.outer.steps(), loops: Some(&loops), first });
    let among = batch.map_or(Among::None, |_| among_several(product.b));
    work(&Items { first: first.at(0), frozen: product.b.frozen(), batch, among })
}

#[inline(never)]
fn among_several(b: &View) -> Among {
    let moving = b.layout().axes().filter(|axis| axis.stride != 0);
    let bytes = moving.fold(b.dtype().size(), |bytes, axis| bytes.saturating_mul(axis.size));
    if bytes > FAR { Among::Far } else { Among::Near }
}

impl<'a> Loops<'a> {
    #[inline(always)]
    fn arrange(&mut self) {
        let (Product { a, b, bias, activation, .. }, out) = (self.product, self.out);
        let last = out.rank() - 2;
        let stride = |view: &View, dim: usize| view.axis(dim).stride;
        let along = |dim: usize, b: isize, packed: isize| Loop {
            size: out.shape()[dim],
            lead: out.axis(dim).stride,
            others: [stride(a, dim), b, bias.map_or(0, |bias| stride(bias, dim)), packed],
        };
        self.slope_rows = activation.as_ref().map_or(0, |activation| stride(activation.slope, last));
        self.rows = along(last, 0, 0);
        let mut matrices = 1;
        self.outer.extend((0..last).rev().filter(|&dim| out.axis(dim).size > 1).map(|dim| {
            let packed = if stride(b, dim) == 0 { 0 } else { matrices };
            matrices *= if packed == 0 { 1 } else { b.shape()[dim] as isize };
            along(dim, stride(b, dim), packed)
        }));
        // Products with the same right operand are more rows of one product, if the strides agree.
        while let Some(inner) = self.outer.loops.last().filter(|inner| inner.others[B] == 0 && self.slope_rows == 0)
            && let Some(rows) = inner.merged(&self.rows)
        {
            self.rows = rows;
            self.outer.pop();
        }
        self.inner = self.outer.pop();
    }

    #[inline(never)]
    fn line(&self, index: usize) -> Line<'a> {
        let (Product { a, b, bias, activation, .. }, Self { inner, rows, .. }) = (self.product, self);
        let ((lead, offsets), last) = (self.outer.offsets(index), self.out.rank() - 1);
        let cols = |view: &View| Axis::new(self.out.shape()[last], view.axis(last).stride);
        Line {
            a: a.stack(offsets[A], [inner.axis(A), rows.axis(A), a.axis(last)]),
            b: b.stack(offsets[B], [inner.axis(B), b.axis(last - 1), b.axis(last)]),
            bias: bias.map(|bias| bias.stack(offsets[BIAS], [inner.axis(BIAS), rows.axis(BIAS), cols(bias)])),
            activation: activation
                .map(|it| it.map(|slope| slope.matrix(0, Axis::new(rows.size, self.slope_rows), cols(slope)))),
            out: self.out.stack(lead, [inner.lead_axis(), rows.lead_axis(), self.out.axis(last)]),
            matrices: [offsets[PACKED] as usize, inner.others[PACKED] as usize],
        }
    }
}

impl<'a> Batch<'a> {
    #[inline(never)]
    pub fn at(&self, step: usize) -> Item<'a> {
        let len = self.first.len();
        if step < len { self.first.at(step) } else { (self.line)(step / len).at(step % len) }
    }

    /// That of its lines, if they are one loop.
    #[inline(always)]
    pub fn spacing(&self) -> Option<Spacing> {
        let Line { a, b, out, matrices, .. } = self.first;
        let Loop { size, lead, others } = match self.loops?.outer.loops[..] {
            [] => Loop::default(),
            [only] => only,
            _ => return None,
        };
        let bytes = [(others[A], a.first().dtype()), (others[B], b.first().dtype()), (lead, out.first().dtype())]
            .map(|(stride, dtype)| stride * dtype.size() as isize);
        Some(Spacing { lines: size, bytes, matrices: [others[PACKED] as usize, matrices[1]] })
    }
}

impl<'a> Line<'a> {
    /// One whose sums are stored as they are.
    #[inline(always)]
    pub fn bare([a, b]: [Stack<'a>; 2], out: StackMut<'a>, matrices: [usize; 2]) -> Self {
        Self { a, b, bias: None, activation: None, out, matrices }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.out.len()
    }

    #[inline(never)]
    pub fn at(&self, index: usize) -> Item<'a> {
        let bias = self.bias.as_ref().map(|bias| bias.get(index));
        let finish = Finish { carry: None, bias, activation: self.activation, out: self.out.get(index) };
        Item { a: self.a.get(index), b: self.b.get(index), finish, matrix: self.matrix(index) }
    }

    /// See [`Item::matrix`].
    #[inline(always)]
    pub fn matrix(&self, index: usize) -> usize {
        self.matrices[0] + index * self.matrices[1]
    }

    /// Whether all have one right operand.
    #[inline(always)]
    pub fn shares_right(&self) -> bool {
        self.matrices[1] == 0
    }

    /// Whether each product [is simple](Finish::is_simple), and its biases are adjacent.
    #[inline(always)]
    pub fn is_simple(&self) -> bool {
        self.at(0).finish.is_simple() && self.bias.is_none_or(|bias| bias.first().cols().is_contiguous())
    }

    /// Whether the sums are stored as they are, in adjacent columns.
    #[inline(always)]
    pub fn is_bare(&self) -> bool {
        self.bias.is_none() && self.activation.is_none() && self.out.first().cols().is_contiguous()
    }
}

impl<'a> Items<'a> {
    /// One product of matrices. The plan depends on their strides, so it gets those of a view.
    #[inline(always)]
    pub fn single([a, b]: [Matrix<'a>; 2], frozen: Option<Frozen>, finish: Finish<'a>) -> Self {
        let finish = Finish { out: finish.out.as_in_view(), ..finish };
        let first = Item { a: a.as_in_view(), b: b.as_in_view(), finish, matrix: 0 };
        Self { first, frozen, batch: None, among: Among::None }
    }

    /// Those of a batch of `count` lines, which `line` gives, and this `first` of them. If it is frozen, that is the only one.
    #[inline(always)]
    pub fn of_lines(
        (line, count): (&'a dyn Fn(usize) -> Line<'a>, usize),
        first: &'a Line<'a>,
        frozen: Option<Frozen>,
        among: Among,
    ) -> Self {
        Self { first: first.at(0), frozen, batch: Some(Batch { line, count, loops: None, first }), among }
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.batch.map_or(1, |batch| batch.count * batch.first.len())
    }

    /// Calls `work` on each line that has some of the products at these `steps`, with their places in it.
    #[inline(never)]
    pub fn for_lines(&self, mut steps: Range<usize>, work: &mut dyn FnMut(&Line, Range<usize>)) {
        let Some(Batch { line: line_at, first, .. }) = self.batch else {
            let Item { a, b, finish: Finish { bias, activation, out, .. }, .. } = &self.first;
            let ([a, b], bias, out) = ([a, b].map(Stack::of), bias.as_ref().map(Stack::of), Stack::of(out));
            return work(&Line { a, b, bias, activation: *activation, out, matrices: [0; 2] }, steps);
        };
        let len = first.len();
        while !steps.is_empty() {
            let later;
            let (line, start) = if steps.start < len {
                (first, steps.start)
            } else {
                later = line_at(steps.start / len);
                (&later, steps.start % len)
            };
            let count = steps.len().min(len - start);
            work(line, start..start + count);
            steps.start += count;
        }
    }
}
