//! Elements as f64, and the bounds within which a result must lie.

use autocast::ffi::*;
use half::{bf16, f16};

/// The unit roundoff of f32, which the header's error bounds are multiples of.
pub const UNIT: f64 = f32::EPSILON as f64 / 2.0;
pub const TINY: f64 = f32::MIN_POSITIVE as f64;

pub fn size_of_dtype(dtype: ac_dtype) -> Option<usize> {
    match dtype {
        AC_BF16 | AC_F16 => Some(2),
        AC_F32 => Some(4),
        AC_F64 => Some(8),
        _ => None,
    }
}

/// Rounds once, to nearest even.
pub fn round(value: f64, dtype: ac_dtype) -> f64 {
    let (fraction_bits, least_exponent, largest) = match dtype {
        AC_F32 => return f64::from(value as f32),
        AC_BF16 => (7, -126, bf16::MAX.to_f64_const()),
        AC_F16 => (10, -14, f16::MAX.to_f64_const()),
        _ => return value,
    };
    let exponent = (value.abs().to_bits() >> 52) as i64 - 1023;
    let step = f64::from_bits(((exponent.max(least_exponent) - fraction_bits + 1023) as u64) << 52);
    let rounded = (value / step).round_ties_even() * step;
    if rounded.abs() > largest { rounded * f64::INFINITY } else { rounded }
}

/// The element in the low bytes of `bits`.
pub fn decode(bits: u64, dtype: ac_dtype) -> f64 {
    match dtype {
        AC_F32 => f32::from_bits(bits as u32).into(),
        AC_BF16 => f32::from_bits((bits as u32) << 16).into(),
        AC_F16 => f16::from_bits(bits as u16).to_f64_const(),
        _ => f64::from_bits(bits),
    }
}

pub fn encode(value: f64, dtype: ac_dtype) -> u64 {
    match dtype {
        AC_F32 => (value as f32).to_bits().into(),
        AC_BF16 => bf16::from_f32(value as f32).to_bits().into(),
        AC_F16 => f16::from_f32_const(value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Bounds {
    /// This value with its sign, or any NaN if it is one.
    Exactly(f64),
    Between(f64, f64),
    /// The header's bound does not apply, since f32 may overflow on the way.
    Anything,
}

impl Bounds {
    /// For a result of f32 arithmetic whose intermediate values are at most `magnitude`.
    pub fn around(value: f64, error: f64, magnitude: f64) -> Self {
        if value.is_nan() {
            Self::Exactly(value)
        } else if magnitude < 1e37 && error.is_finite() {
            Self::Between(value - error - TINY, value + error + TINY)
        } else {
            Self::Anything
        }
    }

    pub fn rounded(self, dtype: ac_dtype) -> Self {
        match self {
            Self::Exactly(value) => Self::Exactly(round(value, dtype)),
            Self::Between(low, high) => Self::Between(round(low, dtype), round(high, dtype)),
            Self::Anything => self,
        }
    }

    pub fn admit(self, found: f64) -> bool {
        match self {
            Self::Exactly(value) => value.to_bits() == found.to_bits() || (value.is_nan() && found.is_nan()),
            Self::Between(low, high) => low <= found && found <= high,
            Self::Anything => true,
        }
    }
}

/// A sum of products.
#[derive(Default)]
pub struct Sum {
    value: f64,
    magnitude: f64,
    /// What hardware that flushes subnormals may lose.
    flushed: f64,
    terms: f64,
}

impl Sum {
    pub fn add(&mut self, a: f64, b: f64) {
        self.value += a * b;
        self.add_zero_times(0.0);
        self.magnitude += (a * b).abs();
        self.flushed += if a.abs().min(b.abs()) < TINY { (a * b).abs() } else { TINY };
    }

    /// Padding, which a kernel may multiply by or skip.
    pub fn add_zero_times(&mut self, factor: f64) {
        self.terms += 1.0;
        self.magnitude += 0.0 * factor;
    }

    pub fn bounds(&self) -> Bounds {
        Bounds::around(self.value, (self.terms + 2.0) * 2.0 * UNIT * self.magnitude + self.flushed, self.magnitude)
    }

    /// The sum over its number of terms, within so many units of the mean magnitude.
    pub fn mean(&self, units: f64) -> Bounds {
        let error = (units * UNIT * self.magnitude + self.flushed) / self.terms;
        Bounds::around(self.value / self.terms, error, self.magnitude)
    }
}
