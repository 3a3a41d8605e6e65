//! Small kernels, written value by value.

use crate::kernel::{Access, BufferId, Instr, Kernel, Store, Value, ValueId};
use crate::scalar::{BinaryOp, Lane};
use crate::view::View;

/// The lane that moves elements of this size unchanged.
pub(super) fn raw_lane(size: usize) -> Lane {
    if size == 8 { Lane::U64 } else { Lane::U32 }
}

/// `len` consecutive elements from `start`.
pub(in crate::gpu) fn span(buffer: BufferId, size: usize, start: usize, len: usize) -> Access {
    Access { buffer, size, view: View::new([len as i64][..].into(), [1][..].into(), start as i64, None) }
}

pub(in crate::gpu) fn copy(from: Access, to: Access) -> Kernel {
    let mut kernel = Kernel::over(to.view.shape());
    let value = kernel.load(from.clone(), raw_lane(from.size));
    kernel.storing(to, value)
}

impl Kernel {
    pub(super) fn over(shape: &[i64]) -> Kernel {
        Kernel { shape: shape.into(), outer: shape.len(), values: Vec::new(), stores: Vec::new() }
    }

    pub(super) fn push(&mut self, instr: Instr, lane: Lane) -> ValueId {
        self.values.push(Value { instr, lane });
        self.values.len() - 1
    }

    pub(super) fn load(&mut self, access: Access, lane: Lane) -> ValueId {
        self.push(Instr::Load(access), lane)
    }

    /// Positions on their way to a page take 64 bits.
    pub(super) fn number(&mut self, value: i64) -> ValueId {
        self.push(Instr::Const(value as u64), Lane::I64)
    }

    pub(super) fn widened(&mut self, position: ValueId) -> ValueId {
        if self.values[position].lane == Lane::I64 { position } else { self.push(Instr::Convert(position), Lane::I64) }
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: ValueId, b: ValueId) -> ValueId {
        self.push(Instr::Binary(op, a, b), if op.is_comparison() { Lane::U32 } else { self.values[a].lane })
    }

    /// `index * stride` plus the position that the view gives, or -1 unless `0 <= index < len`.
    pub(super) fn flat_position(&mut self, index: ValueId, stride: i64, len: i64, view: View) -> ValueId {
        let (index, [zero, len, stride, outside]) = (self.widened(index), [0, len, stride, -1].map(|n| self.number(n)));
        let (from_start, below_end) =
            (self.binary(BinaryOp::CmpLe, zero, index), self.binary(BinaryOp::CmpLt, index, len));
        let is_inside = self.binary(BinaryOp::And, from_start, below_end);
        let (step, start) = (self.binary(BinaryOp::Mul, index, stride), self.push(Instr::Index(view), Lane::I64));
        let position = self.binary(BinaryOp::Add, start, step);
        self.push(Instr::Select(is_inside, position, outside), Lane::I64)
    }

    pub(super) fn storing(mut self, access: Access, value: ValueId) -> Kernel {
        self.stores = vec![Store { access, value, accumulate: false }];
        self
    }

    /// Without the values that no store needs.
    pub(super) fn pruned(self) -> Kernel {
        let needed = self.needed_for(self.stores.iter().map(|store| store.value), |_| true);
        let renumber = |id: &mut ValueId| *id = needed.partition_point(|other| other < id);
        let mut kernel = Kernel { values: needed.iter().map(|&id| self.values[id].clone()).collect(), ..self };
        kernel.values.iter_mut().for_each(|value| value.instr.operands_mut().into_iter().for_each(renumber));
        kernel.stores.iter_mut().for_each(|store| renumber(&mut store.value));
        kernel
    }
}
