//! What the interpreter does for one tile, and how that runs.

use super::blocks::{Block, BlockShape, Instruction};
use super::gather::{Gather, Lookup};
use super::reduce::{Reducer, Tile};
use crate::cpu::isa::Entry;
use crate::cpu::transfer::{self, Mode, Transfer};
use crate::view::{Ints, Ranges};

/// An address, as bytes past one of the frame's bases.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Place {
    pub base: usize,
    pub offset: usize,
}

impl Place {
    /// The base that is always 0, so that a place can be a plain number.
    pub const ABSOLUTE: usize = 0;
    pub const SCRATCH: usize = 1;
    pub const FIRST_CURSOR: usize = 2;
}

pub(super) struct Frame<'a> {
    pub bases: &'a [usize],
    pub origin: &'a [i64],
    /// Whether this tile starts its rows.
    pub is_first: bool,
}

impl Frame<'_> {
    #[inline]
    fn address(&self, place: Place) -> usize {
        self.bases[place.base].wrapping_add(place.offset)
    }
}

pub(super) enum Action {
    Apply {
        run: Instruction,
        result: Place,
        operands: [Place; 4],
        shape: BlockShape,
    },
    Gather {
        run: Entry<Gather>,
        lookup: Lookup,
        table: Place,
        positions: Place,
        result: Place,
    },
    Reduce {
        run: Reducer,
        totals: Place,
        elements: Place,
        rows: usize,
        row_len: usize,
        ahead: usize,
    },
    Transfer {
        transfer: Box<Transfer>,
        from: Place,
        to: Place,
    },
    MaskedLoad {
        load: Box<MaskedLoad>,
        from: Place,
        to: Place,
    },
    /// The cursor's position, plus a fixed step for each element.
    Index {
        start: Place,
        steps: Vec<i64>,
        is_wide: bool,
        result: Place,
    },
}

pub(super) struct MaskedLoad {
    pub mask: Ranges,
    pub extents: Ints,
    pub from_strides: Ints,
    pub to_strides: Ints,
    /// Bytes in an element, in memory and in its lane.
    pub sizes: (usize, usize),
    pub whole: Transfer,
}

impl MaskedLoad {
    unsafe fn run(&self, origin: &[i64], mut from: usize, mut to: usize) {
        let (mut lens, register) = (self.extents.clone(), to);
        for (axis, &(start, end)) in self.mask.iter().enumerate() {
            let skipped = (start - origin[axis]).max(0);
            lens[axis] = (end - origin[axis]).min(self.extents[axis]) - skipped;
            from = from.wrapping_add_signed((skipped * self.from_strides[axis]) as isize * self.sizes.0 as isize);
            to = to.wrapping_add((skipped * self.to_strides[axis]) as usize * self.sizes.1);
        }
        // SAFETY: only the part of the tile inside the mask is read, and the register holds the whole tile.
        unsafe {
            if lens == self.extents {
                return self.whole.run(from, to);
            }
            let last: i64 = self.extents.iter().zip(&self.to_strides).map(|(len, stride)| (len - 1) * stride).sum();
            (register as *mut u8).write_bytes(0, (last as usize + 1) * self.sizes.1);
            if lens.iter().all(|&len| len > 0) {
                Transfer::new(
                    transfer::axes(&lens, &self.from_strides, &self.to_strides),
                    Mode::Copy(self.sizes.0, self.sizes.1),
                )
                .run(from, to);
            }
        }
    }
}

/// # Safety
///
/// The frame must be for a tile of the shape that the actions were compiled for, in buffers of the planned sizes.
pub(super) unsafe fn run(actions: &[Action], frame: &Frame) {
    for action in actions {
        // SAFETY: the compiler gave each action places of the right size.
        unsafe {
            match action {
                &Action::Apply { run, result, operands, shape } => run(&Block {
                    result: frame.address(result),
                    operands: operands.map(|place| frame.address(place)),
                    shape,
                }),
                &Action::Gather { run, ref lookup, table, positions, result } => run(&Gather {
                    lookup,
                    table: frame.address(table),
                    positions: frame.address(positions),
                    result: frame.address(result),
                }),
                &Action::Reduce { run, totals, elements, rows, row_len, ahead } => run(&Tile {
                    totals: frame.address(totals),
                    elements: frame.address(elements),
                    rows,
                    row_len,
                    ahead,
                    is_first: frame.is_first,
                }),
                Action::Transfer { transfer, from, to } => transfer.run(frame.address(*from), frame.address(*to)),
                Action::MaskedLoad { load, from, to } => {
                    load.run(frame.origin, frame.address(*from), frame.address(*to))
                }
                Action::Index { start, steps, is_wide, result } => {
                    let (start, result) = (frame.address(*start) as i64, frame.address(*result));
                    let positions = steps.iter().map(|step| start.wrapping_add(*step)).enumerate();
                    match is_wide {
                        true => positions.for_each(|(at, position)| *(result as *mut i64).add(at) = position),
                        false => positions.for_each(|(at, position)| *(result as *mut i32).add(at) = position as i32),
                    }
                }
            }
        }
    }
}
