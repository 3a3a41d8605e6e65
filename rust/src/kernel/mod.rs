//! What the scheduler hands to a back end: kernels, in a plan.

mod backend;
mod form;
mod listing;
mod plan;

pub use backend::{Arguments, AttentionSizes, Backend, Executable, Interrupt, Target, UNINTERRUPTED};
pub use form::{Access, Instr, Kernel, ProductAxes, Store, Value, ValueId};
pub use plan::{Attention, BufferId, Plan, Rows, Step};
