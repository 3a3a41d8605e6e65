//! Patterns over nodes.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::UOp;
use crate::scalar::BinaryOp;
use smallvec::SmallVec;
use std::sync::Arc;

type Predicate = Arc<dyn Fn(&UOp) -> Result<bool> + Send + Sync>;

/// Matches a node that meets every condition given. The default matches any node.
#[derive(Clone, Default)]
pub struct Pattern {
    /// Names of operations, as [`Op::name`](crate::graph::Op::name) gives them. Empty allows all.
    pub ops: Vec<&'static str>,
    /// Empty allows all.
    pub dtypes: Vec<DType>,
    pub sources: Sources,
    pub predicate: Option<Predicate>,
    /// Captures the node. A name used twice must match the same node both times.
    pub name: Option<Arc<str>>,
    /// If there are any, one of them must match too.
    pub alternatives: Vec<Pattern>,
}

/// What a node's sources must match.
#[derive(Clone, Default)]
pub enum Sources {
    #[default]
    Any,
    Ordered(Vec<Pattern>),
    /// The first sources match these, and more may follow.
    Prefix(Vec<Pattern>),
    Unordered(Vec<Pattern>),
    Each(Box<Pattern>),
}

/// The nodes that a match named.
#[derive(Clone, Default)]
pub struct Captures<'a>(SmallVec<[(&'a str, &'a UOp); 4]>);

impl<'a> Captures<'a> {
    /// The node that has this name.
    pub fn get(&self, name: &str) -> Option<&'a UOp> {
        self.0.iter().find(|capture| capture.0 == name).map(|capture| capture.1)
    }

    /// Each name, with its node.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a UOp)> {
        self.0.iter().copied()
    }
}

impl std::ops::Index<&str> for Captures<'_> {
    type Output = UOp;

    fn index(&self, name: &str) -> &UOp {
        self.get(name).expect("a rule reads only the names in its pattern")
    }
}

impl Pattern {
    /// Any node, captured.
    pub fn var(name: &str) -> Pattern {
        Pattern::default().named(name)
    }

    /// A node with any of these operations.
    pub fn ops(ops: &[&'static str]) -> Pattern {
        Pattern { ops: ops.to_vec(), ..Pattern::default() }
    }

    /// An operation on these sources, in order.
    pub fn op(op: &'static str, sources: impl Into<Vec<Pattern>>) -> Pattern {
        Pattern { sources: Sources::Ordered(sources.into()), ..Pattern::ops(&[op]) }
    }

    /// A binary operation. Where it commutes exactly, the operands match in either order.
    pub fn binary(op: BinaryOp, a: Pattern, b: Pattern) -> Pattern {
        use BinaryOp::*;
        let commutes = matches!(op, Add | Mul | And | Or | Xor | CmpEq | CmpNe);
        let sources = if commutes { Sources::Unordered(vec![a, b]) } else { Sources::Ordered(vec![a, b]) };
        Pattern { sources, ..Pattern::ops(&[op.name()]) }
    }

    /// A constant of exactly this value. The two zeros differ.
    pub fn constant(value: f64) -> Pattern {
        Pattern::ops(&["const"]).when(move |node| node.as_const().is_some_and(|constant| constant.is(value)))
    }

    /// Captures the node. Patterns of one name must match one node.
    pub fn named(self, name: &str) -> Pattern {
        Pattern { name: Some(name.into()), ..self }
    }

    /// Adds a condition.
    pub fn when(self, holds: impl Fn(&UOp) -> bool + Send + Sync + 'static) -> Pattern {
        Pattern { predicate: Some(Arc::new(move |node| Ok(holds(node)))), ..self }
    }

    /// Every way in which the node matches.
    pub fn matches<'a>(&'a self, node: &'a UOp) -> Result<Vec<Captures<'a>>> {
        self.extend(node, &Captures::default())
    }

    fn extend<'a>(&'a self, node: &'a UOp, so_far: &Captures<'a>) -> Result<Vec<Captures<'a>>> {
        let src = node.src();
        let fits = (self.ops.is_empty() || self.ops.contains(&node.op().name()))
            && (self.dtypes.is_empty() || self.dtypes.contains(&node.dtype()))
            && self.name.as_ref().and_then(|name| so_far.get(name)).is_none_or(|earlier| earlier == node)
            && self.predicate.as_ref().map_or(Ok(true), |holds| holds(node))?;
        if !fits {
            return Ok(Vec::new());
        }
        let mut captures = so_far.clone();
        captures.0.extend(self.name.as_deref().filter(|name| so_far.get(name).is_none()).map(|name| (name, node)));
        let found = match &self.sources {
            Sources::Any => vec![captures],
            Sources::Ordered(patterns) if patterns.len() == src.len() => in_order(patterns.iter().zip(src), captures)?,
            Sources::Prefix(patterns) if patterns.len() <= src.len() => in_order(patterns.iter().zip(src), captures)?,
            Sources::Unordered(patterns) if patterns.len() == src.len() => {
                in_any_order(patterns, &src.iter().collect::<Vec<_>>(), captures)?
            }
            Sources::Each(pattern) => in_order(std::iter::repeat(&**pattern).zip(src), captures)?,
            _ => Vec::new(),
        };
        if self.alternatives.is_empty() {
            return Ok(found);
        }
        let mut all = Vec::new();
        for captures in &found {
            for alternative in &self.alternatives {
                all.extend(alternative.extend(node, captures)?);
            }
        }
        Ok(all)
    }
}

fn in_order<'a>(pairs: impl Iterator<Item = (&'a Pattern, &'a UOp)>, start: Captures<'a>) -> Result<Vec<Captures<'a>>> {
    let mut found = vec![start];
    for (pattern, node) in pairs {
        for captures in std::mem::take(&mut found) {
            found.extend(pattern.extend(node, &captures)?);
        }
    }
    Ok(found)
}

fn in_any_order<'a>(patterns: &'a [Pattern], nodes: &[&'a UOp], start: Captures<'a>) -> Result<Vec<Captures<'a>>> {
    let Some((first, others)) = patterns.split_first() else { return Ok(vec![start]) };
    let mut found = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        for captures in first.extend(node, &start)? {
            found.extend(in_any_order(others, &[&nodes[..at], &nodes[at + 1..]].concat(), captures)?);
        }
    }
    Ok(found)
}
