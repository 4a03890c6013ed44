//! Aligned memory whose allocation can fail, and a bounded store of freed blocks that spares warm loops page faults.

use super::lock::Lock;
use crate::error::{Result, error};
use std::alloc::{self, Layout};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A cache line, and the widest vector.
pub const ALIGN: usize = 64;
pub const HUGE_PAGE: usize = 2 << 20;
/// Smaller blocks are left to `malloc`, which keeps their pages.
const KEPT_FROM: usize = 16 << 10;
const KEPT_BYTES: usize = 64 << 20;
const KEPT_BLOCKS: usize = 64;

/// Stands at the start of the allocation, before the data.
struct Header {
    owners: AtomicUsize,
    layout: Layout,
    data: *mut u8,
    capacity: usize,
    /// What the last owner does to the data first.
    finish: Option<unsafe fn(*mut u8)>,
}

/// Initialised bytes with shared ownership. Unlike an `Arc`, making one never aborts.
pub struct Block(NonNull<Header>);

// SAFETY: the count of owners is atomic, and the bytes are lent mutably only to a sole owner.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

/// Freed blocks, the oldest first.
struct Kept([Option<Block>; KEPT_BLOCKS]);

impl Default for Kept {
    fn default() -> Self {
        Self([const { None }; KEPT_BLOCKS])
    }
}

static KEPT: Lock<Kept> = Lock::new(Kept([const { None }; KEPT_BLOCKS]));

impl Block {
    /// At least `bytes` bytes with any contents. `purpose` names them if there is no memory.
    pub fn new(bytes: usize, purpose: &str) -> Result<Self> {
        if bytes >= KEPT_FROM {
            let mut kept = KEPT.lock();
            let fits = |block: &Block| (bytes..=bytes.saturating_mul(2)).contains(&block.capacity());
            let candidates = kept.0.iter_mut().rev().filter(|entry| entry.as_ref().is_some_and(fits));
            if let Some(block) =
                candidates.min_by_key(|entry| entry.as_ref().map(Block::capacity)).and_then(Option::take)
            {
                return Ok(block);
            }
        }
        Self::zeroed(bytes, purpose)
    }

    pub fn zeroed(bytes: usize, purpose: &str) -> Result<Self> {
        Self::allocate(bytes)
            .or_else(|| {
                *KEPT.lock() = Kept::default();
                Self::allocate(bytes)
            })
            .ok_or_else(|| error!(Memory, "there is no memory for {purpose} ({bytes} bytes)"))
    }

    fn allocate(capacity: usize) -> Option<Self> {
        let align = if capacity >= HUGE_PAGE { HUGE_PAGE } else { ALIGN };
        // Aligning by hand lets the allocator use `calloc`, which does not touch fresh pages.
        let size = capacity.checked_add(size_of::<Header>() + align)?;
        let layout = Layout::from_size_align(size, align_of::<Header>()).ok()?;
        // SAFETY: the size is not zero.
        let header = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?.cast::<Header>();
        let data = header.as_ptr().wrapping_add(1).cast::<u8>().map_addr(|address| address.next_multiple_of(align));
        // SAFETY: the allocation starts with room for a header, suitably aligned.
        unsafe { header.write(Header { owners: AtomicUsize::new(1), layout, data, capacity, finish: None }) };
        #[cfg(target_os = "linux")]
        if align == HUGE_PAGE {
            // SAFETY: advice about whole pages inside the allocation. It changes no contents, and may be refused.
            unsafe { libc::madvise(data.cast(), capacity / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE) };
        }
        Some(Self(header))
    }

    /// Gives the block up, for a later [`Block::new`] if there is room to keep it.
    pub fn recycle(self) {
        if !self.is_sole_owner() || !(KEPT_FROM..=KEPT_BYTES).contains(&self.capacity()) {
            return;
        }
        let kept = &mut KEPT.lock().0;
        let vacant = kept.iter().position(Option::is_none).unwrap_or(0);
        kept[vacant..].rotate_left(1);
        kept[KEPT_BLOCKS - 1] = Some(self);
        let mut total = 0;
        for entry in kept.iter_mut().rev() {
            total += entry.as_ref().map_or(0, Block::capacity);
            if total > KEPT_BYTES {
                *entry = None;
            }
        }
    }

    /// # Safety
    /// This is the sole owner, the block is never recycled, and any thread may call `finish` on its data.
    pub(super) unsafe fn finish_with(&mut self, finish: unsafe fn(*mut u8)) {
        // SAFETY: nobody else can reach the header.
        unsafe { self.0.as_mut().finish = Some(finish) };
    }

    fn header(&self) -> &Header {
        // SAFETY: the header lives as long as any owner.
        unsafe { self.0.as_ref() }
    }

    pub fn capacity(&self) -> usize {
        self.header().capacity
    }

    /// The first byte, aligned to [`ALIGN`].
    pub fn as_ptr(&self) -> *mut u8 {
        self.header().data
    }

    pub fn is_sole_owner(&self) -> bool {
        self.header().owners.load(Ordering::Acquire) == 1
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes were zeroed when allocated, and `bytes_mut` excludes other owners.
        unsafe { std::slice::from_raw_parts(self.as_ptr(), self.capacity()) }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.is_sole_owner());
        // SAFETY: the bytes were zeroed when allocated, and there is no other owner.
        unsafe { std::slice::from_raw_parts_mut(self.as_ptr(), self.capacity()) }
    }
}

impl Clone for Block {
    fn clone(&self) -> Self {
        self.header().owners.fetch_add(1, Ordering::Relaxed);
        Self(self.0)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if self.header().owners.fetch_sub(1, Ordering::AcqRel) == 1 {
            let Header { layout, data, finish, .. } = *self.header();
            // SAFETY: this was the last owner of an allocation with that layout, and `finish` was vouched for.
            unsafe {
                finish.inspect(|finish| finish(data));
                alloc::dealloc(self.0.as_ptr().cast(), layout);
            }
        }
    }
}

/// Whether so many bytes could be allocated now. Code that aborts when a small allocation fails, as rayon and the
/// standard library do, is called only after a larger one has succeeded.
pub fn has_headroom(bytes: usize) -> bool {
    // The compiler would otherwise drop an allocation that nothing uses.
    std::hint::black_box(&mut Vec::<u8>::new()).try_reserve_exact(bytes).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Error;

    #[test]
    fn blocks_are_aligned_and_zeroed() {
        for bytes in [0, 1, 1000, HUGE_PAGE + 1] {
            let block = Block::zeroed(bytes, "a test").unwrap();
            assert_eq!((block.as_ptr().addr() % ALIGN, block.capacity()), (0, bytes));
            assert!(block.bytes().iter().all(|&byte| byte == 0));
        }
    }

    #[test]
    fn an_impossible_size_is_an_error() {
        assert_eq!(Block::new(usize::MAX - 7, "a test").err(), Some(Error::Memory));
    }
}
