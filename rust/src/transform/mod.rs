//! Whole-graph transformations that turn a function into one for other inputs, or for each of its devices.

mod batch;
mod capacity;
mod sharding;
mod variables;

pub use batch::batch;
pub use capacity::{Capacity, work};
pub use sharding::Parts;
pub use variables::{conditions, instantiate};
