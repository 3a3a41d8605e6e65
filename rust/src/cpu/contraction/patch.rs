//! What a contraction needs for one shape of patch: the copies that pack its operands, and its epilogue.

use super::epilogue;
use super::packing::{Packing, spread_pitch};
use super::sides::{Method, Sides, size};
use super::tiles::ROWS;
use crate::cpu::ahead;
use crate::cpu::grid::{dense_strides, offsets};
use crate::cpu::nest::Nest;
use crate::cpu::transfer::{self, Axis};
use crate::view::Ints;

pub(super) struct Patch {
    pub columns: usize,
    pub vectors: usize,
    /// For each variant of the depth.
    pub slabs: Vec<Slab>,
    pub epilogue: Nest,
    /// The cache lines that the epilogue will touch, by cursor.
    pub epilogue_lines: Vec<(usize, Vec<i32>)>,
    /// The scratch bytes for the packed operand, for a copy of the direct one, and for the result.
    pub bytes: [usize; 3],
}

/// A patch's operands, over one part of the depth.
pub(super) struct Slab {
    pub pack: Packing,
    pub packed_steps: (usize, usize),
    /// How many of the last columns are computed as dot products.
    pub edge: usize,
    pub direct_copy: Option<Packing>,
    pub row_offsets: Vec<i64>,
    pub depth_offsets: Vec<i64>,
    /// The cache lines that the copy, and the packing, will read.
    pub lines: [Vec<i32>; 2],
}

/// The strides of a matrix whose lines are `pitch` elements apart.
fn matrix(extents: &[i64], major: &[usize], minor: &[usize], pitch: usize) -> Ints {
    let (major, minor) = (dense_strides(extents, major), dense_strides(extents, minor));
    major.iter().zip(minor).map(|(major, minor)| major * pitch as i64 + minor).collect()
}

impl Patch {
    pub fn new(sides: &Sides, extents: &[i64], depths: &[Ints]) -> Patch {
        let [rows, columns] = [&sides.rows, &sides.columns].map(|axes| size(extents, axes) as usize);
        let (lanes, panel) = sides.widths();
        let depth = size(&sides.in_words(&depths[0]), &sides.depth) as usize;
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
        let room = columns.next_multiple_of(panel).max(spread_pitch(columns as i64));
        let packed_len = depth * if sides.method() == Method::Tiles { room } else { columns };
        let copy_len = if sides.copies_direct() { spread_pitch(rows as i64) * spread_pitch(depth as i64) } else { 0 };
        let slab = |depth: &Ints| Slab::new(sides, &depth.iter().zip(extents).map(|(a, b)| a * b).collect::<Ints>());
        Patch {
            columns,
            vectors,
            epilogue_lines: epilogue::lines(sides.kernel, extents),
            slabs: depths.iter().map(slab).collect(),
            epilogue: epilogue::on_patch(sides.kernel, extents, &strides),
            bytes: [packed_len, copy_len, result_len].map(|len| (len * sides.lane_size()).next_multiple_of(64)),
        }
    }

    /// What its nests need besides.
    pub fn scratch_bytes(&self) -> usize {
        let copies = self.slabs.iter().flat_map(|slab| slab.direct_copy.iter().chain([&slab.pack]));
        copies.map(Packing::scratch_bytes).fold(self.epilogue.scratch_bytes(), usize::max)
    }
}

impl Slab {
    fn new(sides: &Sides, extents: &[i64]) -> Slab {
        let [direct, packed] = sides.operands.map(|access| access.view.strides());
        let (words, word_axis) = (&sides.in_words(extents), sides.word_axis());
        let has_partial_words = extents[word_axis] % sides.multiplier.per_word() != 0;
        let dtypes = |operand: usize| [sides.dtypes[operand], sides.multiplier.dtypes[operand]];
        let without = |axes: &[usize]| -> Ints {
            extents.iter().enumerate().map(|(axis, &len)| if axes.contains(&axis) { 1 } else { len }).collect()
        };
        let [rows, columns, depth] = [&sides.rows, &sides.columns, &sides.depth].map(|axes| size(words, axes));
        let ((lanes, panel), columns, line_bytes) =
            (sides.widths(), columns as usize, depth as usize * sides.lane_size());
        let packing =
            |pitch| transfer::axes(&without(&sides.rows), packed, &matrix(words, &sides.depth, &sides.columns, pitch));

        let long: Vec<_> = sides.columns.iter().copied().filter(|&axis| extents[axis] > 1).collect();
        let mut pack = Packing::default();
        let (packed_steps, filled, room) = match (sides.method(), &long[..]) {
            // Panels of one axis are packed one after another, so that the multiply reads memory in order.
            (Method::Tiles, &[axis]) if !sides.packs_by_lines() => {
                let (panel_len, whole) = (depth as usize * panel, columns / panel);
                for (first, count, width) in [(0, whole, panel), (whole, 1, columns % panel)] {
                    let mut axes = packing(panel);
                    axes[axis].len = width as isize;
                    let step = axes[axis].from * panel as isize;
                    axes.push(Axis { len: count as isize, from: step, to: panel_len as isize });
                    let starts = (first as isize * step * sides.operands[1].size as isize, first * panel * line_bytes);
                    if count * width > 0 {
                        pack.add(axes, word_axis, dtypes(1), starts);
                    }
                }
                ((panel / lanes, panel_len / lanes), whole * panel, columns.next_multiple_of(panel))
            }
            (Method::Tiles, _) => {
                let pitch =
                    if sides.packs_by_lines() { spread_pitch(columns as i64) } else { columns.next_multiple_of(lanes) };
                pack.add(packing(pitch), word_axis, dtypes(1), (0, 0));
                ((pitch / lanes, panel / lanes), 0, pitch)
            }
            _ => {
                let dense = matrix(extents, &sides.columns, &sides.depth, depth as usize);
                pack.add(transfer::axes(&without(&sides.rows), packed, &dense), word_axis, dtypes(1), (0, 0));
                ((0, 0), columns, columns)
            }
        };
        if has_partial_words {
            pack.cleared = (0, room * line_bytes);
        } else if columns % lanes != 0 && sides.lane.is_float() {
            pack.cleared = (filled * line_bytes, (room - filled) * line_bytes);
        }

        // A copy is contiguous the same way as its source, so that nothing is transposed.
        let shortest_step = |axes: &[usize]| axes.last().map_or(i64::MAX, |&axis| direct[axis].abs());
        let (strides, len) = match (sides.direct_in_words(), shortest_step(&sides.rows) < shortest_step(&sides.depth)) {
            (Some(strides), _) if !sides.copies_direct() => (strides, 0),
            _ if !sides.copies_direct() => (direct.into(), 0),
            (_, true) if !sides.multiplier.takes_matrices() => {
                (matrix(words, &sides.depth, &sides.rows, spread_pitch(rows)), depth as usize * spread_pitch(rows))
            }
            _ => (matrix(words, &sides.rows, &sides.depth, spread_pitch(depth)), rows as usize * spread_pitch(depth)),
        };
        let direct_copy = sides.copies_direct().then(|| {
            let mut copy = Packing::default();
            copy.add(transfer::axes(&without(&sides.columns), direct, &strides), word_axis, dtypes(0), (0, 0));
            copy.cleared = (0, if has_partial_words { 4 * len } else { 0 });
            copy
        });
        let is_copied = [sides.copies_direct(), sides.method() == Method::Tiles];
        Slab {
            edge: if sides.has_edge(extents, &strides) { columns % lanes } else { 0 },
            pack,
            packed_steps,
            lines: [0, 1].map(|at| if is_copied[at] { ahead::lines(sides.operands[at], extents) } else { Vec::new() }),
            direct_copy,
            row_offsets: offsets(words, &strides, &sides.rows),
            depth_offsets: offsets(words, &strides, &sides.depth),
        }
    }
}
