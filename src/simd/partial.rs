//! Loads and stores of less than 16 bytes, for instruction sets without masks.

/// The `bytes` bytes at `from`, zero-extended.
///
/// # Safety
/// They are readable, and `bytes` is even and at most 16.
#[inline(always)]
pub unsafe fn read(from: *const u8, bytes: usize) -> u128 {
    // Two loads that overlap cover every length up to twice their own.
    macro_rules! both_ends {
        ($word:ty) => {{
            let last = bytes - size_of::<$word>();
            // SAFETY: both words lie within the `bytes` bytes.
            let words = unsafe { [from, from.add(last)].map(|at| at.cast::<$word>().read_unaligned()) };
            u128::from(words[0]) | u128::from(words[1]) << (8 * last)
        }};
    }
    match bytes {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        _ => 0,
    }
}

/// Stores the lowest `bytes` bytes of `value`.
///
/// # Safety
/// They are writable, and `bytes` is even and at most 16.
#[inline(always)]
pub unsafe fn write(to: *mut u8, bytes: usize, value: u128) {
    macro_rules! both_ends {
        ($word:ty) => {{
            let last = bytes - size_of::<$word>();
            // SAFETY: both words lie within the `bytes` bytes.
            unsafe {
                to.cast::<$word>().write_unaligned(value as $word);
                to.add(last).cast::<$word>().write_unaligned((value >> (8 * last)) as $word);
            }
        }};
    }
    match bytes {
        8.. => both_ends!(u64),
        4.. => both_ends!(u32),
        2.. => both_ends!(u16),
        _ => {}
    }
}
