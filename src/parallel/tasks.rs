//! Hands out task numbers. Each thread starts on a range of its own, so that a repeated call finds its data in the
//! same core's cache, and goes on to help with the others' from their far ends, so that it stays clear of their owners.
#![forbid(unsafe_code)]

use crate::simd::prefetch;
use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Threads beyond this many share a range.
const MAX_RANGES: usize = 16;

/// On a cache line of its own, and clear of the neighbour that is fetched with it.
#[repr(align(128))]
struct Counter {
    /// Tasks are reserved here before they are taken from either end, so the ends never cross.
    left: AtomicUsize,
    start: AtomicUsize,
    end: AtomicUsize,
}

impl Counter {
    fn new(range: Range<usize>) -> Self {
        Self { left: range.len().into(), start: range.start.into(), end: range.end.into() }
    }

    fn take(&self, from_start: bool) -> Option<Range<usize>> {
        // Taking an eighth of what is left keeps claims few, and the last ones small.
        let share = |left: usize| (left / 8).max(1);
        let count = share(self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(share(left))).ok()?);
        let first =
            if from_start { self.start.fetch_add(count, Relaxed) } else { self.end.fetch_sub(count, Relaxed) - count };
        Some(first..first + count)
    }
}

#[repr(C)]
pub struct Counters {
    ranges: [Counter; MAX_RANGES],
    used: usize,
}

impl Counters {
    pub fn new(threads: usize, tasks: usize) -> Self {
        let used = threads.min(MAX_RANGES);
        let start = |range: usize| tasks / used * range + range.min(tasks % used);
        let counter = |range| Counter::new(if range < used { start(range)..start(range + 1) } else { 0..0 });
        Self { ranges: std::array::from_fn(counter), used }
    }

    /// Asks for what a seat first reads of the counters at `address`.
    pub fn fetch(address: *const u8, seat: usize) {
        prefetch::<1>(address.wrapping_add(offset_of!(Self, used)));
        prefetch::<1>(address.wrapping_add(offset_of!(Self, ranges) + seat % MAX_RANGES * size_of::<Counter>()));
    }
}

/// The tasks that fall to one thread.
pub struct Tasks<'a> {
    seat: usize,
    claimed: Range<usize>,
    counters: Option<&'a Counters>,
    /// How many ranges this thread has seen the end of.
    finished: usize,
}

impl<'a> Tasks<'a> {
    #[inline]
    pub(super) fn alone(tasks: usize) -> Self {
        Self { seat: 0, claimed: 0..tasks, counters: None, finished: 0 }
    }

    pub(super) fn shared(seat: usize, counters: &'a Counters) -> Self {
        Self { seat, claimed: 0..0, counters: Some(counters), finished: 0 }
    }

    /// This thread's number among those at work on the loop. The caller's is 0.
    pub(super) fn seat(&self) -> usize {
        self.seat
    }

    /// The next task, and those after it that this thread has claimed.
    #[inline]
    pub fn next_run(&mut self) -> Option<Range<usize>> {
        let first = self.next()?;
        Some(first..std::mem::take(&mut self.claimed).end)
    }

    #[inline(never)]
    fn claim(&mut self, counters: &Counters) -> Option<usize> {
        while self.finished < counters.used {
            let range = &counters.ranges[(self.seat + self.finished) % counters.used];
            if let Some(claimed) = range.take(self.finished == 0) {
                self.claimed = claimed;
                return self.claimed.next();
            }
            self.finished += 1;
        }
        None
    }
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.claimed.next().or_else(|| self.claim(self.counters?))
    }
}
