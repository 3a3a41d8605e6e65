//! Collects one shader's bindings, parameters and text.

use super::library;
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

pub struct Dispatch {
    pub source: String,
    /// Bound from 1 upwards, each with whether it is written. The parameters are binding 0.
    pub buffers: Vec<(BufferId, bool)>,
    pub words: Vec<Word>,
    pub groups: [u32; 2],
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Use {
    Read,
    Write,
    /// Neighbouring elements of one word are written by different invocations.
    Atomic,
}

pub(super) struct Shader {
    bindings: Vec<(BufferId, Use)>,
    words: Vec<Word>,
    /// Declarations at module scope.
    pub head: String,
    /// The statements of the entry point, which has `group` and `local`, its numbers in the dispatch and the workgroup.
    pub body: String,
    /// The most loop trips that an invocation can make.
    pub trips: i64,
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
        Lane::I64 | Lane::U64 | Lane::F64 => "vec2u",
    }
}

/// A lane's value from its words.
pub(super) fn from_words(lane: Lane, words: &str) -> String {
    if matches!(lane, Lane::I32 | Lane::F32) { format!("bitcast<{}>({words})", type_of(lane)) } else { words.into() }
}

pub(super) fn to_words(lane: Lane, value: &str) -> String {
    if matches!(lane, Lane::I32 | Lane::F32) { format!("bitcast<u32>({value})") } else { value.into() }
}

impl Shader {
    pub fn new() -> Shader {
        // The library's `opaque` needs a zero that the compiler cannot see.
        Shader { bindings: Vec::new(), words: vec![Word::Fixed(0)], head: String::new(), body: String::new(), trips: 0 }
    }

    /// An expression for a new parameter. Equal ones are not shared, or the text would depend on their values.
    pub fn word(&mut self, word: Word) -> String {
        let at = self.words.len();
        self.words.push(word);
        format!("params[{}].{}", at / 4, ["x", "y", "z", "w"][at % 4])
    }

    fn bind(&mut self, buffer: BufferId, how: Use) -> String {
        let at = self.bindings.iter().position(|binding| binding.0 == buffer).unwrap_or(self.bindings.len());
        match self.bindings.get_mut(at) {
            None => self.bindings.push((buffer, how)),
            Some(binding) if binding.1 < how => binding.1 = how,
            Some(_) => {}
        }
        format!("b{at}")
    }

    /// An expression for the element of `size` bytes at the position that `at` names.
    pub fn load(&mut self, buffer: BufferId, size: usize, lane: Lane, at: &str) -> String {
        let (words, per_word, bits) = (self.bind(buffer, Use::Read), 4 / size, 8 * size);
        match size {
            8 => format!("vec2u({words}[2u * {at}], {words}[2u * {at} + 1u])"),
            4 => from_words(lane, &format!("{words}[{at}]")),
            _ => format!("(({words}[{at} / {per_word}u] >> ({at} % {per_word}u * {bits}u)) & {}u)", (1 << bits) - 1),
        }
    }

    /// Statements that store the value that `value` names.
    pub fn store(&mut self, buffer: BufferId, size: usize, lane: Lane, at: &str, value: &str) -> String {
        let (words, value) =
            (self.bind(buffer, if size < 4 { Use::Atomic } else { Use::Write }), to_words(lane, value));
        match size {
            8 => format!("{words}[2u * {at}] = {value}.x; {words}[2u * {at} + 1u] = {value}.y;"),
            4 => format!("{words}[{at}] = {value};"),
            _ => {
                let (per_word, mask) = (4 / size, (1 << (8 * size)) - 1);
                let (word, shift) =
                    (format!("&{words}[{at} / {per_word}u]"), format!("({at} % {per_word}u * {}u)", 8 * size));
                format!("atomicAnd({word}, ~({mask}u << {shift})); atomicOr({word}, ({value} & {mask}u) << {shift});")
            }
        }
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
        put!(source, "@group(0) @binding(0) var<uniform> params: array<vec4u, {}>;", self.words.len().div_ceil(4));
        for (at, &(_, how)) in self.bindings.iter().enumerate() {
            let (access, element) = (
                if how == Use::Read { "read" } else { "read_write" },
                if how == Use::Atomic { "atomic<u32>" } else { "u32" },
            );
            put!(source, "@group(0) @binding({}) var<storage, {access}> b{at}: array<{element}>;", at + 1);
        }
        put!(source, "{}@compute @workgroup_size({group_size})", self.head);
        put!(source, "fn main(@builtin(workgroup_id) grid: vec3u, @builtin(local_invocation_index) local: u32) {{");
        put!(source, "let group = grid.y * {columns}u + grid.x;\n{}}}", self.body);
        source += &library::needed_by(&source);
        let buffers = self.bindings.iter().map(|&(buffer, how)| (buffer, how != Use::Read)).collect();
        Ok(Dispatch { source, buffers, words: self.words, groups: [columns as u32, rows as u32] })
    }
}
