//! The packed copy of a batch's frozen right operand.

use super::{Batch, Items, Loops};
use crate::error::Result;
use crate::kernels::product::engine::Engine;
use crate::kernels::product::pack::{Form, allocate};
use crate::process::block::Block;
use crate::process::checks::sure;
use crate::tensor::{Axis, CopyKey, Frozen, Matrix, Packed, Stack, View};

/// Writes the packed copy of one matrix.
type Pack<'a> = &'a dyn Fn(&Matrix, &mut [u8]);

impl Items<'_> {
    /// [`Items::copy`] in `form`.
    #[inline(always)]
    pub fn packed_copy(&self, engine: &Engine, form: &Form) -> Result<Packed> {
        self.copy(form.recipe(engine, 0), form.checked_bytes(engine), &|b, to| form.pack(engine, b, 0, to))
    }

    /// Every distinct matrix of a frozen `b`, from the last dimension of the batch to the first. Each is packed into so
    /// many `bytes`, unless they are too many to count.
    #[inline(never)]
    pub fn copy(&self, recipe: [usize; 4], bytes: Option<usize>, pack: Pack) -> Result<Packed> {
        let frozen = self.frozen.expect("only a frozen operand is packed ahead");
        match &self.batch {
            Some(batch) => batch.copy(frozen, recipe, bytes, pack),
            None => frozen.copy(&CopyKey::of_matrix(&self.first.b, recipe), || {
                Rights::Spaced(Stack::of(&self.first.b)).pack(bytes, pack)
            }),
        }
    }
}

impl Batch<'_> {
    /// See [`Items::copy`].
    #[inline(never)]
    fn copy(&self, frozen: Frozen, recipe: [usize; 4], bytes: Option<usize>, pack: Pack) -> Result<Packed> {
        let rights = match self.count {
            2.. => sure(self.loops).rights(),
            _ => Rights::Spaced(self.first.b.some(0..if self.first.shares_right() { 1 } else { self.first.len() })),
        };
        let key = match &rights {
            Rights::Spaced(b) => CopyKey::of_stack(b, recipe),
            Rights::Scattered(b) => CopyKey::new(b, recipe),
        };
        frozen.copy(&key, || rights.pack(bytes, pack))
    }
}

impl<'a> Loops<'a> {
    /// A line that had them all would give the same, and so both share one packed copy.
    #[inline(never)]
    fn rights(&self) -> Rights<'a> {
        let (b, last) = (self.product.b, self.out.rank() - 1);
        match moving(b).try_fold(Axis::UNIT, Axis::merge) {
            Some(along) => Rights::Spaced(b.stack(0, [along, b.axis(last - 1), b.axis(last)])),
            None => Rights::Scattered(b),
        }
    }
}

/// The distinct matrices of a batch's `b`.
enum Rights<'a> {
    Spaced(Stack<'a>),
    /// Its dimensions do not merge into one.
    Scattered(&'a View<'a>),
}

impl Rights<'_> {
    #[inline(never)]
    fn pack(&self, bytes: Option<usize>, pack: Pack) -> Result<Block> {
        let count = match self {
            Self::Spaced(b) => b.len(),
            Self::Scattered(b) => moving(b).map(|axis| axis.size).product(),
        };
        // A recycled block may be longer than was asked for.
        let (mut block, bytes) = (allocate(bytes, count)?, bytes.unwrap_or(0));
        for index in 0..count {
            pack(&self.get(index), &mut block.bytes_mut()[index * bytes..][..bytes]);
        }
        Ok(block)
    }

    /// The one with this [number](super::Item::matrix).
    #[inline(always)]
    fn get(&self, mut index: usize) -> Matrix<'_> {
        let (b, mut offset) = match self {
            Self::Spaced(b) => return b.get(index),
            Self::Scattered(b) => (b, 0),
        };
        for axis in moving(b).rev() {
            (offset, index) = (offset + (index % axis.size) as isize * axis.stride, index / axis.size);
        }
        b.matrix(offset, b.axis(b.rank() - 2), b.axis(b.rank() - 1))
    }
}

/// The dimensions of a batch along which `b` has other matrices.
#[inline(always)]
fn moving(b: &View) -> impl DoubleEndedIterator<Item = Axis> {
    (0..b.rank() - 2).map(|dim| b.axis(dim)).filter(|axis| axis.stride != 0)
}
