//! Computes a kernel's values for a group of vectors at once.

use super::arithmetic::is_division;
use super::code::{Code, Id, Node, Origin};
use super::masks::Mask;
use super::memory::{Elements, Offsets, is_run, windows};
use super::opcodes as x86;
use super::strategy::{Strategy, footprint};
use super::trace::Function;
use crate::cpu::cursor::Cursor;
use crate::cpu::grid::offsets;
use crate::cpu::mul_add::{absorbed_products, fused_operands};
use crate::kernel::{Access, Instr, ValueId};
use crate::scalar::{BinaryOp, Lane};
use crate::view::{Ints, View};

/// Arrays of at least this many bytes are asked for this far ahead. The processor's own guess stops at each page.
const MIN_STREAM: i64 = 256 << 10;
const AHEAD: i64 = 2048;
/// A walk down columns of up to this many elements is short.
const MAX_SHORT_COLUMN: i64 = 256;

/// Where one vector is, past where the open loops are.
#[derive(Clone)]
pub struct Point {
    pub at: Ints,
    /// The indices that it covers along each axis.
    pub spread: Ints,
    /// Which of the rows that go together it belongs to.
    pub row: usize,
}

impl Point {
    pub fn active_lanes(&self) -> usize {
        self.spread.iter().product::<i64>() as usize
    }

    pub fn offset(&self, strides: &[i64]) -> i64 {
        self.at.iter().zip(strides).map(|(at, stride)| at * stride).sum()
    }

    pub fn lane_offsets(&self, strides: &[i64]) -> Offsets {
        offsets(&self.spread, strides, &Vec::from_iter((0..strides.len()).filter(|&axis| self.spread[axis] > 1))).into()
    }
}

/// What is the same for all groups.
pub struct Context<'a> {
    pub strategy: &'a Strategy,
    pub extents: &'a [i64],
    pub code: Code,
    /// For each of the kernel's cursors, its access if it has one.
    accesses: Vec<Option<&'a Access>>,
    cursor_of: Vec<usize>,
    absorbed: Vec<bool>,
    /// For each value, whether it differs among a vector's lanes.
    differs: Vec<bool>,
}

/// Vectors, with each value that is known for them.
pub struct Group {
    pub points: Vec<Point>,
    pub values: Vec<Option<Vec<Id>>>,
}

impl<'a> Context<'a> {
    pub fn new(strategy: &'a Strategy, extents: &'a [i64]) -> Self {
        let kernel = &strategy.kernel;
        let mut accesses = Vec::from_iter(kernel.stores.iter().map(|store| Some(&store.access)));
        let mut differs = Vec::new();
        for value in &kernel.values {
            accesses.extend(Cursor::of_value(&value.instr).map(|_| match &value.instr {
                Instr::Load(access) | Instr::Gather { access, .. } => Some(access),
                _ => None,
            }));
            let varies = |view: &View| (0..view.rank()).any(|axis| strategy.spread[axis] > 1 && view.varies(axis));
            differs.push(
                value.instr.view().is_some_and(varies)
                    || value.instr.operands().iter().any(|&operand| differs[operand]),
            );
        }
        let (code, absorbed) = (Code::new(strategy.is_avx512, strategy.lanes), absorbed_products(kernel));
        Context { strategy, extents, code, accesses, cursor_of: Cursor::numbers(kernel), absorbed, differs }
    }

    /// Accesses that differ by a short distance alone share a pointer.
    fn elements(&mut self, cursor: usize, point: &Point) -> Elements {
        let Access { buffer, size, view } = self.accesses[cursor].expect("it is a load's or a store's");
        let is_near = |other: &Access| {
            (other.buffer, other.size, other.view.strides()) == (*buffer, *size, view.strides())
                && (other.view.offset() - view.offset()).abs() < 1 << 24
        };
        let (first, other) = self
            .accesses
            .iter()
            .enumerate()
            .find_map(|(at, other)| Some((at, other.filter(|other| is_near(other))?)))
            .expect("it is near itself");
        let pointer = self
            .code
            .pointer(Origin::Cursor(first), view.strides().iter().map(|stride| stride * *size as i64).collect());
        let offset = view.offset() - other.view.offset() + point.offset(view.strides());
        Elements { address: self.code.address(pointer, offset * *size as i64), size: *size }
    }

    fn positions(&mut self, origin: Origin, strides: &[i64], point: &Point, size: usize) -> Id {
        let pointer = self.code.pointer(origin, strides.into());
        let address = self.code.address(pointer, point.offset(strides));
        self.code.positions(address, &point.lane_offsets(strides), size)
    }

    fn inside(&mut self, view: &View, point: &Point) -> Option<Mask> {
        let mut inside = None;
        for axis in (0..view.rank()).filter(|&axis| view.valid(axis) != (0, view.shape()[axis])) {
            let ((start, end), unit) =
                (view.valid(axis), Ints::from_iter((0..view.rank()).map(|other| i64::from(other == axis))));
            let mut from_start = point.clone();
            from_start.at[axis] -= start;
            let (index, len) = (
                self.positions(Origin::Axis(axis), &unit, &from_start, 4),
                self.code.splat((end - start).max(0) as u64, 4),
            );
            self.code.is_unsupported |= view.shape()[axis] > i32::MAX.into();
            let along = self.code.compare(BinaryOp::CmpLt, Lane::U32, index, len);
            inside = Some(inside.map_or(along, |earlier| self.code.combine_masks(BinaryOp::And, earlier, along)));
        }
        inside
    }

    /// Asks for what an access will reach so many bytes on, or else some trips of its loop later.
    pub fn prefetch(&mut self, cursor: usize, points: &[Point], distance: Option<i64>) {
        let Access { size, view, .. } = self.accesses[cursor].expect("it is a load's or a store's");
        // Short runs that are far apart take a cache line each.
        let runs = (0..view.rank())
            .filter(|&axis| view.strides()[axis].abs() * *size as i64 >= 64)
            .map(|axis| view.shape()[axis])
            .product::<i64>();
        let reach = view.span().map_or(0, |(first, last)| (last - first) * *size as i64);
        if (footprint(view) * *size as i64).max(64 * runs).min(reach) < MIN_STREAM {
            return;
        }
        // A transposing tile's runs are too short to look ahead in. What crosses them is asked for before the tile.
        let crossing = self.strategy.crossing_axis();
        if crossing.is_some_and(|axis| self.strategy.crosses(view, axis)) {
            return;
        }
        let is_cut =
            |axis: &usize| (axis + 1..self.strategy.kernel.outer).any(|axis| self.extents[axis] < view.shape()[axis]);
        let next_rows =
            crossing.filter(is_cut).map(|axis| self.strategy.step(axis) * view.strides()[axis] * *size as i64);
        let distance = distance.or(next_rows);
        // A short walk down columns ends before anything that it asked for arrives. So it asks for the next walk but one.
        let is_short =
            !self.strategy.is_along_rows() && (2..=MAX_SHORT_COLUMN).contains(&self.strategy.kernel.row_len());
        let has_many_walks = |&axis: &usize| is_short && view.shape()[axis] >= 16 * self.strategy.step(axis);
        let across_columns = self
            .strategy
            .vector_axis()
            .filter(has_many_walks)
            .map(|axis| 2 * self.strategy.step(axis) * view.strides()[axis] * *size as i64);
        let each_trip = (points.len() * self.strategy.lanes * size) as i64;
        for point in points {
            let (lanes, address) = (point.lane_offsets(view.strides()), self.elements(cursor, point).address);
            // Lanes that are transposed are in lines that many trips share.
            if self.strategy.transposed.is_some() && windows(&lanes, self.strategy.lanes).is_none() {
                continue;
            }
            let stride = self.code.stride_of(address);
            let distance = distance
                .or(across_columns.filter(|_| stride.abs() >= 2 * AHEAD))
                .unwrap_or(stride * (AHEAD / each_trip.max(stride.abs().min(AHEAD / 8))).max(1));
            let mut last = None;
            for lane in lanes.into_iter().map(|lane| lane * *size as i64).filter(|_| stride != 0) {
                let is_new_line = last.is_none_or(|last: i64| (lane - last).abs() >= 64);
                if let (true, Ok(offset)) = (is_new_line, i32::try_from(i64::from(address.offset) + lane + distance)) {
                    let mut ahead = address;
                    (ahead.offset, last) = (offset & !63, Some(lane));
                    self.code.push(Node::Prefetch(ahead));
                }
            }
        }
    }

    pub fn cursor_of(&self, id: ValueId) -> usize {
        self.cursor_of[id]
    }

    fn load(&mut self, id: ValueId, access: &Access, point: &Point, points: &[Point]) -> Id {
        let (cursor, strides) = (self.cursor_of[id], access.view.strides());
        let (from, lanes) = (self.elements(cursor, point), point.lane_offsets(strides));
        if let Some(inside) = self.inside(&access.view, point) {
            // A row's value has one lane here, but is wanted in all.
            let lanes = if self.differs[id] { lanes } else { Offsets::from_elem(0, self.strategy.lanes) };
            return self.code.load_where(from, &lanes, inside, None);
        }
        let is_scattered = access.size >= 4 && !is_run(&lanes) && windows(&lanes, self.strategy.lanes).is_none();
        if let Some(axis) = self.strategy.transposed.filter(|&axis| strides[axis] == 1 && is_scattered) {
            let (side, first) = (16 / access.size as i64, points[0].at[axis]);
            let mut start = point.clone();
            start.at[axis] -= (point.at[axis] - first) % side;
            if points.iter().any(|other| other.at[axis] == start.at[axis] + side - 1) {
                let from = self.elements(cursor, &start);
                return self.code.load_transposed(from, &lanes, (point.at[axis] - start.at[axis]) as usize);
            }
        }
        self.code.load(from, &lanes)
    }

    fn gather(&mut self, id: ValueId, positions: Id, point: &Point) -> Id {
        let values = &self.strategy.kernel.values;
        let Instr::Gather { ref access, stride, len, position } = values[id].instr else { unreachable!("it is one") };
        let (size, from) = (values[position].lane.size(), self.elements(self.cursor_of[id], point));
        self.code.is_unsupported |= len.saturating_mul(stride.abs().max(1)) >= 1 << 30;
        let (unsigned, limit) = (if size == 8 { Lane::U64 } else { Lane::U32 }, self.code.splat(len as u64, size));
        let inside = self.code.compare(BinaryOp::CmpLt, unsigned, positions, limit);
        let index = if size == 8 { self.code.low_halves(positions) } else { positions };
        let index = if stride == 1 { index } else { self.code.apply_bits(x86::mul(4), 4, index, stride as u64) };
        let lanes = if self.differs[id] {
            point.lane_offsets(access.view.strides())
        } else {
            Offsets::from_elem(0, self.strategy.lanes)
        };
        self.code.load_where(from, &lanes, inside, Some((index, !self.differs[position])))
    }

    pub fn store(&mut self, at: usize, group: &mut Group) {
        let store = &self.strategy.kernel.stores[at];
        let lane = self.strategy.kernel.values[store.value].lane;
        for (mut value, point) in self.value(store.value, group).into_iter().zip(&group.points) {
            let (mut to, lanes) = (self.elements(at, point), point.lane_offsets(store.access.view.strides()));
            if store.accumulate {
                to.address = self.code.afresh(to.address);
                let old = self.code.load(to, &lanes);
                value = self.code.binary(BinaryOp::Add, lane, old, value);
            }
            self.code.store(to, &lanes, value);
        }
    }

    pub fn value(&mut self, id: ValueId, group: &mut Group) -> Vec<Id> {
        if let Some(known) = &group.values[id] {
            return known.clone();
        }
        let value = &self.strategy.kernel.values[id];
        let operands = fused_operands(&self.strategy.kernel, &self.absorbed, id);
        let operands = Vec::from_iter(operands.into_iter().map(|operand| self.value(operand, group)));
        let vectors = match Function::of(value) {
            Some(function) => {
                let active = Vec::from_iter(group.points.iter().map(Point::active_lanes));
                function.write(&mut self.code, value.lane.size(), &operands, &active)
            }
            None => Vec::from_iter(group.points.iter().enumerate().map(|(at, point)| {
                let operands = smallvec::SmallVec::<[Id; 3]>::from_iter(operands.iter().map(|vectors| vectors[at]));
                self.one_vector(id, &operands, point, &group.points)
            })),
        };
        group.values[id].insert(vectors).clone()
    }

    fn one_vector(&mut self, id: ValueId, operands: &[Id], point: &Point, points: &[Point]) -> Id {
        let (values, active) = (&self.strategy.kernel.values, point.active_lanes());
        let (lane, size, code) = (values[id].lane, values[id].lane.size(), &mut self.code);
        match (&values[id].instr, operands) {
            (&Instr::Const(bits), _) => code.splat(bits, size),
            (&Instr::Scalar(slot), _) => {
                let pointer = code.pointer(Origin::Scalars, Ints::from_elem(0, point.at.len()));
                let address = code.address(pointer, 8 * slot as i64);
                code.load(Elements { address, size }, &[0])
            }
            (Instr::Index(view), _) => self.positions(Origin::Cursor(self.cursor_of[id]), view.strides(), point, size),
            (Instr::Valid(view), _) => match self.inside(view, point) {
                Some(inside) => self.code.as_number(inside),
                None => self.code.splat(1, 4),
            },
            (Instr::Load(access), _) => self.load(id, access, point, points),
            (Instr::Gather { .. }, &[positions]) => self.gather(id, positions, point),
            (&Instr::Unary(op, _), &[x]) => code.unary(op, lane, x),
            (Instr::Binary(..), &[a, b, addend]) => code.push(Node::MulAdd([a, b, addend], size)),
            (&Instr::Binary(op, ..), &[a, b]) if is_division(op) && !lane.is_float() => {
                code.divide(op, lane, a, b, active)
            }
            (&Instr::Binary(op @ (BinaryOp::FloorMod | BinaryOp::CMod), ..), &[a, b]) => {
                code.remainder(op, lane, a, b, active)
            }
            (&Instr::Binary(op, first, _), &[a, b]) => code.binary(op, values[first].lane, a, b),
            (Instr::Select(..), &[condition, a, b]) => {
                let mask = code.as_mask(condition);
                code.select(mask, size, a, b)
            }
            (&Instr::Convert(from), &[x]) => code.convert(values[from].lane, lane, x, active),
            (Instr::Reinterpret(_), &[x]) => x,
            (&Instr::Pack(dtype, _), &[x]) => code.pack(dtype, x),
            (&Instr::Unpack(dtype, _), &[x]) => code.unpack(dtype, x),
            _ => unreachable!("totals are known before they are used, and an epilogue loads its product"),
        }
    }
}
