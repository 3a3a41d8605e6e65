//! Separates the part of a graph that is still to be computed into its structure, which names a plan, and the buffers
//! and numbers that this run gives to that plan.

use super::donation::{self, Donors};
use super::{Settings, devices, held};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{Op, ParamArg, UOp, toposort};
use crate::scalar::{BinaryOp, Number, Scalar};
use crate::storage::{Buffer, Device, Placement};
use crate::view::{Ints, strides_for};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Entry {
    Input(DType, Ints),
    Scalar(DType),
    /// With its sources as earlier entries.
    Node(Op, SmallVec<[u32; 4]>),
}

/// All that a plan is made from, so that equal keys can share one.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub device: Device,
    pub optimises: bool,
    pub entries: Vec<Entry>,
    pub outputs: Vec<u32>,
    pub keep: Vec<u32>,
    /// The inputs that may be changed in place.
    pub donated: Vec<usize>,
}

/// Which values, beside the roots, outlive a run.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keep {
    Nothing,
    /// Those that something outside the graph refers to.
    Held,
    /// Also the stored activations, since a backward pass may follow.
    History,
}

pub(super) enum Input {
    /// With the byte at which it starts.
    Data(Buffer, usize),
    Param(UOp),
}

pub(super) struct Capture<'a> {
    pub key: Key,
    pub inputs: Vec<Input>,
    pub scalars: Vec<u64>,
    /// For each scalar that is a traced variable: its position, the variable's slot and its dtype.
    pub variables: Vec<(usize, usize, DType)>,
    /// The roots, and then the other nodes that the plan must store.
    pub outputs: Vec<&'a UOp>,
    /// Nodes whose buffers are worth having if the plan stores them anyway.
    pub keep: Vec<&'a UOp>,
    /// Whether it writes into data that exists, which could perhaps be done in place.
    pub writes_data: bool,
}

/// The source that has this node's value, if computing the node is no more than computing that.
pub(super) fn passes_to(node: &UOp) -> Option<&UOp> {
    match node.op() {
        Op::Copy(_) => node.src().first().filter(|source| *source.placement() == Placement::Anywhere),
        op => op.annotated_source().map(|index| &node.src()[index]),
    }
}

/// Leaves out the sources that only say where a gradient goes, or name storage.
pub(super) fn value_sources(node: &UOp) -> &[UOp] {
    passes_to(node).map_or(node.src(), std::slice::from_ref)
}

/// Whether it is work that no plan can contain.
pub(super) fn is_barrier(node: &UOp) -> bool {
    matches!(node.op(), Op::Copy(_) | Op::HostCall(_) | Op::Loop(_)) && passes_to(node).is_none()
}

/// A value without a device may have been computed on another, and is then computed again.
pub(super) fn result_on(node: &UOp, device: Device) -> Option<&Buffer> {
    node.result().filter(|buffer| buffer.device() == device)
}

/// The bytes that already hold a node. A run of whole rows counts, so that `data[i:i + n]` has one plan for every `i`.
/// That does not apply to a donor, which the plan must see whole.
fn data<'a>(node: &'a UOp, device: Device, donors: &Donors) -> Option<(&'a Buffer, usize)> {
    match (node.op(), node.result()) {
        (Op::Const(_), _) => None,
        (_, Some(buffer)) if buffer.device() == device => Some((buffer, 0)),
        // A loop is not run twice: its result is copied over.
        (Op::Result(_), Some(buffer)) => Some((buffer, 0)),
        (Op::Shrink(ranges), _) => {
            let buffer =
                result_on(Some(super::home(&node.src()[0])).filter(|home| !donors.contains(&home.id()))?, device)?;
            let (whole, part) = (node.src()[0].sizes().ok()?, node.sizes().ok()?);
            let first = part.iter().position(|&size| size != 1).map_or(part.len(), |axis| axis + 1);
            let starts =
                ranges.iter().zip(strides_for(&whole)).map(|(range, stride)| Some(range.0.value().ok()? * stride));
            let start = starts.sum::<Option<i64>>()? as usize * node.dtype().size();
            (part[first..] == whole[first..] && !part.contains(&0)).then_some((buffer, start))
        }
        _ => None,
    }
}

/// What must be computed before a node can be.
pub(super) fn sources<'a>(node: &'a UOp, device: Device, donors: &Donors) -> &'a [UOp] {
    if data(node, device, donors).is_some() { &[] } else { value_sources(node) }
}

/// Index arithmetic is simplified by the values of its constants, so those belong to the plan.
fn index_constants(order: &[&UOp]) -> FxHashSet<usize> {
    let is_index_arithmetic = |node: &&&UOp| {
        matches!(node.op(), Op::Binary(BinaryOp::Mul | BinaryOp::FloorDiv | BinaryOp::FloorMod))
            && node.dtype().is_signed()
            && *node.placement() == Placement::Anywhere
    };
    order.iter().filter(is_index_arithmetic).flat_map(|node| node.src()).map(UOp::id).collect()
}

impl<'a> Capture<'a> {
    /// `None` if a copy or a loop must run first.
    pub fn of(roots: &[&'a UOp], settings: Settings, keep: Keep, donors: &Donors) -> Result<Option<Capture<'a>>> {
        let Settings { device, optimises, .. } = settings;
        let order = toposort(roots.iter().copied(), |node| sources(node, device, donors));
        let key = Key {
            device,
            optimises,
            entries: Vec::with_capacity(order.len()),
            outputs: Vec::new(),
            keep: Vec::new(),
            donated: Vec::new(),
        };
        let writes_data = order.iter().any(|node| {
            donation::is_write(node) && node.result().is_none() && super::evaluated(&node.src()[0]).is_some()
        });
        let mut capture = Capture {
            key,
            inputs: Vec::new(),
            scalars: Vec::new(),
            variables: Vec::new(),
            outputs: roots.to_vec(),
            keep: Vec::new(),
            writes_data,
        };
        let (literals, mut entry_of) = (index_constants(&order), FxHashMap::default());
        entry_of.reserve(order.len());
        for &node in &order {
            capture.key.donated.extend(donors.contains(&node.id()).then_some(capture.inputs.len()));
            let entry = match (data(node, device, donors), passes_to(node), node.op()) {
                (Some((buffer, start)), ..) => {
                    capture.input(node, Input::Data(devices::transfer(buffer, device)?, start))?
                }
                (_, Some(source), _) => {
                    entry_of.insert(node.id(), entry_of[&source.id()]);
                    continue;
                }
                _ if is_barrier(node) => return Ok(None),
                (.., Op::Sink) => bail!(Value, "a sink has no value of its own: evaluate its sources"),
                (.., Op::Param(_)) => capture.input(node, Input::Param(node.clone()))?,
                (.., Op::Variable(variable)) => {
                    capture.variables.extend(variable.slot().map(|slot| (capture.scalars.len(), slot, node.dtype())));
                    capture.scalar(Scalar::new(Number::Int(variable.value()?.into()), node.dtype())?)
                }
                // Rewrites look for 0 and ±1. Any other number may differ on the next run.
                (.., Op::Const(value))
                    if ![0.0, 1.0, -1.0].contains(&value.number().real()) && !literals.contains(&node.id()) =>
                {
                    capture.scalar(*value)
                }
                (.., Op::Alloc(_)) => {
                    let shape = node.sizes()?.into_iter().map(Into::into).collect();
                    let blank =
                        ParamArg { slot: 0, dtype: node.dtype(), shape, placement: Placement::Anywhere, buffer: None };
                    Entry::Node(Op::Alloc(blank.into()), SmallVec::new())
                }
                (.., op) => Entry::Node(op.bound()?, node.src().iter().map(|source| entry_of[&source.id()]).collect()),
            };
            entry_of.insert(node.id(), capture.key.entries.len() as u32);
            capture.key.entries.push(entry);
        }
        if keep != Keep::Nothing {
            let held = held::find(&order, roots, keep == Keep::History, |node| sources(node, device, donors));
            capture.outputs.extend(held.store);
            capture.keep = held.keep_if_stored;
        }
        capture.key.outputs = capture.outputs.iter().map(|node| entry_of[&node.id()]).collect();
        capture.key.keep = capture.keep.iter().map(|node| entry_of[&node.id()]).collect();
        Ok(Some(capture))
    }

    fn input(&mut self, node: &UOp, input: Input) -> Result<Entry> {
        self.inputs.push(input);
        Ok(Entry::Input(node.dtype(), node.sizes()?))
    }

    fn scalar(&mut self, value: Scalar) -> Entry {
        self.scalars.push(value.bits());
        Entry::Scalar(value.dtype())
    }

    /// The plan's inputs.
    pub fn data(&self) -> Result<Vec<(Buffer, usize)>> {
        let data = |input: &Input| match input {
            Input::Data(buffer, start) => Ok((super::readable(buffer.clone())?, *start)),
            Input::Param(_) => bail!(Value, "a placeholder has no value outside its loop"),
        };
        self.inputs.iter().map(data).collect()
    }
}
