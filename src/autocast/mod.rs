//! Scopes, and the table that decides which precision each operation runs in.
#![forbid(unsafe_code)]

mod policy;
pub mod scope;

pub use policy::{Op, Policy, Preset, Table};
pub use scope::Scope;
