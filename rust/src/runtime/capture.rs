//! Turns live nodes into a [`Function`] and the arguments to run it on. With `held` and `donation`, this is the only
//! place that looks at who else holds a node. All that follows depends on the function, the device and the settings
//! alone.

use super::donation::{self, Donors};
use super::held;
use super::stored::{evaluated, keeper, passes_to, result_on, value_sources};
use super::trip::{Start, Trip};
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::function::{Builder, Ending, Entry, EntryId, Function, Input, Loop, Place};
use crate::graph::{HostCall, LoopBody, NodeMap, Op, ParamArg, UOp, fixed_shape, toposort};
use crate::scalar::{BinaryOp, Number, Scalar};
use crate::storage::{Buffer, Device, Placement};
use crate::view::strides_for;
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;
use std::sync::Arc;

/// Which values, beside the roots, outlive a run.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keep {
    Nothing,
    /// Those that something outside the graph refers to, and those that must not be made twice.
    Held,
    /// Also the stored activations, since a backward pass may follow.
    History,
}

pub(crate) enum InputSource<'a> {
    /// With the byte at which it starts.
    Data(Buffer, usize),
    Param(&'a UOp),
}

#[derive(Clone, Copy)]
pub(crate) enum ScalarSource {
    Bits(u64),
    /// The traced variable in this slot.
    Variable(usize, DType),
    /// One of the scalar parameters, by its position.
    Param(usize),
}

/// What to capture, and how.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    /// The device that the function will be compiled for. With none, no node's result is used.
    pub device: Option<Device>,
    /// Where a root that has no device is wanted.
    pub anywhere: Place,
    pub keep: Keep,
    pub donors: Option<&'a Donors>,
    /// The `Param` leaves that stand for scalars.
    pub scalar_params: &'a [UOp],
    /// How many of the first roots give no result.
    pub unread: usize,
}

impl Request<'_> {
    pub fn on(device: Device) -> Request<'static> {
        Request {
            device: Some(device),
            anywhere: None,
            keep: Keep::Nothing,
            donors: None,
            scalar_params: &[],
            unread: 0,
        }
    }

    /// For a graph whose only inputs are its `Param` leaves, so that the function suits any device.
    pub fn without_data() -> Request<'static> {
        Request { device: None, ..Request::on(Device::CPU) }
    }

    /// For roots that are computed on `device`, where those that have none are wanted on `default`.
    pub fn with_default(device: Device, default: Device) -> Request<'static> {
        Request { anywhere: (default != device).then_some(default), ..Request::on(device) }
    }

    fn is_donor(&self, node: &UOp) -> bool {
        self.donors.is_some_and(|donors| donors.contains(&node.id()))
    }

    /// The bytes that already hold a node. A run of whole rows counts, so that `data[i:i + n]` has one plan for every
    /// `i`. That does not apply to a donor, which the plan must see whole.
    fn data<'a>(&self, node: &'a UOp) -> Option<(&'a Buffer, usize)> {
        let device = self.device?;
        match node.op() {
            Op::Const(_) | Op::Loop(_) | Op::Shader(_) | Op::Library(_) => None,
            // A barrier is not run twice: its result is copied over.
            Op::Result(_) => node.result().map(|buffer| (buffer, 0)),
            _ if result_on(node, device).is_some() => node.result().map(|buffer| (buffer, 0)),
            Op::Shrink(ranges) => {
                let whole = Some(keeper(&node.src()[0])).filter(|whole| !self.is_donor(whole))?;
                // A part cannot be copied to the device that wants it.
                let buffer = whole.result().filter(|_| *whole.placement() != Placement::Anywhere)?;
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
    fn sources<'a>(&self, node: &'a UOp) -> &'a [UOp] {
        if self.data(node).is_some() { &[] } else { value_sources(node) }
    }

    fn place(&self, device: Device) -> Place {
        Some(device).filter(|_| self.device != Some(device))
    }

    fn place_of(&self, node: &UOp) -> Place {
        node.placement().devices().first().and_then(|&device| self.place(device))
    }
}

pub(crate) struct Capture<'a> {
    pub function: Builder,
    pub inputs: Vec<InputSource<'a>>,
    pub scalars: Vec<ScalarSource>,
    pub calls: Vec<Arc<HostCall>>,
    /// The nodes whose results the function gives, in order, each with how many it has. The roots come first.
    pub outputs: Vec<(&'a UOp, usize)>,
    /// Nodes from outside the graph, which get the function's last results: see [`Capture::sort`].
    pub orders: Vec<UOp>,
    /// The nodes of the function's kept values.
    pub kept: Vec<&'a UOp>,
    /// Whether it writes into data that exists, which could perhaps be done in place.
    pub writes_data: bool,
    entry_of: FxHashMap<usize, EntryId>,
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

/// Storage that reads as zeros, in a form that is the same for all of its shape.
fn zeros_like(node: &UOp) -> Result<Op> {
    let shape = fixed_shape(&node.sizes()?);
    Ok(Op::Alloc(ParamArg { slot: 0, dtype: node.dtype(), shape, placement: Placement::Anywhere, buffer: None }.into()))
}

impl<'a> Capture<'a> {
    pub fn of(roots: &[&'a UOp], request: Request) -> Result<Capture<'a>> {
        let order = toposort(roots.iter().copied(), |node| request.sources(node));
        let is_pending_write =
            |node: &&UOp| donation::is_write(node) && node.result().is_none() && evaluated(&node.src()[0]).is_some();
        let mut capture = Capture {
            function: Builder { entries: Vec::with_capacity(order.len()), ..Builder::default() },
            inputs: Vec::new(),
            scalars: Vec::new(),
            calls: Vec::new(),
            outputs: roots[request.unread..].iter().map(|&root| (root, 1)).collect(),
            orders: Vec::new(),
            kept: Vec::new(),
            writes_data: order.iter().any(is_pending_write),
            entry_of: FxHashMap::with_capacity_and_hasher(order.len(), Default::default()),
        };
        if request.keep != Keep::Nothing {
            let held = held::find(&order, roots, request.keep == Keep::History, |node| request.sources(node));
            capture.outputs.extend(held.store.into_iter().filter(|node| !is_made_once(node)).map(|node| (node, 1)));
            capture.kept = held.keep_if_stored;
        }
        let literals = index_constants(&order);
        let argsorts: FxHashSet<_> =
            order.iter().filter(|node| matches!(node.op(), Op::Argsort { .. })).map(|node| node.id()).collect();
        for &node in &order {
            if !capture.entry_of.contains_key(&node.id()) {
                let entry = capture.entry(node, request, &literals, &argsorts)?;
                capture.entry_of.insert(node.id(), entry);
            }
        }
        capture.list_results(request);
        Ok(capture)
    }

    fn list_results(&mut self, request: Request) {
        for (node, count) in self.outputs.iter().copied().chain(self.orders.iter().map(|order| (order, 1))) {
            let goes_anywhere = *node.placement() == Placement::Anywhere && !is_made_once(node);
            let (entry, place) =
                (self.entry_of[&node.id()], if goes_anywhere { request.anywhere } else { request.place_of(node) });
            for index in 0..count {
                let result = if node.op().result_count().is_some() {
                    self.function.push(Entry::Result(entry, index))
                } else {
                    entry
                };
                self.function.results.push((result, place));
            }
        }
        self.function.kept = self.kept.iter().map(|node| self.entry_of[&node.id()]).collect();
    }

    fn entry(
        &mut self,
        node: &'a UOp,
        request: Request,
        literals: &FxHashSet<usize>,
        argsorts: &FxHashSet<usize>,
    ) -> Result<EntryId> {
        if let Some((buffer, start)) = request.data(node) {
            self.function.donated.extend(request.is_donor(node).then_some(self.inputs.len()));
            return self.input(node, request.place(buffer.device()), InputSource::Data(buffer.clone(), start));
        }
        if let Some(source) = passes_to(node) {
            return Ok(self.entry_of[&source.id()]);
        }
        let (sources, place): (SmallVec<_>, _) =
            (node.src().iter().map(|source| self.entry_of[&source.id()]).collect(), request.place_of(node));
        if request.keep != Keep::Nothing && is_made_once(node) && !matches!(node.op(), Op::Result(_)) {
            self.outputs.push((node, node.op().result_count().unwrap_or(1)));
        }
        Ok(match node.op() {
            Op::Sink => bail!(Value, "a sink has no value of its own: evaluate its sources"),
            Op::Param(_) => match request.scalar_params.iter().position(|param| param == node) {
                Some(position) => self.scalar(node.dtype(), ScalarSource::Param(position)),
                None => self.input(node, place, InputSource::Param(node))?,
            },
            Op::Variable(variable) => match variable.slot() {
                Some(slot) => self.scalar(node.dtype(), ScalarSource::Variable(slot, node.dtype())),
                None => self.number(variable.value()?, node.dtype())?,
            },
            // Rewrites look for 0 and ±1. Any other number may differ on the next run.
            Op::Const(value)
                if ![0.0, 1.0, -1.0].contains(&value.number().real()) && !literals.contains(&node.id()) =>
            {
                self.scalar(value.dtype(), ScalarSource::Bits(value.bits()))
            }
            Op::Alloc(_) => self.function.node(zeros_like(node)?, &[]),
            Op::Copy(_) => self.function.push(Entry::Copy {
                source: sources[0],
                from: request.place_of(&node.src()[0]),
                to: place,
            }),
            Op::HostCall(call) => {
                let (number, result) = (self.calls.len(), Input { place, ..Input::whole(node.dtype(), node.sizes()?) });
                self.calls.push(call.clone());
                self.function.push(Entry::Call { source: sources[0], number, result: result.into() })
            }
            Op::Loop(body) => self.looped(body, node.src(), &sources, place)?,
            Op::Shader(shader) => self.function.push(Entry::Shader(shader.clone(), sources, place)),
            Op::Library(routine) => self.function.push(Entry::Library(*routine, sources, place)),
            Op::Result(index) => self.function.push(Entry::Result(sources[0], *index)),
            &Op::Sort { descending } => self.sort(node, descending, request, argsorts)?,
            op => self.function.push(Entry::Node(op.bound()?, sources)),
        })
    }

    fn input(&mut self, node: &UOp, place: Place, source: InputSource<'a>) -> Result<EntryId> {
        let is_part = matches!(node.op(), Op::Shrink(_)) && node.result().is_none();
        self.inputs.push(source);
        Ok(self.function.input(Input { dtype: node.dtype(), sizes: node.sizes()?, place, is_part }))
    }

    fn scalar(&mut self, dtype: DType, source: ScalarSource) -> EntryId {
        self.scalars.push(source);
        self.function.scalar(dtype)
    }

    fn number(&mut self, value: i64, dtype: DType) -> Result<EntryId> {
        Ok(self.scalar(dtype, ScalarSource::Bits(Scalar::new(Number::Int(value.into()), dtype)?.bits())))
    }

    /// A sort's values and its order are two nodes. If both are wanted, now or later, the values are read in that
    /// order, and so the sort runs once.
    fn sort(
        &mut self,
        node: &'a UOp,
        descending: bool,
        request: Request,
        argsorts: &FxHashSet<usize>,
    ) -> Result<EntryId> {
        let (op, source) = (Op::Argsort { descending }, self.entry_of[&node.src()[0].id()]);
        let is_wanted = |order: &UOp| argsorts.contains(&order.id()) || request.keep != Keep::Nothing;
        let Some(order) = UOp::existing(&op, node.src()).filter(is_wanted) else {
            return Ok(self.function.node(node.op().clone(), &[source]));
        };
        let order_entry =
            match (self.entry_of.get(&order.id()), request.device.and_then(|device| result_on(&order, device))) {
                (Some(&entry), _) => entry,
                (None, Some(buffer)) => {
                    self.input(&order, request.place(buffer.device()), InputSource::Data(buffer.clone(), 0))?
                }
                (None, None) => {
                    self.orders.extend((request.keep != Keep::Nothing).then(|| order.clone()));
                    self.function.node(op, &[source])
                }
            };
        self.entry_of.insert(order.id(), order_entry);
        let (sizes, mut sources) = (node.sizes()?, vec![source]);
        for axis in 0..sizes.len() - 1 {
            let along = (0..sizes.len()).map(|at| if at == axis { sizes[at] } else { 1 }.into()).collect();
            let positions =
                self.function.node(Op::Arange(sizes[axis].into(), Number::Int(sizes[axis].into()).dtype()), &[]);
            let lined_up = self.function.node(Op::Reshape(along), &[positions]);
            sources.push(self.function.node(Op::Expand(fixed_shape(&sizes)), &[lined_up]));
        }
        sources.push(order_entry);
        Ok(self.function.node(Op::Gather, &sources))
    }

    /// The body becomes a function of its own, whose scalars and host calls join this one's.
    fn looped(&mut self, body: &LoopBody, nodes: &[UOp], entries: &[EntryId], place: Place) -> Result<EntryId> {
        let trip = Trip::of(body, nodes)?;
        let carried = trip.next.len();
        let replaces: Vec<_> = (0..carried).filter(|&at| trip.next[at] != trip.params[at]).collect();
        let roots: Vec<_> = replaces.iter().map(|&at| &trip.next[at]).chain(&trip.condition).collect();
        let mut inner = Capture::of(&roots, Request::without_data())?;

        // The loop's sources are those of the trip's parameters that it carries or reads.
        let position: NodeMap<_> = trip.params.iter().cloned().zip(0..).collect();
        let (mut used, mut reads) = (Vec::from_iter(0..carried), Vec::new());
        for (number, input) in inner.inputs.iter().enumerate() {
            let InputSource::Param(param) = input else { unreachable!("a body is given no data") };
            let at: usize = position[*param];
            inner.function.donated.extend(replaces.binary_search(&at).is_ok().then_some(number));
            used.extend((at >= carried).then_some(at));
            reads.push(if at < carried { at } else { used.len() - 1 });
        }
        let start = |at: usize| match trip.starts[at] {
            Start::Source(source) => Ok(entries[source]),
            Start::Zeros => Ok(self.function.node(zeros_like(&trip.params[at])?, &[])),
            Start::Row(first) => self.number(first, trip.params[at].dtype()),
        };
        let sources = used.into_iter().map(start).collect::<Result<_>>()?;
        let ending = match (body.is_guarded, &trip.condition) {
            (true, _) => Ending::BeforeTrip,
            (false, Some(_)) => Ending::AfterTrip,
            (false, None) => Ending::Never,
        };
        let (first_scalar, first_call) = (self.scalars.len(), self.calls.len());
        self.function.scalars.extend(&inner.function.scalars);
        self.scalars.extend(inner.scalars);
        self.calls.extend(inner.calls);
        let (body, max_trips) = (inner.function.finish(), body.max_trips);
        let looped = Loop { body, carried, reads, replaces, first_scalar, first_call, ending, max_trips, place };
        Ok(self.function.push(Entry::Loop(looped.into(), sources)))
    }

    /// The function, which is then no longer part of this.
    pub fn finish(&mut self) -> Arc<Function> {
        std::mem::take(&mut self.function).finish()
    }
}

impl ScalarSource {
    pub fn bits(self, variables: &[i64], params: &[u64]) -> Result<u64> {
        match self {
            ScalarSource::Bits(bits) => Ok(bits),
            ScalarSource::Variable(slot, dtype) => Ok(Scalar::new(Number::Int(variables[slot].into()), dtype)?.bits()),
            ScalarSource::Param(position) => Ok(params[position]),
        }
    }
}

/// A loop, a copy, a call, a shader or a library's routine, or a result of one. Its node always keeps its buffer.
fn is_made_once(node: &UOp) -> bool {
    matches!(node.op(), Op::Copy(_) | Op::HostCall(_) | Op::Loop(_) | Op::Shader(_) | Op::Library(_) | Op::Result(_))
        && passes_to(node).is_none()
}
