//! Packed copies of frozen tensors.

use super::registry::Slot;
use super::{Axis, Format, Layout, Matrix, MatrixLayout, Stack, View};
use crate::error::{Result, error};
use crate::process::block::Block;
use crate::simd::cpu::second_level_cache;
use std::fmt;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

/// Beside a pinned one, the least recently used copies go when there are more than this many of one tensor,
const MAX_COPIES: usize = 256;
/// or when they take more than this many times its own bytes, plus [`SLACK`]. The newest always stays.
const MAX_GROWTH: usize = 6;
const SLACK: usize = 1 << 20;
/// The first copy of no more bytes than this stays as long as its tensor, so calls can use it without a lock or a count.
const MAX_PINNED: usize = SLACK / 4;

/// All that a packed copy's bytes depend on.
#[derive(Clone, Copy, PartialEq)]
pub struct CopyKey {
    address: usize,
    format: Format,
    axes: Axes,
    recipe: [usize; 4],
}

/// A stack has a form of its own, which is quicker to make and to compare. A matrix is a stack of one.
#[derive(Clone, Copy, PartialEq)]
enum Axes {
    Three([Axis; 3]),
    Any(Layout),
}

impl CopyKey {
    /// `recipe` tells apart the ways of packing one view.
    #[inline(always)]
    pub fn new(view: &View, recipe: [usize; 4]) -> Self {
        Self { address: view.data().addr(), format: view.format(), axes: Axes::Any(*view.layout()), recipe }
    }

    #[inline(always)]
    pub fn of_matrix(matrix: &Matrix, recipe: [usize; 4]) -> Self {
        Self::of_stack(&Stack::of(matrix), recipe)
    }

    #[inline(always)]
    pub fn of_stack(&Stack { ref first, along }: &Stack, recipe: [usize; 4]) -> Self {
        let axes = Axes::Three([if along.size > 1 { along } else { Axis::UNIT }, first.rows(), first.cols()]);
        Self { address: first.data().addr(), format: first.format(), axes, recipe }
    }
}

/// The key of a matrix without its address, which the copies of several tensors may have in common.
#[derive(Clone, Copy)]
pub struct Packing {
    layout: MatrixLayout,
    recipe: [usize; 4],
}

impl Packing {
    #[inline(always)]
    pub fn of(matrix: &Matrix, recipe: [usize; 4]) -> Self {
        Self { layout: matrix.layout(), recipe }
    }
}

#[derive(Default)]
pub(super) struct Copies {
    /// At most one, which never moves. A `Box` would abort if there were no memory.
    pinned: Vec<(CopyKey, Block)>,
    /// The most recently used last.
    others: Vec<(CopyKey, Block)>,
    share: Share,
}

/// Bytes in the copies of all tensors.
static ALL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// One tensor's part of [`ALL_BYTES`].
#[derive(Default)]
struct Share(usize);

impl Share {
    fn set(&mut self, bytes: usize) {
        ALL_BYTES.fetch_add(bytes.wrapping_sub(std::mem::replace(&mut self.0, bytes)), Ordering::Relaxed);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// The way to a slot's pinned copy, or null.
#[derive(Default)]
pub(super) struct Pin(AtomicPtr<(CopyKey, Block)>);

impl Pin {
    /// Must be called before the slot's [`Copies`] are dropped.
    pub fn clear(&self) {
        self.0.store(std::ptr::null_mut(), Ordering::Relaxed);
    }
}

/// A packed copy, for the length of a call that uses its tensor.
pub enum Packed {
    Pinned(&'static [u8]),
    Held(Block),
}

impl Packed {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Pinned(bytes) => bytes,
            Self::Held(block) => block.bytes(),
        }
    }
}

/// The promise that a view's values stay as they are.
#[derive(Clone, Copy)]
pub struct Frozen {
    slot: &'static Slot,
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("frozen")
    }
}

impl Frozen {
    #[inline(always)]
    pub(super) fn new(slot: &'static Slot) -> Self {
        Self { slot }
    }

    /// Of every frozen tensor in the process.
    #[inline(always)]
    pub fn bytes_of_all_copies() -> usize {
        ALL_BYTES.load(Ordering::Relaxed)
    }

    /// Whether all those fit the second-level cache.
    #[inline(always)]
    pub fn are_copies_near() -> bool {
        Self::bytes_of_all_copies() <= second_level_cache()
    }

    #[inline(always)]
    fn pin(&self) -> Option<&'static (CopyKey, Block)> {
        // SAFETY: a pinned copy is neither changed nor dropped until its tensor is freed, which no call that uses the
        // tensor outlasts. Holdings that a fork leaves locked are leaked.
        unsafe { self.slot.pin.0.load(Ordering::Acquire).as_ref() }
    }

    /// That of the pinned copy, if there is one.
    #[inline(always)]
    pub fn pinned_recipe(&self) -> Option<[usize; 4]> {
        self.pin().map(|(key, _)| key.recipe)
    }

    /// The copy for [`CopyKey::of_matrix`] of the matrix at `data`, if it is the pinned one.
    #[inline(always)]
    pub fn pinned(&self, data: *const u8, packing: &Packing) -> Option<&'static [u8]> {
        let (CopyKey { address, format, axes: Axes::Three([Axis { size: 1, .. }, rows, cols]), recipe }, block) =
            self.pin()?
        else {
            return None;
        };
        let words = |[rows, cols]: [&Axis; 2], recipe: &[usize; 4]| {
            (rows.size, rows.stride, cols.size, cols.stride, recipe[0], recipe[1], recipe[2], recipe[3])
        };
        let is_alike = words([rows, cols], recipe) == words(packing.layout.axes.each_ref(), &packing.recipe);
        (*address == data.addr() && *format == packing.layout.format && is_alike).then(|| block.bytes())
    }

    /// The copy for `key`, made by `pack` if there is none. Threads that ask meanwhile wait for it.
    #[inline(always)]
    pub fn copy(&self, key: &CopyKey, mut pack: impl FnMut() -> Result<Block>) -> Result<Packed> {
        match self.pin() {
            Some((known, block)) if known == key => Ok(Packed::Pinned(block.bytes())),
            _ => self.find_or_pack(*key, &mut pack).map(Packed::Held),
        }
    }

    #[inline(never)]
    fn find_or_pack(&self, key: CopyKey, pack: &mut dyn FnMut() -> Result<Block>) -> Result<Block> {
        let Copies { pinned, others: copies, share } = &mut self.slot.holdings.lock().copies;
        if let Some((_, block)) = pinned.iter().find(|(known, _)| *known == key) {
            return Ok(block.clone());
        }
        if let Some(found) = copies.iter().rposition(|(known, _)| *known == key) {
            let block = copies[found].1.clone();
            if found + 1 < copies.len() {
                copies[found..].rotate_left(1);
            }
            return Ok(block);
        }
        copies.try_reserve(1).map_err(|_| error!(Memory, "there is no memory for a packed copy of a frozen tensor"))?;
        let block = pack()?;
        if pinned.is_empty() && block.capacity() <= MAX_PINNED && pinned.try_reserve_exact(1).is_ok() {
            pinned.push((key, block.clone()));
            self.slot.pin.0.store(pinned.as_ptr().cast_mut(), Ordering::Release);
            share.set(share.0 + block.capacity());
            return Ok(block);
        }
        let staying = block.capacity() + pinned.first().map_or(0, |(_, block)| block.capacity());
        let mut room = self.slot.bytes().len().saturating_mul(MAX_GROWTH).saturating_add(SLACK).saturating_sub(staying);
        let mut fits = |older: &Block| room.checked_sub(older.capacity()).map(|left| room = left).is_some();
        let kept = copies.iter().rev().take(MAX_COPIES - 1).take_while(|(_, older)| fits(older)).count();
        copies.drain(..copies.len() - kept);
        copies.push((key, block.clone()));
        share.set(pinned.iter().chain(&*copies).map(|(_, block)| block.capacity()).sum());
        Ok(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;
    use crate::tensor::Shape;
    use crate::tensor::registry::{Entry, Role, free, register};

    #[test]
    fn copies_are_reused_and_bounded() {
        let frozen = Frozen::new(Slot::take_vacant().unwrap());
        frozen.slot.publish(Role::Frozen, 0..SLACK);
        let view = View::over(&[0; 4], DType::F32, Layout::default());
        let is_packed = |recipe: usize| {
            let mut packed = false;
            let pack = || Block::zeroed(SLACK, "a test").inspect(|_| packed = true);
            frozen.copy(&CopyKey::new(&view, [recipe; 4]), pack).unwrap();
            packed
        };
        assert!((0..=MAX_GROWTH).all(is_packed));
        assert!(!is_packed(0));
        assert!(is_packed(100));
        let counted = frozen.slot.holdings.lock().copies.share.0;
        assert!(counted == (MAX_GROWTH + 1) * SLACK && Frozen::bytes_of_all_copies() >= counted);
        assert!(!is_packed(0) && is_packed(1));
    }

    #[test]
    fn the_first_small_copy_outlasts_the_others_but_not_its_tensor() {
        let bytes = [0; 4];
        let (matrix, handle) =
            (Matrix::over(&bytes, DType::F32, [1, 1], 1), register(Role::Frozen, 0..0, |_| ()).unwrap());
        let mut view = View::over(&[], DType::F32, Layout::row_major(&Shape::of(&[0])));
        Entry::vouch_for(handle, "a test", &mut view).unwrap();
        let frozen = view.frozen().unwrap();
        for recipe in 0..2 * MAX_COPIES {
            frozen.copy(&CopyKey::of_matrix(&matrix, [recipe; 4]), || Block::zeroed(recipe + 1, "a test")).unwrap();
        }
        let pinned = |matrix: &Matrix, recipe| frozen.pinned(matrix.data(), &Packing::of(matrix, [recipe; 4]));
        assert_eq!([0, 1].map(|recipe| pinned(&matrix, recipe).map(<[u8]>::len)), [Some(1), None]);
        assert!(pinned(&matrix.cast(DType::F16), 0).is_none());
        // Another test may take the slot at once, so what it pins then is not looked into.
        let pinned = frozen.pin().map(|(_, block)| block.clone()).unwrap();
        free(handle);
        assert!(pinned.is_sole_owner());
    }
}
