//! The C interface. Its comments become `include/autocast.h`, whose preamble says what all functions ask of a caller.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod dense;
mod descriptor;

mod constants;
mod dlpack;
mod gathering;
mod operations;
mod pointwise;
mod pooling;
mod products;
mod runtime;
mod scopes;
mod statistics;
mod tensors;
mod views;
mod weights;

pub use constants::*;
pub use dlpack::*;
pub use gathering::*;
pub use operations::*;
pub use pointwise::*;
pub use pooling::*;
pub use products::*;
pub use runtime::*;
pub use scopes::*;
pub use statistics::*;
pub use tensors::*;
pub use views::*;
pub use weights::*;
