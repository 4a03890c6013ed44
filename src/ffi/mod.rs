//! The C interface. Its comments become `include/autocast.h`, whose preamble says what all functions ask of a caller.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod boundary;
mod descriptor;

mod constants;
mod operations;
mod runtime;
mod scopes;
mod tensors;

pub use constants::*;
pub use operations::*;
pub use runtime::*;
pub use scopes::*;
pub use tensors::*;
