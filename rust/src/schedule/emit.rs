//! Turns fusion's choices into a kernel's instructions, widening narrow dtypes to their lanes.

use super::nest::{Choice, Job, Space, Use, Visit};
use super::table::Table;
use super::views::stored_form;
use crate::dtype::DType;
use crate::error::{Result, bail};
use crate::graph::{Op, UOp};
use crate::kernel::{Access, BufferId, Instr, Kernel, Store, ValueId};
use crate::scalar::BinaryOp::*;
use crate::scalar::{Lane, UnaryOp};
use crate::view::{Ints, View, strides_for};
use rustc_hash::FxHashMap;

struct Emitter {
    kernel: Kernel,
    /// The value of each use of each node.
    uses: FxHashMap<(usize, usize), ValueId>,
}

pub(super) fn kernel(table: &mut Table, job: &Job, space: &Space, visits: &[Visit]) -> Result<Kernel> {
    let (mut emitter, mut stores) =
        (Emitter { kernel: Kernel::over(space.result.shape()), uses: FxHashMap::default() }, Vec::new());
    for Visit { node, choice, uses } in visits.iter().rev() {
        let dtype = table.entries[*node].node.dtype();
        for (number, used) in uses.iter().enumerate() {
            let value = match choice {
                Choice::Load => emitter.load(table.store(*node), dtype, &used.view),
                Choice::Unravel => emitter.unravel(table, *node, &used.view),
                Choice::Compute { .. } => emitter.compute(table, *node, used)?,
            };
            emitter.uses.insert((*node, number), value);
            if *choice == (Choice::Compute { also_store: true }) {
                stores.push(emitter.store(table.store(*node), dtype, &used.view, value));
                table.entries[*node].is_written = true;
            }
        }
    }
    let result = emitter.store(
        job.buffer,
        table.entries[job.node].node.dtype(),
        &space.destination,
        emitter.uses[&(job.node, 0)],
    );
    stores.insert(0, Store { accumulate: job.accumulate, ..result });

    Ok(Kernel { stores, ..emitter.kernel }.arranged(&space.axes(false), &space.axes(true)))
}

fn index_lane(reach: i64) -> Lane {
    if reach < i32::MAX.into() { Lane::I32 } else { Lane::I64 }
}

fn is_half(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() == 2
}

impl Emitter {
    /// A dtype's stored bits, from its lane.
    fn pack(&mut self, dtype: DType, value: ValueId) -> ValueId {
        match self.kernel.values[value].instr {
            _ if dtype.size() >= 4 => value,
            Instr::Unpack(from, stored) if from == dtype => stored,
            _ => self.kernel.push(Instr::Pack(dtype, value), Lane::U32),
        }
    }

    fn unpack(&mut self, dtype: DType, stored: ValueId) -> ValueId {
        if dtype.size() >= 4 || Lane::of(dtype) == Lane::U32 {
            stored
        } else {
            self.kernel.push(Instr::Unpack(dtype, stored), Lane::of(dtype))
        }
    }

    /// Rounds or wraps a lane's value to a dtype.
    fn narrow(&mut self, dtype: DType, value: ValueId) -> ValueId {
        let stored = self.pack(dtype, value);
        self.unpack(dtype, stored)
    }

    fn read(&mut self, instr: Instr, dtype: DType) -> ValueId {
        let stored = self.kernel.push(instr, if dtype.size() < 4 { Lane::U32 } else { Lane::of(dtype) });
        self.unpack(dtype, stored)
    }

    fn load(&mut self, buffer: BufferId, dtype: DType, view: &View) -> ValueId {
        self.read(Instr::Load(Access { buffer, size: dtype.size(), view: view.clone() }), dtype)
    }

    fn store(&mut self, buffer: BufferId, dtype: DType, view: &View, value: ValueId) -> Store {
        let value = if is_half(dtype) { self.pack(dtype, value) } else { value };
        Store { access: Access { buffer, size: dtype.size(), view: view.clone() }, value, accumulate: false }
    }

    fn index(&mut self, view: &View, lane: Lane) -> ValueId {
        self.kernel.push(Instr::Index(View::new(view.shape().into(), view.strides().into(), view.offset(), None)), lane)
    }

    /// The element at a row-major position. The view gives the loop's shape.
    fn element_at(&mut self, table: &mut Table, base: usize, over: &View, position: ValueId) -> ValueId {
        let (dtype, len) = (table.entries[base].node.dtype(), table.entries[base].size);
        let access = Access { buffer: table.store(base), size: dtype.size(), view: View::uniform(over.shape()) };
        self.read(Instr::Gather { access, stride: 1, len, position }, dtype)
    }

    /// Reads through a stack of views by taking each position apart into that view's index.
    fn unravel(&mut self, table: &mut Table, top: usize, outer: &View) -> ValueId {
        let (mut base, mut stack) = (top, Vec::new());
        while let Op::View(view) = table.entries[base].node.op() {
            stack.push(view.minify());
            base = table.entries[base].sources[0];
        }
        let lane = index_lane(stack.iter().map(View::size).fold(table.entries[base].size, i64::max));
        let mut position = self.index(outer, lane);
        for view in &stack {
            let (mut next, mut guards) = (self.kernel.int(view.offset(), lane), vec![(position, (0, view.size()))]);
            for (axis, &place) in strides_for(view.shape()).iter().enumerate().filter(|(axis, _)| view.varies(*axis)) {
                let quotient = self.kernel.with_int(CDiv, position, place);
                let digit = self.kernel.with_int(CMod, quotient, view.shape()[axis]);
                let step = self.kernel.with_int(Mul, digit, view.strides()[axis]);
                next = self.kernel.binary(Add, next, step);
                guards.extend(view.mask().map(|mask| (digit, mask[axis])));
            }
            position = guards.into_iter().fold(next, |next, (digit, range)| self.kernel.guard(next, digit, range));
        }
        self.element_at(table, base, outer, position)
    }

    fn compute(&mut self, table: &mut Table, index: usize, used: &Use) -> Result<ValueId> {
        let (node, sources) = (table.entries[index].node.clone(), table.entries[index].sources.clone());
        let (dtype, lane) = (node.dtype(), Lane::of(node.dtype()));
        let operands: Vec<_> = used.sources.iter().map(|source| self.uses[source]).collect();
        Ok(match node.op() {
            Op::Const(value) => self.kernel.push(Instr::Const(value.bits()), lane),
            Op::Param(param) => self.kernel.push(Instr::Scalar(param.slot as usize - table.inputs), lane),
            Op::Arange(..) => self.index(&used.view, lane),
            Op::View(own) => match operands.first() {
                None => self.kernel.int(0, lane),
                Some(&value) if own.mask().is_none() => value,
                Some(&value) => self.masked(value, &used.derived[0]),
            },
            Op::Reduce(op, _) => {
                let value = self.kernel.push(Instr::Reduce(*op, operands[0]), lane);
                self.narrow(dtype, value)
            }
            Op::Contract(_) => {
                let operand = |at: usize| Access {
                    buffer: table.store(sources[at]),
                    size: node.src()[at].dtype().size(),
                    view: used.derived[at].clone(),
                };
                self.kernel.push(Instr::Product([0, 1].map(operand), [0, 1].map(|at| node.src()[at].dtype())), lane)
            }
            Op::Gather => self.gather(table, sources[0], &stored_form(&node.src()[0])?.1, &operands, used),
            _ => self.elementwise(&node, &operands)?,
        })
    }

    /// The value inside the view's mask, and 0 outside.
    fn masked(&mut self, value: ValueId, view: &View) -> ValueId {
        let instr = &self.kernel.values[value].instr;
        if view.mask().is_none() || matches!(instr, Instr::Load(load) if load.view.mask() == view.mask()) {
            return value;
        }
        let mask = View::new(view.shape().into(), Ints::from_elem(0, view.rank()), 0, view.mask().map(Into::into));
        let valid = self.kernel.push(Instr::Valid(mask), Lane::U32);
        self.kernel.select_or(valid, value, 0)
    }

    /// What the indices pick from the leading axes of a view of the node `base`.
    fn gather(&mut self, table: &mut Table, base: usize, view: &View, indices: &[ValueId], used: &Use) -> ValueId {
        let (dtype, within_row) = (table.entries[base].node.dtype(), &used.derived[0]);
        let lane = index_lane(view.shape().iter().copied().fold(table.entries[base].size, i64::max));
        // The range is checked before narrowing, so that a huge index cannot wrap into it.
        let unnarrowed = |kernel: &mut Kernel, index: ValueId| {
            kernel.convert(index, if kernel.values[index].lane.size() == 8 { Lane::I64 } else { lane })
        };
        // A lone index needs no arithmetic, and leaves the back end to see that it reads whole rows.
        if let (&[index], None) = (indices, within_row.mask()) {
            let position = unnarrowed(&mut self.kernel, index);
            let access = Access { buffer: table.store(base), size: dtype.size(), view: within_row.clone() };
            let (stride, len) = (view.strides()[0], view.shape()[0]);
            return self.read(Instr::Gather { access, stride, len, position }, dtype);
        }
        let (mut position, mut guards) = (self.index(within_row, lane), Vec::new());
        for (axis, &index) in indices.iter().enumerate() {
            let wide = unnarrowed(&mut self.kernel, index);
            let narrow = self.kernel.convert(wide, lane);
            let step = self.kernel.with_int(Mul, narrow, view.strides()[axis]);
            position = self.kernel.binary(Add, position, step);
            guards.push((wide, (0, view.shape()[axis])));
        }
        let position =
            guards.into_iter().fold(position, |position, (digit, range)| self.kernel.guard(position, digit, range));
        self.element_at(table, base, &used.view, position)
    }

    fn elementwise(&mut self, node: &UOp, operands: &[ValueId]) -> Result<ValueId> {
        let (dtype, lane) = (node.dtype(), Lane::of(node.dtype()));
        let value = match (node.op(), operands) {
            (Op::Unary(UnaryOp::Not), &[x]) if dtype == DType::Bool => return Ok(self.kernel.with_int(Xor, x, 1)),
            (Op::Unary(op), &[x]) => self.kernel.push(Instr::Unary(*op, x), lane),
            // These give one of their operands, or bits that fit as their operands do.
            (Op::Binary(op), &[a, b]) if op.is_comparison() || matches!(op, Max | Min | And | Or | Xor) => {
                return Ok(self.kernel.binary(*op, a, b));
            }
            (Op::Where, &[condition, a, b]) => return Ok(self.kernel.push(Instr::Select(condition, a, b), lane)),
            (Op::Binary(op), &[a, b]) => self.kernel.binary(*op, a, b),
            (Op::Cast(DType::Bool), &[x]) => return Ok(self.kernel.with_int(CmpNe, x, 0)),
            (Op::Cast(_), &[x]) if dtype.is_int() && dtype.size() < 4 => self.kernel.convert(x, Lane::I32),
            (Op::Cast(_), &[x]) => self.kernel.convert(x, lane),
            (Op::Bitcast(_), &[x]) if dtype.size() >= 4 => self.kernel.push(Instr::Reinterpret(x), lane),
            (Op::Bitcast(_), &[x]) => {
                let stored = self.pack(node.src()[0].dtype(), x);
                if dtype == DType::Bool { stored } else { return Ok(self.unpack(dtype, stored)) }
            }
            (op, _) => bail!(Unsupported, "{}: cannot be evaluated", op.name()),
        };
        Ok(self.narrow(dtype, value))
    }
}
