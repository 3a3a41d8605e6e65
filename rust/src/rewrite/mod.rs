//! Graph rewriting: patterns, the engine, and the rules that hold for any graph.

pub mod algebra;
mod engine;
pub mod index;
mod pattern;

pub use engine::{Rewriter, Rule, Rules, graph_rewrite};
pub use pattern::{Captures, Pattern, Sources};
