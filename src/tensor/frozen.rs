//! Packed copies of frozen tensors.
#![forbid(unsafe_code)]

use super::registry::Slot;
use super::{Axis, Format, Layout, Matrix, View};
use crate::error::{Result, error};
use crate::process::block::Block;
use std::fmt;

/// The least recently used copies go when there are more than this many of one tensor,
const MAX_COPIES: usize = 256;
/// or when they take more than this many times its own bytes, plus [`SLACK`]. The newest always stays.
const MAX_GROWTH: usize = 6;
const SLACK: usize = 1 << 20;

/// All that a packed copy's bytes depend on.
#[derive(Clone, Copy, PartialEq)]
pub struct CopyKey {
    address: usize,
    format: Format,
    axes: Axes,
    recipe: [usize; 4],
}

/// A matrix has a form of its own, which is quicker to make and to compare.
#[derive(Clone, Copy, PartialEq)]
enum Axes {
    Two([Axis; 2]),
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
        let axes = Axes::Two([matrix.rows(), matrix.cols()]);
        Self { address: matrix.data().addr(), format: matrix.format(), axes, recipe }
    }
}

/// The most recently used last.
#[derive(Default)]
pub(super) struct Copies(Vec<(CopyKey, Block)>);

/// The promise that a view's values stay as they are.
#[derive(Clone, Copy)]
pub struct Frozen {
    slot: &'static Slot,
    bytes: usize,
}

impl fmt::Debug for Frozen {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("frozen")
    }
}

impl Frozen {
    #[inline(always)]
    pub(super) fn new(slot: &'static Slot, bytes: usize) -> Self {
        Self { slot, bytes }
    }

    /// The copy for `key`, made by `pack` if there is none. Threads that ask meanwhile wait for it.
    #[inline]
    pub fn copy(&self, key: &CopyKey, pack: impl FnOnce() -> Result<Block>) -> Result<Block> {
        let copies = &mut self.slot.holdings.lock().copies.0;
        if let Some(found) = copies.iter().rposition(|(known, _)| known == key) {
            let block = copies[found].1.clone();
            if found + 1 < copies.len() {
                copies[found..].rotate_left(1);
            }
            return Ok(block);
        }
        copies.try_reserve(1).map_err(|_| error!(Memory, "there is no memory for a packed copy of a frozen tensor"))?;
        let block = pack()?;
        let mut room = self.bytes.saturating_mul(MAX_GROWTH).saturating_add(SLACK).saturating_sub(block.capacity());
        let mut fits = |older: &Block| room.checked_sub(older.capacity()).map(|left| room = left).is_some();
        let kept = copies.iter().rev().take(MAX_COPIES - 1).take_while(|(_, older)| fits(older)).count();
        copies.drain(..copies.len() - kept);
        copies.push((*key, block.clone()));
        Ok(block)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dtype::DType;

    #[test]
    fn copies_are_reused_and_bounded() {
        let frozen = Frozen::new(Slot::take_vacant().unwrap(), SLACK);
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
        assert!(!is_packed(0) && is_packed(1));
    }
}
