//! Runs a loop node: one plan for the body, replayed on each trip's buffers.

use super::{Prepared, Settings, download, evaluate};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{LoopBody, Op, Shape, UOp, substitute};
use crate::scalar::Number;
use crate::storage::{Buffer, DeviceKind, Placement};
use crate::sym::Dim;

/// A trip with its slicing and stacking spelled out, so that all its results are carried.
struct Trip {
    /// The carried values, the stacked ones, a row number if any rows are read or written, and the values only read.
    params: Vec<UOp>,
    starts: Vec<UOp>,
    /// The next value of each parameter that has one, and then the loop's condition.
    roots: Vec<UOp>,
}

impl Trip {
    fn of(body: &LoopBody, sources: &[UOp]) -> Result<Trip> {
        let (carried, trips) = (body.carried.len(), body.max_trips as i64);
        let mut starts = sources[..carried].to_vec();
        for row in &body.stacked {
            let shape: Shape = [trips.into()].iter().chain(row.shape()).cloned().collect();
            starts.push(UOp::alloc(row.dtype(), &shape, Placement::Anywhere)?);
        }
        let (counter, has_rows) = (starts.len(), body.sliced + body.stacked.len() > 0);
        if has_rows {
            let first = if body.reverse { trips - 1 } else { 0 };
            starts.push(UOp::constant(
                Number::Int(first.into()),
                Number::Int(trips.into()).dtype().promote(DType::Int32),
            )?);
        }
        let read_only = starts.len();
        starts.extend_from_slice(&sources[carried..]);
        let param = |(slot, start): (usize, &UOp)| UOp::param(slot, start.dtype(), start.shape().into());
        let params = starts.iter().enumerate().map(param).collect::<Result<Vec<_>>>()?;

        let mut seen = [&params[..carried], &params[read_only..]].concat();
        for array in &mut seen[carried..][..body.sliced] {
            *array = UOp::new(Op::Gather, &[array.clone(), params[counter].clone()])?;
        }
        let mut roots = substitute(body.roots(), &body.params(sources)?.into_iter().zip(seen).collect())?;
        for at in carried..counter {
            let (index, row) = (params[counter].reshape(&[Dim::Fixed(1)])?, roots[at].keep_dims(&[0])?);
            roots[at] = UOp::new(Op::Scatter(None), &[params[at].clone(), index, row])?;
        }
        if has_rows {
            roots.insert(counter, params[counter].add(if body.reverse { -1 } else { 1 })?);
        }
        Ok(Trip { params, starts, roots })
    }

    /// No single plan covers a body with loops of its own, so its graph is rebuilt on each trip's values.
    fn run_unplanned(&self, values: &[Buffer], settings: Settings) -> Result<Vec<Buffer>> {
        let leaf = |(param, value): (&UOp, &Buffer)| {
            Ok((param.clone(), UOp::from_buffer(value.clone(), param.dtype(), param.shape())?))
        };
        evaluate(&substitute(&self.roots, &self.params.iter().zip(values).map(leaf).collect::<Result<_>>()?)?, settings)
    }
}

/// What one trip computes, from its parameters.
pub(super) fn trip_roots(body: &LoopBody, sources: &[UOp]) -> Result<Vec<UOp>> {
    Ok(Trip::of(body, sources)?.roots)
}

/// The carried values after the last trip, and the stacked ones.
pub(super) fn run(body: &LoopBody, sources: &[UOp], settings: Settings) -> Result<Vec<Buffer>> {
    let mut trip = Trip::of(body, sources)?;
    let carried = trip.roots.len() - usize::from(body.proceed.is_some());
    let prepared = Prepared::new(&trip.roots, &trip.params, |slot| slot < carried, settings)?;

    let mut values = evaluate(&std::mem::take(&mut trip.starts), settings)?;
    for _ in 0..body.max_trips {
        let mut next = match &prepared {
            Some(plan) => {
                plan.run(|slot| values[slot].clone(), |slot| values[slot].is_unique(), &[], settings.interrupt)?
            }
            None => trip.run_unplanned(&values, settings)?,
        };
        let proceed = next.split_off(carried).pop();
        values.splice(..carried, next);
        if settings.device.kind == DeviceKind::Null
            || proceed.map(|flag| download(&flag)).transpose()?.is_some_and(|flag| flag == [0])
        {
            break;
        }
        (settings.interrupt)()?;
    }
    values.truncate(body.carried.len() + body.stacked.len());
    Ok(values)
}
