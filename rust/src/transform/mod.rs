//! Whole-graph transformations that turn a traced function into one for other inputs.

mod batch;
mod capacity;
mod variables;

pub use batch::batch;
pub use capacity::Capacity;
pub use variables::{conditions, instantiate};
