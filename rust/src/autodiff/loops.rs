//! The gradient of a loop: the loop runs again and stacks what it carries, and a second one walks back through that.

use super::{gradients_at, sums};
use crate::error::{Result, ensure};
use crate::graph::{LoopBody, NodeMap, Op, UOp, substitute};
use crate::ops::OpenLoop;
use crate::storage::Placement;

/// The gradients of the wanted sources, from those of the results that have any.
pub(super) fn rule(
    body: &LoopBody,
    sources: &[UOp],
    at_results: &[(usize, UOp)],
    wanted: &dyn Fn(usize) -> bool,
) -> Result<Vec<(usize, UOp)>> {
    ensure!(
        body.proceed.is_none() && (!body.is_guarded || body.max_trips == 1),
        Unsupported,
        "gradient: a loop whose number of trips is computed has no gradient; use scan, or give fori_loop plain \
         integers as bounds"
    );
    let (carried, trips) = (body.carried.len(), body.max_trips);
    let params = body.params(sources)?;
    let first_inside = if body.is_guarded { UOp::built_count() } else { u64::MAX };

    // New leaves, since an enclosing loop's have the same slots as this one's.
    let like = |node: &UOp| UOp::placeholder(node.dtype(), node.shape(), Placement::Anywhere);
    let leaves = params.iter().map(like).collect::<Result<Vec<_>>>()?;
    let results = substitute(body.roots(), &params.iter().cloned().zip(leaves.iter().cloned()).collect())?;
    let (mut rows, mut carries) = (Vec::new(), Vec::new());
    if body.is_guarded {
        // A single trip begins with the loop's own sources, and is undone under the same guard.
        carries.push((like(&sources[0])?, sources[0].clone()));
    } else {
        let recorder = LoopBody { stacked: params[..carried].to_vec(), ..body.clone() };
        let recorded = UOp::new(Op::Loop(recorder.into()), sources)?;
        for slot in 0..carried + body.sliced {
            let array =
                if slot < carried { recorded.apply(Op::Result(carried + slot))? } else { sources[slot].clone() };
            rows.push((leaves[slot].clone(), array));
        }
    }
    let (guard, read_by_rows) = (carries.first().map(|carry| carry.0.clone()), rows.len());

    let at_result = |index: usize| at_results.iter().find(|found| found.0 == index).map(|found| found.1.clone());
    let mut seeds = Vec::new();
    let carried_back: Vec<_> = (0..carried).filter(|&slot| sources[slot].dtype().is_inexact()).collect();
    for &slot in &carried_back {
        let seed = like(&leaves[slot])?;
        seeds.push((results[slot].clone(), seed.clone()));
        carries.push((seed, at_result(slot).map_or_else(|| sources[slot].const_like(0), Ok)?));
    }
    for (index, gradient) in at_results.iter().filter(|found| found.0 >= carried) {
        let seed = like(&results[*index])?;
        seeds.push((results[*index].clone(), seed.clone()));
        rows.push((seed, gradient.clone()));
    }

    let (sliced, fixed): (Vec<_>, Vec<_>) =
        (carried..sources.len()).filter(|&slot| wanted(slot)).partition(|&slot| body.is_sliced(slot));
    let slots = [&carried_back[..], &fixed, &sliced].concat();
    let mut next = gradients_at(&seeds, &slots.iter().map(|&slot| leaves[slot].clone()).collect::<Vec<_>>())?;
    // A value that every trip reads gets the sum of their gradients.
    for (part, &slot) in next[carried_back.len()..].iter_mut().zip(&fixed) {
        let zeros = sources[slot].const_like(0)?.cast(part.dtype().accumulator())?;
        let total = like(&zeros)?;
        *part = sums::added(&total, part)?;
        carries.push((total, zeros));
    }

    let outside: NodeMap<_> = leaves.into_iter().zip(sources.iter().cloned()).skip(read_by_rows).collect();
    let mut next: Vec<_> = guard.into_iter().chain(substitute(&next, &outside)?).collect();
    let stacked = next.split_off(carries.len());
    let body = LoopBody {
        carried: next,
        stacked,
        sliced: rows.len(),
        reverse: !body.reverse,
        proceed: None,
        max_trips: trips,
        is_guarded: body.is_guarded,
    };
    let guards = usize::from(body.is_guarded);
    let parts = OpenLoop { bindings: [carries, rows].concat(), body, first_inside }.results()?;
    Ok(slots.into_iter().zip(parts.into_iter().skip(guards)).filter(|(slot, _)| wanted(*slot)).collect())
}
