//! The C interface. Its comments become `include/autocast.h`, whose preamble says what all functions ask of a caller.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod dense;
mod descriptor;
mod recent;

mod casts;
mod constants;
mod dlpack;
mod gathering;
mod pointwise;
mod pooling;
mod prelu;
mod products;
mod runtime;
mod scopes;
mod statistics;
mod tensors;
mod views;
mod weights;

pub use casts::*;
pub use constants::*;
pub use dlpack::*;
pub use gathering::*;
pub use pointwise::*;
pub use pooling::*;
pub use prelu::*;
pub use products::*;
pub use runtime::*;
pub use scopes::*;
pub use statistics::*;
pub use tensors::*;
pub use views::*;
pub use weights::*;
