//! The operations. Each checks shapes, asks the policy, gets its output and calls a kernel.
#![forbid(unsafe_code)]

mod call;
mod cast;
mod output;
mod prelu;

pub use call::Call;
pub use cast::{cast, contiguous};
pub use output::Output;
pub use prelu::{prelu, prelu_backward};
