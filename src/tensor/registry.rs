//! The tensors that have handles.
//!
//! A handle names a slot and a turn of that slot. Slots are never deallocated, so any number can be checked without
//! a lock, and a slot whose turns have run out is retired, so no handle is ever used twice.
#![forbid(unsafe_code)]

use super::frozen::{Copies, Pin};
use super::{Frozen, View};
use crate::error::{Error, Result, error};
use crate::process::block::Block;
use crate::process::lock::{Guard, Lock};
use crate::process::shared::Keeper;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering};

/// Zero is no handle.
pub type Handle = u64;

const INDEX_BITS: u32 = 26;
const NEXT_TURN: Handle = 1 << INDEX_BITS;
/// Slots in the first table. Each further table is twice as long.
const FIRST_TABLE: usize = 64;
const TABLES: usize = (INDEX_BITS - FIRST_TABLE.ilog2()) as usize;

/// What becomes of a tensor that is given as an output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Role {
    /// It is replaced by the new result.
    Result,
    /// It is written in place.
    Buffer,
    /// It is refused, and its values may be cached.
    Frozen,
    /// It is refused, but its owner may still change it.
    ReadOnly,
}

/// What the library holds for a tensor.
#[derive(Default)]
pub struct Holdings {
    pub block: Option<Block>,
    /// Something else that keeps the memory valid, such as a mapped file.
    pub keeper: Option<Keeper>,
    /// The memory of the result before this one, for the result after it.
    pub(super) spare: Option<Block>,
    pub(super) copies: Copies,
}

/// Each result rewrites its slot, so threads must not find theirs in one cache line.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Slot {
    /// The live handle, or 0.
    handle: AtomicU64,
    /// The handle for this slot's next turn.
    next: AtomicU64,
    role: AtomicU8,
    /// Whether the memory is a result's that nothing else can have a share in.
    pub unshared: AtomicBool,
    start: AtomicUsize,
    end: AtomicUsize,
    /// One more than the index of the next vacant slot, or 0.
    next_vacant: AtomicUsize,
    pub pin: Pin,
    pub holdings: Lock<Holdings>,
}

static SLOTS: [OnceLock<Vec<Slot>>; TABLES] = [const { OnceLock::new() }; TABLES];
static NEVER_USED: AtomicUsize = AtomicUsize::new(0);
/// One more than the index of the first vacant slot, or 0.
static VACANT: Lock<usize> = Lock::new(0);

fn index_of(handle: Handle) -> usize {
    (handle % NEXT_TURN) as usize
}

#[inline(always)]
fn place(index: usize) -> (usize, usize) {
    let bit = (index + FIRST_TABLE).ilog2();
    ((bit - FIRST_TABLE.ilog2()) as usize, (index + FIRST_TABLE) & !(1 << bit))
}

#[inline(always)]
fn slot_at(index: usize) -> Option<&'static Slot> {
    let (table, offset) = place(index);
    SLOTS.get(table)?.get()?.get(offset)
}

fn fresh_slot() -> Option<&'static Slot> {
    let index = NEVER_USED.load(Ordering::Relaxed);
    let table = place(index).0;
    if SLOTS.get(table)?.get().is_none() {
        let mut slots = Vec::new();
        slots.try_reserve_exact(FIRST_TABLE << table).ok()?;
        slots.resize_with(FIRST_TABLE << table, Slot::default);
        SLOTS[table].set(slots).ok()?;
    }
    NEVER_USED.store(index + 1, Ordering::Relaxed);
    slot_at(index).inspect(|slot| slot.next.store(NEXT_TURN + index as Handle, Ordering::Relaxed))
}

impl Slot {
    /// A slot with no tensor, which must be given to [`Slot::publish`] or [`Slot::vacate`].
    pub fn take_vacant() -> Result<&'static Self> {
        let mut vacant = VACANT.lock();
        let reused =
            vacant.checked_sub(1).and_then(slot_at).inspect(|slot| *vacant = slot.next_vacant.load(Ordering::Relaxed));
        reused.or_else(fresh_slot).ok_or_else(|| error!(Memory, "there is no memory for another tensor's handle"))
    }

    /// Starts the slot's next turn, which ends the one before.
    #[inline(always)]
    pub fn publish(&self, role: Role, bytes: Range<usize>) -> Handle {
        let handle = self.next.load(Ordering::Relaxed);
        self.next.store(handle.wrapping_add(NEXT_TURN), Ordering::Relaxed);
        self.role.store(role as u8, Ordering::Relaxed);
        self.start.store(bytes.start, Ordering::Relaxed);
        self.end.store(bytes.end, Ordering::Relaxed);
        self.handle.store(handle, Ordering::Release);
        handle
    }

    /// The addresses of its tensor.
    #[inline(always)]
    pub fn bytes(&self) -> Range<usize> {
        self.start.load(Ordering::Relaxed)..self.end.load(Ordering::Relaxed)
    }

    #[inline(always)]
    pub fn has_another_turn(&self) -> bool {
        self.next.load(Ordering::Relaxed) >= NEXT_TURN
    }

    pub fn vacate(&self) {
        if self.has_another_turn() {
            let mut vacant = VACANT.lock();
            self.next_vacant.store(*vacant, Ordering::Relaxed);
            *vacant = index_of(self.next.load(Ordering::Relaxed)) + 1;
        }
    }
}

/// A tensor whose handle was live when it was looked up.
#[derive(Clone, Copy)]
pub struct Entry {
    pub(super) slot: &'static Slot,
    handle: Handle,
}

impl Entry {
    #[inline(always)]
    fn find(handle: Handle) -> Option<Self> {
        let slot = slot_at(index_of(handle))?;
        (handle != 0 && slot.handle.load(Ordering::Acquire) == handle).then_some(Self { slot, handle })
    }

    /// Checks that `view`, the argument `name`, lies inside the live tensor `handle`, and tells it if that is frozen.
    #[inline(always)]
    pub fn vouch_for<A: Copy>(handle: Handle, name: &str, view: &mut View<A>) -> Result<Self> {
        let entry = Self::find(handle).ok_or_else(|| stale(handle, name))?;
        let (bytes, own) = (view.bytes(), entry.slot.bytes());
        if !view.is_empty() && (bytes.start < own.start || bytes.end > own.end) {
            let from_start = |address: usize| address.wrapping_sub(own.start) as isize;
            return Err(error!(
                Argument,
                "{name} is a view that leaves its tensor: it spans bytes {} to {} of {}; check its data, shape and strides",
                from_start(bytes.start),
                from_start(bytes.end),
                own.len()
            ));
        }
        view.set_frozen(entry.frozen());
        Ok(entry)
    }

    /// As [`Entry::vouch_for`], of some `bytes` and without saying what is wrong.
    #[inline(always)]
    pub fn holding(handle: Handle, bytes: Range<usize>) -> Option<Self> {
        let entry = Self::find(handle)?;
        let own = entry.slot.bytes();
        (own.start <= bytes.start && bytes.end <= own.end).then_some(entry)
    }

    #[inline(always)]
    pub fn frozen(&self) -> Option<Frozen> {
        (self.role() == Role::Frozen).then(|| Frozen::new(self.slot))
    }

    #[inline(always)]
    pub fn role(&self) -> Role {
        match self.slot.role.load(Ordering::Relaxed) % 4 {
            0 => Role::Result,
            1 => Role::Buffer,
            2 => Role::Frozen,
            _ => Role::ReadOnly,
        }
    }

    pub fn handle(&self) -> Handle {
        self.handle
    }

    pub fn freeze(&self) {
        self.slot.role.store(Role::Frozen as u8, Ordering::Relaxed);
        self.holdings().spare.take().into_iter().for_each(Block::recycle);
    }

    /// Whether `bytes` are the whole of a result that the next can be written over as it is, with no lock taken.
    #[inline(always)]
    pub fn can_renew(&self, bytes: Range<usize>) -> bool {
        self.slot.unshared.load(Ordering::Relaxed) && self.slot.has_another_turn() && bytes == self.slot.bytes()
    }

    /// Ends the life of such a result, and returns the handle of the one that was written over it.
    #[inline(always)]
    pub fn renew(&self) -> Handle {
        self.slot.publish(Role::Result, self.slot.bytes())
    }

    pub fn holdings(&self) -> Guard<'static, Holdings> {
        self.slot.unshared.store(false, Ordering::Relaxed);
        self.slot.holdings.lock()
    }
}

#[cold]
fn stale(handle: Handle, name: &str) -> Error {
    let was_issued =
        handle >= NEXT_TURN && slot_at(index_of(handle)).is_some_and(|s| handle < s.next.load(Ordering::Relaxed));
    if was_issued {
        error!(
            Argument,
            "{name} was freed, or replaced by a later result; to keep a result, give the next call another out, \
             and to use this descriptor as an output again, zero it"
        )
    } else {
        error!(
            Argument,
            "{name} has a handle ({handle:#x}) that the library never gave out; start a descriptor as {{0}}"
        )
    }
}

/// Gives a handle to the tensor in `bytes`. On failure, `holdings` is not called.
pub fn register(role: Role, bytes: Range<usize>, holdings: impl FnOnce(&mut Holdings)) -> Result<Handle> {
    let slot = Slot::take_vacant()?;
    holdings(&mut slot.holdings.lock());
    Ok(slot.publish(role, bytes))
}

/// Releases what the library holds for `handle`, if it is live.
pub fn free(handle: Handle) {
    let Some(Entry { slot, .. }) = Entry::find(handle) else { return };
    if slot.handle.compare_exchange(handle, 0, Ordering::AcqRel, Ordering::Relaxed).is_ok() {
        slot.pin.clear();
        // A keeper may run foreign code when it is dropped, so no lock is held by then.
        let holdings = std::mem::take(&mut *slot.holdings.lock());
        slot.vacate();
        holdings.spare.into_iter().chain(holdings.block).for_each(Block::recycle);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn handles_are_never_used_twice() {
        let mut seen = std::collections::HashSet::new();
        for _ in 0..3 {
            let handles: Vec<_> = (0..500).map(|_| register(Role::Buffer, 0..0, |_| ()).unwrap()).collect();
            assert!(handles.iter().all(|&handle| seen.insert(handle) && Entry::find(handle).is_some()));
            handles.iter().for_each(|&handle| free(handle));
            assert!(handles.iter().all(|&handle| Entry::find(handle).is_none()));
        }
    }
}
