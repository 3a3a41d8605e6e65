//! What holds of the whole graph beneath a node. It is worked out once, so that nothing need walk there to ask.

use super::{Op, ParamArg, UOp};
use crate::storage::Placement;
use crate::sym::Dim;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

static BUILT: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
pub(super) struct Facts {
    has_placeholder: bool,
    has_variable: bool,
    has_traced_variable: bool,
    has_shards: bool,
    backlog: u32,
    last_asked: AtomicU64,
}

impl Facts {
    pub fn of(op: &Op, src: &[UOp], shape: &[Dim], placement: &Placement) -> Facts {
        let mut found = Facts {
            has_shards: placement.devices().len() > 1,
            last_asked: BUILT.fetch_add(1, Relaxed).into(),
            ..Facts::default()
        };
        shape.iter().for_each(|size| found.note(size));
        match op {
            Op::Variable(variable) => found.note(&variable.clone().into()),
            Op::Pad(pairs) | Op::Shrink(pairs) => pairs.iter().for_each(|pair| found.note(&pair.0)),
            Op::Param(param) => found.has_placeholder = param.slot & ParamArg::TRACED != 0,
            Op::Loop(body) => body.roots().for_each(|root| found.include(root)),
            _ => {}
        }
        src.iter().for_each(|source| found.include(source));
        // A step that takes in large data counts for more, since it keeps that in memory.
        let is_large_data = |source: &UOp| source.result().is_some_and(|data| data.bytes() >= 1 << 20);
        let step = if src.iter().any(is_large_data) { 4 } else { 1 };
        found.backlog = src.iter().map(|source| source.backlog().saturating_add(step)).max().unwrap_or(0);
        found
    }

    fn note(&mut self, size: &Dim) {
        self.has_variable |= size.fixed().is_none();
        self.has_traced_variable |= size.has_variable(&|variable| variable.slot().is_some());
    }

    fn include(&mut self, node: &UOp) {
        let beneath = &node.0.facts;
        self.has_placeholder |= beneath.has_placeholder;
        self.has_variable |= beneath.has_variable;
        self.has_traced_variable |= beneath.has_traced_variable;
        self.has_shards |= beneath.has_shards;
    }
}

impl UOp {
    /// About the length of the longest chain of operations beneath it, evaluated or not.
    pub(crate) fn backlog(&self) -> u32 {
        self.0.facts.backlog
    }

    /// Whether it, or a node beneath it, is on several devices.
    pub(crate) fn has_shards(&self) -> bool {
        self.0.facts.has_shards
    }

    /// Whether it depends on a tensor that is an input of a function being traced.
    pub(crate) fn has_placeholder(&self) -> bool {
        self.0.facts.has_placeholder
    }

    /// Whether it depends on a variable.
    pub(crate) fn has_variable(&self) -> bool {
        self.0.facts.has_variable
    }

    /// Whether it depends on an input of a function being traced, and so has no value yet.
    pub(crate) fn is_traced(&self) -> bool {
        self.0.facts.has_placeholder || self.0.facts.has_traced_variable
    }

    /// How many nodes this process has built.
    pub(crate) fn built_count() -> u64 {
        BUILT.load(Relaxed)
    }

    /// What [`built_count`](UOp::built_count) was when this node was built, or was last found by building it again.
    pub(crate) fn last_asked(&self) -> u64 {
        self.0.facts.last_asked.load(Relaxed)
    }

    pub(super) fn note_asked(&self) {
        self.0.facts.last_asked.store(UOp::built_count(), Relaxed);
    }
}
