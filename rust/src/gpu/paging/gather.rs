//! A gather may read any page, so it is done ahead of its kernel, once for each. A position on another page reads zero.

use super::build::{raw_lane, span};
use super::pager::Pager;
use crate::error::Result;
use crate::kernel::{Access, Instr, Kernel, ValueId};
use crate::scalar::{BinaryOp, Lane};
use crate::view::{Ints, View};

/// A dense array of a value, as a view over the kernel's loop, with its length.
fn array_of(kernel: &Kernel, value: ValueId) -> Result<(View, usize)> {
    let needed = kernel.needed_for([value], |_| true);
    let is_per_element = kernel.per_element()[value];
    let varies = |axis: usize| {
        let is_read_along = |&id: &ValueId| match &kernel.values[id].instr {
            Instr::Product(..) => true,
            instr => instr.view().is_some_and(|view| view.varies(axis)),
        };
        if axis < kernel.outer { needed.iter().any(is_read_along) } else { is_per_element }
    };
    let shape: Ints = (0..kernel.shape.len()).map(|axis| if varies(axis) { kernel.shape[axis] } else { 1 }).collect();
    Ok((View::contiguous(&shape).expand(&kernel.shape)?, shape.iter().product::<i64>() as usize))
}

impl Pager {
    pub(super) fn paged_gather(&self, kernel: &Kernel) -> Option<ValueId> {
        let is_paged =
            |instr: &Instr| matches!(instr, Instr::Gather { access, .. } if self.pages[access.buffer].len() > 1);
        kernel.values.iter().position(|value| is_paged(&value.instr))
    }

    pub(super) fn gather_ahead(&mut self, mut kernel: Kernel, id: ValueId) -> Result<()> {
        let Instr::Gather { access: Access { buffer: table, size, view }, stride, len, position } =
            kernel.values[id].instr.clone()
        else {
            unreachable!("only gathers come here")
        };
        let (layout, count) = array_of(&kernel, id)?;
        let per_page = (self.page / size) as i64;
        self.with_temporaries([8 * count, size * count, size * count], |pager, [positions, mut found, mut earlier]| {
            // Along an outer axis on which the value does not vary, one index does for all.
            let once = |axis: usize| axis < kernel.outer && !layout.varies(axis);
            let ranges: Vec<_> =
                (0..layout.rank()).map(|axis| (0, if once(axis) { 1 } else { kernel.shape[axis] })).collect();
            let mut locating = kernel.clone();
            let flat = locating.flat_position(position, stride, len, view);
            let access = Access { buffer: positions, size: 8, view: layout.clone() };
            pager.kernel(locating.storing(access, flat).pruned().within(&ranges)?)?;

            for (number, page) in pager.pages[table].clone().into_iter().enumerate() {
                std::mem::swap(&mut found, &mut earlier);
                pager.pages.push(vec![page]);
                let access = Access { buffer: pager.pages.len() - 1, size, view: View::uniform(&[count as i64]) };
                let mut pass = Kernel::over(&[count as i64]);
                let (flat, start) =
                    (pass.load(span(positions, 8, 0, count), Lane::I64), pass.number(number as i64 * per_page));
                let position = pass.binary(BinaryOp::Sub, flat, start);
                let mut value = pass.push(Instr::Gather { access, stride: 1, len: per_page, position }, raw_lane(size));
                if number > 0 {
                    let before = pass.load(span(earlier, size, 0, count), raw_lane(size));
                    value = pass.binary(BinaryOp::Or, before, value);
                }
                pager.kernel(pass.storing(span(found, size, 0, count), value))?;
                pager.pages.pop();
            }
            kernel.values[id].instr = Instr::Load(Access { buffer: found, size, view: layout });
            pager.kernel(kernel.pruned())
        })
    }
}
