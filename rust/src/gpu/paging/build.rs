//! The small kernels that move elements between pages.

use crate::kernel::{Access, BufferId, Instr, Kernel, ValueId};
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
    /// Positions on their way to a page take 64 bits.
    pub(super) fn number(&mut self, value: i64) -> ValueId {
        self.int(value, Lane::I64)
    }

    /// `index * stride` plus the position that the view gives, or -1 unless `0 <= index < len`.
    pub(super) fn flat_position(&mut self, index: ValueId, stride: i64, len: i64, view: View) -> ValueId {
        let index = self.convert(index, Lane::I64);
        let (step, start) = (self.with_int(BinaryOp::Mul, index, stride), self.push(Instr::Index(view), Lane::I64));
        let position = self.binary(BinaryOp::Add, start, step);
        self.guard(position, index, (0, len))
    }
}
