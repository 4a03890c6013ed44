//! The macros that kernels and tokens are written with.

/// An array of vectors, made from an expression of the index. Unlike `array::from_fn`, it is certain to be inlined.
macro_rules! each {
    ($simd:expr, |$index:pat_param| $value:expr) => {{
        let mut vectors = [$simd.zero(); _];
        for index in 0..vectors.len() {
            let $index = index;
            vectors[index] = $value;
        }
        vectors
    }};
}

/// Repeats a statement for each index below a constant. The compiler would not unroll a long body, and would then keep
/// the arrays that it indexes in memory. The statement is compiled as often as the bound says: 3, 4, 6, 8, 12 or 16.
macro_rules! unrolled {
    ([$($each:literal)+] $count:expr, |$index:ident| $body:expr) => {{
        const { assert!($count <= [$($each),+].len()) };
        $(if const { $each < $count } {
            let $index = std::convert::identity::<usize>($each);
            $body;
        })+
    }};
    ($count:expr, at most 3, $($rest:tt)+) => { $crate::simd::unrolled!([0 1 2] $count, $($rest)+) };
    ($count:expr, at most 4, $($rest:tt)+) => { $crate::simd::unrolled!([0 1 2 3] $count, $($rest)+) };
    ($count:expr, at most 6, $($rest:tt)+) => { $crate::simd::unrolled!([0 1 2 3 4 5] $count, $($rest)+) };
    ($count:expr, at most 8, $($rest:tt)+) => { $crate::simd::unrolled!([0 1 2 3 4 5 6 7] $count, $($rest)+) };
    ($count:expr, at most 12, $($rest:tt)+) => {
        $crate::simd::unrolled!([0 1 2 3 4 5 6 7 8 9 10 11] $count, $($rest)+)
    };
    ($count:expr, at most 16, $($rest:tt)+) => {
        $crate::simd::unrolled!([0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15] $count, $($rest)+)
    };
}

/// Evaluates an expression with the token of an [`Isa`].
macro_rules! with_token {
    ($isa:expr, |$simd:ident| $value:expr) => {
        match $isa.vectors() {
            $crate::simd::Vectors::Portable($simd) => $value,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Vectors::Avx2($simd) => $value,
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Vectors::Avx512($simd) => {
                if const { $crate::simd::avx512::IS_BUILT } {
                    $value
                } else {
                    unreachable!()
                }
            }
            #[cfg(target_arch = "aarch64")]
            $crate::simd::Vectors::Neon($simd) => $value,
        }
    };
}

/// Evaluates an expression with the token of an [`Isa`], compiled for that instruction set.
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $kernel:expr) => {
        $crate::simd::with_token!($isa, |$simd| $crate::simd::enter!($simd, $kernel))
    };
}

/// Evaluates an expression in a function of its own, compiled for the token's instruction set.
macro_rules! enter {
    ($simd:expr, $kernel:expr) => {
        $crate::simd::Simd::enter(
            $simd,
            #[inline(always)]
            || $kernel,
        )
    };
}

/// Defines a constant function that gives the address of a kernel, compiled for the set of its first parameter's `Simd`. A
/// kernel that is called through [`enter!`] takes one more function and a check of the set, and hundreds of those add up.
/// Its caller vouches that the `Isa` is that set.
macro_rules! entry {
    ($visible:vis const fn $name:ident = $kernel:ident<$method:ident: $bound:ident, $(const $size:ident),*>$arguments:tt) => {
        $crate::simd::entry!(@ $visible $name, $kernel, [$method: $bound, $(const $size: usize),*], [$method, $($size),*], $method, $arguments);
    };
    (@ $visible:vis $name:ident, $kernel:ident, [$($generics:tt)*], [$($values:tt)*], $method:ident, ($($argument:ident: $type:ty),*)) => {
        $visible const fn $name<$($generics)*>() -> unsafe fn(Isa, $($type),*) {
            #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl"))]
            unsafe fn avx512<$($generics)*>(isa: Isa, $($argument: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $kernel::<$($values)*>(isa.token_if().unwrap_unchecked(), $($argument),*) }
            }
            #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,fma,f16c"))]
            unsafe fn avx2<$($generics)*>(isa: Isa, $($argument: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $kernel::<$($values)*>(isa.token_if().unwrap_unchecked(), $($argument),*) }
            }
            unsafe fn baseline<$($generics)*>(isa: Isa, $($argument: $type),*) {
                // SAFETY: the caller's promise.
                unsafe { $kernel::<$($values)*>(isa.token_if().unwrap_unchecked(), $($argument),*) }
            }
            match () {
                () if const { $method::Simd::LANES == 16 } => avx512::<$($values)*>,
                () if const { $method::Simd::LANES == 8 } => avx2::<$($values)*>,
                () => baseline::<$($values)*>,
            }
        }
    };
}

/// Defines methods of a token whose bodies call that token's intrinsics.
macro_rules! intrinsics {
    ($($(#[$doc:meta])* $($word:ident)+ ($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        $($word)+ ($($parameter)*) $(-> $result)? {
            // SAFETY: `self` proves that the CPU has the instructions. Memory is touched only by `unsafe` methods,
            // whose callers vouch for it.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    )*};
}

/// Defines [`Simd::settle`] for vectors in this class of registers, which needs this feature.
macro_rules! settle_in {
    ($class:ident, $feature:literal) => {
        #[inline(always)]
        fn settle(self, a: Self::F) -> Self::F {
            #[inline]
            #[target_feature(enable = $feature)]
            #[allow(asm_sub_register)]
            fn empty(mut a: F) -> F {
                // SAFETY: there is no instruction.
                unsafe { std::arch::asm!("/* {} */", inout($class) a, options(nomem, nostack, preserves_flags)) };
                a
            }
            // SAFETY: `self` proves that the CPU has the feature.
            unsafe { empty(a) }
        }
    };
}

/// The same for [`Simd::accumulate`] on x86-64.
#[cfg(target_arch = "x86_64")]
macro_rules! accumulate_in {
    ($class:ident, $feature:literal) => {
        #[inline(always)]
        fn accumulate(self, a: Self::F, b: Self::F, sum: Self::F) -> Self::F {
            #[inline]
            #[target_feature(enable = $feature)]
            fn in_place(a: F, b: F, mut sum: F) -> F {
                // SAFETY: the instruction touches registers only.
                unsafe {
                    std::arch::asm!("vfmadd231ps {}, {}, {}", inout($class) sum, in($class) a, in($class) b,
                        options(nomem, nostack, preserves_flags));
                }
                sum
            }
            // SAFETY: `self` proves that the CPU has the feature.
            unsafe { in_place(a, b, sum) }
        }
    };
}

/// A value in a register of this class, of which the compiler knows nothing. It may still move it out of a loop.
macro_rules! hidden {
    ($class:ident, $value:expr) => {{
        let mut value = $value;
        #[allow(unused_unsafe)]
        // SAFETY: there is no instruction.
        unsafe { std::arch::asm!("/* {} */", inout($class) value, options(pure, nomem, nostack, preserves_flags)) };
        value
    }};
}

#[cfg(target_arch = "x86_64")]
pub(crate) use accumulate_in;
pub(crate) use {dispatch, each, enter, entry, hidden, intrinsics, settle_in, unrolled, with_token};
