//! Builds a stored graph, through the checks that any node passes. Its nodes have no device.

use super::format::{self, Graph, Operation, Stored, check_product, numbered};
use super::operations::shape_of;
use super::signature::{Port, Signature};
use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{LoopBody, NodeMap, Op, UOp, toposort};
use crate::storage::Placement;
use crate::sym::{Dim, Variable};
use crate::transform::conditions;

/// Loops are compiled by recursion, and an inner one anew wherever it is used.
const MAX_LOOP_DEPTH: usize = 32;
const MAX_UNFOLDED_NODES: usize = 1 << 22;

pub struct Built {
    pub signature: Signature,
    /// A placeholder for each input that is an array, and then for each tensor.
    pub params: Vec<UOp>,
    /// The outputs, the new value of each updated tensor, and perhaps the check.
    pub roots: Vec<UOp>,
    pub updated: Vec<usize>,
    pub failures: Option<Vec<String>>,
}

impl Graph {
    pub fn calls_a_library(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.0, Operation::Library(_)))
    }
}

impl Stored {
    pub fn graph_for(&self, is_gpu: bool) -> Result<&Graph> {
        match self.graphs.iter().find(|graph| !(is_gpu && graph.calls_a_library())) {
            Some(graph) => Ok(graph),
            None if self.graphs.is_empty() => bail!(Value, "it has no graph"),
            None => bail!(Unsupported, "the program has a factorisation or a transform that runs only on the CPU"),
        }
    }
}

impl Built {
    pub fn of(stored: &Stored, graph: &Graph) -> Result<Built> {
        let variable = |(slot, own): (usize, &format::Variable)| {
            Ok(Variable::new(&own.name, own.min, own.max, Some(own.example))?.with_slot(slot))
        };
        let variables = stored.variables.iter().enumerate().map(variable).collect::<Result<Vec<_>>>()?;
        let (mut ports, mut inputs) = (Vec::new(), Vec::new());
        for input in &stored.inputs {
            let port = match input {
                format::Input::Size { name, size } => Port::of_size(name, size.dim(&variables)?),
                format::Input::Array { name, dtype, shape } => {
                    Port::of_array(name, DType::parse(dtype)?, &shape_of(shape, &variables)?)
                }
            };
            inputs.push(
                port.dtype().map(|dtype| UOp::placeholder(dtype, port.sizes(), Placement::Anywhere)).transpose()?,
            );
            ports.push(port);
        }
        let tensor = |tensor: &format::Tensor| {
            let shape: Vec<Dim> = tensor.shape.iter().map(|&size| (size as i64).into()).collect();
            UOp::placeholder(DType::parse(&tensor.dtype)?, &shape, Placement::Anywhere)
        };
        let tensors = stored.tensors.iter().map(tensor).collect::<Result<Vec<_>>>()?;

        let mut reader = Reader {
            variables: &variables,
            inputs: &inputs,
            tensors: &tensors,
            nodes: Vec::new(),
            loops: Default::default(),
        };
        for (number, (operation, sources)) in graph.nodes.iter().enumerate() {
            let node =
                reader.node(operation, sources).map_err(|error| Error::Value(format!("node {number}: {error}")))?;
            reader.nodes.push(node);
        }
        let wanted = graph.outputs.iter().chain(graph.updates.iter().map(|update| &update.1));
        let roots = reader.values(wanted.chain(graph.check.iter().map(|check| &check.0)))?;
        let all = toposort(&roots, |node| node.src());
        let is_loop_param = |node: &&UOp| matches!(node.op(), Op::Param(_)) && !node.has_placeholder();
        ensure!(!all.iter().any(is_loop_param), Value, "a loop's parameter is used outside it");
        reader.extent(&all)?;

        ensure!(graph.outputs.len() == stored.outputs.len(), Value, "its outputs and their names differ in number");
        let (outputs, rest) = roots.split_at(graph.outputs.len());
        let (updated, mut is_updated) =
            (Vec::from_iter(graph.updates.iter().map(|update| update.0)), vec![false; tensors.len()]);
        for (&number, next) in updated.iter().zip(rest) {
            let old = numbered(&tensors, number, "tensor")?;
            let fits = (old.dtype(), old.shape()) == (next.dtype(), next.shape())
                && !std::mem::replace(&mut is_updated[number], true);
            ensure!(fits, Value, "the tensor {:?} cannot become {next:?}", stored.tensors[number].name);
        }
        let is_number = |check: &UOp| check.dtype() == DType::Int32 && check.rank() == 0;
        ensure!(rest[updated.len()..].iter().all(is_number), Value, "its check is not one int32");

        let assumed = graph.conditions.iter().map(|slack| slack.dim(&variables));
        let conditions = assumed.chain(conditions(&roots).into_iter().map(Ok)).collect::<Result<_>>()?;
        let outputs =
            stored.outputs.iter().zip(outputs).map(|(name, node)| Port::of_array(name, node.dtype(), node.shape()));
        Ok(Built {
            signature: Signature::new(variables.clone(), ports, outputs.collect(), conditions)?,
            params: inputs.iter().flatten().chain(&tensors).cloned().collect(),
            roots,
            updated,
            failures: graph.check.as_ref().map(|check| check.1.clone()),
        })
    }
}

struct Reader<'a> {
    variables: &'a [Variable],
    inputs: &'a [Option<UOp>],
    tensors: &'a [UOp],
    nodes: Vec<UOp>,
    /// The [`extent`](Reader::extent) of each loop's body.
    loops: NodeMap<(usize, usize)>,
}

impl Reader<'_> {
    fn earlier<'a>(&self, numbers: impl IntoIterator<Item = &'a usize>) -> Result<Vec<UOp>> {
        numbers.into_iter().map(|&number| numbered(&self.nodes, number, "earlier node").cloned()).collect()
    }

    fn values<'a>(&self, numbers: impl IntoIterator<Item = &'a usize>) -> Result<Vec<UOp>> {
        let nodes = self.earlier(numbers)?;
        for node in &nodes {
            ensure!(node.op().result_count().is_none(), Value, "{node:?} has no single value");
        }
        Ok(nodes)
    }

    /// How deeply loops nest among these nodes, and how many nodes there are with all bodies counted.
    fn extent(&self, nodes: &[&UOp]) -> Result<(usize, usize)> {
        let bodies = nodes.iter().filter_map(|&node| self.loops.get(node));
        let (depth, count) =
            bodies.fold((0, nodes.len()), |(depth, count), body| (depth.max(body.0 + 1), count + body.1));
        ensure!(depth <= MAX_LOOP_DEPTH && count <= MAX_UNFOLDED_NODES, Value, "its loops nest too deeply");
        Ok((depth, count))
    }

    fn node(&mut self, operation: &Operation, sources: &[usize]) -> Result<UOp> {
        let sources = self.earlier(sources)?;
        let node = match *operation {
            Operation::Input(_) | Operation::Tensor(_) if !sources.is_empty() => bail!(Value, "data has no sources"),
            Operation::Input(number) => match numbered(self.inputs, number, "input")? {
                Some(placeholder) => placeholder.clone(),
                None => bail!(Value, "the input {number} is a size"),
            },
            Operation::Tensor(number) => numbered(self.tensors, number, "tensor")?.clone(),
            Operation::Loop(ref stored) => {
                let body = LoopBody {
                    carried: self.values(&stored.carried)?,
                    stacked: self.values(&stored.stacked)?,
                    proceed: self.values(&stored.proceed)?.pop(),
                    sliced: stored.sliced,
                    reverse: stored.reverse,
                    is_guarded: stored.guarded,
                    max_trips: stored.trips,
                };
                let extent = self.extent(&toposort(body.roots(), |node| node.src()))?;
                let node = UOp::new(Op::Loop(body.into()), &sources)?;
                self.loops.insert(node.clone(), extent);
                node
            }
            _ => UOp::new(operation.op(self.variables)?, &sources)?,
        };
        check_product(node.shape()).map(|()| node)
    }
}
