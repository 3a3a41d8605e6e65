//! A kernel's instructions as WGSL statements. Value `n` is named `vn`, and the position on axis `n` is `in`.

use super::library;
use super::shader::{Shader, Word, from_words, put, to_words, type_of};
use crate::error::{Error, Result};
use crate::kernel::{Access, Instr, Kernel, Store, ValueId};
use crate::scalar::{Arithmetic, BinaryOp, Lane, UnaryOp, with_lane};
use crate::view::View;

pub(super) fn suffix(lane: Lane) -> String {
    format!("{lane:?}").to_lowercase()
}

/// The first of these library functions that exists.
fn function(what: &str, names: impl IntoIterator<Item = String>) -> Result<String> {
    names.into_iter().find(|name| library::has(name)).ok_or_else(|| {
        Error::Unsupported(format!(
            "{what}: WEBGPU can move and index float64 and complex128, but arithmetic on them needs the shader-f64 \
             feature, which it does not use; cast to float32, or run with DEV=CPU"
        ))
    })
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
        _ => format!(
            "{}({a}, {b})",
            function(op.name(), suffixes(lane).map(|suffix| format!("{}_{suffix}", op.name())))?
        ),
    })
}

fn unary(op: UnaryOp, lane: Lane, x: &str) -> Result<String> {
    Ok(match (op, lane) {
        (UnaryOp::Not, _) => format!("~{x}"),
        (UnaryOp::Abs | UnaryOp::Relu, Lane::U32 | Lane::U64) => x.into(),
        _ => format!("{}({x})", function(op.name(), suffixes(lane).map(|suffix| format!("{}_{suffix}", op.name())))?),
    })
}

/// The most trips that an operation's library function loops for.
pub(super) fn trips(instr: &Instr, lane: Lane) -> i64 {
    use BinaryOp::*;
    match (instr, lane) {
        (Instr::Binary(FloorDiv | FloorMod | CDiv | CMod | Pow, ..), Lane::I64 | Lane::U64) => 65,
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

/// Each axis's position in a row-major count over `axes`.
pub(super) fn digit(shape: &[i64], axes: &[usize], count: &str, axis: usize) -> String {
    let at = axes.iter().position(|&other| other == axis).expect("the axis is one of those counted");
    let place: i64 = axes[at + 1..].iter().map(|&axis| shape[axis]).product();
    if at == 0 { format!("({count} / {place}u)") } else { format!("({count} / {place}u % {}u)", shape[axis]) }
}

pub(super) fn positions(shape: &[i64], axes: &[usize], count: &str) -> String {
    axes.iter().map(|&axis| format!("let i{axis} = {};\n", digit(shape, axes, count, axis))).collect()
}

impl Shader {
    pub fn constant(&mut self, lane: Lane, bits: u64) -> String {
        self.parameter(lane, |is_high| Word::Fixed((bits >> (32 * u32::from(is_high))) as u32))
    }

    fn parameter(&mut self, lane: Lane, half: impl Fn(bool) -> Word) -> String {
        let low = self.word(half(false));
        if lane.size() == 8 { format!("vec2u({low}, {})", self.word(half(true))) } else { from_words(lane, &low) }
    }

    pub fn identity(&mut self, op: BinaryOp, lane: Lane) -> String {
        self.constant(lane, with_lane!(lane, T => T::identity(op).to_raw()))
    }

    pub fn start(&mut self, access: &Access) -> String {
        self.word(Word::Start { buffer: access.buffer, size: access.size, offset: access.view.offset() })
    }

    fn position(&mut self, access: &Access) -> String {
        format!("{} + {}", self.start(access), steps(&access.view, 0..access.view.rank(), |axis| format!("i{axis}")))
    }

    fn is_inside(&mut self, view: &View) -> String {
        let masked = (0..view.rank()).filter(|&axis| view.valid(axis) != (0, view.shape()[axis]));
        masked.fold("true".into(), |others, axis| {
            let (start, end) = view.valid(axis);
            format!(
                "{others} & (i{axis} - {} < {})",
                self.word(Word::Fixed(start as u32)),
                self.word(Word::Fixed((end - start) as u32))
            )
        })
    }

    /// Reads position 0 where `is_inside` is false, since an adapter may do anything at all with a stray read.
    fn guarded_load(
        &mut self,
        id: ValueId,
        (buffer, size): (usize, usize),
        lane: Lane,
        position: &str,
        is_inside: &str,
    ) -> String {
        put!(self.body, "let ok{id} = {is_inside};\nlet at{id} = select(0u, {position}, ok{id});");
        format!("select({}(), {}, ok{id})", type_of(lane), self.load(buffer, size, lane, &format!("at{id}")))
    }

    /// Defines a value whose operands are in scope. A product is read from `product`.
    pub fn value(&mut self, kernel: &Kernel, id: ValueId) -> Result<()> {
        let (lane, lane_of, name) =
            (kernel.values[id].lane, |id: ValueId| kernel.values[id].lane, |id: ValueId| format!("v{id}"));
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
                        "add_u64({sum}, mul_u64(vec2u(i{axis}, 0u), vec2u({}u, {}u)))",
                        stride as u32,
                        (stride >> 32) as u32
                    )
                })
            }
            Instr::Index(view) => {
                let start = self.word(Word::Fixed(view.offset() as u32));
                from_words(lane, &format!("{start} + {}", steps(view, 0..view.rank(), |axis| format!("i{axis}"))))
            }
            Instr::Valid(view) => format!("u32({})", self.is_inside(view)),
            Instr::Load(access) if access.view.mask().is_none() => {
                put!(self.body, "let at{id} = {};", self.position(access));
                self.load(access.buffer, access.size, lane, &format!("at{id}"))
            }
            Instr::Load(access) => {
                let (position, is_inside) = (self.position(access), self.is_inside(&access.view));
                self.guarded_load(id, (access.buffer, access.size), lane, &position, &is_inside)
            }
            &Instr::Gather { ref access, stride, len, position } => {
                let (low, high) = match lane_of(position).size() {
                    8 => (format!("v{position}.x"), format!("v{position}.y")),
                    _ => (format!("u32(v{position})"), "0u".into()),
                };
                let position = format!("{} + {low} * {}u", self.position(access), stride as u32);
                self.guarded_load(
                    id,
                    (access.buffer, access.size),
                    lane,
                    &position,
                    &format!("({high} == 0u) & ({low} < {len}u)"),
                )
            }
            &Instr::Unary(op, x) => unary(op, lane, &name(x))?,
            &Instr::Binary(op, a, b) if op.is_comparison() => {
                format!("u32({})", binary(op, lane_of(a), &name(a), &name(b))?)
            }
            &Instr::Binary(op, a, b) => binary(op, lane, &name(a), &name(b))?,
            &Instr::Select(condition, a, b) => format!("select(v{b}, v{a}, v{condition} != 0u)"),
            &Instr::Convert(x) => {
                let names =
                    suffixes(lane_of(x)).into_iter().zip(suffixes(lane)).map(|(from, to)| format!("{from}_to_{to}"));
                format!("{}(v{x})", function("cast", names)?)
            }
            &Instr::Reinterpret(x) => from_words(lane, &to_words(lane_of(x), &name(x))),
            &Instr::Pack(dtype, x) => format!("pack_{dtype}({})", to_words(lane_of(x), &name(x))),
            &Instr::Unpack(dtype, x) => format!("unpack_{dtype}(v{x})"),
            Instr::Reduce(..) => format!("total{id}"),
            Instr::Product(..) => "product".into(),
        };
        put!(self.body, "let v{id} = {expression};");
        Ok(())
    }

    /// Stores a value that is in scope, where `condition` holds.
    pub fn store_value(&mut self, kernel: &Kernel, store: &Store, condition: &str) {
        assert!(!store.accumulate, "this target has no overlapping stores");
        let (position, lane) = (self.position(&store.access), kernel.values[store.value].lane);
        let statements = self.store(store.access.buffer, store.access.size, lane, "at", &format!("v{}", store.value));
        put!(self.body, "if {condition} {{ let at = {position}; {statements} }}");
    }
}

fn is_divisor(kernel: &Kernel, id: ValueId) -> bool {
    use BinaryOp::*;
    kernel
        .values
        .iter()
        .any(|value| matches!(value.instr, Instr::Binary(FloorDiv | FloorMod | CDiv | CMod, _, b) if b == id))
}
