//! One trip of a loop, with its slicing and stacking spelled out, so that all its results are carried.

use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{LoopBody, Op, Shape, UOp, substitute};
use crate::scalar::Number;
use crate::sym::Dim;

/// What one of a trip's parameters is at first.
pub(super) enum Start {
    /// The loop's source at this position.
    Source(usize),
    /// Room for the rows to be stacked.
    Zeros,
    /// The number of the first row.
    Row(i64),
}

pub(super) struct Trip {
    /// The carried values, the stacked ones, a row number if any rows are read or written, and the values only read.
    pub params: Vec<UOp>,
    pub starts: Vec<Start>,
    /// The next value of each parameter that has one.
    pub next: Vec<UOp>,
    pub condition: Option<UOp>,
}

impl Trip {
    pub fn of(body: &LoopBody, sources: &[UOp]) -> Result<Trip> {
        let (carried, trips) = (body.carried.len(), body.max_trips as i64);
        let mut trip = Trip { params: Vec::new(), starts: Vec::new(), next: Vec::new(), condition: None };
        let mut add = |start: Start, dtype: DType, shape: Shape| -> Result<UOp> {
            trip.starts.push(start);
            trip.params.push(UOp::param(trip.params.len(), dtype, shape)?);
            Ok(trip.params[trip.params.len() - 1].clone())
        };
        let mut seen = Vec::new();
        for (at, source) in sources[..carried].iter().enumerate() {
            seen.push(add(Start::Source(at), source.dtype(), source.shape().into())?);
        }
        let mut stacks = Vec::new();
        for row in &body.stacked {
            stacks.push(add(Start::Zeros, row.dtype(), [trips.into()].iter().chain(row.shape()).cloned().collect())?);
        }
        let (first_row, row_dtype) = (if body.reverse { trips - 1 } else { 0 }, Number::Int(trips.into()).dtype());
        let row = (body.sliced + stacks.len() > 0)
            .then(|| add(Start::Row(first_row), row_dtype, Shape::new()))
            .transpose()?;
        for (at, source) in sources.iter().enumerate().skip(carried) {
            let whole = add(Start::Source(at), source.dtype(), source.shape().into())?;
            seen.push(match &row {
                Some(row) if body.is_sliced(at) => UOp::new(Op::Gather, &[whole, row.clone()])?,
                _ => whole,
            });
        }

        trip.next = substitute(body.roots(), &body.params(sources)?.into_iter().zip(seen).collect())?;
        trip.condition = trip.next.pop_if(|_| body.proceed.is_some());
        if let Some(row) = row {
            for (next, stack) in trip.next[carried..].iter_mut().zip(stacks) {
                *next = UOp::new(Op::Scatter(None), &[stack, row.reshape(&[Dim::Fixed(1)])?, next.keep_dims(&[0])?])?;
            }
            trip.next.push(row.add(if body.reverse { -1 } else { 1 })?);
        }
        Ok(trip)
    }
}
