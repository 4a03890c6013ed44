//! Runs a batch whose way is known: cuts it into tasks, and shares those between threads.

mod groups;
mod planned;
mod small;

pub use groups::Groups;
pub use planned::by_plan;
pub use small::without_plan;
