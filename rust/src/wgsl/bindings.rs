//! A shader's storage buffers, and the functions through which it reads and writes them.
//!
//! A binding's element type depends on all that the shader does with it, so code calls `get0`, `set_quad1` and the
//! like, which are defined last.

use super::copies::Copies;
use super::shader::{from_words, put, to_words, type_of};
use crate::kernel::{Access, BufferId};
use crate::scalar::Lane;

/// What a load gives.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reading {
    Bits(Lane),
    /// The value of a float16, as an `f32`.
    Half,
}

impl Reading {
    pub fn lane(self) -> Lane {
        if let Reading::Bits(lane) = self { lane } else { Lane::F32 }
    }
}

#[derive(Default)]
struct Binding {
    buffer: BufferId,
    reads_words: bool,
    reads_quads: bool,
    reads_halves: bool,
    reads_half_quads: bool,
    writes_words: bool,
    writes_quads: bool,
    /// Neighbouring elements of one word are written by different invocations.
    writes_parts: bool,
}

impl Binding {
    fn is_written(&self) -> bool {
        self.writes_words || self.writes_quads || self.writes_parts
    }

    fn is_only_halves(&self) -> bool {
        !(self.reads_words || self.reads_quads || self.is_written())
    }

    /// For an adapter that has `f16`.
    fn halves_declaration(&self, number: usize) -> String {
        let (element, half) = if self.reads_half_quads { ("vec4<f16>", "[at / 4u][at % 4u]") } else { ("f16", "[at]") };
        let mut text = format!("@group(0) @binding({}) var<storage, read> b{number}: array<{element}>;\n", number + 1);
        put!(text, "fn get_half{number}(at: u32) -> f32 {{ return f32(b{number}{half}); }}");
        if self.reads_half_quads {
            put!(text, "fn get_halves{number}(at: u32) -> vec4f {{ return vec4f(b{number}[at / 4u]); }}");
        }
        text
    }

    fn declaration(&self, number: usize) -> String {
        // A write to one component may rewrite the whole vector, so vectors are written whole or not used.
        let is_vector = (self.reads_quads || self.writes_quads) && !self.writes_words;
        let each = |text: &str, joint| Copies::lanes_of(text).join(joint);
        // `B` stands for the binding's name.
        let (element, get, set) = if self.writes_parts {
            ("atomic<u32>", "atomicLoad(&B[at])", "atomicStore(&B[at], value);")
        } else if is_vector {
            ("vec4u", "B[at / 4u][at % 4u]", "")
        } else {
            ("u32", "B[at]", "B[at] = value;")
        };
        let (get_quad, set_quad) = if element == "vec4u" {
            ("B[at / 4u]".into(), "B[at / 4u] = value;".into())
        } else {
            let set = set.replace("[at]", "[at + #u]").replace("value", "value[#]");
            (format!("vec4u({})", each(&get.replace("[at]", "[at + #u]"), ", ")), each(&set, " "))
        };
        let access = if self.is_written() { "read_write" } else { "read" };
        let mut text = format!("@group(0) @binding({}) var<storage, {access}> B: array<{element}>;\n", number + 1);
        let half = format!("unpack_float16((get{number}(at / 2u) >> (at % 2u * 16u)) & 0xffffu)");
        let halves = format!("unpack_float16s(split_halves(get{number}(at / 2u), get{number}(at / 2u + 1u)))");
        for (is_used, function) in [
            (self.reads_halves, format!("get_half{number}(at: u32) -> f32 {{ return {half}; }}")),
            (self.reads_half_quads, format!("get_halves{number}(at: u32) -> vec4f {{ return {halves}; }}")),
            (
                self.reads_words || self.reads_halves || self.reads_half_quads,
                format!("get{number}(at: u32) -> u32 {{ return {get}; }}"),
            ),
            (self.reads_quads, format!("get_quad{number}(at: u32) -> vec4u {{ return {get_quad}; }}")),
            (self.writes_words, format!("set{number}(at: u32, value: u32) {{ {set} }}")),
            (self.writes_quads, format!("set_quad{number}(at: u32, value: vec4u) {{ {set_quad} }}")),
        ] {
            if is_used {
                put!(text, "fn {function}");
            }
        }
        text.replace('B', &format!("b{number}"))
    }
}

/// In these methods an element has `size` bytes, and `at` and `value` are names. A quad is four elements of at most four
/// bytes, from a position that is a multiple of four, as a `vec4u`.
pub(super) struct Bindings {
    list: Vec<Binding>,
    has_float16: bool,
}

impl Bindings {
    pub fn new(has_float16: bool) -> Bindings {
        Bindings { list: Vec::new(), has_float16 }
    }

    fn bind(&mut self, buffer: BufferId, flag: impl FnOnce(&mut Binding) -> &mut bool) -> usize {
        let number = self.list.iter().position(|binding| binding.buffer == buffer).unwrap_or(self.list.len());
        if number == self.list.len() {
            self.list.push(Binding { buffer, ..Binding::default() });
        }
        *flag(&mut self.list[number]) = true;
        number
    }

    pub fn load(&mut self, buffer: BufferId, size: usize, lane: Lane, at: &str) -> String {
        let (n, per_word, bits) = (self.bind(buffer, |binding| &mut binding.reads_words), 4 / size, 8 * size);
        match size {
            8 => from_words(lane, &format!("vec2u(get{n}(2u * {at}), get{n}(2u * {at} + 1u))")),
            4 => from_words(lane, &format!("get{n}({at})")),
            _ => format!("((get{n}({at} / {per_word}u) >> ({at} % {per_word}u * {bits}u)) & {}u)", (1 << bits) - 1),
        }
    }

    pub fn load_quad(&mut self, buffer: BufferId, size: usize, at: &str) -> String {
        let n =
            self.bind(buffer, |binding| if size == 4 { &mut binding.reads_quads } else { &mut binding.reads_words });
        match size {
            4 => format!("get_quad{n}({at})"),
            2 => format!("split_halves(get{n}({at} / 2u), get{n}({at} / 2u + 1u))"),
            _ => format!("split_bytes(get{n}({at} / 4u))"),
        }
    }

    pub fn read(&mut self, access: &Access, reading: Reading, at: &str) -> String {
        match reading {
            Reading::Bits(lane) => self.load(access.buffer, access.size, lane, at),
            Reading::Half => format!("get_half{}({at})", self.bind(access.buffer, |binding| &mut binding.reads_halves)),
        }
    }

    /// A vector of the reading's lane.
    pub fn read_quad(&mut self, access: &Access, reading: Reading, at: &str) -> String {
        match reading {
            Reading::Bits(lane) => {
                format!("bitcast<vec4<{}>>({})", type_of(lane), self.load_quad(access.buffer, access.size, at))
            }
            Reading::Half => {
                format!("get_halves{}({at})", self.bind(access.buffer, |binding| &mut binding.reads_half_quads))
            }
        }
    }

    pub fn store(&mut self, buffer: BufferId, size: usize, lane: Lane, at: &str, value: &str) -> String {
        let n =
            self.bind(buffer, |binding| if size < 4 { &mut binding.writes_parts } else { &mut binding.writes_words });
        let value = to_words(lane, value);
        match size {
            8 => format!("set{n}(2u * {at}, {value}.x); set{n}(2u * {at} + 1u, {value}.y);"),
            4 => format!("set{n}({at}, {value});"),
            _ => {
                let (per_word, mask) = (4 / size, (1 << (8 * size)) - 1);
                let (word, shift) =
                    (format!("&b{n}[{at} / {per_word}u]"), format!("({at} % {per_word}u * {}u)", 8 * size));
                format!("atomicAnd({word}, ~({mask}u << {shift})); atomicOr({word}, ({value} & {mask}u) << {shift});")
            }
        }
    }

    /// A quad fills whole words, so narrow elements need no atomics here.
    pub fn store_quad(&mut self, buffer: BufferId, size: usize, at: &str, value: &str) -> String {
        let n =
            self.bind(buffer, |binding| if size == 4 { &mut binding.writes_quads } else { &mut binding.writes_words });
        match size {
            4 => format!("set_quad{n}({at}, {value});"),
            2 => {
                format!("set{n}({at} / 2u, join_halves({value}.xy)); set{n}({at} / 2u + 1u, join_halves({value}.zw));")
            }
            _ => format!("set{n}({at} / 4u, join_bytes({value}));"),
        }
    }

    pub fn declarations(&self) -> String {
        let declared = |(number, binding): (usize, &Binding)| match self.has_float16 && binding.is_only_halves() {
            true => binding.halves_declaration(number),
            false => binding.declaration(number),
        };
        self.list.iter().enumerate().map(declared).collect()
    }

    /// Whether the declarations use `f16`.
    pub fn has_halves(&self) -> bool {
        self.has_float16 && self.list.iter().any(Binding::is_only_halves)
    }

    /// Each with whether it is written.
    pub fn buffers(&self) -> Vec<(BufferId, bool)> {
        self.list.iter().map(|binding| (binding.buffer, binding.is_written())).collect()
    }
}
