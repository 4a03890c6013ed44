//! Loads and stores of less than 16 bytes, for instruction sets without masks.
//!
//! Each bit of the length stands for one word. That takes no shift by a variable, which is slow across 128 bits.

/// The `bytes` bytes at `from`, zero-extended.
///
/// # Safety
/// They are readable, and `bytes` is even and less than 16.
#[inline(always)]
pub unsafe fn read(from: *const u8, bytes: usize) -> u128 {
    // SAFETY: each word lies within the `bytes` bytes.
    unsafe {
        let mut rest = if bytes & 2 != 0 { from.add(bytes - 2).cast::<u16>().read_unaligned().into() } else { 0 };
        if bytes & 4 != 0 {
            rest = rest << 32 | u64::from(from.add(bytes & 8).cast::<u32>().read_unaligned());
        }
        if bytes & 8 != 0 {
            u128::from(rest) << 64 | u128::from(from.cast::<u64>().read_unaligned())
        } else {
            rest.into()
        }
    }
}

/// Stores the lowest `bytes` bytes of `value`.
///
/// # Safety
/// They are writable, and `bytes` is even and less than 16.
#[inline(always)]
pub unsafe fn write(to: *mut u8, bytes: usize, value: u128) {
    let mut rest = value as u64;
    // SAFETY: each word lies within the `bytes` bytes.
    unsafe {
        if bytes & 8 != 0 {
            to.cast::<u64>().write_unaligned(rest);
            rest = (value >> 64) as u64;
        }
        if bytes & 4 != 0 {
            to.add(bytes & 8).cast::<u32>().write_unaligned(rest as u32);
            rest >>= 32;
        }
        if bytes & 2 != 0 {
            to.add(bytes - 2).cast::<u16>().write_unaligned(rest as u16);
        }
    }
}
