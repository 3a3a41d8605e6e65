//! What a contraction needs for one shape of block: the copies that pack its operands, and its epilogue.

use super::sides::{Method, Sides, size};
use super::tiles::ROWS;
use crate::cpu::grid::{dense_strides, offsets};
use crate::cpu::nest::Nest;
use crate::cpu::transfer::{self, Axis, Mode, Transfer};
use crate::kernel::{Access, BufferId, Instr, Kernel};
use crate::view::{Ints, View};

pub(super) struct Patch {
    pub columns: usize,
    pub vectors: usize,
    /// For each variant of the depth.
    pub slabs: Vec<Slab>,
    pub epilogue: Nest,
    /// The scratch bytes for the packed operand, for a copy of the direct one, and for the result.
    pub bytes: [usize; 3],
}

/// A block's operands, over one part of the depth.
pub(super) struct Slab {
    /// With the bytes past the operand's block, and past the packed one, at which each starts.
    pub packs: Vec<(Transfer, isize, usize)>,
    pub packed_steps: (usize, usize),
    pub direct_copy: Option<Transfer>,
    pub row_offsets: Vec<i64>,
    pub depth_offsets: Vec<i64>,
}

/// The kernel on one block, loading its product from scratch memory that has these strides.
fn epilogue(kernel: &Kernel, extents: &[i64], strides: &[i64]) -> Kernel {
    let outer = kernel.outer;
    let mut epilogue = Kernel { shape: extents[..outer].into(), ..kernel.clone() };
    for view in epilogue.views_mut() {
        *view = View::new(extents[..outer].into(), view.strides()[..outer].into(), view.offset(), None);
    }
    for value in epilogue.values.iter_mut().filter(|value| matches!(value.instr, Instr::Product(..))) {
        let view = View::new(extents[..outer].into(), strides[..outer].into(), 0, None);
        value.instr = Instr::Load(Access { buffer: BufferId::MAX, size: value.lane.size(), view });
    }
    epilogue
}

/// The strides of a matrix whose lines are `pitch` elements apart.
fn matrix(extents: &[i64], major: &[usize], minor: &[usize], pitch: usize) -> Ints {
    let (major, minor) = (dense_strides(extents, major), dense_strides(extents, minor));
    major.iter().zip(minor).map(|(major, minor)| major * pitch as i64 + minor).collect()
}

/// An odd number of cache lines, so that a matrix's lines spread over all cache sets.
fn spread_pitch(len: i64) -> usize {
    ((len as usize).div_ceil(16) | 1) * 16
}

impl Patch {
    pub fn new(sides: &Sides, extents: &[i64], depths: &[Ints]) -> Patch {
        let [rows, columns] = [&sides.rows, &sides.columns].map(|axes| size(extents, axes) as usize);
        let (lanes, panel) = sides.widths();
        let depth = size(&depths[0], &sides.depth) as usize;
        let (vectors, strides, result_len) = match sides.method() {
            Method::Tiles => {
                let pitch = columns.next_multiple_of(lanes);
                (
                    pitch / lanes,
                    matrix(extents, &sides.rows, &sides.columns, pitch),
                    rows.next_multiple_of(ROWS) * pitch,
                )
            }
            _ => (columns, matrix(extents, &sides.columns, &sides.rows, rows), rows * columns),
        };
        let packed_len =
            depth * if sides.method() == Method::Tiles { columns.next_multiple_of(panel) } else { columns };
        let copy_len = if sides.copies_direct() { spread_pitch(rows as i64) * spread_pitch(depth as i64) } else { 0 };
        let slab = |depth: &Ints| Slab::new(sides, &depth.iter().zip(extents).map(|(a, b)| a * b).collect::<Ints>());
        Patch {
            columns,
            vectors,
            slabs: depths.iter().map(slab).collect(),
            epilogue: Nest::new(epilogue(sides.kernel, extents, &strides)),
            bytes: [packed_len, copy_len, result_len].map(|len| (len * sides.lane_size()).next_multiple_of(64)),
        }
    }
}

impl Slab {
    fn new(sides: &Sides, extents: &[i64]) -> Slab {
        let [direct, packed] = sides.operands.map(|access| access.view.strides());
        let copy = |operand: usize, axes| {
            let size = sides.operands[operand].size;
            Transfer::in_source_order(
                axes,
                if size < 4 { Mode::Widen(sides.dtypes[operand]) } else { Mode::Copy(size, size) },
            )
        };
        let without = |axes: &[usize]| -> Ints {
            extents.iter().enumerate().map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len }).collect()
        };
        let [rows, columns, depth] = [&sides.rows, &sides.columns, &sides.depth].map(|axes| size(extents, axes));
        let ((lanes, panel), columns) = (sides.widths(), columns as usize);
        let packing = |pitch| {
            transfer::axes(&without(&sides.rows), packed, &matrix(extents, &sides.depth, &sides.columns, pitch))
        };

        let long: Vec<_> = sides.columns.iter().copied().filter(|&axis| extents[axis] > 1).collect();
        let (packs, packed_steps) = match (sides.method(), &long[..]) {
            // Panels of one axis are packed one after another, so that the multiply reads memory in order.
            (Method::Tiles, &[axis]) => {
                let (panel_len, whole) = (depth as usize * panel, columns / panel);
                let panels = |first: usize, count: usize, width: usize| {
                    let mut axes = packing(panel);
                    axes[axis].len = width as isize;
                    let step = axes[axis].from * panel as isize;
                    axes.push(Axis { len: count as isize, from: step, to: panel_len as isize });
                    (
                        copy(1, axes),
                        first as isize * step * sides.operands[1].size as isize,
                        first * panel_len * sides.lane_size(),
                    )
                };
                let parts =
                    [(0, whole, panel), (whole, 1, columns % panel)].into_iter().filter(|part| part.1 * part.2 > 0);
                (
                    parts.map(|(first, count, width)| panels(first, count, width)).collect(),
                    (panel / lanes, panel_len / lanes),
                )
            }
            (Method::Tiles, _) => {
                let pitch = columns.next_multiple_of(lanes);
                (vec![(copy(1, packing(pitch)), 0, 0)], (pitch / lanes, panel / lanes))
            }
            _ => {
                let dense = matrix(extents, &sides.columns, &sides.depth, depth as usize);
                (vec![(copy(1, transfer::axes(&without(&sides.rows), packed, &dense)), 0, 0)], (0, 0))
            }
        };

        // A copy is contiguous the same way as its source, so that nothing is transposed.
        let shortest_step = |axes: &[usize]| axes.last().map_or(i64::MAX, |&axis| direct[axis].abs());
        let strides = match shortest_step(&sides.rows) < shortest_step(&sides.depth) {
            _ if !sides.copies_direct() => direct.into(),
            true => matrix(extents, &sides.depth, &sides.rows, spread_pitch(rows)),
            false => matrix(extents, &sides.rows, &sides.depth, spread_pitch(depth)),
        };
        Slab {
            packs,
            packed_steps,
            direct_copy: sides
                .copies_direct()
                .then(|| copy(0, transfer::axes(&without(&sides.columns), direct, &strides))),
            row_offsets: offsets(extents, &strides, &sides.rows),
            depth_offsets: offsets(extents, &strides, &sides.depth),
        }
    }
}
