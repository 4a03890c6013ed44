//! A lock that survives `fork`.
//!
//! A child inherits locks that are held by threads it does not have. This lock records in which process it was
//! taken, so a child can tell, and starts the guarded value afresh. The old one may be half updated, so it is leaked.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

static GENERATION: AtomicU32 = AtomicU32::new(1);

/// A number, never 0, that differs between a process and every ancestor that it was forked from.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

pub(super) fn watch_for_fork() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            GENERATION.fetch_add(1, Ordering::Relaxed);
        }
        // SAFETY: the handler only touches an atomic, which is allowed in a forked child.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// Waits for `done`: by spinning at first, then by giving the core to the thread that is being waited for.
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let mut round = 0u32;
    while !done() {
        match round {
            0..256 => std::hint::spin_loop(),
            256..2048 => std::thread::yield_now(),
            _ => std::thread::sleep(Duration::from_micros(50)),
        }
        round = round.saturating_add(1);
    }
}

#[derive(Default)]
pub struct Lock<T> {
    /// The holder's [`generation`], or 0.
    holder: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a `Guard`, of which there is at most one.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T: Default> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { holder: AtomicU32::new(0), value: UnsafeCell::new(value) }
    }

    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }

    /// Claims the value if nobody has it. Never waits.
    #[inline]
    pub fn try_lock(&self) -> Option<Guard<'_, T>> {
        let (now, holder) = (generation(), self.holder.load(Ordering::Relaxed));
        if holder == now || self.holder.compare_exchange(holder, now, Ordering::Acquire, Ordering::Relaxed).is_err() {
            return None;
        }
        let mut guard = Guard(self);
        if holder != 0 {
            std::mem::forget(std::mem::take(&mut *guard));
        }
        Some(guard)
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        loop {
            if let Some(guard) = self.try_lock() {
                return guard;
            }
            wait_for_release(&self.holder);
        }
    }
}

#[cold]
#[inline(never)]
fn wait_for_release(holder: &AtomicU32) {
    wait_until(|| holder.load(Ordering::Relaxed) != generation());
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this guard is the only way to the value.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard is the only way to the value.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.0.holder.store(0, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_take_turns() {
        let total = Lock::new(0u32);
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..1000).for_each(|_| *total.lock() += 1));
            }
        });
        assert_eq!(*total.lock(), 4000);
    }

    #[test]
    fn a_lock_held_in_another_process_starts_afresh() {
        let lock = Lock::new(7);
        lock.holder.store(u32::MAX, Ordering::Relaxed);
        assert_eq!(lock.try_lock().as_deref(), Some(&0));
    }
}
