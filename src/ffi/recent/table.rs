//! Each thread's [`Known`] products, found by their tags.

use super::known::{Kept, Known, Pattern};
use crate::process::per_thread::{Lent, PerThread, Ticket};
use std::mem::MaybeUninit;

/// It is never 0, and its highest bits are a hash.
///
/// cbindgen:ignore
pub type Tag = u64;

/// A product has its place in one of the sets, whose tags share a cache line.
///
/// cbindgen:ignore
const SETS: usize = 8;
/// cbindgen:ignore
const PLACES: usize = 8;

pub struct Table {
    /// Each that is not 0 has a product.
    tags: [[Tag; PLACES]; SETS],
    products: [[MaybeUninit<Known>; PLACES]; SETS],
    /// Of the choice of which to drop.
    seed: u64,
}

// SAFETY: zeros are valid in each field.
unsafe impl bytemuck::Zeroable for Table {}

/// cbindgen:ignore
static TABLES: PerThread<Table> = PerThread::new();

thread_local! {
    static TICKET: Ticket<Table> = const { Ticket::new() };
}

#[inline(always)]
fn set_of(tag: Tag) -> usize {
    (tag >> (Tag::BITS - SETS.ilog2())) as usize
}

impl Table {
    /// There is none until something has been [kept](keep).
    #[inline(always)]
    pub fn of_this_thread() -> Option<Lent<Self>> {
        TICKET.with(Ticket::lend)
    }

    /// The products with this tag, and their places in its set.
    #[inline(always)]
    pub fn tagged(&self, tag: Tag) -> impl Iterator<Item = (usize, &Known)> {
        let (tags, products) = (&self.tags[set_of(tag)], &self.products[set_of(tag)]);
        // SAFETY: no tag is 0.
        (0..PLACES).filter(move |&at| tags[at] == tag).map(|at| (at, unsafe { products[at].assume_init_ref() }))
    }

    /// Were the oldest to go, a cycle of one more product than there are places would find none of them.
    #[inline(always)]
    fn vacate(&mut self, set: usize) -> usize {
        // Knuth's linear congruential generator.
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        self.tags[set].iter().position(|&tag| tag == 0).unwrap_or((self.seed >> (u64::BITS - PLACES.ilog2())) as usize)
    }
}

/// Keeps a product in this thread's table, if it can have one. It replaces any that would accept the same calls.
#[inline(always)]
pub fn keep(tag: Tag, pattern: &Pattern, route: impl FnOnce() -> Kept) {
    let Some((mut table, at)) = place_for(tag, pattern) else { return };
    table.products[set_of(tag)][at].write(Known { pattern: *pattern, route: route() });
    table.tags[set_of(tag)][at] = tag;
}

/// That table, and the product's place in its set.
#[inline(never)]
fn place_for(tag: Tag, pattern: &Pattern) -> Option<(Lent<Table>, usize)> {
    TICKET.with(|ticket| TABLES.claim(ticket));
    let mut table = Table::of_this_thread()?;
    let same = table.tagged(tag).find(|(_, known)| known.pattern == *pattern).map(|(at, _)| at);
    let at = same.unwrap_or_else(|| table.vacate(set_of(tag)));
    Some((table, at))
}
