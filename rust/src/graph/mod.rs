//! The hash-consed graph: immutable nodes, checked when built, of which equal ones are the same object.

mod build;
mod elementwise;
mod infer;
mod movement;
mod node;
mod op;
mod placement;
mod walk;

pub use elementwise::Operand;
pub use node::{Identity, UOp};
pub use op::{Axes, Contraction, GradientRule, HostCall, LoopBody, Op, ParamArg, Shape, Window};
pub use walk::{NodeMap, rebuild, substitute, toposort};

/// The most axes that a value may have.
pub const MAX_RANK: usize = 64;
