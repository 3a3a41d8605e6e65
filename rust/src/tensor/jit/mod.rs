//! Traces a function once, and replays what it did.
//!
//! While a function is traced, each tensor from outside it, argument or not, is represented by a stand-in whose value
//! is a placeholder. The function reads and writes the stand-ins, and nothing is computed. What they hold at the end,
//! with the function's results, is the [`Recording`]. A replay finds the real tensors again, checks that they are as
//! the trace assumed, runs one plan, and stores the outcomes.

mod closing;
mod history;
mod inputs;
mod plans;
mod recording;
mod replay;
mod trace;

pub use closing::{Closed, Parameter, host_call_refusal};
pub(super) use history::check_cuts;
pub use inputs::{Variables, range, value_of};
pub use plans::{Call, Plans};
pub use recording::Recording;
pub use trace::{Trace, is_recording, readable};
pub(super) use trace::{note_birth, outside_grad};

use super::Tensor;
use crate::sym::Dim;

#[derive(Clone)]
pub enum Argument {
    Tensor(Tensor),
    /// An expression of bound variables.
    Size(Dim),
}
