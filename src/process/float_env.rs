//! The default floating-point environment, for callers that run with flush-to-zero, traps or another rounding mode.

/// Holds this thread in the default environment, and restores the caller's when dropped.
///
/// The compiler assumes the default environment throughout, so it could move arithmetic across this guard. Keep the
/// arithmetic in a function that is not inlined beside it, or on values that are loaded after it.
pub struct DefaultFloatEnv {
    callers: Option<control::Word>,
}

impl DefaultFloatEnv {
    #[inline(always)]
    pub fn enter() -> Self {
        let word = control::read();
        let differs = word & control::MASK != control::DEFAULT;
        if differs {
            control::write(word & !control::MASK | control::DEFAULT);
        }
        Self { callers: differs.then_some(word) }
    }
}

impl Drop for DefaultFloatEnv {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(word) = self.callers {
            control::write(word);
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub type Word = u32;
    /// All of MXCSR but the six sticky exception flags.
    pub const MASK: Word = 0xffc0;
    pub const DEFAULT: Word = 0x1f80;

    #[inline(always)]
    pub fn read() -> Word {
        let mut word = 0;
        // SAFETY: stores four bytes to `word`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    #[inline(always)]
    pub fn write(word: Word) {
        // SAFETY: sets either the environment that Rust assumes, or the one that the caller came with.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub type Word = u64;
    /// FPCR holds control bits only.
    pub const MASK: Word = !0;
    pub const DEFAULT: Word = 0;

    #[inline(always)]
    pub fn read() -> Word {
        let word;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[inline(always)]
    pub fn write(word: Word) {
        // SAFETY: sets either the environment that Rust assumes, or the one that the caller came with.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack, preserves_flags)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
compile_error!("autocast supports x86-64 and Arm64");
