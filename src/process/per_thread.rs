//! A value for each thread that is too large to be thread-local, as those come out of the stack of every thread in the process.
//!
//! A thread is known by the address of a thread-local of its own. No two that live have the same, and a new one often has that of
//! one that has ended, whose value it then takes over. So nothing has to run when a thread ends.

use bytemuck::Zeroable;
use std::alloc::{Layout, alloc_zeroed};
use std::cell::{Cell, UnsafeCell};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering, compiler_fence};

/// Further threads have no value.
const THREADS: usize = 1024;

/// Values start as zeros, and are never dropped.
pub struct PerThread<T>([(AtomicUsize, AtomicPtr<Seat<T>>); THREADS]);

/// It needs no more alignment than `calloc` gives, which leaves the pages that are never used untouched.
#[repr(C)]
struct Seat<T> {
    /// Keeps what another thread writes out of the cache line of the flag.
    padding: [u8; 128],
    /// It also orders the accesses of a thread after those of one that has ended. A thread that a `fork` left behind may leave it set.
    is_lent: AtomicBool,
    value: UnsafeCell<T>,
}

/// A thread's way to its value. It must be a thread-local that serves a single [`PerThread`].
pub struct Ticket<T: 'static>(Cell<Option<&'static Seat<T>>>, Cell<bool>);

impl<T> Ticket<T> {
    pub const fn new() -> Self {
        Self(Cell::new(None), Cell::new(false))
    }

    /// The value, if it has been [claimed](PerThread::claim) and is not in use further up the stack.
    #[inline(always)]
    pub fn lend(&self) -> Option<Lent<T>> {
        let seat = self.0.get().filter(|seat| !seat.is_lent.load(Ordering::Acquire))?;
        seat.is_lent.store(true, Ordering::Relaxed);
        compiler_fence(Ordering::SeqCst);
        Some(Lent(seat))
    }
}

impl<T: Zeroable + Send> PerThread<T> {
    pub const fn new() -> Self {
        Self([const { (AtomicUsize::new(0), AtomicPtr::new(std::ptr::null_mut())) }; _])
    }

    /// Gives a thread's `ticket` a value, unless there are too many threads or there is no memory.
    #[inline(never)]
    pub fn claim(&'static self, ticket: &Ticket<T>) {
        let (Ticket(own, is_refused), name) = (ticket, std::ptr::from_ref(ticket).addr());
        if own.get().is_some() || is_refused.get() {
            return;
        }
        let is_taken = |owner: &AtomicUsize| match owner.load(Ordering::Relaxed) {
            0 => owner.compare_exchange(0, name, Ordering::Relaxed, Ordering::Relaxed).is_ok(),
            owner => owner == name,
        };
        let Some((_, seat)) = self.0.iter().find(|(owner, _)| is_taken(owner)) else { return is_refused.set(true) };
        if seat.load(Ordering::Acquire).is_null() {
            // SAFETY: a seat is not empty.
            seat.store(unsafe { alloc_zeroed(Layout::new::<Seat<T>>()) }.cast(), Ordering::Release);
        }
        // SAFETY: zeros are a seat, and it is never freed.
        own.set(unsafe { seat.load(Ordering::Relaxed).as_ref() });
    }
}

pub struct Lent<T: 'static>(&'static Seat<T>);

impl<T> Deref for Lent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: only one ticket that lives has this seat, it stays on its thread, and it has lent the value to this alone.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Lent<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Lent<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.is_lent.store(false, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static ALL: PerThread<usize> = PerThread::new();

    thread_local! {
        static TICKET: Ticket<usize> = const { Ticket::new() };
    }

    #[test]
    fn threads_that_live_together_have_values_of_their_own() {
        let barrier = &std::sync::Barrier::new(8);
        for _ in 0..3 {
            std::thread::scope(|scope| {
                for own in 1..=8 {
                    scope.spawn(move || {
                        let was_claimed = TICKET.with(Ticket::lend).is_some();
                        TICKET.with(|ticket| ALL.claim(ticket));
                        TICKET.with(Ticket::lend).into_iter().for_each(|mut value| *value = own);
                        barrier.wait();
                        let value = TICKET.with(Ticket::lend).unwrap();
                        assert!(!was_claimed && *value == own && TICKET.with(Ticket::lend).is_none());
                    });
                }
            });
        }
    }

    #[test]
    fn a_ticket_takes_over_the_value_of_one_that_was_in_its_place() {
        static FEW: PerThread<usize> = PerThread::new();
        let mut tickets: Vec<_> = (0..=THREADS).map(|_| Ticket::new()).collect();
        tickets.iter().for_each(|ticket| FEW.claim(ticket));
        assert!(tickets[THREADS].lend().is_none());
        *tickets[5].lend().unwrap() = 7;
        tickets[5] = Ticket::new();
        FEW.claim(&tickets[5]);
        assert_eq!([4, 5].map(|at| *tickets[at].lend().unwrap()), [0, 7]);
    }
}
