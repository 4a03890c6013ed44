//! Hands out task numbers. Each thread starts on a range of its own, so that a repeated call finds its data in the
//! same core's cache, and goes on to help with the others' from their far ends, so that it stays clear of their owners.
//!
//! The first claim of each range comes with its seat, or falls to whoever closes that. A loop with one task for each thread therefore
//! touches no counter.
#![forbid(unsafe_code)]

use crate::simd::prefetch_to_write;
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

/// How many of the tasks that are `left` to claim at once. An eighth keeps claims few, and the last ones small.
fn share(left: usize) -> usize {
    (left / 8).max(1)
}

impl Counter {
    fn new(range: Range<usize>) -> Self {
        Self { left: range.len().into(), start: range.start.into(), end: range.end.into() }
    }

    fn take(&self, from_start: bool) -> Option<Range<usize>> {
        let count = share(self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(share(left))).ok()?);
        let first =
            if from_start { self.start.fetch_add(count, Relaxed) } else { self.end.fetch_sub(count, Relaxed) - count };
        Some(first..first + count)
    }
}

#[repr(C)]
pub struct Counters {
    ranges: [Counter; MAX_RANGES],
    cut: Cut,
}

/// So many tasks in so many ranges, none of which is empty.
#[derive(Clone, Copy)]
struct Cut {
    tasks: usize,
    used: usize,
}

impl Cut {
    /// The tasks of a range that come with its seat, and the others.
    fn range(self, index: usize) -> [Range<usize>; 2] {
        let [start, end] = [index, index + 1].map(|at| self.tasks / self.used * at + at.min(self.tasks % self.used));
        let middle = start + share(end - start);
        if index < self.used { [start..middle, middle..end] } else { [0..0, 0..0] }
    }
}

impl Counters {
    /// Bytes before what every seat reads.
    pub const COMMON: usize = offset_of!(Self, cut);

    /// There are at least as many `tasks` as `threads`.
    pub fn new(threads: usize, tasks: usize) -> Self {
        let cut = Cut { tasks, used: threads.min(MAX_RANGES) };
        let counter = |index| Counter::new(if index < cut.used { cut.range(index)[1].clone() } else { 0..0 });
        Self { ranges: std::array::from_fn(counter), cut }
    }
}

/// What a thread shares with the others of its loop.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub counters: &'a Counters,
    /// Closes a seat that no worker has come for, and gives its number.
    pub close_seat: &'a dyn Fn() -> Option<usize>,
}

/// The tasks that fall to one thread.
pub struct Tasks<'a> {
    seat: usize,
    claimed: Range<usize>,
    shared: Option<Shared<'a>>,
    /// How many ranges this thread has seen the end of.
    finished: usize,
}

impl<'a> Tasks<'a> {
    #[inline]
    pub(super) fn alone(tasks: usize) -> Self {
        Self { seat: 0, claimed: 0..tasks, shared: None, finished: 0 }
    }

    pub(super) fn shared(seat: usize, shared: Shared<'a>) -> Self {
        let Counters { ranges, cut } = shared.counters;
        let ([claimed, _], has_more) = (cut.range(seat), cut.tasks > cut.used);
        if has_more {
            prefetch_to_write(std::ptr::from_ref(&ranges[seat % cut.used]).cast());
        }
        Self { seat, claimed, shared: Some(shared), finished: if has_more { 0 } else { cut.used } }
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
    fn claim(&mut self, Shared { counters: Counters { ranges, cut }, close_seat }: Shared) -> Option<usize> {
        while self.finished < cut.used {
            if let Some(claimed) = ranges[(self.seat + self.finished) % cut.used].take(self.finished == 0) {
                self.claimed = claimed;
                return self.claimed.next();
            }
            self.finished += 1;
        }
        while self.claimed.is_empty() {
            [self.claimed, _] = cut.range(close_seat()?);
        }
        self.claimed.next()
    }
}

impl Iterator for Tasks<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.claimed.next().or_else(|| self.claim(self.shared?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::cell::Cell;

    /// It would otherwise make its operands ready again for each seat.
    #[test]
    fn one_thread_gets_all_the_tasks_if_no_other_comes() {
        for (threads, tasks) in [(2, 2), (8, 8), (3, 100), (40, 41)] {
            let (counters, vacant) = (&Counters::new(threads, tasks), Cell::new(threads - 1));
            let close_seat = &|| Some(vacant.replace(vacant.get().checked_sub(1)?));
            let mut taken: Vec<_> = Tasks::shared(0, Shared { counters, close_seat }).collect();
            taken.sort_unstable();
            assert!(taken.into_iter().eq(0..tasks));
        }
    }
}
