//! A step as text.

use super::{Access, Instr, Kernel, Step};
use crate::error::tuple;
use crate::view::View;
use std::fmt::Write;

/// The position that a view gives, and where it gives one.
fn position(view: &View) -> String {
    let moving = (0..view.rank()).filter(|&axis| view.strides()[axis] != 0);
    let mut terms: Vec<_> = moving.map(|axis| format!("{}*i{axis}", view.strides()[axis])).collect();
    terms.extend((view.offset() != 0 || terms.is_empty()).then(|| view.offset().to_string()));
    let masked = (0..view.rank()).filter(|&axis| view.valid(axis) != (0, view.shape()[axis]));
    masked.fold(terms.join(" + "), |text, axis| {
        format!("{text} if i{axis} in {}..{}", view.valid(axis).0, view.valid(axis).1)
    })
}

fn place(access: &Access) -> String {
    format!("b{}[{}]", access.buffer, position(&access.view))
}

/// What an instruction that computes something is called.
fn operation(instr: &Instr) -> Option<String> {
    Some(match instr {
        Instr::Unary(op, _) => op.name().into(),
        Instr::Binary(op, ..) => op.name().into(),
        Instr::Reduce(op, _) => format!("reduce_{}", op.name()),
        Instr::Select(..) => "where".into(),
        Instr::Convert(_) | Instr::Pack(..) | Instr::Unpack(..) => "cast".into(),
        Instr::Reinterpret(_) => "bitcast".into(),
        Instr::Gather { .. } => "gather".into(),
        Instr::Product(..) => "product".into(),
        Instr::Const(_) | Instr::Scalar(_) | Instr::Index(_) | Instr::Valid(_) | Instr::Load(_) => return None,
    })
}

fn listing(kernel: &Kernel) -> String {
    let (outer, inner) = kernel.shape.split_at(kernel.outer);
    let mut text = format!("for i in {}, reducing over {}:\n", tuple(outer), tuple(inner));
    for (id, value) in kernel.values.iter().enumerate() {
        let operands = value.instr.operands().iter().map(|id| format!("v{id}")).collect::<Vec<_>>().join(", ");
        let expression = match &value.instr {
            Instr::Const(bits) => format!("bits {bits:#x}"),
            Instr::Scalar(slot) => format!("scalar{slot}"),
            Instr::Index(view) => position(view),
            Instr::Valid(view) => format!("valid({})", position(view)),
            Instr::Load(access) => place(access),
            Instr::Gather { access, stride, .. } => format!("gather({}, {stride}*{operands})", place(access)),
            Instr::Product([a, b], _) => format!("product({}, {})", place(a), place(b)),
            other => format!("{}({operands})", operation(other).unwrap_or_default()),
        };
        let _ = writeln!(text, "  v{id}: {:?} = {expression}", value.lane);
    }
    for store in &kernel.stores {
        let _ =
            writeln!(text, "  {} {}= v{}", place(&store.access), if store.accumulate { "+" } else { "" }, store.value);
    }
    text
}

impl Step {
    /// The operations that it fuses, in order.
    pub fn operations(&self) -> Vec<String> {
        match self {
            Step::Fused(kernel) => kernel.values.iter().filter_map(|value| operation(&value.instr)).collect(),
            Step::Scan { op, .. } => vec![format!("scan_{}", op.name())],
            Step::Sort { places: Some(_), .. } => vec!["select".into()],
            Step::Sort { gives_order, .. } => vec![if *gives_order { "argsort" } else { "sort" }.into()],
            Step::Scatter { op, .. } => vec![format!("scatter_{}", op.map_or("set", |op| op.name()))],
            Step::PackedProduct(step) => vec![format!("product_{}", step.product.encoding.format).to_lowercase()],
            Step::Attention(step) => {
                vec![if step.given().is_empty() { "attention" } else { "attention_gradients" }.into()]
            }
        }
    }

    /// The sizes that it loops over.
    pub fn sizes(&self) -> Vec<i64> {
        match self {
            Step::Fused(kernel) => kernel.shape.to_vec(),
            Step::Scan { input, .. } | Step::Sort { input, .. } => vec![input.count as i64, input.len as i64],
            Step::Scatter { table, indices, .. } => vec![indices.len as i64, table.len as i64],
            Step::PackedProduct(step) => step.sizes().to_vec(),
            Step::Attention(step) => step.operands[0].view.shape().to_vec(),
        }
    }

    /// A kernel's values and stores, or another step's arguments.
    pub fn listing(&self) -> String {
        if let Step::Fused(kernel) = self { listing(kernel) } else { format!("{self:?}\n") }
    }
}
