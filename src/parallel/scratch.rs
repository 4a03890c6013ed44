//! Scratch space, kept between calls. It belongs to no thread, so a thread that ends leaves nothing behind.

use crate::error::Result;
use crate::process::block::{ALIGN, Block, HUGE_PAGE};
use crate::process::checks::sure;
use crate::process::lock::{Guard, Lock};
use crate::simd::cpu::PAGE;
use std::cell::Cell;
use std::mem::MaybeUninit;

const SHELVES: usize = 32;

#[repr(align(128))]
struct Shelf(Lock<Option<Block>>);

static KEPT: [Shelf; SHELVES] = [const { Shelf(Lock::new(None)) }; SHELVES];

thread_local! {
    static LAST_SHELF: Cell<usize> = const { Cell::new(0) };
}

/// A share for each thread of one loop, and then any that they have in common.
pub struct Scratch {
    block: Option<Block>,
    /// Where the block goes back to. There is none when all are in use.
    shelf: Option<Guard<'static, Option<Block>>>,
    threads: usize,
    share: usize,
}

impl Scratch {
    #[inline]
    pub fn new(threads: usize, bytes: usize, common: usize) -> Result<Self> {
        // Each thread's share starts on a page, clear of the prefetches of its neighbour.
        let share = bytes.checked_next_multiple_of(PAGE).unwrap_or(usize::MAX);
        let mut shelf = LAST_SHELF.with(|last| {
            (0..SHELVES)
                .map(|step| (last.get() + step) % SHELVES)
                .find_map(|index| KEPT[index].0.try_lock().inspect(|_| last.set(index)))
        });
        let total = share.saturating_mul(threads).saturating_add(common);
        let block = match shelf.as_mut().and_then(|shelf| shelf.take()).filter(|block| block.capacity() >= total) {
            Some(block) => block,
            // A huge page spreads a packed block evenly over the cache's sets.
            None if total > HUGE_PAGE / 8 => {
                Block::new(total.checked_next_multiple_of(HUGE_PAGE).unwrap_or(total), "scratch space")?
            }
            None => Block::new(total, "scratch space")?,
        };
        Ok(Self { block: Some(block), shelf, threads, share })
    }

    #[inline]
    pub fn share(&self, seat: usize) -> *mut [u8] {
        assert!(seat < self.threads);
        std::ptr::slice_from_raw_parts_mut(self.start().wrapping_add(seat * self.share), self.share)
    }

    /// The first of the common bytes.
    #[inline]
    pub fn common(&self) -> *mut u8 {
        self.start().wrapping_add(self.threads * self.share)
    }

    #[inline]
    fn start(&self) -> *mut u8 {
        self.block.as_ref().map_or(std::ptr::null_mut(), Block::as_ptr)
    }
}

impl Drop for Scratch {
    #[inline]
    fn drop(&mut self) {
        match &mut self.shelf {
            // What an unusual call needed is not kept for good.
            Some(shelf) if self.share <= 4 * HUGE_PAGE => **shelf = self.block.take(),
            _ => self.block.take().into_iter().for_each(Block::recycle),
        }
    }
}

/// A little scratch space on the stack, for calls that are too short to repay claiming a shelf or clearing memory.
#[repr(align(64))]
pub struct Near(MaybeUninit<[u8; Self::BYTES]>);

impl Near {
    pub const BYTES: usize = 4 * PAGE;

    #[inline(always)]
    pub fn new() -> Self {
        Self(MaybeUninit::uninit())
    }

    /// They have any contents.
    #[inline(always)]
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: there is no instruction. The compiler must assume that it has written the bytes, so they have values.
        unsafe {
            std::arch::asm!("/* {} */", in(reg) self.0.as_mut_ptr(), options(nostack, preserves_flags));
            self.0.assume_init_mut()
        }
    }
}

/// Splits `bytes` bytes, aligned to [`ALIGN`], off the front of `space`. They take [`room_for`] that many.
#[inline(always)]
pub fn carve<'a>(space: &mut &'a mut [u8], bytes: usize) -> &'a mut [u8] {
    let (piece, rest) = sure(std::mem::take(space).split_at_mut_checked(room_for(bytes)));
    *space = rest;
    sure(piece.get_mut(..bytes))
}

pub const fn room_for(bytes: usize) -> usize {
    bytes.next_multiple_of(ALIGN)
}
