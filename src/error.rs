//! Failures and their messages. Nothing here allocates, so a failure can be reported when memory has run out.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::fmt::{self, Write};

/// The kind of a failure. Its message waits in the failing thread for [`with_message`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
// Beside a single byte, the value in a `Result` is moved in unaligned pieces, which stall behind its stores.
#[repr(usize)]
pub enum Error {
    Argument,
    DType,
    Shape,
    Scope,
    Memory,
    Io,
    Internal,
}

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Borrows the value of `result`, which `?` alone would move. Over 128 bytes, that is a call to `memcpy`.
#[inline(always)]
pub fn in_place<T>(result: &mut Result<T>) -> Result<&mut T> {
    result.as_mut().map_err(|error| *error)
}

/// A line of text of bounded length, always followed by a NUL. What does not fit is cut off.
pub struct Text {
    bytes: [u8; Self::CAPACITY + 1],
    len: usize,
}

impl Text {
    const CAPACITY: usize = 1023;

    pub const fn new() -> Self {
        Self { bytes: [0; Self::CAPACITY + 1], len: 0 }
    }

    pub fn set(&mut self, text: fmt::Arguments) {
        (self.len, self.bytes[0]) = (0, 0);
        self.append(text);
    }

    pub fn append(&mut self, text: fmt::Arguments) {
        // `write_str` cannot fail.
        let _ = self.write_fmt(text);
    }

    pub fn as_str(&self) -> &str {
        std::str::from_utf8(&self.bytes[..self.len]).unwrap_or_default()
    }

    pub fn as_c_string(&self) -> *const std::ffi::c_char {
        self.bytes.as_ptr().cast()
    }
}

impl Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let kept = &text.as_bytes()[..text.floor_char_boundary(Self::CAPACITY - self.len)];
        self.bytes[self.len..][..kept.len()].copy_from_slice(kept);
        self.len += kept.len();
        self.bytes[self.len] = 0;
        Ok(())
    }
}

thread_local! {
    // Without a destructor, this is usable while the thread ends.
    static MESSAGE: RefCell<Text> = const { RefCell::new(Text::new()) };
}

impl Error {
    #[cold]
    #[inline(never)]
    pub fn because(self, message: fmt::Arguments) -> Self {
        MESSAGE.with_borrow_mut(|text| text.set(message));
        self
    }
}

/// Shows `read` the message of the latest [`Error`] made on this thread.
pub fn with_message<R>(read: impl FnOnce(&str) -> R) -> R {
    MESSAGE.with_borrow(|text| read(text.as_str()))
}

/// An [`Error`] of the given kind, with a formatted message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::$kind.because(format_args!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if $condition {
        } else {
            return Err($crate::error::error!($kind, $($message)+));
        }
    };
}

pub(crate) use {ensure, error};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut text = Text::new();
        text.set(format_args!("{}", "é".repeat(600)));
        assert_eq!(text.as_str(), "é".repeat(511));
    }
}
