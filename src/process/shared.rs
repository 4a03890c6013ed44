//! Values with shared ownership. Unlike an `Arc`, making one never aborts.

use super::block::{ALIGN, Block};
use crate::error::Result;
use std::marker::PhantomData;
use std::ops::Deref;

pub struct Shared<T>(Block, PhantomData<T>);

/// An owner of a [`Shared`] value of any type, that does nothing but keep it.
#[derive(Clone)]
pub struct Keeper {
    _block: Block,
}

impl<T: Send + Sync + 'static> Shared<T> {
    /// `purpose` names the value if there is no memory.
    pub fn new(value: T, purpose: &str) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGN) };
        let mut block = Block::zeroed(size_of::<T>(), purpose)?;
        // SAFETY: the block has the size and alignment of a `T`, which stays there until the last owner drops it.
        unsafe {
            block.as_ptr().cast::<T>().write(value);
            block.finish_with(|data| data.cast::<T>().drop_in_place());
        }
        Ok(Self(block, PhantomData))
    }

    pub fn keeper(&self) -> Keeper {
        Keeper { _block: self.0.clone() }
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the block holds a `T` while it has an owner, and nothing lends that mutably.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::Arc;

    #[test]
    fn the_last_owner_drops_the_value() {
        let witness = Arc::new(7);
        let shared = Shared::new(witness.clone(), "a test").unwrap();
        let keeper = shared.keeper();
        assert_eq!(**shared.clone(), 7);
        drop(shared);
        assert_eq!(Arc::strong_count(&witness), 2);
        drop(keeper);
        assert_eq!(Arc::strong_count(&witness), 1);
    }
}
