//! The hash-consed graph: immutable nodes, checked when built, of which equal ones are the same object.
//!
//! A [`UOp`] is a handle to a node, and an [`Op`] is what the node does. [`toposort`] and [`substitute`] walk a graph
//! of any depth.
//!
//! ```
//! use rgtensor::graph::{UOp, toposort};
//! use rgtensor::{DType, Tensor};
//!
//! let x = UOp::arange(3.into(), DType::Int32)?;
//! let y = x.mul(&x)?.add(1)?;
//! assert!(y == x.mul(&x)?.add(1)?);
//! let names: Vec<_> = toposort([&y], |node| node.src()).iter().map(|node| node.op().name()).collect();
//! assert_eq!(names, ["arange", "mul", "const", "add"]);
//! assert_eq!(Tensor::from_node(y)?.to_vec::<i32>()?, [1, 2, 5]);
//! # Ok::<(), rgtensor::Error>(())
//! ```

mod build;
mod elementwise;
mod facts;
mod infer;
mod interning;
mod marks;
mod movement;
mod node;
mod op;
mod placement;
mod routine;
mod shader;
mod sizes;
mod walk;

pub use elementwise::Operand;
pub(crate) use marks::Identity;
pub use node::UOp;
pub(crate) use op::{AttentionPart, PackedProduct, fixed_shape};
pub use op::{Axes, Contraction, GradientRule, HostCall, LoopBody, Op, ParamArg, Shape, Window};
pub use routine::Routine;
pub use shader::UserShader;
pub use walk::{NodeMap, rebuild, substitute, toposort};

/// The most axes that a value may have.
pub const MAX_RANK: usize = 64;
