//! Where a plain weight is likely to be: in the caches, or in memory.
//!
//! Its size alone does not say. Each layer of a model may fit the last cache, and yet be driven out by the others before its turn comes
//! again. So the latest readings of weights are kept, to tell how many bytes have passed since then.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

/// A weight is taken to have left the caches once so many bytes have been read since it last was, its own included.
const REACH: usize = 17 << 20;
/// Smaller weights are not worth a write to lines that other callers share.
const LEAST: usize = 128 << 10;
/// So many readings are kept.
const KEPT: usize = 128;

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

/// The latest readings of weights, in a ring. Threads that race on it lose or mix up a reading, which costs only time.
pub struct History {
    count: AtomicUsize,
    /// The address and the bytes of each.
    readings: [[AtomicUsize; 2]; KEPT],
}

/// Of the process, as its threads share the last cache.
pub static HISTORY: History = History::new();

impl History {
    const fn new() -> Self {
        Self { count: AtomicUsize::new(0), readings: [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; KEPT] }
    }

    /// Notes that so many `bytes` at an `address` are read now. Returns whether they are [cold](Distance::is_cold), unless they are too
    /// few to follow.
    #[inline(never)]
    pub fn note(&self, address: usize, bytes: usize) -> Option<bool> {
        if bytes < LEAST {
            return None;
        }
        let (count, mut room) = (self.count.load(Ordering::Relaxed), REACH);
        let reading = |back: usize| &self.readings[count.wrapping_sub(back) % KEPT];
        let mut lately = (1..=KEPT).map(reading).map_while(|[address, bytes]| {
            room = room.checked_sub(bytes.load(Ordering::Relaxed))?;
            Some(address.load(Ordering::Relaxed))
        });
        let is_warm = bytes <= REACH && lately.any(|earlier| earlier == address);
        reading(0)[0].store(address, Ordering::Relaxed);
        reading(0)[1].store(bytes, Ordering::Relaxed);
        self.count.store(count.wrapping_add(1), Ordering::Relaxed);
        Some(!is_warm)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// How many of so many `layers` of so many `bytes` are cold, in each of three passes over them.
    fn cold_layers(history: &History, layers: usize, bytes: usize) -> [usize; 3] {
        let is_cold = |layer: &usize| history.note(5 * MB + layer * bytes, bytes) == Some(true);
        [(); 3].map(|()| (0..layers).filter(is_cold).count())
    }

    #[test]
    fn weights_stay_warm_only_if_all_of_them_fit() {
        let models =
            [(1, REACH, 0), (1, REACH + 1, 1), (8, 2 * MB, 0), (9, 2 * MB, 9), (KEPT, LEAST, 0), (200, MB, 200)];
        for count in [0, usize::MAX - 3] {
            for (layers, bytes, cold) in models {
                let history = History { count: count.into(), ..History::new() };
                assert_eq!(cold_layers(&history, layers, bytes), [layers, cold, cold], "{layers} of {bytes}");
            }
        }
    }

    #[test]
    fn small_weights_are_not_followed() {
        assert_eq!(History::new().note(MB, LEAST - 1), None);
    }
}
