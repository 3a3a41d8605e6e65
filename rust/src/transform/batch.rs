//! `vmap`: rebuilds a graph so that it computes many examples at once. A batched value has them along a new first axis.

use crate::error::{Result, bail};
use crate::graph::{GradientRule, LoopBody, NodeMap, Op, Shape, UOp, Window, rebuild, substitute};
use crate::ops::{flat_index, indices_along, ordinals, read_at, write_at};
use crate::scalar::BinaryOp;
use crate::storage::Placement;
use crate::sym::Dim;
use crate::view::View;
use std::sync::Arc;

#[derive(Clone)]
struct Mapped {
    node: UOp,
    is_batched: bool,
}

struct Batch<'a> {
    size: &'a Dim,
}

/// The roots for `size` examples, where each leaf in `inputs` is a row of the array that it maps to.
pub fn batch<'a>(roots: impl IntoIterator<Item = &'a UOp>, inputs: &NodeMap<UOp>, size: &Dim) -> Result<Vec<UOp>> {
    let batch = Batch { size };
    let leaf = |node: &UOp| Ok(inputs.get(node).map(|node| Mapped { node: node.clone(), is_batched: true }));
    let values = rebuild(roots, leaf, |node, src| {
        let is_batched = src.iter().any(|source| source.is_batched);
        Ok(Mapped { node: if is_batched { batch.rule(node, src)? } else { node.clone() }, is_batched })
    })?;
    values.iter().map(|value| batch.spread(value)).collect()
}

impl Batch<'_> {
    fn shape(&self, example: &[Dim]) -> Shape {
        [self.size].into_iter().chain(example).cloned().collect()
    }

    /// With a first axis for the examples, whether or not they differ.
    fn spread(&self, value: &Mapped) -> Result<UOp> {
        if value.is_batched { Ok(value.node.clone()) } else { value.node.broadcast_to(&self.shape(value.node.shape())) }
    }

    /// Each example's number, at every place in this shape of its own.
    fn numbers(&self, example: &[Dim]) -> Result<UOp> {
        let shape = self.shape(example);
        indices_along(&shape, 0)?.broadcast_to(&shape)
    }

    /// Reads or writes through a view. Where a size varies, that goes by the position of each element.
    fn strided(&self, node: &UOp, view: &View, src: &[Mapped]) -> Result<UOp> {
        let (table, sources) =
            (&node.src()[0], src.iter().map(|source| self.spread(source)).collect::<Result<Vec<_>>>()?);
        let (Some(size), Some(stride)) = (self.size.fixed(), table.numel().fixed()) else {
            let positions = ordinals(table.shape())?.view(view.clone())?.sub(1)?;
            let by_position = match node.src() {
                [_, values] => write_at(table, &positions, values)?,
                _ => read_at(table, positions)?,
            };
            let inputs = node.src().iter().cloned().zip(sources).collect();
            return Ok(batch([&by_position], &inputs, self.size)?.remove(0));
        };
        let mask = view.mask().map(|mask| [&[(0, size)], mask].concat());
        let (shape, strides) = ([&[size], view.shape()].concat(), [&[stride], view.strides()].concat());
        let view = Arc::new(View::create(&shape, Some(&strides), view.offset(), mask.as_deref())?);
        UOp::new(if sources.len() == 1 { Op::View(view) } else { Op::Update(view) }, &sources)
    }

    fn rule(&self, node: &UOp, src: &[Mapped]) -> Result<UOp> {
        let later = |axes: &[usize]| axes.iter().map(|axis| axis + 1).collect();
        let windows = |windows: &[Window]| windows.iter().map(|&w| Window { axis: w.axis + 1, ..w }).collect();
        let first = |pair: (Dim, Dim), rest: &[(Dim, Dim)]| [&[pair], rest].concat();
        let op = match node.op() {
            op if op.is_elementwise() => return self.elementwise(node, src),
            Op::Gather => return self.gather(node, src),
            Op::Scatter(_) => return self.scatter(node, src),
            Op::Loop(body) => return self.looped(body, node.src(), src),
            Op::Shader(shader) => return self.in_turn(node, shader.results.len(), src),
            Op::Result(index) => {
                let is_stacked = matches!(node.src()[0].op(), Op::Loop(body) if *index >= body.carried.len());
                return src[0].node.apply(node.op().clone())?.move_axis(is_stacked.into(), 0);
            }
            Op::Store => return src[1].node.with_identity(batched(node.placement())),
            Op::Reshape(shape) => Op::Reshape(self.shape(shape)),
            Op::Expand(shape) => Op::Expand(self.shape(shape)),
            Op::Permute(order) => Op::Permute([0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect()),
            Op::Pad(widths) => Op::Pad(first((0.into(), 0.into()), widths)),
            Op::Shrink(ranges) => Op::Shrink(first((0.into(), self.size.clone()), ranges)),
            Op::Flip(axes) => Op::Flip(later(axes)),
            Op::Window(each) => Op::Window(windows(each)),
            Op::Fold(each, shape) => Op::Fold(windows(each), self.shape(shape)),
            Op::View(view) | Op::Update(view) => return self.strided(node, view, src),
            Op::Concat(axis) => Op::Concat(axis + 1),
            Op::Reduce(op, axes) => Op::Reduce(*op, later(axes)),
            Op::Copy(to) => Op::Copy(batched(to)),
            Op::CustomGradient(rule) => Op::CustomGradient(Arc::new(BatchedRule(rule.clone()))),
            op @ (Op::Scan(_)
            | Op::Argsort { .. }
            | Op::Sort { .. }
            | Op::Attention { .. }
            | Op::AttentionPart { .. }
            | Op::Dequantize(_)
            | Op::Library(_)
            | Op::Contiguous
            | Op::Detach) => op.clone(),
            op => bail!(Unsupported, "vmap: {} cannot be batched", op.name()),
        };
        UOp::new(op, &src.iter().map(|source| self.spread(source)).collect::<Result<Vec<_>>>()?)
    }

    fn elementwise(&self, node: &UOp, src: &[Mapped]) -> Result<UOp> {
        let operand = |Mapped { node: source, is_batched }: &Mapped| match (is_batched, source.rank()) {
            (false, 0) => Ok(source.clone()),
            (true, 1) => source.keep_dims(&Vec::from_iter(1..=node.rank()))?.broadcast_to(&self.shape(node.shape())),
            _ => source.broadcast_to(&self.shape(node.shape())),
        };
        node.with_sources(&src.iter().map(operand).collect::<Result<Vec<_>>>()?)
    }

    fn gather(&self, node: &UOp, src: &[Mapped]) -> Result<UOp> {
        let (table, indices) = (&src[0], &src[1..]);
        if !indices.iter().any(|index| index.is_batched) {
            let sources = [&[table.node.move_axis(0, indices.len())?], &node.src()[1..]].concat();
            return node.with_sources(&sources)?.move_axis(node.src()[1].rank(), 0);
        }
        let numbers = table.is_batched.then(|| self.numbers(node.src()[1].shape()));
        let sources =
            [Ok(table.node.clone())].into_iter().chain(numbers).chain(indices.iter().map(|index| self.spread(index)));
        node.with_sources(&sources.collect::<Result<Vec<_>>>()?)
    }

    fn scatter(&self, node: &UOp, src: &[Mapped]) -> Result<UOp> {
        let (table, rows) = (self.spread(&src[0])?, self.spread(&src[2])?);
        let indices = [self.numbers(node.src()[1].shape())?, self.spread(&src[1])?];
        let merged = |array: &UOp| {
            let (first, rest) = array.shape().split_at(2);
            array.reshape(&[&[Dim::product(first)], rest].concat())
        };
        let sources = [merged(&table)?, merged(&flat_index(&table.shape()[..2], &indices)?)?, merged(&rows)?];
        node.with_sources(&sources)?.reshape(table.shape())
    }

    /// A loop that runs a node with several results on one example after another.
    fn in_turn(&self, node: &UOp, results: usize, src: &[Mapped]) -> Result<UOp> {
        let Some(trips) = self.size.fixed() else { bail!(Unsupported, "vmap: a shader needs a batch of a fixed size") };
        let mut order = Vec::from_iter(0..src.len());
        order.sort_by_key(|&at| !src[at].is_batched);
        let mut params = node.src().to_vec();
        for (slot, &at) in order.iter().enumerate() {
            params[at] = UOp::param(slot, params[at].dtype(), params[at].shape().into())?;
        }
        let each = node.with_sources(&params)?;
        let body = LoopBody {
            carried: Vec::new(),
            stacked: (0..results).map(|index| each.apply(Op::Result(index))).collect::<Result<_>>()?,
            sliced: src.iter().filter(|source| source.is_batched).count(),
            reverse: false,
            proceed: None,
            max_trips: trips as u64,
            is_guarded: false,
        };
        UOp::new(Op::Loop(body.into()), &Vec::from_iter(order.iter().map(|&at| src[at].node.clone())))
    }

    /// A loop that may end early goes on while any example would, so unless it is guarded, its body must leave the
    /// finished ones alone.
    fn looped(&self, body: &LoopBody, examples: &[UOp], src: &[Mapped]) -> Result<UOp> {
        let is_batched = |slot: usize| slot < body.carried.len() || src[slot].is_batched;
        let source = |slot: usize| match is_batched(slot) {
            true => self.spread(&src[slot])?.move_axis(0, body.is_sliced(slot).into()),
            false => Ok(src[slot].node.clone()),
        };
        let sources = (0..src.len()).map(source).collect::<Result<Vec<_>>>()?;
        let params = body.params(examples)?.into_iter().zip(body.params(&sources)?).enumerate();
        let inputs = params.filter(|(slot, _)| is_batched(*slot)).map(|(_, pair)| pair).collect();
        let roots = guarded_roots(body, examples, is_batched)?;
        let mut body = body.with_roots(batch(&roots, &inputs, self.size)?);
        let any = |flags: UOp| flags.pad_axis(0, 0.into(), 1.into())?.reduce(BinaryOp::Max, [0]);
        body.proceed = body.proceed.map(any).transpose()?;
        UOp::new(Op::Loop(body.into()), &sources)
    }
}

/// A guarded loop's roots for an example whose guard may be false while the loop goes on for others: it keeps its
/// values.
fn guarded_roots(body: &LoopBody, sources: &[UOp], is_batched: impl Fn(usize) -> bool) -> Result<Vec<UOp>> {
    let params = body.params(sources)?;
    // A guard with axes has been batched before.
    let Some(guard) = params.first().filter(|guard| body.is_guarded && guard.rank() == 0) else {
        return Ok(body.roots().cloned().collect());
    };
    // The trip that it does not take may have NaN as its gradient.
    let mut shielded = NodeMap::default();
    for (_, param) in params.iter().enumerate().filter(|(slot, param)| is_batched(*slot) && param.dtype().is_inexact())
    {
        shielded.insert(param.clone(), UOp::select(guard, param, param.apply(Op::Detach)?)?);
    }
    substitute(body.roots(), &shielded)?.iter().zip(&params).map(|(next, own)| UOp::select(guard, next, own)).collect()
}

/// A rule that was written for one example.
#[derive(Debug)]
struct BatchedRule(Arc<dyn GradientRule>);

impl GradientRule for BatchedRule {
    fn id(&self) -> usize {
        std::ptr::from_ref(self) as usize
    }

    fn gradients(&self, gradient: &UOp, value: &UOp, inputs: &[UOp]) -> Result<Vec<Option<UOp>>> {
        let arrays: Vec<_> = [gradient, value].into_iter().chain(inputs).cloned().collect();
        let row = |array: &UOp| UOp::placeholder(array.dtype(), &array.shape()[1..], array.placement().clone());
        let rows = arrays.iter().map(row).collect::<Result<Vec<_>>>()?;
        let parts = self.0.gradients(&rows[0], &rows[1], &rows[2..])?;
        let mut batched =
            batch(parts.iter().flatten(), &rows.into_iter().zip(arrays).collect(), &value.shape()[0])?.into_iter();
        Ok(parts.iter().map(|part| part.as_ref().and_then(|_| batched.next())).collect())
    }
}

fn batched(placement: &Placement) -> Placement {
    Placement::over(placement.devices(), placement.axis().map(|axis| axis + 1))
}
