//! Lets one invocation work on several points of a kernel's loop, while each statement is written once.
//!
//! A statement with `#` in it is repeated for four neighbouring points on one axis, its lanes. One with `@` is repeated
//! for each of the steps that the invocation takes along a row. A value's name has the marks of what it depends on, so
//! whatever the copies share is computed once.

use super::Adapter;
use crate::kernel::{Access, Instr, Kernel, ValueId};
use crate::scalar::Lane;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// Copies make a shader slower to compile, so a kernel has them only from this many points, and up to this many values.
const MIN_POINTS: i64 = 1 << 16;
const MAX_VALUES: usize = 96;

/// Emulated float64 is long, and does not wait on memory.
pub(super) fn are_worthwhile(kernel: &Kernel, adapter: Adapter) -> bool {
    let is_emulated = !adapter.has_float64
        && kernel
            .values
            .iter()
            .any(|value| value.lane == Lane::F64 && matches!(value.instr, Instr::Unary(..) | Instr::Binary(..)));
    kernel.rows() * kernel.row_len() >= MIN_POINTS && kernel.values.len() <= MAX_VALUES && !is_emulated
}

/// Whether any four elements along `axis`, from a multiple of four, are a quad of a buffer that starts on one.
pub(super) fn has_quads(access: &Access, axis: usize) -> bool {
    let view = &access.view;
    let others = (0..view.rank()).filter(|&other| other != axis && view.shape()[other] > 1);
    let mut multiples = others.map(|other| view.strides()[other]).chain([view.offset(), view.shape()[axis]]);
    access.size <= 4 && view.mask().is_none() && view.strides()[axis] == 1 && multiples.all(|n| n % 4 == 0)
}

#[derive(Default)]
pub(super) struct Copies {
    pub lane_axis: Option<usize>,
    /// Whether the first lane is at a multiple of four, and buffers start on quads.
    pub is_aligned: bool,
    /// The axes whose positions differ from step to step, and the number of steps.
    pub stepped_axes: Range<usize>,
    pub steps: i64,
    names: FxHashMap<ValueId, String>,
}

impl Copies {
    /// The position on an axis of the first lane.
    pub fn first_index(&self, axis: usize) -> String {
        if self.stepped_axes.contains(&axis) { format!("i{axis}_@") } else { format!("i{axis}") }
    }

    pub fn index(&self, axis: usize) -> String {
        let first = self.first_index(axis);
        if self.lane_axis == Some(axis) { format!("({first} + #u)") } else { first }
    }

    pub fn are_quad(&self, access: &Access) -> bool {
        self.is_aligned && self.lane_axis.is_some_and(|axis| has_quads(access, axis))
    }

    /// `stem`, with the marks that `expression` has.
    pub fn marked(stem: &str, expression: &str) -> String {
        let marks = ["@", "#"].into_iter().filter(|mark| expression.contains(mark));
        marks.fold(stem.into(), |name, mark| format!("{name}_{mark}"))
    }

    pub fn name(&self, id: ValueId) -> &str {
        &self.names[&id]
    }

    pub fn set_name(&mut self, id: ValueId, name: String) {
        self.names.insert(id, name);
    }

    pub fn is_named(&self, id: ValueId) -> bool {
        self.names.contains_key(&id)
    }

    pub fn lanes_of(text: &str) -> [String; 4] {
        [0, 1, 2, 3].map(|lane| text.replace('#', &lane.to_string()))
    }

    /// The statement's copies, each on a line.
    pub fn expanded(&self, statement: &str) -> String {
        let copies = |text: &str, mark: char, count: i64| -> String {
            let count = if text.contains(mark) { count } else { 1 };
            (0..count).map(|number| text.replace(mark, &number.to_string())).collect()
        };
        copies(&copies(&format!("{statement}\n"), '#', 4), '@', self.steps)
    }
}
