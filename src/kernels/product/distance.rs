//! Where a plain weight is likely to be: in the caches, or in memory.
//!
//! Its size alone does not say. Each layer of a model may fit the last cache, and yet be driven out by the others before its turn comes
//! again. So the bytes of all the weights that are read are counted, and each weight's address is marked with that count.
#![forbid(unsafe_code)]

use crate::simd::cpu::LINE;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A weight is taken to have left the caches once so many bytes have been read since it last was, its own included.
const REACH: usize = 17 << 20;
/// Smaller weights are not worth a write to lines that other callers share.
const LEAST: usize = 128 << 10;
/// Addresses that share a mark seem to have been read sooner than they were, which costs only time.
const MARKS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distance {
    /// Whether its size puts it in memory. This may have a say in the order of the sums.
    pub is_far: bool,
    /// Whether what was read lately does. This may only change prefetches, and the order in which outputs are visited.
    pub is_cold: bool,
}

impl Distance {
    /// Of an operand that is known by its size alone.
    #[inline(always)]
    pub fn by_size(is_far: bool) -> Self {
        Self { is_far, is_cold: is_far }
    }
}

/// The readings of weights. Threads that race on it lose a count, and no more.
pub struct History {
    total: AtomicUsize,
    marks: [AtomicUsize; MARKS],
}

/// Of the process, as its threads share the last cache.
pub static HISTORY: History = History::new();

impl History {
    const fn new() -> Self {
        Self { total: AtomicUsize::new(0), marks: [const { AtomicUsize::new(0) }; MARKS] }
    }

    /// Notes that so many `bytes` at an `address` are read now. Returns whether they are [cold](Distance::is_cold), unless they are too
    /// few to follow.
    #[inline(never)]
    pub fn note(&self, address: usize, bytes: usize) -> Option<bool> {
        if bytes < LEAST {
            return None;
        }
        let hash = ((address / LINE) as u32).wrapping_mul(0x9e37_79b9) >> (u32::BITS - MARKS.ilog2());
        let (mark, total) = (&self.marks[hash as usize], self.total.load(Ordering::Relaxed));
        // A mark is the count at which its weight will have left, so one that was never set has passed.
        let left = mark.load(Ordering::Relaxed).wrapping_sub(total);
        mark.store(total.wrapping_add(REACH + 1), Ordering::Relaxed);
        self.total.store(total.wrapping_add(bytes.min(REACH + 1)), Ordering::Relaxed);
        Some(!(1..=REACH).contains(&left))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// How many of so many `layers` of so many `bytes` are cold, in each of three passes over them.
    fn cold_layers(history: &History, layers: usize, bytes: usize) -> [usize; 3] {
        let is_cold = |layer: &usize| history.note(5 * MB + layer * (bytes + 64), bytes) == Some(true);
        [(); 3].map(|()| (0..layers).filter(is_cold).count())
    }

    #[test]
    fn weights_stay_warm_only_if_all_of_them_fit() {
        for total in [0, usize::MAX - 30 * MB] {
            for (layers, bytes, cold) in
                [(1, REACH, 0), (1, REACH + 1, 1), (8, 2 * MB, 0), (11, 2 * MB, 11), (48, 5 * MB, 48), (2, 900 * MB, 2)]
            {
                let history = History { total: total.into(), ..History::new() };
                assert_eq!(cold_layers(&history, layers, bytes), [layers, cold, cold], "{layers} of {bytes}");
            }
        }
    }

    #[test]
    fn small_weights_are_not_followed() {
        assert_eq!(History::new().note(MB, LEAST - 1), None);
    }
}
