//! The rest of a contraction's kernel, which runs on each patch's product while that is in cache.

use crate::cpu::ahead;
use crate::cpu::cursor::{Addresses, Cursor};
use crate::cpu::grid::with_a_buffer_for_each_walk;
use crate::cpu::nest::Nest;
use crate::kernel::{Access, BufferId, Instr, Kernel};
use crate::view::View;

/// The kernel on a patch of these extents, loading its product from scratch memory that has these strides.
pub(super) fn on_patch(kernel: &Kernel, extents: &[i64], strides: &[i64]) -> Nest {
    let outer = kernel.outer;
    let mut epilogue = Kernel { shape: extents[..outer].into(), ..with_a_buffer_for_each_walk(kernel) };
    for view in epilogue.views_mut() {
        *view = View::new(extents[..outer].into(), view.strides()[..outer].into(), view.offset(), None);
    }
    for value in epilogue.values.iter_mut().filter(|value| matches!(value.instr, Instr::Product(..))) {
        let view = View::new(extents[..outer].into(), strides[..outer].into(), 0, None);
        value.instr = Instr::Load(Access { buffer: BufferId::MAX, size: value.lane.size(), view });
    }
    Nest::new(epilogue)
}

/// The cache lines that it stores and loads on a patch of these extents, with the number of the cursor that they count from.
pub(super) fn lines(kernel: &Kernel, extents: &[i64]) -> Vec<(usize, Vec<i32>)> {
    let lists = Cursor::accesses(kernel).map(|(cursor, access)| (cursor, ahead::lines(access, extents)));
    lists.filter(|(_, lines)| !lines.is_empty()).take(ahead::EPILOGUE_LISTS).collect()
}

/// The epilogue's cursors over the whole kernel.
pub(super) struct Cursors {
    all: Vec<Cursor>,
    product: usize,
}

impl Cursors {
    pub fn new(kernel: &Kernel) -> Cursors {
        let (product, _) = kernel.product().expect("only contractions come here");
        Cursors { all: Cursor::all(kernel), product: Cursor::numbers(kernel)[product] }
    }

    /// Where they start for the patch at an origin, whose product is at this address.
    pub fn at(&self, buffers: &[usize], origin: &[i64], product: usize) -> Addresses {
        let starts = Cursor::starts(&self.all, buffers);
        let mut addresses =
            Addresses::from_iter(self.all.iter().zip(starts).map(|(cursor, start)| cursor.at(start, origin)));
        addresses[self.product] = product;
        addresses
    }
}
