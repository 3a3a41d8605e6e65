//! Each operation's rule for its result's dtype, shape and placement. Every node passes through here, so later
//! stages may assume that graphs are well formed.

use super::{LoopBody, MAX_RANK, Op, Shape, UOp, Window, fixed_shape, toposort};
use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure, tuple};
use crate::scalar::BinaryOp;
use crate::storage::Placement;
use crate::sym::Dim;
use crate::view::{MAX_ELEMENTS, View, is_permutation};

pub(super) struct Inferred {
    pub dtype: DType,
    pub shape: Shape,
    pub placement: Placement,
}

const ZERO: Dim = Dim::Fixed(0);

pub(super) fn infer(op: &Op, src: &[UOp]) -> Result<Inferred> {
    let name = op.name();
    ensure!(arity(op).contains(&src.len()), Value, "{name}: cannot take {} sources", src.len());
    for source in src {
        let is_tuple = source.op().result_count().is_some() || *source.op() == Op::Sink;
        ensure!(!is_tuple || matches!(op, Op::Result(_) | Op::Sink), Value, "{name}: {source:?} has no single value");
    }
    let (dtype, shape) = (dtype(op, src)?, shape(op, src)?);
    ensure!(shape.len() <= MAX_RANK, Value, "{name}: {} axes are more than the {MAX_RANK} allowed", shape.len());
    ensure!(shape.iter().all(|size| ZERO.at_most(size)), Value, "{name}: negative size in {}", tuple(&shape));
    let elements = shape.iter().fold(1i64, |product, size| product.saturating_mul(size.bounds().1.max(1)));
    ensure!(
        elements <= MAX_ELEMENTS,
        Value,
        "{name}: the shape {} has too many elements: the limit is 2^56",
        tuple(&shape)
    );
    let placement = super::placement::infer(op, src, &shape)?;
    ensure!(placement.axis().is_none_or(|axis| axis < shape.len()), Value, "{name}: no such axis to shard");
    Ok(Inferred { dtype, shape, placement })
}

fn arity(op: &Op) -> std::ops::RangeInclusive<usize> {
    use Op::*;
    match op {
        Buffer(_) | Alloc(_) | Param(_) | Const(_) | Variable(_) | Arange(..) => 0..=0,
        Binary(_) | Contract(_) | PackedProduct(_) | Update(_) | Store => 2..=2,
        Where | Scatter(_) => 3..=3,
        Attention { .. } | AttentionPart { part: super::AttentionPart::Softmaxes, .. } => 3..=4,
        AttentionPart { .. } => 5..=6,
        Gather => 2..=usize::MAX,
        Concat(_) | CustomGradient(_) | Shader(_) | Library(_) => 1..=usize::MAX,
        Loop(_) | Sink => 0..=usize::MAX,
        _ => 1..=1,
    }
}

fn dtype(op: &Op, src: &[UOp]) -> Result<DType> {
    let name = op.name();
    let undefined = || Error::Type(format!("{name}: not defined on {}", src[0].dtype()));
    let common = |sources: &[&UOp]| match sources.iter().find(|source| source.dtype() != sources[0].dtype()) {
        Some(other) => bail!(Type, "{name}: the dtypes {} and {} differ", sources[0].dtype(), other.dtype()),
        None => Ok(sources[0].dtype()),
    };
    let indices = |sources: &[UOp]| match sources.iter().find(|source| !source.dtype().is_int()) {
        Some(other) => bail!(Type, "{name}: indices must be integers, not {}", other.dtype()),
        None => Ok(()),
    };
    let reducer =
        |combine: &BinaryOp| combine.result(src[0].dtype()).filter(|_| combine.is_reducer()).ok_or_else(undefined);
    Ok(match op {
        Op::Buffer(param) | Op::Alloc(param) | Op::Param(param) => param.dtype,
        Op::Const(value) => value.dtype(),
        Op::Variable(variable) => {
            let (min, max) = variable.bounds();
            if i32::try_from(min).is_ok() && i32::try_from(max).is_ok() { DType::Int32 } else { DType::Int64 }
        }
        Op::Arange(size, dtype) => {
            let fits = *dtype == DType::Int64 || (*dtype == DType::Int32 && size.bounds().1 <= i32::MAX.into());
            ensure!(fits, Type, "arange: cannot count to {size} in {dtype}");
            *dtype
        }
        Op::Unary(op) => op.result(src[0].dtype()).ok_or_else(undefined)?,
        Op::Binary(op) => op.result(common(&[&src[0], &src[1]])?).ok_or_else(undefined)?,
        Op::Where => {
            ensure!(src[0].dtype() == DType::Bool, Type, "where: the condition is {}, not bool", src[0].dtype());
            common(&[&src[1], &src[2]])?
        }
        Op::Cast(dtype) => *dtype,
        Op::Bitcast(dtype) => {
            let from = src[0].dtype();
            let fits = from.size() == dtype.size() && !from.is_complex() && !dtype.is_complex();
            ensure!(fits, Type, "bitcast: cannot read {from} as {dtype}");
            *dtype
        }
        Op::Reduce(combine, _) | Op::Scan(combine) => reducer(combine)?,
        Op::Contract(_) => match [0, 1].map(|at| src[at].dtype().accumulator()) {
            // The bits of a sum of integers do not depend on their signs.
            [DType::Int32 | DType::UInt32, DType::Int32 | DType::UInt32] => DType::Int32,
            [DType::Int64 | DType::UInt64, DType::Int64 | DType::UInt64] => DType::Int64,
            [a, b] if a == b && a.is_float() => a,
            _ => return Err(undefined()),
        },
        Op::Dequantize(_) | Op::PackedProduct(_) => {
            let (bytes, factors) = src.split_last().expect("it has a source");
            ensure!(bytes.dtype() == DType::UInt8, Type, "{name}: weights come from uint8, not {}", bytes.dtype());
            ensure!(factors.iter().all(|x| x.dtype() == DType::Float32), Type, "{name}: factors must be float32");
            DType::Float32
        }
        Op::Concat(_) | Op::Update(_) | Op::Store => common(&src.iter().collect::<Vec<_>>())?,
        Op::Gather => indices(&src[1..]).map(|()| src[0].dtype())?,
        Op::Scatter(combine) => {
            indices(&src[1..2])?;
            combine.as_ref().map(reducer).transpose()?;
            common(&[&src[0], &src[2]])?
        }
        Op::Attention { .. } | Op::AttentionPart { .. } => {
            // There are three sources or five, and one more with a mask. Only that may be of bools.
            let has_mask = src.len().is_multiple_of(2);
            let floats: Vec<_> = src
                .iter()
                .enumerate()
                .filter(|(at, source)| !(has_mask && *at == 3) || source.dtype() != DType::Bool)
                .map(|pair| pair.1)
                .collect();
            Some(common(&floats)?).filter(|dtype| dtype.is_float() && dtype.size() >= 4).ok_or_else(undefined)?
        }
        Op::Argsort { .. } | Op::Sort { .. } if src[0].dtype().is_complex() => return Err(undefined()),
        Op::Argsort { .. } => DType::Int32,
        Op::Result(index) => picked_result(&src[0], *index)?.0,
        Op::Sink | Op::Shader(_) | Op::Library(_) => DType::Bool,
        // So that a loop requires gradients whenever any of its sources does.
        Op::Loop(_) => DType::Float32,
        _ => src[0].dtype(),
    })
}

fn picked_result(node: &UOp, index: usize) -> Result<(DType, Shape)> {
    match node.op() {
        Op::Loop(body) if index < body.carried.len() => {
            Ok((node.src()[index].dtype(), node.src()[index].shape().into()))
        }
        Op::Loop(body) if index < body.carried.len() + body.stacked.len() => {
            let (row, trips) = (&body.stacked[index - body.carried.len()], body.max_trips.min(i64::MAX as u64) as i64);
            Ok((row.dtype(), [trips.into()].iter().chain(row.shape()).cloned().collect()))
        }
        Op::Shader(shader) if index < shader.results.len() => {
            let (dtype, sizes) = &shader.results[index];
            Ok((*dtype, fixed_shape(sizes)))
        }
        Op::Library(routine) if index < routine.result_count() => Ok(routine.results_for(node.src())?.remove(index)),
        _ => bail!(Value, "result: {node:?} has no result {index}"),
    }
}

fn shape(op: &Op, src: &[UOp]) -> Result<Shape> {
    let name = op.name();
    let from = src.first().map_or(&[][..], UOp::shape);
    let pairs = |pairs: &[(Dim, Dim)]| tuple(&pairs.iter().map(|(a, b)| format!("({a}, {b})")).collect::<Vec<_>>());
    let sorted_axes = |axes: &[usize]| axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&axis| axis < from.len());
    let within_source = |view: &View, source: &UOp| {
        view.span().is_none_or(|(low, high)| low >= 0 && Dim::Fixed(high + 1).at_most(&source.numel()))
    };
    Ok(match op {
        Op::Buffer(param) => {
            let bytes = Dim::product(&param.shape).value()?.saturating_mul(param.dtype.size() as i64);
            let fits = param
                .buffer
                .as_ref()
                .is_some_and(|buffer| buffer.bytes() as i64 == bytes && param.placement == buffer.placement());
            ensure!(
                fits,
                Value,
                "buffer: {:?} does not hold {} {} on {}",
                param.buffer,
                param.dtype,
                tuple(&param.shape),
                param.placement
            );
            param.shape.clone()
        }
        Op::Alloc(param) | Op::Param(param) => param.shape.clone(),
        Op::Const(_) | Op::Variable(_) | Op::Sink => Shape::new(),
        Op::Arange(size, _) => std::slice::from_ref(size).into(),
        Op::Unary(_) | Op::Binary(_) | Op::Where | Op::Cast(_) | Op::Bitcast(_) => {
            let mut shapes = src.iter().map(UOp::shape).filter(|shape| !shape.is_empty());
            let shape = shapes.next().unwrap_or(&[]);
            if let Some(other) = shapes.find(|other| *other != shape) {
                bail!(Value, "{name}: the shapes {} and {} differ", tuple(shape), tuple(other));
            }
            shape.into()
        }
        Op::Reshape(shape) => {
            ensure!(
                Dim::product(shape) == Dim::product(from),
                Value,
                "reshape: cannot reshape {} to {}",
                tuple(from),
                tuple(shape)
            );
            shape.clone()
        }
        Op::Permute(order) => {
            ensure!(
                is_permutation(order, from.len()),
                Value,
                "permute: {} does not order the axes of {}",
                tuple(order),
                tuple(from)
            );
            order.iter().map(|&axis| from[axis].clone()).collect()
        }
        Op::Expand(shape) => {
            let fits = shape.len() == from.len() && from.iter().zip(shape).all(|(old, new)| old == new || old.is(1));
            ensure!(fits, Value, "expand: cannot expand {} to {}", tuple(from), tuple(shape));
            shape.clone()
        }
        Op::Pad(widths) => {
            let fits = widths.len() == from.len() && widths.iter().all(|(a, b)| ZERO.at_most(a) && ZERO.at_most(b));
            ensure!(fits, Value, "pad: cannot pad {} by {}", tuple(from), pairs(widths));
            from.iter().zip(widths).map(|(size, (before, after))| &(size + before) + after).collect()
        }
        Op::Shrink(ranges) => {
            let inside = |(size, (start, end)): (&Dim, &(Dim, Dim))| {
                ZERO.at_most(start) && start.at_most(end) && end.at_most(size)
            };
            let fits = ranges.len() == from.len() && from.iter().zip(ranges).all(inside);
            ensure!(fits, Value, "shrink: cannot shrink {} to {}", tuple(from), pairs(ranges));
            ranges.iter().map(|(start, end)| end - start).collect()
        }
        Op::Flip(axes) => {
            ensure!(sorted_axes(axes), Value, "flip: {} are not distinct axes of {}", tuple(axes), tuple(from));
            from.into()
        }
        Op::Window(windows) => windowed(from, windows)?,
        Op::View(view) => {
            ensure!(within_source(view, &src[0]), Value, "view: {view:?} reads outside {}", tuple(from));
            fixed_shape(view.shape())
        }
        Op::Fold(windows, shape) => {
            ensure!(
                windowed(shape, windows)?[..] == *from,
                Value,
                "fold: {} are not windows of {}",
                tuple(from),
                tuple(shape)
            );
            shape.clone()
        }
        Op::Concat(axis) => {
            let mut shape: Shape = from.into();
            ensure!(*axis < from.len(), Value, "cat: {} has no axis {axis}", tuple(from));
            for piece in src[1..].iter().map(UOp::shape) {
                let fits = piece.len() == from.len() && (0..from.len()).all(|at| at == *axis || piece[at] == from[at]);
                ensure!(fits, Value, "cat: cannot join {} and {} along axis {axis}", tuple(from), tuple(piece));
                shape[*axis] = &shape[*axis] + &piece[*axis];
            }
            shape
        }
        Op::Reduce(combine, axes) => {
            ensure!(sorted_axes(axes), Value, "reduce: {} are not distinct axes of {}", tuple(axes), tuple(from));
            let has_value =
                matches!(combine, BinaryOp::Add | BinaryOp::Mul) || !axes.iter().any(|&axis| from[axis].is(0));
            ensure!(has_value, Value, "{}: an empty axis of {} has no such element", combine.name(), tuple(from));
            (0..from.len()).filter(|axis| !axes.contains(axis)).map(|axis| from[axis].clone()).collect()
        }
        Op::Contract(contraction) => {
            let [a, b] = &contraction.views;
            let readable = |view: &View, source| view.mask().is_none() && within_source(view, source);
            let fits = a.shape() == b.shape()
                && contraction.summed <= a.rank()
                && readable(a, &src[0])
                && readable(b, &src[1]);
            ensure!(fits, Value, "contract: the views do not suit the sources");
            fixed_shape(&a.shape()[..a.rank() - contraction.summed])
        }
        Op::Dequantize(encoding) => {
            let (width, bytes) = (encoding.width as i64, encoding.row_bytes() as i64);
            let fits = from.last().is_some_and(|size| size.is(bytes));
            ensure!(fits, Value, "{name}: rows of {width} weights need {bytes} bytes, unlike those of {}", tuple(from));
            from[..from.len() - 1].iter().cloned().chain([width.into()]).collect()
        }
        Op::PackedProduct(product) => {
            let (rows, bytes) = (&product.rows, product.encoding.row_bytes() as i64);
            let has_rows = |all: &Dim| rows.start >= 0 && !rows.is_empty() && all.fixed() >= Some(rows.end);
            let fits = matches!(src[1].shape(), [all, row] if has_rows(all) && row.is(bytes) && bytes > 0)
                && matches!(from, [_, depth] if depth.is(product.lens()[0]));
            ensure!(
                fits,
                Value,
                "{name}: cannot multiply {} by rows {rows:?} of {}",
                tuple(from),
                tuple(src[1].shape())
            );
            [from[0].clone(), product.lens()[1].into()].into_iter().collect()
        }
        Op::Gather => {
            let (indexed, indices) = (src.len() - 1, src[1].shape());
            let fits = indexed <= from.len() && src[1..].iter().all(|index| index.shape() == indices);
            ensure!(
                fits,
                Value,
                "gather: the indices must share a shape, and number no more than the axes of {}",
                tuple(from)
            );
            indices.iter().chain(&from[indexed..]).cloned().collect()
        }
        Op::Scatter(_) => {
            let (indices, rows) = (src[1].shape(), src[2].shape());
            let fits = !from.is_empty() && indices.len() == 1 && rows.iter().eq(indices.iter().chain(&from[1..]));
            ensure!(
                fits,
                Value,
                "scatter: cannot put {} at {} indices of {}",
                tuple(rows),
                tuple(indices),
                tuple(from)
            );
            from.into()
        }
        Op::Update(view) => {
            let is_alike = view.shape().iter().map(|&size| Some(size)).eq(src[1].shape().iter().map(Dim::fixed));
            let fits = is_alike && view.is_injective() && within_source(view, &src[0]);
            ensure!(fits, Value, "update: cannot put {} at {view:?} of {}", tuple(src[1].shape()), tuple(from));
            from.into()
        }
        Op::Attention { .. } | Op::AttentionPart { .. } => attention_shape(op, src).ok_or_else(|| {
            let shapes: Vec<_> = src.iter().map(|source| tuple(source.shape())).collect();
            Error::Value(format!(
                "attention: the shapes {} do not agree, or vary in their last axis",
                shapes.join(", ")
            ))
        })?,
        Op::Scan(_) | Op::Argsort { .. } | Op::Sort { .. } => {
            let Some(size) = from.last() else { bail!(Value, "{name}: a value with no axes has none to run along") };
            let fits = matches!(op, Op::Scan(_)) || size.bounds().1 <= i32::MAX.into();
            ensure!(fits, Value, "{name}: an axis must have fewer than 2^31 elements, and this has {size}");
            from.into()
        }
        Op::Store => {
            let fits = matches!(src[0].op(), Op::Alloc(_)) && from == src[1].shape();
            ensure!(fits, Value, "store: cannot store {:?} in {:?}", src[1], src[0]);
            from.into()
        }
        Op::Contiguous | Op::Detach | Op::Copy(_) | Op::CustomGradient(_) => from.into(),
        Op::HostCall(call) => call.shape.clone(),
        Op::Shader(shader) => {
            let is_plain = |x: &UOp| x.placement().devices().len() <= 1 && x.numel().fixed().is_some();
            ensure!(
                src.iter().all(is_plain),
                Value,
                "{}: a shader's inputs have fixed sizes, on one device",
                shader.name
            );
            Shape::new()
        }
        Op::Library(routine) => {
            let is_whole = |source: &UOp| source.placement().devices().len() <= 1;
            ensure!(src.iter().all(is_whole), Value, "{}: a library's inputs are on one device", routine.name());
            routine.results_for(src).map(|_| Shape::new())?
        }
        Op::Loop(body) => check_loop(body, src).map(|()| Shape::new())?,
        Op::Result(index) => picked_result(&src[0], *index)?.1,
    })
}

fn attention_shape(op: &Op, src: &[UOp]) -> Option<Shape> {
    let &Op::AttentionPart { part, .. } = op else { return attended(src) };
    let (own, given) = part.split(src);
    // The matrices of a batch do not meet, so their number may vary.
    let mut matrices = src.iter().flat_map(|source| source.shape().iter().rev().take(2));
    let result = attended(own).filter(|_| matrices.all(|size| size.fixed().is_some()))?;
    let with_columns = |count: i64| Shape::from_iter(result[..result.len() - 1].iter().cloned().chain([count.into()]));
    match given {
        [seed, rows] if *seed.shape() == result[..] && *rows.shape() == with_columns(3)[..] => {
            Some(own[part as usize].shape().into())
        }
        [] => Some(with_columns(2)),
        _ => None,
    }
}

fn attended(src: &[UOp]) -> Option<Shape> {
    let (batch, _) = src[0].shape().split_last_chunk::<2>()?;
    let matrix = |source: &UOp| {
        let (own_batch, [rows, columns]) = source.shape().split_last_chunk()?;
        (own_batch == batch).then_some((rows.clone(), columns.clone()))
    };
    let ((queries, width), keys, (count, mixed)) = (matrix(&src[0])?, matrix(&src[1])?, matrix(&src[2])?);
    let has_widths = width.fixed().and(mixed.fixed()).is_some();
    let masks_scores = src.get(3).is_none_or(|mask| matrix(mask) == Some((queries.clone(), count.clone())));
    let fits = has_widths && Dim::Fixed(1).at_most(&count) && keys == (count, width) && masks_scores;
    fits.then(|| batch.iter().cloned().chain([queries, mixed]).collect())
}

fn windowed(from: &[Dim], windows: &[Window]) -> Result<Shape> {
    let mut shape: Shape = from.into();
    ensure!(windows.is_sorted_by(|a, b| a.axis < b.axis), Value, "window: the axes must increase");
    for window in windows {
        let Window { axis, size, stride, dilation } = *window;
        ensure!(
            size >= 1 && stride >= 1 && dilation >= 1,
            Value,
            "window: size {size}, stride {stride} and dilation {dilation} must be positive"
        );
        let reach = Dim::Fixed(window.reach());
        let fits = from.get(axis).is_some_and(|length| reach.at_most(length));
        ensure!(fits, Value, "window: a window that spans {reach} does not fit axis {axis} of {}", tuple(from));
        shape[axis] = &(&from[axis] - &reach).floor_div(stride) + &Dim::Fixed(1);
        shape.push(size.into());
    }
    Ok(shape)
}

fn check_loop(body: &LoopBody, src: &[UOp]) -> Result<()> {
    let alike = |a: &UOp, b: &UOp| a.dtype() == b.dtype() && a.shape() == b.shape();
    let fits = body.carried.len().saturating_add(body.sliced) <= src.len();
    ensure!(fits, Value, "loop: each carried and each sliced value needs a source");
    let runs_to_its_end = (body.proceed.is_none() && !body.is_guarded) || (body.sliced == 0 && body.stacked.is_empty());
    ensure!(runs_to_its_end, Value, "loop: one that may end early cannot slice or stack");
    for source in &src[body.carried.len()..][..body.sliced] {
        let fits = source.shape().first().and_then(Dim::fixed).is_some_and(|rows| rows as u64 == body.max_trips);
        ensure!(fits, Value, "loop: {source:?} lacks a row for each of {} trips", body.max_trips);
    }
    for (next, start) in body.carried.iter().zip(src) {
        ensure!(alike(next, start), Value, "loop: a value that starts as {start:?} cannot become {next:?}");
    }
    let is_flag = |flag: &UOp| flag.dtype() == DType::Bool && flag.rank() == 0;
    ensure!(body.proceed.iter().all(is_flag), Value, "loop: the condition must be one bool");
    let has_guard = body.proceed.is_none() && body.carried.first().is_some_and(|flags| flags.dtype() == DType::Bool);
    ensure!(has_guard || !body.is_guarded, Value, "loop: a guard must be bools, and the only condition");
    let params = body.params(src)?;
    for node in toposort(body.roots(), |node| node.src()) {
        let closed = match node.op() {
            Op::Param(param) => params.get(param.slot as usize) == Some(node),
            _ => *node.placement() == Placement::Anywhere,
        };
        ensure!(closed, Value, "loop: the body reads {node:?}, which is not among the loop's sources");
    }
    Ok(())
}
