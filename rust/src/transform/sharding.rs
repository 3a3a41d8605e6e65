//! Rewrites a graph with sharded values into one in which each node is on one device.
//!
//! An operation that treats the indices of its sharded axis alike runs on each device's part. A reduction over that
//! axis does too, and is followed by an all-reduce. Any other first gathers its operands on every device. Data moves
//! only by `Copy` nodes, so a part that nothing reads is neither computed nor sent.

use crate::error::{Result, ensure};
use crate::graph::{Op, Shape, UOp, fixed_shape};
use crate::scalar::BinaryOp;
use crate::storage::{Buffer, Device, Placement};
use crate::sym::Dim;
use crate::view::{View, strides_for};

/// A value, as the node for each of its devices. One that is not sharded has a single node.
#[derive(Clone)]
pub struct Parts {
    pub nodes: Vec<UOp>,
    axis: Option<usize>,
}

/// The indices that the part `number` of `count` has. Sizes differ by one at the most.
fn share(len: i64, number: usize, count: usize) -> (i64, i64) {
    let edge = |number: usize| (i128::from(len) * number as i128 / count as i128) as i64;
    (edge(number), edge(number + 1))
}

fn part_shape(node: &UOp, axis: Option<usize>, number: usize) -> Result<Shape> {
    let mut sizes = node.sizes()?;
    if let Some(axis) = axis {
        let (start, end) = share(sizes[axis], number, node.placement().devices().len());
        sizes[axis] = end - start;
    }
    Ok(fixed_shape(&sizes))
}

fn moved(node: &UOp, device: Device) -> Result<UOp> {
    node.apply(Op::Copy(Placement::On(device)))
}

impl Parts {
    pub fn whole(node: UOp) -> Parts {
        Parts { nodes: vec![node], axis: None }
    }

    /// A node that has been computed.
    pub fn of_data(node: &UOp, buffer: &Buffer) -> Result<Parts> {
        if node.placement().devices().len() < 2 {
            return UOp::from_buffer(buffer.clone(), node.dtype(), node.shape()).map(Parts::whole);
        }
        let axis = node.placement().axis();
        let part = |(number, part): (usize, &Buffer)| {
            UOp::from_buffer(part.clone(), node.dtype(), &part_shape(node, axis, number)?)
        };
        Ok(Parts { nodes: buffer.parts().iter().enumerate().map(part).collect::<Result<_>>()?, axis })
    }

    /// A new placeholder for each part of one.
    pub fn of_placeholder(node: &UOp) -> Result<Parts> {
        let axis = node.placement().axis();
        let part =
            |(number, &device)| UOp::placeholder(node.dtype(), &part_shape(node, axis, number)?, Placement::On(device));
        Ok(Parts { nodes: node.placement().devices().iter().enumerate().map(part).collect::<Result<_>>()?, axis })
    }

    /// What the device `number` holds if this value is split along `axis`, or replicated. Only that much is sent to it.
    fn part_for(&self, devices: &[Device], number: usize, axis: Option<usize>) -> Result<UOp> {
        let device = devices[number];
        let is_here = |node: &&UOp| *node.placement() == Placement::On(device);
        let sent = |node: &UOp| {
            let Some(axis) = axis else { return moved(node, device) };
            let (start, end) = share(node.shape()[axis].value()?, number, devices.len());
            moved(&node.narrow(axis, start.into(), end.into())?, device)
        };
        let Some(own) = self.axis else { return sent(self.nodes.iter().find(is_here).unwrap_or(&self.nodes[0])) };
        if axis != Some(own) {
            return UOp::new(Op::Concat(own), &self.nodes.iter().map(sent).collect::<Result<Vec<_>>>()?);
        }
        if self.nodes.len() == devices.len() {
            return moved(&self.nodes[number], device);
        }
        Parts::whole(self.part_for(devices, number, None)?).part_for(devices, number, axis)
    }

    fn placed(&self, placement: &Placement) -> Result<Parts> {
        let (devices, axis) = (placement.devices(), placement.axis());
        let nodes = (0..devices.len()).map(|number| self.part_for(devices, number, axis)).collect::<Result<_>>()?;
        Ok(Parts { nodes, axis })
    }

    /// A slice that cuts the sharded axis. Each device is sent only what it lacks of its own part.
    fn sliced(&self, ranges: &[(Dim, Dim)], placement: &Placement) -> Result<Parts> {
        let (axis, devices) = (self.axis.expect("it is sharded"), placement.devices());
        let mut bound =
            ranges.iter().map(|(start, end)| Ok((start.value()?, end.value()?))).collect::<Result<Vec<_>>>()?;
        let (first, len) = (bound[axis].0, bound[axis].1 - bound[axis].0);
        let mut part = |(number, &device): (usize, &Device)| {
            let (start, end) = if placement.axis().is_some() { share(len, number, devices.len()) } else { (0, len) };
            let (mut pieces, mut edge) = (Vec::new(), -first);
            for (holder, node) in self.nodes.iter().enumerate() {
                let held = node.shape()[axis].value()?;
                bound[axis] = ((start - edge).clamp(0, held), (end - edge).clamp(0, held));
                if bound[axis].0 < bound[axis].1 || (start == end && holder == number) {
                    let ranges = bound.iter().map(|&(start, end)| (start.into(), end.into()));
                    pieces.push(moved(&node.apply(Op::Shrink(ranges.collect()))?, device)?);
                }
                edge += held;
            }
            if pieces.len() == 1 { Ok(pieces.remove(0)) } else { UOp::new(Op::Concat(axis), &pieces) }
        };
        Ok(Parts { nodes: devices.iter().enumerate().map(&mut part).collect::<Result<_>>()?, axis: placement.axis() })
    }

    /// A node's parts, from those of its sources.
    pub fn of(node: &UOp, src: &[Parts]) -> Result<Parts> {
        let (op, placement) = (node.op(), node.placement());
        if let Some(at) = op.annotated_source().or(matches!(op, Op::Copy(_)).then_some(0)) {
            return if placement.devices().is_empty() { Ok(src[at].clone()) } else { src[at].placed(placement) };
        }
        let devices = placement.devices();
        if devices.len() < 2 {
            return node
                .with_sources(&Vec::from_iter(src.iter().map(|source| source.nodes[0].clone())))
                .map(Parts::whole);
        }
        ensure!(
            node.src().iter().chain([node]).flat_map(UOp::shape).all(|size| size.fixed().is_some()),
            Unsupported,
            "{}: a sharded value cannot have a Variable as a size",
            op.name()
        );
        // With this axis of the result, and these of the sources.
        let on_each = |axis: Option<usize>, source_axes: &[Option<usize>]| {
            let part = |number: usize| {
                if matches!(op, Op::Result(_)) {
                    return src[0].nodes[number].apply(op.clone());
                }
                let sources = src.iter().zip(source_axes).map(|(source, &axis)| source.part_for(devices, number, axis));
                let shape = part_shape(node, axis, number)?;
                match op {
                    Op::Alloc(_) => UOp::alloc(node.dtype(), &shape, Placement::On(devices[number])),
                    _ => UOp::new(local_op(node, axis, shape)?, &sources.collect::<Result<Vec<_>>>()?),
                }
            };
            Ok::<_, crate::error::Error>(Parts { nodes: (0..devices.len()).map(part).collect::<Result<_>>()?, axis })
        };
        match (op, placement.axis()) {
            (&Op::Reduce(combine, _), None) if src[0].axis.is_some() && !node.src()[0].numel().is(0) => {
                all_reduce(combine, node, &src[0])?.placed(placement)
            }
            (Op::Shrink(ranges), _)
                if src[0].axis.is_some_and(|axis| node.shape()[axis] != node.src()[0].shape()[axis]) =>
            {
                src[0].sliced(ranges, placement)
            }
            (_, None) => on_each(None, &vec![None; src.len()]),
            (_, Some(axis)) => match local_axes(node, axis) {
                Some(source_axes) => on_each(Some(axis), &source_axes),
                None => on_each(None, &vec![None; src.len()])?.placed(placement),
            },
        }
    }
}

/// On the first device, so that every replica gets the same bits.
fn all_reduce(combine: BinaryOp, node: &UOp, source: &Parts) -> Result<Parts> {
    let first = node.placement().devices()[0];
    let filled = source.nodes.iter().filter(|part| !part.numel().is(0));
    // A half type is rounded only once.
    let wide = if node.dtype().is_float() { node.dtype().accumulator() } else { node.dtype() };
    let totals = filled.map(|part| moved(&part.cast(wide)?.apply(node.op().clone())?, first));
    let total = totals.reduce(|a, b| UOp::binary(combine, a?, b?)).expect("the source has elements")?;
    total.cast(node.dtype()).map(Parts::whole)
}

/// The axis of each source that goes with this axis of the result, if each part can be computed from those parts alone.
fn local_axes(node: &UOp, axis: usize) -> Option<Vec<Option<usize>>> {
    let src = node.src();
    let alike = |holds: bool| holds.then(|| src.iter().map(|source| (source.rank() > 0).then_some(axis)).collect());
    match node.op() {
        op if op.is_elementwise() => alike(true),
        Op::Alloc(_) | Op::Contiguous | Op::Expand(_) => alike(true),
        Op::Permute(order) => Some(vec![Some(order[axis])]),
        Op::Reduce(..) => Some(vec![src[0].placement().axis()]),
        Op::Reshape(_) => {
            let (own, count) = (src[0].placement().axis()?, node.placement().devices().len());
            let flat_start = |node: &UOp, axis: usize, number| {
                let sizes = node.sizes().ok()?;
                Some(share(sizes[axis], number, count).0 * sizes[axis + 1..].iter().product::<i64>())
            };
            (0..count)
                .all(|number| flat_start(node, axis, number) == flat_start(&src[0], own, number))
                .then(|| vec![Some(own)])
        }
        // The axis has been neither padded nor cut.
        Op::Pad(_) | Op::Shrink(_) => alike(true),
        Op::Flip(axes) => alike(!axes.contains(&axis)),
        Op::Window(windows) | Op::Fold(windows, _) => alike(windows.iter().all(|window| window.axis != axis)),
        Op::Concat(joined) => alike(*joined != axis),
        Op::Scan(_) | Op::Argsort { .. } | Op::Sort { .. } | Op::Dequantize(_) => alike(axis + 1 < node.rank()),
        Op::Attention { .. } | Op::AttentionPart { .. } => alike(axis + 2 < node.rank()),
        Op::Gather => {
            let table = axis.checked_sub(src[1].rank()).map(|within_row| src.len() - 1 + within_row);
            Some([table].into_iter().chain(src[1..].iter().map(|_| table.is_none().then_some(axis))).collect())
        }
        Op::Scatter(_) if axis > 0 => Some(vec![Some(axis), None, Some(axis)]),
        Op::Update(view) => Some(vec![Some(axis), Some(local_write(view, &node.sizes().ok()?, axis, 0)?.1)]),
        _ => None,
    }
}

/// For a write that does the same at every index of the table's `axis`: its view of a part that has `len` of those, and
/// the view's own axis for them.
fn local_write(view: &View, table: &[i64], axis: usize, len: i64) -> Option<(View, usize)> {
    if table.contains(&0) {
        return None;
    }
    let (inner, size) = (strides_for(table)[axis], table[axis]);
    let own = (0..view.rank()).find(|&at| view.strides()[at] == inner && view.shape()[at] == size && size > 1)?;
    let block = inner * size;
    // Every other step either stays within one index of the axis, or passes over whole blocks of all of them.
    let within = (0..view.rank()).filter(|&at| at != own && view.strides()[at] % block != 0);
    let reaches = within.map(|at| view.strides()[at] * (view.shape()[at] - 1));
    let start = view.offset() % block;
    let (low, high) = reaches.fold((start, start), |(low, high), reach| (low + reach.min(0), high + reach.max(0)));
    let shrunk = |stride: i64| stride / block * inner * len + stride % block;
    let shape = (0..view.rank()).map(|at| if at == own { len } else { view.shape()[at] }).collect();
    let local =
        View::new(shape, view.strides().iter().map(|&stride| shrunk(stride)).collect(), shrunk(view.offset()), None);
    (low >= 0 && high < inner).then_some((local, own))
}

/// The node's operation, for a part of this shape.
fn local_op(node: &UOp, axis: Option<usize>, shape: Shape) -> Result<Op> {
    Ok(match (node.op().bound()?, axis) {
        (Op::Reshape(_), _) => Op::Reshape(shape),
        (Op::Expand(_), _) => Op::Expand(shape),
        (Op::Fold(windows, _), _) => Op::Fold(windows, shape),
        (Op::Shrink(mut ranges), Some(axis)) => {
            ranges[axis] = (Dim::Fixed(0), shape[axis].clone());
            Op::Shrink(ranges)
        }
        (Op::Update(view), Some(axis)) => {
            let local = local_write(&view, &node.sizes()?, axis, shape[axis].value()?);
            Op::Update(local.expect("only such a write is done in parts").0.into())
        }
        (op, _) => op,
    })
}
