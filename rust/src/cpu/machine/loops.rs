//! Writes a tile's loops. For each few rows there is a pass over their elements for each stage of their reductions.

use super::code::{Code, Id, Node, Origin};
use super::group::{Context, Group, Point};
use super::memory::{Elements, Offsets};
use super::strategy::{Strategy, weight};
use crate::kernel::{Instr, ValueId};
use crate::scalar::{Arithmetic, BinaryOp, with_lane};
use crate::view::Ints;

/// A value of this weight is kept for a later pass rather than computed again, if rows take at most so many bytes.
const COSTLY: i64 = 8;
const MAX_KEPT_BYTES: i64 = 256 << 10;
/// The most indices of a loop whose terms are added one after another.
const MAX_CHAINED: i64 = 128;

/// The code for a tile of these extents, and the bytes that it keeps between passes.
pub fn code(strategy: &Strategy, extents: &[i64]) -> (Code, usize) {
    let (rank, count) = (extents.len(), strategy.kernel.values.len());
    let mut writer =
        Writer { context: Context::new(strategy, extents), totals: vec![None; count], kept: Vec::new(), kept_bytes: 0 };
    writer.outer_loops(0, &[Point { at: Ints::from_elem(0, rank), spread: Ints::from_elem(1, rank), row: 0 }]);
    (writer.context.code, writer.kept_bytes)
}

struct Pass {
    reductions: Vec<ValueId>,
    stores: Vec<usize>,
    /// What it computes, and of that what it keeps for later passes.
    values: Vec<ValueId>,
    keeps: Vec<ValueId>,
    /// Cursors to prefetch, with how far on if that is not up to the loop.
    prefetches: Vec<(usize, Option<i64>)>,
}

/// For each reduction of a pass and each row, what has been combined so far.
type Partials = Vec<Vec<Option<Id>>>;

struct Writer<'a> {
    context: Context<'a>,
    /// Each finished reduction's value for each of the current rows.
    totals: Vec<Option<Vec<Id>>>,
    /// The values that earlier passes over those rows kept.
    kept: Vec<ValueId>,
    kept_bytes: usize,
}

impl Writer<'_> {
    /// Each point, at each of the vectors or indices in a range of an axis.
    fn along(&self, points: &[Point], axis: usize, start: i64, len: i64) -> Vec<Point> {
        let spread = self.context.strategy.spread[axis];
        let pieces = |point: Point| {
            (start..start + len).step_by(spread as usize).map(move |at| {
                let mut point = point.clone();
                (point.at[axis], point.spread[axis]) = (at, spread.min(start + len - at));
                point
            })
        };
        points.iter().cloned().flat_map(pieces).collect()
    }

    /// The trips of an axis's loop and their step, and the ranges that are written out after it.
    fn cuts(&self, axis: usize) -> (i64, i64, Vec<(i64, i64)>) {
        let (len, step) = (self.context.extents[axis], self.context.strategy.step(axis));
        let trips = if len / step < 2 { 0 } else { len / step };
        (trips, step, (trips * step..len).step_by(step as usize).map(|start| (start, step.min(len - start))).collect())
    }

    fn outer_loops(&mut self, depth: usize, points: &[Point]) {
        let strategy = self.context.strategy;
        if depth == strategy.kernel.outer {
            return self
                .rows(Vec::from_iter(points.iter().enumerate().map(|(row, point)| Point { row, ..point.clone() })));
        }
        let (axis, (trips, step, rest)) = (strategy.order[depth], self.cuts(strategy.order[depth]));
        if trips > 0 {
            self.context.code.open_loop(axis, trips, step);
            self.outer_loops(depth + 1, &self.along(points, axis, 0, step));
            self.context.code.close_loop();
        }
        rest.into_iter().for_each(|(start, len)| self.outer_loops(depth + 1, &self.along(points, axis, start, len)));
    }

    /// The strides of a kept value, in bytes. Each point has a whole register's worth.
    fn kept_strides(&self, rows: usize) -> (Ints, i64) {
        let (strategy, mut strides) = (self.context.strategy, Ints::from_elem(0, self.context.extents.len()));
        let mut next = rows as i64 * self.context.code.register_bytes() as i64;
        for &axis in strategy.order[strategy.kernel.outer..].iter().rev() {
            // A loop moves a pointer by a whole number of bytes for each index.
            strides[axis] = (next as u64).div_ceil(strategy.spread[axis] as u64) as i64;
            next = strides[axis]
                * (strategy.kernel.shape[axis] as u64).next_multiple_of(strategy.spread[axis] as u64) as i64;
        }
        (strides, next)
    }

    fn kept_place(&mut self, number: usize, point: &Point, rows: usize) -> Elements {
        let ((strides, bytes), code) = (self.kept_strides(rows), &mut self.context.code);
        self.kept_bytes = self.kept_bytes.max((number + 1) * bytes as usize);
        let offset = number as i64 * bytes + point.offset(&strides) + (point.row * code.register_bytes()) as i64;
        let pointer = code.pointer(Origin::Kept, strides);
        let address = code.address(pointer, offset);
        Elements { address, size: code.register_bytes() / code.lanes }
    }

    fn passes(&self, rows: usize) -> Vec<Pass> {
        let (strategy, kernel) = (self.context.strategy, &self.context.strategy.kernel);
        let (per_element, before) = (kernel.per_element(), kernel.passes_before());
        let is_looped = (kernel.outer..kernel.shape.len()).any(|axis| self.cuts(axis).0 > 0);
        let may_keep = is_looped && self.kept_strides(rows).1 <= MAX_KEPT_BYTES;
        let mut passes = Vec::<Pass>::new();
        for stage in 0..=before.iter().copied().max().unwrap_or(0) {
            let is_reduce = |id: ValueId| matches!(kernel.values[id].instr, Instr::Reduce(..));
            let reductions = Vec::from_iter((0..before.len()).filter(|&id| is_reduce(id) && before[id] == stage + 1));
            let is_here = |&at: &usize| {
                kernel.varies_within_rows(&kernel.stores[at].access.view) && before[kernel.stores[at].value] == stage
            };
            let stores = Vec::from_iter((0..kernel.stores.len()).filter(is_here));
            let roots = || {
                reductions
                    .iter()
                    .flat_map(|&id| kernel.values[id].instr.operands())
                    .chain(stores.iter().map(|&at| kernel.stores[at].value))
            };
            let source = |id: ValueId| {
                passes
                    .iter()
                    .position(|pass| pass.values.contains(&id))
                    .filter(|_| may_keep && weight(&kernel.values[id]) >= COSTLY)
            };
            let values = kernel.needed_for(roots(), |id| per_element[id] && source(id).is_none());
            let wanted = values.iter().flat_map(|&id| kernel.values[id].instr.operands()).chain(roots());
            for (id, source) in Vec::from_iter(wanted.filter_map(|id| Some((id, source(id)?)))) {
                if !passes[source].keeps.contains(&id) {
                    passes[source].keeps.push(id);
                }
            }
            if roots().next().is_some() {
                passes.push(Pass { reductions, stores, values, keeps: Vec::new(), prefetches: Vec::new() });
            }
        }

        // With several passes over a short row, the slowest of them fetches the next row, and what this one will write.
        let is_load = |&id: &ValueId| matches!(kernel.values[id].instr, Instr::Load(_));
        let next_row = strategy.order[..kernel.outer]
            .last()
            .filter(|_| passes.len() > 1 && strategy.is_along_rows() && kernel.row_len() <= 8192);
        let slowest = (0..passes.len()).max_by_key(|&at| {
            passes[at].values.iter().map(|&id| weight(&kernel.values[id])).sum::<i64>() * 2 - at as i64
        });
        for at in 0..passes.len() {
            let loads = passes[at]
                .values
                .iter()
                .copied()
                .filter(is_load)
                .map(|id| (self.context.cursor_of(id), kernel.values[id].instr.view()));
            let accesses = Vec::from_iter(loads.chain(passes[at].stores.iter().map(|&store| (store, None))));
            for (cursor, loaded) in accesses {
                let distance = |&axis: &usize| {
                    let size =
                        kernel.accesses().find(|access| Some(&access.view) == loaded).map_or(0, |access| access.size);
                    loaded.map_or(0, |view| view.strides()[axis] * strategy.step(axis) * size as i64)
                };
                let fetching = slowest.filter(|&slowest| next_row.is_some() && (loaded.is_some() || slowest < at));
                passes[fetching.unwrap_or(at)].prefetches.push((cursor, fetching.and(next_row).map(distance)));
            }
        }
        passes
    }

    fn group(&mut self, points: Vec<Point>) -> Group {
        let for_points = |totals: &Vec<Id>| points.iter().map(|point| totals[point.row]).collect();
        Group { values: self.totals.iter().map(|totals| totals.as_ref().map(for_points)).collect(), points }
    }

    fn rows(&mut self, rows: Vec<Point>) {
        let (strategy, kernel) = (self.context.strategy, &self.context.strategy.kernel);
        self.totals.fill(None);
        self.kept.clear();
        for pass in self.passes(rows.len()) {
            let mut partials =
                Vec::from_iter(pass.reductions.iter().map(|&id| vec![Some(self.identity(id)); rows.len()]));
            self.inner_loops(&pass, kernel.outer, &rows, rows.len(), &mut partials);
            self.kept.extend(&pass.keeps);
            for (&id, partials) in pass.reductions.iter().zip(partials) {
                let (op, lane) = (self.reducer(id), kernel.values[id].lane);
                let total = |partial| {
                    if strategy.is_along_rows() { self.context.code.total(op, lane, partial) } else { partial }
                };
                self.totals[id] = Some(partials.into_iter().flatten().map(total).collect());
            }
        }
        let mut group = self.group(rows);
        if kernel.outer == kernel.shape.len() {
            let loads = (0..kernel.values.len()).filter(|&id| matches!(kernel.values[id].instr, Instr::Load(_)));
            for cursor in Vec::from_iter(loads.map(|id| self.context.cursor_of(id)).chain(0..kernel.stores.len())) {
                self.context.prefetch(cursor, &group.points, None);
            }
        }
        for at in (0..kernel.stores.len()).filter(|&at| !kernel.varies_within_rows(&kernel.stores[at].access.view)) {
            self.context.store(at, &mut group);
        }
    }

    fn reducer(&self, id: ValueId) -> BinaryOp {
        let Instr::Reduce(op, _) = self.context.strategy.kernel.values[id].instr else { unreachable!("it is one") };
        op
    }

    fn identity(&mut self, id: ValueId) -> Id {
        let lane = self.context.strategy.kernel.values[id].lane;
        self.context.code.splat(with_lane!(lane, T => T::identity(self.reducer(id)).to_raw()), lane.size())
    }

    fn combine(&mut self, id: ValueId, partial: Option<Id>, term: Id) -> Id {
        let (op, lane) = (self.reducer(id), self.context.strategy.kernel.values[id].lane);
        partial.map_or(term, |partial| self.context.code.binary(op, lane, partial, term))
    }

    fn inner_loops(&mut self, pass: &Pass, depth: usize, points: &[Point], rows: usize, partials: &mut Partials) {
        let Some(&axis) = self.context.strategy.order.get(depth) else {
            return self.elements(pass, points.to_vec(), rows, partials);
        };
        // The vectors along a row go together, and other indices one after another.
        let range = |writer: &mut Self, start: i64, len: i64, partials: &mut Partials| {
            let together = if writer.context.strategy.spread[axis] > 1 { len } else { 1 };
            for at in (start..start + len).step_by(together as usize) {
                writer.inner_loops(pass, depth + 1, &writer.along(points, axis, at, together), rows, partials);
            }
        };
        let (trips, step, rest) = self.cuts(axis);
        if trips > 0 {
            // A trip's terms are combined first, which shortens both the chain of dependence and that of rounding.
            let starts = Vec::from_iter(pass.reductions.iter().map(|&id| self.identity(id)));
            self.context.code.open_loop(axis, trips, step);
            let carried = Vec::from_iter(
                starts.iter().map(|&start| Vec::from_iter((0..rows).map(|_| self.context.code.carry(start)))),
            );
            // Many rows keep the processor busy by themselves, and need the registers.
            let is_chained = rows >= 4 && trips * step <= MAX_CHAINED;
            let mut own = Vec::from_iter(
                carried.iter().map(|carried| Vec::from_iter(carried.iter().map(|&id| is_chained.then_some(id)))),
            );
            range(self, 0, step, &mut own);
            let all = || (0..starts.len()).flat_map(|number| (0..rows).map(move |row| (number, row)));
            for (number, row) in all() {
                let carried = carried[number][row];
                let value = own[number][row]
                    .filter(|_| is_chained)
                    .unwrap_or_else(|| self.combine(pass.reductions[number], own[number][row], carried));
                self.context.code.push_here(Node::Assign { carried, value });
            }
            self.context.code.close_loop();
            for (number, row) in all() {
                let total = self.context.code.push_here(Node::Final(carried[number][row]));
                let earlier = partials[number][row].filter(|&partial| partial != starts[number]);
                partials[number][row] = Some(self.combine(pass.reductions[number], earlier, total));
            }
        }
        rest.into_iter().for_each(|(start, len)| range(self, start, len, partials));
    }

    fn elements(&mut self, pass: &Pass, points: Vec<Point>, rows: usize, partials: &mut Partials) {
        let (kernel, whole) =
            (&self.context.strategy.kernel, Offsets::from_iter(0..self.context.strategy.lanes as i64));
        pass.prefetches.iter().for_each(|&(cursor, distance)| self.context.prefetch(cursor, &points, distance));
        let mut group = self.group(points);
        for (number, id) in self.kept.clone().into_iter().enumerate() {
            let places = Vec::from_iter(group.points.iter().map(|point| self.kept_place(number, point, rows).address));
            let code = &mut self.context.code;
            group.values[id] = Some(Vec::from_iter(
                places.into_iter().map(|place| code.push_here(Node::Memory(place, code.register_bytes()))),
            ));
        }
        for (number, &id) in (self.kept.len()..).zip(&pass.keeps) {
            for (value, point) in self.context.value(id, &mut group).into_iter().zip(&group.points) {
                let place = self.kept_place(number, point, rows);
                self.context.code.store(place, &whole, value);
            }
        }
        pass.stores.iter().for_each(|&at| self.context.store(at, &mut group));
        for (&id, partials) in pass.reductions.iter().zip(partials) {
            let (term, lane) = (kernel.values[id].instr.operands()[0], kernel.values[id].lane);
            let factors = match kernel.values[term].instr {
                Instr::Binary(BinaryOp::Mul, a, b) if lane.is_float() && self.reducer(id) == BinaryOp::Add => {
                    Some([a, b].map(|factor| self.context.value(factor, &mut group)))
                }
                _ => None,
            };
            for (at, (term, point)) in self.context.value(term, &mut group).into_iter().zip(&group.points).enumerate() {
                let (active, partial) = (point.active_lanes(), partials[point.row]);
                let has_spare_lanes = self.context.strategy.is_along_rows() && active < whole.len();
                partials[point.row] = Some(match (&factors, partial) {
                    _ if has_spare_lanes => {
                        let (mask, identity) =
                            (self.context.code.fixed_mask(lane.size(), |lane| lane < active), self.identity(id));
                        let term = self.context.code.select(mask, lane.size(), term, identity);
                        self.combine(id, partial, term)
                    }
                    (Some([a, b]), Some(partial)) => {
                        self.context.code.push(Node::MulAdd([a[at], b[at], partial], lane.size()))
                    }
                    _ => self.combine(id, partial, term),
                });
            }
        }
    }
}
