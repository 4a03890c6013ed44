//! The files that are open, by numbers that are never used twice.
#![forbid(unsafe_code)]

use super::Weights;
use crate::error::{Result, error};
use crate::process::lock::Lock;
use crate::process::shared::Shared;
use std::sync::atomic::{AtomicU64, Ordering};

/// Sorted by number.
static OPEN: Lock<Vec<(u64, Shared<Weights>)>> = Lock::new(Vec::new());
static NEXT: AtomicU64 = AtomicU64::new(1);

pub fn insert(weights: Shared<Weights>) -> Result<u64> {
    let mut open = OPEN.lock();
    open.try_reserve(1).map_err(|_| error!(Memory, "there is no memory for another open file"))?;
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    open.push((number, weights));
    Ok(number)
}

pub fn find(number: u64) -> Result<Shared<Weights>> {
    let open = OPEN.lock();
    let found = open.binary_search_by_key(&number, |entry| entry.0).map(|index| open[index].1.clone());
    found.map_err(|_| error!(Argument, "weights is {number}, which was closed or never came from ac_weights_open"))
}

/// Takes a file out, if it is open, for the caller to drop without the lock.
pub fn remove(number: u64) -> Option<Shared<Weights>> {
    let mut open = OPEN.lock();
    let index = open.binary_search_by_key(&number, |entry| entry.0).ok()?;
    Some(open.remove(index).1)
}
