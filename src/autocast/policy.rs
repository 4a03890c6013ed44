//! The policy table.

use crate::dtype::DType;

/// What an operation's inputs are cast to inside a scope. The order is that of the C constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Fallthrough,
    LowerPrecision,
    Fp32,
    Promote,
    FollowInput,
}

impl Policy {
    pub const ALL: [Self; 5] = [Self::Fallthrough, Self::LowerPrecision, Self::Fp32, Self::Promote, Self::FollowInput];

    pub fn name(self) -> &'static str {
        ["fallthrough", "lower_precision", "fp32", "promote", "follow_input"][self as usize]
    }

    /// The dtype that every input is cast to, given the scope's, the main input's and the widest of the inputs'.
    #[inline(always)]
    pub fn cast(self, scope: DType, input: DType, widest: DType) -> Option<DType> {
        match self {
            Self::Fallthrough => None,
            Self::LowerPrecision => Some(scope),
            Self::Fp32 => Some(DType::F32),
            Self::Promote => Some(widest),
            Self::FollowInput => Some(input),
        }
    }
}

/// The tables that PyTorch has.
#[derive(Clone, Copy, Debug)]
pub enum Preset {
    Cpu,
    Cuda,
}

macro_rules! operations {
    ($($op:ident: $cpu:ident, $cuda:ident;)*) => {
        /// An operation with a row in the table. The order is that of the C constants.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Op {
            $($op,)*
        }

        impl Op {
            pub const ALL: &[Self] = &[$(Self::$op),*];
        }

        impl Preset {
            pub const fn table(self) -> Table {
                match self {
                    Self::Cpu => Table([$(Policy::$cpu),*]),
                    Self::Cuda => Table([$(Policy::$cuda),*]),
                }
            }
        }
    };
}

operations! {
    //          CPU             CUDA
    Prelu:      LowerPrecision, LowerPrecision;
    Matmul:     LowerPrecision, LowerPrecision;
    Linear:     LowerPrecision, LowerPrecision;
    Conv2d:     LowerPrecision, LowerPrecision;
    BatchNorm:  Fallthrough,    Fallthrough;
    LayerNorm:  Fallthrough,    Fp32;
    Softmax:    Fallthrough,    Fp32;
    Add:        Fallthrough,    Fallthrough;
    Mul:        Fallthrough,    Fallthrough;
    Relu:       Fallthrough,    Fallthrough;
    Gelu:       Fallthrough,    Fallthrough;
    MaxPool2d:  Fallthrough,    Fallthrough;
    Mean:       Fallthrough,    Fallthrough;
    Cat:        Promote,        Fallthrough;
    MseLoss:    Fp32,           Fp32;
}

/// A policy for each [`Op`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table(pub(super) [Policy; Op::ALL.len()]);

impl Table {
    #[inline(always)]
    pub fn get(&self, op: Op) -> Policy {
        self.0[op as usize]
    }

    pub fn set(&mut self, op: Op, policy: Policy) {
        self.0[op as usize] = policy;
    }
}
