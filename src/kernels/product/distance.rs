//! Where a weight is likely to be: in the caches, or in memory.
//!
//! Its size alone does not say. Each layer of a model may fit the last cache, and yet be driven out by the others before its turn comes
//! again. So each calling thread keeps its latest readings of weights, to tell how many bytes and how much time have passed since then.
#![forbid(unsafe_code)]

use super::engine::Engine;
use crate::process::clock;
use crate::simd::cpu::LINE;
use std::cell::Cell;

/// A weight is taken to have left the caches once more bytes than this have been read since it last was, its own included.
const REACH: usize = 17 << 20;
/// The same in microseconds, for what other code reads meanwhile.
const LATELY: u32 = 2_000;
/// So many readings are kept.
const KEPT: usize = 64;

#[derive(Clone, Copy)]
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

    /// The same for streams on this `engine`, whose batch may be [far](super::batch::Among::Far) too.
    #[inline(always)]
    pub fn of_streams(engine: &Engine, is_far: bool, in_far_batch: bool) -> Self {
        Self { is_far, is_cold: is_far || (in_far_batch && engine.fetches_narrow_bands()) }
    }
}

/// Notes that so many `bytes` at `start` are read now, and returns whether they are [cold](Distance::is_cold).
#[inline(never)]
pub fn note_reading(start: *const u8, bytes: usize) -> bool {
    thread_local! {
        static HISTORY: History = const { History::new() };
    }
    let reading = Reading::new(start.addr(), bytes, clock::nanoseconds() / 1000);
    HISTORY.with(|history| history.note(reading))
}

/// It is small, as thread-locals come out of the stack of every thread. Its line and its time wrap round, which at worst costs one call
/// some speed.
#[derive(Clone, Copy)]
struct Reading {
    line: u32,
    bytes: u32,
    microseconds: u32,
}

impl Reading {
    #[inline(always)]
    fn new(address: usize, bytes: usize, microseconds: u64) -> Self {
        Self { line: (address / LINE) as u32, bytes: bytes.min(REACH + 1) as u32, microseconds: microseconds as u32 }
    }
}

/// A ring, and the place of its next reading.
struct History {
    readings: [Cell<Reading>; KEPT],
    next: Cell<usize>,
}

impl History {
    const fn new() -> Self {
        Self {
            readings: [const { Cell::new(Reading { line: 0, bytes: 0, microseconds: 0 }) }; KEPT],
            next: Cell::new(0),
        }
    }

    /// Adds a reading, and returns whether it is cold.
    #[inline(always)]
    fn note(&self, new: Reading) -> bool {
        let (next, mut room) = (self.next.get(), REACH as u32);
        let mut lately = (1..=KEPT).map_while(|back| {
            let reading = self.readings[(next + KEPT - back) % KEPT].get();
            room = room.checked_sub(reading.bytes)?;
            (new.microseconds.wrapping_sub(reading.microseconds) <= LATELY).then_some(reading)
        });
        let is_warm = lately.any(|reading| reading.line == new.line);
        self.readings[next % KEPT].set(new);
        self.next.set((next + 1) % KEPT);
        !is_warm
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: usize = 1 << 20;

    /// How many of so many `layers` of so many `bytes` are cold, in each of three passes that start so many microseconds `apart`.
    fn cold_layers(layers: usize, bytes: usize, apart: u32) -> [usize; 3] {
        let history = History::new();
        [0, 1, 2].map(|pass| {
            // The clock wraps round after the first.
            let time = u64::from(u32::MAX) + u64::from(pass * apart);
            (0..layers).filter(|layer| history.note(Reading::new(5 * MB + layer * bytes, bytes, time))).count()
        })
    }

    #[test]
    fn weights_stay_warm_only_if_all_of_them_fit() {
        let fitting = [(1, REACH), (8, 2 * MB), (KEPT, LINE)];
        for (layers, bytes) in fitting {
            assert_eq!(cold_layers(layers, bytes, 1), [layers, 0, 0], "{layers} of {bytes}");
        }
        for (layers, bytes) in [(1, REACH + 1), (9, 2 * MB), (KEPT + 1, LINE), (200, MB), (2, 900 * MB)] {
            assert_eq!(cold_layers(layers, bytes, 1), [layers; 3], "{layers} of {bytes}");
        }
    }

    #[test]
    fn weights_go_cold_in_a_pause() {
        assert_eq!(cold_layers(3, MB, LATELY), [3, 0, 0]);
        assert_eq!(cold_layers(3, MB, LATELY + 1), [3; 3]);
    }
}
