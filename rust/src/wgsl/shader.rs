//! Collects one shader's bindings, parameters and text.

use super::bindings::Bindings;
use super::copies::Copies;
use super::{Adapter, library};
use crate::error::{Result, ensure};
use crate::kernel::BufferId;
use crate::scalar::Lane;

/// The most workgroups along one dimension of a dispatch, on any adapter.
const MAX_GROUPS: u64 = 65_535;
/// Mesa 22 silently ends an invocation's loops after this many trips in all.
const MAX_TRIPS: i64 = 65_535;

/// One `u32` of a dispatch's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    Fixed(u32),
    /// The low or the high half of one of the run's scalars.
    Scalar {
        slot: usize,
        is_high: bool,
    },
    /// The element of this size at which a buffer's data starts, plus an offset.
    Start {
        buffer: BufferId,
        size: usize,
        offset: i64,
    },
}

impl Word {
    /// For a run that has no scalars, and whose results are not wanted.
    pub fn without_scalars(self) -> Word {
        if matches!(self, Word::Scalar { .. }) { Word::Fixed(0) } else { self }
    }
}

#[derive(Clone)]
pub struct Dispatch {
    pub source: String,
    /// Bound from 1 upwards, each with whether it is written. The parameters are binding 0.
    pub buffers: Vec<(BufferId, bool)>,
    pub words: Vec<Word>,
    pub groups: [u32; 2],
}

pub(super) struct Shader {
    pub adapter: Adapter,
    pub bindings: Bindings,
    pub copies: Copies,
    words: Vec<Word>,
    /// Declarations at module scope.
    pub head: String,
    /// The statements of the entry point, which has `group` and `local`, its numbers in the dispatch and the workgroup.
    pub body: String,
    /// The most loop trips that an invocation can make.
    pub trips: i64,
    /// If so, the entry point has `subgroup_size`, and `local` counts through one subgroup after another.
    pub uses_subgroups: bool,
}

/// Appends a formatted line to a string.
macro_rules! put {
    ($text:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        $text.push_str(&line);
        $text.push('\n');
    }};
}
pub(super) use put;

pub(super) fn type_of(lane: Lane) -> &'static str {
    match lane {
        Lane::I32 => "i32",
        Lane::U32 => "u32",
        Lane::F32 => "f32",
        Lane::I64 | Lane::U64 => "vec2u",
        // It is `f64` where the adapter has that, and its two words elsewhere.
        Lane::F64 => "Double",
    }
}

/// A lane's value from its words.
pub(super) fn from_words(lane: Lane, words: &str) -> String {
    match lane {
        Lane::I32 | Lane::F32 => format!("bitcast<{}>({words})", type_of(lane)),
        Lane::F64 => format!("to_double({words})"),
        _ => words.into(),
    }
}

pub(super) fn to_words(lane: Lane, value: &str) -> String {
    match lane {
        Lane::I32 | Lane::F32 => format!("bitcast<u32>({value})"),
        Lane::F64 => format!("words_of({value})"),
        _ => value.into(),
    }
}

impl Shader {
    pub fn new(adapter: Adapter) -> Shader {
        Shader {
            adapter,
            bindings: Bindings::default(),
            copies: Copies::default(),
            // The library's `opaque` needs a zero that the compiler cannot see.
            words: vec![Word::Fixed(0)],
            head: String::new(),
            body: String::new(),
            trips: 0,
            uses_subgroups: false,
        }
    }

    /// Appends each copy of a statement to the body.
    pub fn statement(&mut self, text: &str) {
        self.body += &self.copies.expanded(text);
    }

    /// Fails if the adapter lacks what this code needs.
    pub fn require(&self, code: &str) -> Result<()> {
        library::needed_by(code, self.adapter).map(drop)
    }

    /// An expression for a new parameter. Equal ones are not shared, or the text would depend on their values.
    pub fn word(&mut self, word: Word) -> String {
        let at = self.words.len();
        self.words.push(word);
        format!("params[{}].{}", at / 4, ["x", "y", "z", "w"][at % 4])
    }

    /// The grid may have a few more workgroups than `groups`, so the body must check its bounds.
    pub fn finish(self, groups: u64, group_size: i64) -> Result<Dispatch> {
        ensure!(
            self.trips <= MAX_TRIPS,
            Unsupported,
            "WEBGPU: a kernel loops too long for some drivers; realize() part of the expression"
        );
        let rows = groups.div_ceil(MAX_GROUPS);
        let (columns, mut source) = (groups.div_ceil(rows), String::new());
        // Some drivers read a uniform slowly inside a loop, so the parameters are copied out first.
        let params = format!("array<vec4u, {}>", self.words.len().div_ceil(4));
        put!(source, "@group(0) @binding(0) var<uniform> given: {params};\nvar<private> params: {params};");
        put!(source, "{}{}@compute @workgroup_size({group_size})", self.bindings.declarations(), self.head);
        source += "fn main(@builtin(workgroup_id) grid: vec3u, ";
        source += if self.uses_subgroups {
            "@builtin(subgroup_size) subgroup_size: u32, @builtin(subgroup_id) subgroup: u32, \
             @builtin(subgroup_invocation_id) place: u32) {\nlet local = subgroup * subgroup_size + place;\n"
        } else {
            "@builtin(local_invocation_index) local: u32) {\n"
        };
        put!(source, "params = given;\nlet group = grid.y * {columns}u + grid.x;\n{}}}", self.body);
        source += &library::needed_by(&source, self.adapter)?;
        let buffers = self.bindings.buffers();
        Ok(Dispatch { source, buffers, words: self.words, groups: [columns as u32, rows as u32] })
    }
}
