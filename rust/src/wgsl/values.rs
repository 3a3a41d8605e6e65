//! A kernel's instructions as WGSL statements. Value 3 is named `v3`, and the position on axis 2 is `i2`.

use super::bindings::Reading;
use super::copies::Copies;
use super::dispatch::Word;
use super::library;
use super::shader::{Shader, from_words, to_words, type_of};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::kernel::{Access, Instr, Kernel, Store, Value, ValueId};
use crate::scalar::{Arithmetic, BinaryOp, Lane, UnaryOp, with_lane};
use crate::view::View;

pub(super) fn suffix(lane: Lane) -> String {
    format!("{lane:?}").to_lowercase()
}

/// The first of these library functions that exists.
fn function(what: &str, names: impl IntoIterator<Item = String>) -> Result<String> {
    let found = names.into_iter().find(|name| library::has(name));
    found.ok_or_else(|| Error::Unsupported(format!("{what}: WEBGPU has no such operation on this dtype")))
}

/// The library's function for an operation in a lane.
fn function_for(op: &str, lane: Lane) -> Result<String> {
    function(op, suffixes(lane).map(|suffix| format!("{op}_{suffix}")))
}

/// The library leaves out the signed 64-bit form of whatever the sign makes no difference to.
fn suffixes(lane: Lane) -> [String; 2] {
    [suffix(lane), suffix(if lane == Lane::I64 { Lane::U64 } else { lane })]
}

pub(super) fn binary(op: BinaryOp, lane: Lane, a: &str, b: &str) -> Result<String> {
    use BinaryOp::*;
    let is_native = matches!(lane, Lane::I32 | Lane::U32);
    let symbols = [
        (Add, "+"),
        (Sub, "-"),
        (Mul, "*"),
        (CmpLt, "<"),
        (CmpLe, "<="),
        (CmpEq, "=="),
        (CmpNe, "!="),
        (And, "&"),
        (Or, "|"),
        (Xor, "^"),
    ];
    Ok(match symbols.iter().find(|entry| entry.0 == op) {
        Some((_, symbol)) if is_native || matches!(op, And | Or | Xor) => format!("({a} {symbol} {b})"),
        _ if is_native && matches!(op, Max | Min) => format!("{}({a}, {b})", op.name()),
        _ => format!("{}({a}, {b})", function_for(op.name(), lane)?),
    })
}

fn unary(op: UnaryOp, lane: Lane, x: &str) -> Result<String> {
    Ok(match (op, lane) {
        (UnaryOp::Not, _) => format!("~{x}"),
        (UnaryOp::Abs | UnaryOp::Relu, Lane::U32 | Lane::U64) => x.into(),
        _ => format!("{}({x})", function_for(op.name(), lane)?),
    })
}

/// The most trips that an operation's library function loops for.
pub(super) fn trips(instr: &Instr, lane: Lane) -> i64 {
    use BinaryOp::*;
    match (instr, lane) {
        (Instr::Binary(FloorDiv | FloorMod | CDiv | CMod | Pow, ..), Lane::I64 | Lane::U64) => 65,
        (Instr::Binary(FloorDiv | FloorMod | CMod, ..), Lane::F64) => 120,
        (Instr::Binary(Pow, ..), Lane::F64) => 5,
        (Instr::Binary(FloorDiv | FloorMod | CMod, ..), Lane::F32)
        | (Instr::Binary(Pow, ..), Lane::I32 | Lane::U32) => 33,
        _ => 0,
    }
}

/// `Σ stride * position` over these axes, as a wrapping `u32`, with `name` giving each position.
pub(super) fn steps(view: &View, axes: impl IntoIterator<Item = usize>, name: impl Fn(usize) -> String) -> String {
    let moving = axes.into_iter().filter(|&axis| view.strides()[axis] != 0);
    let terms: Vec<_> = moving.map(|axis| format!("{} * {}u", name(axis), view.strides()[axis] as u32)).collect();
    if terms.is_empty() { "0u".into() } else { terms.join(" + ") }
}

/// One axis's position in a row-major count over `axes`.
pub(super) fn digit(shape: &[i64], axes: &[usize], count: &str, axis: usize) -> String {
    let at = axes.iter().position(|&other| other == axis).expect("the axis is one of those counted");
    let place: i64 = axes[at + 1..].iter().map(|&axis| shape[axis]).product();
    if at == 0 { format!("({count} / {place}u)") } else { format!("({count} / {place}u % {}u)", shape[axis]) }
}

/// Statements that define the position on each of `axes`, from such a count.
pub(super) fn positions(shape: &[i64], axes: &[usize], count: &str) -> String {
    axes.iter().map(|&axis| format!("let i{axis} = {};\n", digit(shape, axes, count, axis))).collect()
}

impl Shader {
    pub fn constant(&mut self, lane: Lane, bits: u64) -> String {
        self.parameter(lane, |is_high| Word::Fixed((bits >> (32 * u32::from(is_high))) as u32))
    }

    fn parameter(&mut self, lane: Lane, half: impl Fn(bool) -> Word) -> String {
        let low = self.word(half(false));
        from_words(lane, &if lane.size() == 8 { format!("vec2u({low}, {})", self.word(half(true))) } else { low })
    }

    pub fn identity(&mut self, op: BinaryOp, lane: Lane) -> String {
        self.constant(lane, with_lane!(lane, T => T::identity(op).to_raw()))
    }

    pub fn start(&mut self, access: &Access) -> String {
        self.word(Word::Start { buffer: access.buffer, size: access.size, offset: access.view.offset() })
    }

    fn position(&mut self, access: &Access) -> String {
        format!(
            "{} + {}",
            self.start(access),
            steps(&access.view, 0..access.view.rank(), |axis| self.copies.index(axis))
        )
    }

    fn quad_position(&mut self, access: &Access) -> String {
        let start = self.start(access);
        format!("{start} + {}", steps(&access.view, 0..access.view.rank(), |axis| self.copies.first_index(axis)))
    }

    /// Gives an expression a name that starts with `stem`.
    fn named(&mut self, stem: &str, expression: &str) -> String {
        let name = Copies::marked(stem, expression);
        self.statement(&format!("let {name} = {expression};"));
        name
    }

    pub fn define(&mut self, id: ValueId, expression: &str) {
        let name = self.named(&format!("v{id}"), expression);
        self.copies.set_name(id, name);
    }

    fn is_inside(&mut self, view: &View) -> String {
        let masked = (0..view.rank()).filter(|&axis| view.valid(axis) != (0, view.shape()[axis]));
        masked.fold("true".into(), |others, axis| {
            let (start, end) = view.valid(axis);
            format!(
                "{others} & ({} - {} < {})",
                self.copies.index(axis),
                self.word(Word::Fixed(start as u32)),
                self.word(Word::Fixed((end - start) as u32))
            )
        })
    }

    /// Reads position 0 where `is_inside` is false, since an adapter may do anything at all with a stray read.
    fn guarded_load(
        &mut self,
        id: ValueId,
        access: &Access,
        reading: Reading,
        position: &str,
        is_inside: &str,
    ) -> String {
        let is_inside = self.named(&format!("ok{id}"), is_inside);
        let at = self.named(&format!("at{id}"), &format!("select(0u, {position}, {is_inside})"));
        format!("select({}(), {}, {is_inside})", type_of(reading.lane()), self.bindings.read(access, reading, &at))
    }

    /// Defines a value whose operands are in scope. Reductions and products are left to their emitters.
    pub fn value(&mut self, kernel: &Kernel, id: ValueId) -> Result<()> {
        let (lane, lane_of) = (kernel.values[id].lane, |id: ValueId| kernel.values[id].lane);
        let operands = kernel.values[id].instr.operands();
        let names: Vec<_> = operands.iter().map(|&operand| self.copies.name(operand).to_owned()).collect();
        let reading = reading(kernel, id);
        let expression = match &kernel.values[id].instr {
            // Dividing by a number that the compiler can see is much faster.
            Instr::Const(bits) if matches!(lane, Lane::I32 | Lane::U32) && is_divisor(kernel, id) => {
                from_words(lane, &format!("{bits}u"))
            }
            Instr::Const(bits) => self.constant(lane, *bits),
            &Instr::Scalar(slot) => self.parameter(lane, |is_high| Word::Scalar { slot, is_high }),
            Instr::Index(view) if lane.size() == 8 => {
                let moving = (0..view.rank()).filter(|&axis| view.strides()[axis] != 0);
                moving.fold(self.constant(lane, view.offset() as u64), |sum, axis| {
                    let stride = view.strides()[axis];
                    format!(
                        "add_u64({sum}, mul_u64(vec2u({}, 0u), vec2u({}u, {}u)))",
                        self.copies.index(axis),
                        stride as u32,
                        (stride >> 32) as u32
                    )
                })
            }
            Instr::Index(view) => {
                let start = self.word(Word::Fixed(view.offset() as u32));
                from_words(lane, &format!("{start} + {}", steps(view, 0..view.rank(), |axis| self.copies.index(axis))))
            }
            Instr::Valid(view) => format!("u32({})", self.is_inside(view)),
            Instr::Load(access) if self.copies.are_quad(access) => {
                let position = self.quad_position(access);
                let at = self.named(&format!("at{id}"), &position);
                let quad = self.bindings.read_quad(access, reading, &at);
                format!("{}[#]", self.named(&format!("quad{id}"), &quad))
            }
            Instr::Load(access) if access.view.mask().is_none() => {
                let position = self.position(access);
                let at = self.named(&format!("at{id}"), &position);
                self.bindings.read(access, reading, &at)
            }
            Instr::Load(access) => {
                let (position, is_inside) = (self.position(access), self.is_inside(&access.view));
                self.guarded_load(id, access, reading, &position, &is_inside)
            }
            &Instr::Gather { ref access, stride, len, position } => {
                let (low, high) = match lane_of(position).size() {
                    8 => (format!("{}.x", names[0]), format!("{}.y", names[0])),
                    _ => (format!("u32({})", names[0]), "0u".into()),
                };
                let position = format!("{} + {low} * {}u", self.position(access), stride as u32);
                self.guarded_load(id, access, reading, &position, &format!("({high} == 0u) & ({low} < {len}u)"))
            }
            &Instr::Unary(op, _) => unary(op, lane, &names[0])?,
            &Instr::Binary(op, a, _) if op.is_comparison() => {
                format!("u32({})", binary(op, lane_of(a), &names[0], &names[1])?)
            }
            &Instr::Binary(op, ..) => binary(op, lane, &names[0], &names[1])?,
            Instr::Select(..) => format!("select({}, {}, {} != 0u)", names[2], names[1], names[0]),
            &Instr::Convert(x) => {
                let functions =
                    suffixes(lane_of(x)).into_iter().zip(suffixes(lane)).map(|(from, to)| format!("{from}_to_{to}"));
                format!("{}({})", function("cast", functions)?, names[0])
            }
            &Instr::Reinterpret(x) => from_words(lane, &to_words(lane_of(x), &names[0])),
            &Instr::Pack(dtype, x) => format!("pack_{dtype}({})", to_words(lane_of(x), &names[0])),
            &Instr::Unpack(_, x) if self::reading(kernel, x) == Reading::Half => names[0].clone(),
            Instr::Unpack(dtype, _) => format!("unpack_{dtype}({})", names[0]),
            Instr::Reduce(..) | Instr::Product(..) => unreachable!("its emitter defines it"),
        };
        self.define(id, &expression);
        Ok(())
    }

    /// Stores a value that is in scope, where `condition` holds.
    pub fn store_value(&mut self, kernel: &Kernel, store: &Store, condition: &str) {
        assert!(!store.accumulate, "this target has no overlapping stores");
        let (access, lane) = (&store.access, kernel.values[store.value].lane);
        let value = self.copies.name(store.value).to_owned();
        let (position, statements) = if self.copies.are_quad(access) {
            let quad = Copies::lanes_of(&to_words(lane, &value)).join(", ");
            let statements = self.bindings.store_quad(access.buffer, access.size, "at", "quad");
            (self.quad_position(access), format!("let quad = vec4u({quad}); {statements}"))
        } else {
            (self.position(access), self.bindings.store(access.buffer, access.size, lane, "at", &value))
        };
        self.statement(&format!("if {condition} {{ let at = {position}; {statements} }}"));
    }
}

/// A load that is wanted only as a float16 is widened at once.
fn reading(kernel: &Kernel, id: ValueId) -> Reading {
    let Value { instr, lane } = &kernel.values[id];
    let mut users = kernel.values[id..].iter().filter(|value| value.instr.operands().contains(&id));
    let is_half =
        matches!(instr, Instr::Load(Access { size: 2, .. }) | Instr::Gather { access: Access { size: 2, .. }, .. })
            && users.all(|value| matches!(value.instr, Instr::Unpack(DType::Float16, _)))
            && kernel.stores.iter().all(|store| store.value != id);
    if is_half { Reading::Half } else { Reading::Bits(*lane) }
}

fn is_divisor(kernel: &Kernel, id: ValueId) -> bool {
    use BinaryOp::*;
    kernel
        .values
        .iter()
        .any(|value| matches!(value.instr, Instr::Binary(FloorDiv | FloorMod | CDiv | CMod, _, b) if b == id))
}
