//! Graph rewriting: patterns, the engine, and the rules that hold for any graph.
//!
//! A [`Rule`] has a [`Pattern`], and a function that gives the replacement or declines. [`graph_rewrite`] applies rules
//! from the leaves up, until none does anything.
//!
//! ```
//! use rgtensor::DType;
//! use rgtensor::graph::UOp;
//! use rgtensor::rewrite::{Pattern, Rule, Rules, graph_rewrite};
//! use rgtensor::scalar::BinaryOp;
//!
//! let twice = Pattern::binary(BinaryOp::Add, Pattern::var("x"), Pattern::var("x"));
//! let rule = Rule::new("x + x -> x * 2", twice, |_, found| found.get("x").map(|x| x.mul(2)).transpose());
//! let x = UOp::arange(3.into(), DType::Int32)?;
//! assert!(graph_rewrite(&x.add(&x)?.neg()?, &Rules::new([rule]))? == x.mul(2)?.neg()?);
//! # Ok::<(), rgtensor::Error>(())
//! ```

pub(crate) mod algebra;
mod engine;
pub(crate) mod index;
mod pattern;

pub use engine::{Rewriter, Rule, Rules, graph_rewrite};
pub use pattern::{Captures, Pattern, Sources};
