//! What the scheduler hands to a back end: kernels, in a plan.

mod backend;
mod build;
mod form;
mod listing;
mod plan;
mod verify;

pub use backend::{Arguments, AttentionSizes, Backend, Executable, Interrupt, Target, UNINTERRUPTED, streams_bytes};
pub use form::{Access, Instr, Kernel, ProductAxes, Store, Value, ValueId};
pub use plan::{Attention, AttentionResults, BufferId, PackedStep, Part, Plan, Rows, Step};
pub use verify::is_verifying;
