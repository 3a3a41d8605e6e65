//! Writes a kernel value by value.

use super::form::{Access, Instr, Kernel, Store, Value, ValueId};
use super::plan::BufferId;
use crate::scalar::{BinaryOp, Lane, Scalar};
use crate::view::View;

impl Kernel {
    /// With no values yet, and no inner axes.
    pub fn over(shape: &[i64]) -> Kernel {
        Kernel { shape: shape.into(), outer: shape.len(), values: Vec::new(), stores: Vec::new() }
    }

    /// One that clears `len` elements.
    pub fn zeros(buffer: BufferId, lane: Lane, len: i64) -> Kernel {
        let mut kernel = Kernel::over(&[len]);
        let zero = kernel.int(0, lane);
        kernel.storing(Access { buffer, size: lane.size(), view: View::contiguous(&[len]) }, zero).arranged(&[0], &[])
    }

    /// An equal value that it has already is not added again.
    pub fn push(&mut self, instr: Instr, lane: Lane) -> ValueId {
        let value = Value { instr, lane };
        // An equal one can come only after its operands.
        let first = value.instr.operands().into_iter().max().unwrap_or(0);
        self.values[first..].iter().position(|known| *known == value).map(|at| first + at).unwrap_or_else(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }

    pub fn load(&mut self, access: Access, lane: Lane) -> ValueId {
        self.push(Instr::Load(access), lane)
    }

    pub fn int(&mut self, value: i64, lane: Lane) -> ValueId {
        self.push(Instr::Const(Scalar::from_lane(lane.dtype(), value as u64).bits()), lane)
    }

    pub fn binary(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> ValueId {
        self.push(Instr::Binary(op, a, b), if op.is_comparison() { Lane::U32 } else { self.values[a].lane })
    }

    pub fn with_int(&mut self, op: BinaryOp, a: ValueId, b: i64) -> ValueId {
        let b = self.int(b, self.values[a].lane);
        self.binary(op, a, b)
    }

    pub fn select_or(&mut self, condition: ValueId, value: ValueId, otherwise: i64) -> ValueId {
        let lane = self.values[value].lane;
        let otherwise = self.int(otherwise, lane);
        self.push(Instr::Select(condition, value, otherwise), lane)
    }

    pub fn convert(&mut self, value: ValueId, lane: Lane) -> ValueId {
        match self.values[value].lane {
            from if from == lane => value,
            from if from.size() == lane.size() && !from.is_float() && !lane.is_float() => {
                self.push(Instr::Reinterpret(value), lane)
            }
            _ => self.push(Instr::Convert(value), lane),
        }
    }

    /// `position`, or -1 unless `start <= digit < end`.
    pub fn guard(&mut self, position: ValueId, digit: ValueId, (start, end): (i64, i64)) -> ValueId {
        let (least, below_end) = (self.int(start, self.values[digit].lane), self.with_int(BinaryOp::CmpLt, digit, end));
        let from_start = self.binary(BinaryOp::CmpLe, least, digit);
        let inside = self.binary(BinaryOp::And, from_start, below_end);
        self.select_or(inside, position, -1)
    }

    /// With this as its only store.
    pub fn storing(mut self, access: Access, value: ValueId) -> Kernel {
        self.stores = vec![Store { access, value, accumulate: false }];
        self
    }

    /// Without the values that no store needs.
    pub fn pruned(self) -> Kernel {
        let needed = self.needed_for(self.stores.iter().map(|store| store.value), |_| true);
        let renumber = |id: &mut ValueId| *id = needed.partition_point(|other| other < id);
        let mut kernel = Kernel { values: needed.iter().map(|&id| self.values[id].clone()).collect(), ..self };
        kernel.values.iter_mut().for_each(|value| value.instr.operands_mut().into_iter().for_each(renumber));
        kernel.stores.iter_mut().for_each(|store| renumber(&mut store.value));
        kernel
    }
}
