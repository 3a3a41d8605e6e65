//! Collects one shader's bindings, parameters and text.

use super::bindings::Bindings;
use super::copies::Copies;
use super::dispatch::{Dispatch, Grid, Word};
use super::{Adapter, library};
use crate::error::{Result, ensure};
use crate::scalar::Lane;

/// Mesa 22 silently ends an invocation's loops after this many trips in all.
const MAX_TRIPS: i64 = 65_535;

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
            bindings: Bindings::new(adapter.has_float16),
            copies: Copies::default(),
            // The library's `opaque` needs a zero that the compiler cannot see. Then comes the first workgroup's number.
            words: vec![Word::Fixed(0); 2],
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

    /// An expression for a new parameter. Equal ones are not shared, or the text would depend on their values.
    pub fn word(&mut self, word: Word) -> String {
        let at = self.words.len();
        self.words.push(word);
        format!("params[{}].{}", at / 4, ["x", "y", "z", "w"][at % 4])
    }

    pub fn finish(self, groups: u64, group_size: i64) -> Result<Dispatch> {
        ensure!(
            self.trips <= MAX_TRIPS,
            Unsupported,
            "WEBGPU: a kernel loops too long for some drivers; realize() part of the expression"
        );
        let mut source = String::from(if self.bindings.has_halves() { "enable f16;\n" } else { "" });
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
        put!(source, "params = given;\nlet group = given[0].y + grid.x;\n{}}}", self.body);
        source += &library::needed_by(&source, self.adapter);
        let buffers = self.bindings.buffers();
        Ok(Dispatch { source, buffers, words: self.words, grid: Grid::Line(groups), work: 0.0 })
    }
}
