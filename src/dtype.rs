//! Element types, and rounding one value at a time.
#![forbid(unsafe_code)]

use std::fmt;

/// With its lowest bit cleared, each number is an element's size, which hundreds of loops would otherwise look up in a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DType {
    F32 = 4,
    Bf16 = 2,
    F16 = 3,
    F64 = 8,
}

impl DType {
    /// The inverse of `as u8`, by which a dtype can be a constant parameter.
    #[inline(always)]
    pub const fn numbered(number: u8) -> Self {
        match number {
            2 => Self::Bf16,
            3 => Self::F16,
            4 => Self::F32,
            8 => Self::F64,
            _ => unreachable!(),
        }
    }

    /// Bytes in an element.
    #[inline(always)]
    pub const fn size(self) -> usize {
        self as usize & !1
    }

    /// The narrowest type that holds every value of both.
    pub fn widest(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::F64, _) | (_, Self::F64) => Self::F64,
            _ => Self::F32,
        }
    }

    /// The nearest value of this type, ties to even.
    #[cfg(test)]
    pub fn round(self, value: f32) -> f32 {
        match self {
            Self::Bf16 => half::bf16::from_f32(value).to_f32(),
            Self::F16 => half::f16::from_f32(value).to_f32(),
            Self::F32 | Self::F64 => value,
        }
    }
}

/// Evaluates an expression with a dtype other than f64 as a constant, so that it is compiled for each.
macro_rules! with_dtype {
    ($dtype:expr, |$name:ident| $value:expr) => {
        match $dtype {
            DType::Bf16 => {
                const $name: DType = DType::Bf16;
                $value
            }
            DType::F16 => {
                const $name: DType = DType::F16;
                $value
            }
            DType::F32 | DType::F64 => {
                const $name: DType = DType::F32;
                $value
            }
        }
    };
}
pub(crate) use with_dtype;

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
            Self::F16 => "f16",
            Self::F64 => "f64",
        })
    }
}

/// Narrows `value` so that a later rounding to 16 bits gives what rounding `value` itself would: of the two f32
/// neighbours of an inexact value, it takes the one whose last bit is set, which is never a 16-bit tie.
pub fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if value.is_nan() || f64::from(nearest) == value {
        return nearest;
    }
    let toward_zero = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(toward_zero | 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn f64_reaches_16_bits_with_one_rounding() {
        let above_tie = 1.0 + 2f64.powi(-8) + 2f64.powi(-40);
        assert_eq!(DType::Bf16.round(round_to_odd(above_tie)), 1.0 + 2f32.powi(-7));
        let below_tie = -(1.0 + 3.0 * 2f64.powi(-8) - 2f64.powi(-40));
        assert_eq!(DType::Bf16.round(round_to_odd(below_tie)), -(1.0 + 2f32.powi(-7)));
        assert_eq!(DType::Bf16.round(round_to_odd(1e300)), f32::INFINITY);
        assert_eq!(DType::Bf16.round(round_to_odd(-1e-300)).to_bits(), (-0f32).to_bits());
    }
}
