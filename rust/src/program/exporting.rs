//! Writes closed recordings of one function in the stored form.

use super::format::{self, Graph, Input, Operation, Size, Stored};
use super::running::Program;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::runtime::{self, Settings};
use crate::storage::{Buffer, Device, Placement};
use crate::sym::{Dim, Variable};
use crate::tensor::jit::{Closed, Parameter};
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Names {
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// If there are any, a last result tells which of them a call fails with.
    pub failures: Vec<String>,
    pub python: String,
}

/// What makes two tensors one in the file.
#[derive(PartialEq, Eq, Hash)]
enum TensorKey {
    Written(usize),
    Constant(Buffer, DType, Vec<usize>),
}

#[derive(Default)]
pub struct Exporter {
    stored: Stored,
    buffers: Vec<Buffer>,
    numbers: FxHashMap<TensorKey, usize>,
    names: FxHashSet<String>,
    /// That of the first value that has one.
    device: Option<Device>,
}

impl Exporter {
    /// Adds a graph, for devices that cannot run the earlier ones.
    pub fn add(&mut self, mut closed: Closed, names: Names, settings: Settings) -> Result<()> {
        check_sizes_can_vary(&closed)?;
        let placed = closed.results.iter().chain(closed.state.iter().map(|own| &own.value));
        self.device = self.device.or(placed.flat_map(|node| node.placement().devices()).copied().next());
        let variable = |own: &Variable| {
            let (min, max) = own.bounds();
            Ok(format::Variable { name: own.name().into(), min, max, example: own.value()? })
        };
        self.stored.variables = closed.variables.iter().map(variable).collect::<Result<_>>()?;
        (self.stored.inputs, self.stored.outputs, self.stored.python) = (Vec::new(), names.outputs, names.python);

        let mut writer = Writer { exporter: self, settings, graph: Graph::default(), numbers: NodeMap::default() };
        for (number, (parameter, name)) in closed.parameters.iter().zip(names.inputs).enumerate() {
            let input = match parameter {
                Parameter::Size(size) => Input::Size { name, size: Size::of(size)? },
                Parameter::Placeholder(node) => {
                    writer.push(node, Operation::Input(number), Vec::new());
                    Input::Array { name, dtype: node.dtype().to_string(), shape: Size::all_of(node.shape())? }
                }
            };
            writer.exporter.stored.inputs.push(input);
        }
        let (failure, mut updates) = (closed.results.pop_if(|_| !names.failures.is_empty()), Vec::new());
        for own in &closed.state {
            let tensor = writer.exporter.tensor(&own.value, &own.name, own.next.as_ref().map(|_| own.id), settings)?;
            writer.push(&own.placeholder, Operation::Tensor(tensor), Vec::new());
            updates.extend(own.next.as_ref().map(|next| (tensor, &own.placeholder, next)));
        }
        writer.graph.outputs = writer.write(&closed.results)?;
        let failure = writer.write(failure.as_slice())?.pop();
        let fails = failure.map(|node| writer.append(Operation::Cast(DType::Bool.to_string()), vec![node]));
        for (tensor, old, new) in updates {
            let both = writer.write([old, new])?;
            // A call that fails changes nothing.
            let next = fails.map_or(both[1], |fails| writer.append(Operation::Where, vec![fails, both[0], both[1]]));
            writer.graph.updates.push((tensor, next));
        }
        let graph = Graph {
            conditions: Size::all_of(&closed.conditions)?,
            check: failure.zip(Some(names.failures)),
            ..writer.graph
        };
        self.stored.graphs.push(graph);
        Ok(())
    }

    /// Whether a GPU could run none of its graphs.
    pub fn needs_the_cpu(&self) -> bool {
        self.stored.graphs.iter().all(Graph::calls_a_library)
    }

    /// `device` is for a function whose values have none.
    pub fn finish(self, device: Device) -> Result<Program> {
        let device = self.device.unwrap_or(device);
        let placed = |buffer: &Buffer| match runtime::transfer(buffer, device)? {
            // Another library could write it.
            buffer if buffer.is_shared() => runtime::duplicate(&buffer),
            buffer => Ok(buffer),
        };
        Program::new(self.stored, self.buffers.iter().map(placed).collect::<Result<_>>()?, device)
    }

    fn tensor(&mut self, value: &UOp, name: &str, written: Option<usize>, settings: Settings) -> Result<usize> {
        let buffer = runtime::evaluate_whole(value, settings)?;
        let shape: Vec<_> = value.sizes()?.into_iter().map(|size| size as usize).collect();
        let key = written
            .map_or_else(|| TensorKey::Constant(buffer.clone(), value.dtype(), shape.clone()), TensorKey::Written);
        let number = *self.numbers.entry(key).or_insert(self.buffers.len());
        if number == self.buffers.len() {
            let is_unused = name != "__metadata__" && !self.names.contains(name);
            let mut others =
                (number..).map(|count| format!("{name}#{count}")).filter(|other| !self.names.contains(other));
            let name = if is_unused { name.into() } else { others.next().expect("there is no end to them") };
            self.names.insert(name.clone());
            self.stored.tensors.push(format::Tensor { name, dtype: value.dtype().to_string(), shape });
            self.buffers.push(buffer);
        }
        Ok(number)
    }
}

/// Python that takes a size as a number makes a graph for just that number.
fn check_sizes_can_vary(closed: &Closed) -> Result<()> {
    for slack in closed.conditions.iter().filter(|slack| slack.bounds().0 < 0) {
        ensure!(
            !closed.conditions.contains(&(&Dim::Fixed(0) - slack)),
            Value,
            "export: the function reads a size as a Python number, or uses an operation that needs a fixed one, so it \
             would work only where {slack} is 0; give that size as an int"
        );
    }
    Ok(())
}

struct Writer<'a> {
    exporter: &'a mut Exporter,
    settings: Settings<'a>,
    graph: Graph,
    numbers: NodeMap<usize>,
}

/// A value without a device is made of constants, which are shorter than its elements.
fn is_data(node: &UOp) -> bool {
    node.result().is_some()
        && *node.placement() != Placement::Anywhere
        && node.op().result_count().is_none()
        && node.packed().is_none()
}

/// The source that stands for it in a program, which has one device and no gradients.
fn stored_as(node: &UOp) -> Option<&UOp> {
    node.op().annotated_source().or(matches!(node.op(), Op::Copy(_)).then_some(0)).map(|at| &node.src()[at])
}

impl Writer<'_> {
    fn append(&mut self, operation: Operation, sources: Vec<usize>) -> usize {
        self.graph.nodes.push((operation, sources));
        self.graph.nodes.len() - 1
    }

    fn push(&mut self, node: &UOp, operation: Operation, sources: Vec<usize>) {
        let number = self.append(operation, sources);
        self.numbers.insert(node.clone(), number);
    }

    /// The roots' numbers.
    fn write<'a>(&mut self, roots: impl IntoIterator<Item = &'a UOp>) -> Result<Vec<usize>> {
        let roots = Vec::from_iter(roots);
        let order = toposort(roots.iter().copied(), |node| match stored_as(node) {
            _ if self.numbers.contains_key(node) || is_data(node) => &[],
            source => source.map_or(node.src(), std::slice::from_ref),
        });
        for node in order {
            if self.numbers.contains_key(node) {
                continue;
            }
            if is_data(node) {
                let tensor = self.exporter.tensor(node, "constant", None, self.settings)?;
                self.push(node, Operation::Tensor(tensor), Vec::new());
            } else if let Some(source) = stored_as(node) {
                self.numbers.insert(node.clone(), self.numbers[source]);
            } else {
                let operation = self.operation(node)?;
                self.push(node, operation, node.src().iter().map(|source| self.numbers[source]).collect());
            }
        }
        Ok(roots.into_iter().map(|root| self.numbers[root]).collect())
    }

    fn operation(&mut self, node: &UOp) -> Result<Operation> {
        let Op::Loop(body) = node.op() else { return Operation::of(node.op(), node.dtype()) };
        Ok(Operation::Loop(format::Loop {
            carried: self.write(&body.carried)?,
            stacked: self.write(&body.stacked)?,
            proceed: self.write(&body.proceed)?.pop(),
            sliced: body.sliced,
            reverse: body.reverse,
            guarded: body.is_guarded,
            trips: body.max_trips,
        }))
    }
}
