//! The sets of kernels, and the choice between them.
#![forbid(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use super::neon::Neon;
use super::{Simd, cpu, portable::Portable, with_token};
#[cfg(target_arch = "x86_64")]
use super::{amx, avx2::Avx2, avx512::Avx512};
use crate::error::{Result, Text, ensure};
use crate::process::checks::sure;
use crate::process::env;
use std::any::Any;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, Ordering};

/// A tag of its own takes one instruction to test, where one in a token's spare bits takes five.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Vectors {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon),
}

/// An instruction that multiplies bf16 values as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Native {
    /// `vdpbf16ps`.
    #[cfg(target_arch = "x86_64")]
    Pairs,
    /// AMX.
    #[cfg(target_arch = "x86_64")]
    Tiles,
    /// BFMMLA.
    #[cfg(target_arch = "aarch64")]
    Quads,
}

impl Native {
    #[inline(always)]
    pub fn is_pairs(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Pairs => true,
            _ => false,
        }
    }

    #[inline(always)]
    pub fn is_amx(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Tiles => true,
            _ => false,
        }
    }
}

/// A set of kernels that this CPU can run.
#[derive(Clone, Copy, Debug)]
pub struct Isa {
    vectors: Vectors,
    native: Option<Native>,
}

/// A bit for each reason to keep to fused multiply-adds.
static RESTRAINTS: AtomicU8 = AtomicU8::new(0);
const REPRODUCIBLE: u8 = 1;
#[cfg(target_arch = "x86_64")]
const AMX_REFUSED: u8 = 2;

impl Isa {
    const PORTABLE: Self = Self { vectors: Vectors::Portable(Portable), native: None };

    /// Every set that this CPU has, from the oldest to the newest.
    pub fn supported() -> impl Iterator<Item = Self> {
        cpu::learn();
        #[cfg(target_arch = "x86_64")]
        let sets = [
            (Avx2::detect().map(Vectors::Avx2), None),
            (Avx512::detect().map(Vectors::Avx512), None),
            (Avx512::detect_with_bf16().map(Vectors::Avx512), Some(Native::Pairs)),
            (Avx512::detect_with_bf16().filter(|_| amx::detect()).map(Vectors::Avx512), Some(Native::Tiles)),
        ];
        #[cfg(target_arch = "aarch64")]
        let sets = [
            (Some(Vectors::Neon(Neon)), None),
            (std::arch::is_aarch64_feature_detected!("bf16").then_some(Vectors::Neon(Neon)), Some(Native::Quads)),
        ];
        let others = sets.into_iter().filter_map(|(vectors, native)| Some(Self { vectors: vectors?, native }));
        std::iter::once(Self::PORTABLE).chain(others)
    }

    /// The newest set that is faster on this CPU than those before it.
    fn fastest() -> Self {
        let gains = |isa: &Self| match isa.native {
            None => true,
            #[cfg(target_arch = "x86_64")]
            Some(Native::Tiles) => true,
            Some(_) => cpu::bf16_vectors_are_faster(),
        };
        Self::supported().filter(gains).last().unwrap_or(Self::PORTABLE)
    }

    /// The set that `AC_ISA` asks for, or else the fastest; and the nearest to it that has fused multiply-adds alone.
    #[inline]
    fn chosen() -> &'static [Self; 2] {
        static CHOSEN: OnceLock<[Isa; 2]> = OnceLock::new();
        CHOSEN.get_or_init(|| {
            let asked = env::settings().isa.as_ref().map(Text::as_str).and_then(|name| {
                let found = Self::supported().find(|isa| isa.name().eq_ignore_ascii_case(name));
                if found.is_none() {
                    let mut others = Text::new();
                    Self::supported().skip(1).for_each(|isa| others.append(format_args!(", {}", isa.name())));
                    env::log(format_args!("ignoring AC_ISA={name}: this CPU has portable{}", others.as_str()));
                }
                found
            });
            let chosen = asked.unwrap_or_else(Self::fastest);
            [chosen, if chosen.is_portable() { Self::fastest() } else { chosen }.without_native()]
        })
    }

    /// The set in use.
    #[inline]
    pub fn current() -> Self {
        Self::under(Self::is_restrained())
    }

    /// Whether there is a reason to keep to fused multiply-adds.
    #[inline(always)]
    pub fn is_restrained() -> bool {
        RESTRAINTS.load(Ordering::Relaxed) != 0
    }

    /// The set that is in use while that is so, or while it is not.
    #[inline]
    pub fn under(is_restrained: bool) -> Self {
        Self::chosen()[usize::from(is_restrained)]
    }

    pub fn set_reproducible(enabled: bool) -> Result {
        ensure!(
            !enabled || !Self::chosen()[1].is_portable(),
            Argument,
            "this CPU lacks AVX2 with FMA, so it has no kernels that match those of other CPUs"
        );
        match enabled {
            true => RESTRAINTS.fetch_or(REPRODUCIBLE, Ordering::Relaxed),
            false => RESTRAINTS.fetch_and(!REPRODUCIBLE, Ordering::Relaxed),
        };
        Ok(())
    }

    pub fn without_native(self) -> Self {
        Self { native: None, ..self }
    }

    /// See [`Simd::SPECIALISES`].
    #[inline(always)]
    pub fn specialises(self) -> bool {
        fn of<S: Simd>(_: S) -> bool {
            S::SPECIALISES
        }
        with_token!(self, |s| of(s))
    }

    /// See [`Simd::LANES`].
    #[inline(always)]
    pub fn lanes(self) -> usize {
        fn of<S: Simd>(_: S) -> usize {
            S::LANES
        }
        with_token!(self, |s| of(s))
    }

    /// About how many nanoseconds a loop of vectors takes for an element, if it takes `with_sixteen` where a vector has that many lanes.
    #[inline(never)]
    pub fn nanoseconds(self, with_sixteen: f32) -> f32 {
        with_sixteen * (16 / self.lanes()) as f32
    }

    /// See [`Simd::reads_ahead`].
    #[inline(always)]
    pub fn reads_ahead(self) -> bool {
        with_token!(self, |s| s.reads_ahead())
    }

    /// See [`Simd::READS_FAR_AHEAD`].
    #[inline(always)]
    pub fn reads_far_ahead(self) -> bool {
        fn of<S: Simd>(_: S) -> bool {
            S::READS_FAR_AHEAD
        }
        with_token!(self, |s| of(s))
    }

    fn is_portable(self) -> bool {
        matches!(self.vectors, Vectors::Portable(_))
    }

    #[inline(always)]
    pub fn vectors(self) -> Vectors {
        self.vectors
    }

    /// The token, which must be of this type.
    #[inline(always)]
    pub fn token<S: Simd>(self) -> S {
        sure(self.token_if())
    }

    /// The token, if it is of this type.
    #[inline(always)]
    pub fn token_if<S: Simd>(self) -> Option<S> {
        with_token!(self, |s| (&s as &dyn Any).downcast_ref().copied())
    }

    /// Whether its instruction for bf16 is `vdpbf16ps`. Unlike [`Isa::native`], this never asks Linux for AMX.
    #[inline(always)]
    pub fn has_pairs(self) -> bool {
        self.native.is_some_and(Native::is_pairs)
    }

    /// The instruction for bf16 products, if there is one and the operating system allows it.
    pub fn native(self) -> Option<Native> {
        #[cfg(target_arch = "x86_64")]
        if self.native == Some(Native::Tiles) && !amx::permitted() {
            RESTRAINTS.fetch_or(AMX_REFUSED, Ordering::Relaxed);
            return None;
        }
        self.native
    }

    pub fn c_name(self) -> &'static CStr {
        match (self.vectors, self.native) {
            (Vectors::Portable(_), _) => c"portable",
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx2(_), _) => c"avx2",
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx512(_), None) => c"avx512",
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx512(_), Some(Native::Pairs)) => c"avx512bf16",
            #[cfg(target_arch = "x86_64")]
            (Vectors::Avx512(_), Some(Native::Tiles)) => c"amx",
            #[cfg(target_arch = "aarch64")]
            (Vectors::Neon(_), None) => c"neon",
            #[cfg(target_arch = "aarch64")]
            (Vectors::Neon(_), Some(Native::Quads)) => c"neonbf16",
        }
    }

    pub fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }
}
