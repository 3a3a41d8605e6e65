//! A traced function with its weights and state, which needs neither Python nor the tensors that it was traced on.

mod exporting;
mod file;
mod format;
mod operations;
mod reading;
mod running;
mod signature;
mod web;

pub use exporting::{Exporter, Names};
pub use running::{Given, Program};
pub use signature::Port;
