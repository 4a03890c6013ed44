//! The operations. Each checks shapes, asks the policy, gets its output and calls a kernel.
#![forbid(unsafe_code)]

mod activation;
mod arithmetic;
mod call;
mod cast;
mod cat;
mod conv2d;
pub mod dense;
mod embedding;
mod fused;
mod linear;
mod matmul;
mod mean;
mod norm;
mod output;
mod pool;
mod prelu;
mod softmax;

pub use activation::{GeluForm, gelu, relu};
pub use arithmetic::{add, mul};
pub use call::Call;
pub use cast::{cast, contiguous};
pub use cat::cat;
pub use conv2d::{ConvParams, conv2d};
pub use embedding::embedding;
pub use fused::Layer;
pub use linear::linear;
pub use matmul::matmul;
pub use mean::{mean, mse_loss};
pub use norm::{batch_norm, layer_norm};
pub use output::Output;
pub use pool::max_pool2d;
pub use prelu::{prelu, prelu_backward};
pub use softmax::softmax;
