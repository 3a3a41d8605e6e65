//! Cuts a loop nest into tiles.

use crate::kernel::Kernel;
use crate::view::{Ints, View};
use std::ops::Range;

/// Chooses tile extents for `axes`, the last of which varies fastest, so that a tile has about `budget` elements. The
/// last axes are taken whole, then part of one, then a single index of the others. The part is, where it can be,
/// one that makes the tile's size a multiple of `multiple`. Returns that size.
pub(super) fn cut(shape: &[i64], axes: &[usize], budget: i64, multiple: i64, tile: &mut [i64]) -> i64 {
    let (mut size, mut room) = (1, budget.max(1));
    for &axis in axes.iter().rev() {
        let len = shape[axis];
        tile[axis] = if len <= room { len } else { even_part(len, room, step_for_multiple(size, multiple, room)) };
        size *= tile[axis];
        let is_whole = tile[axis] == len;
        room = if is_whole { room / len } else { 1 };
    }
    size
}

/// The fewest rows of this size whose elements come to a multiple, if there is room for them, and else 1.
fn step_for_multiple(row_size: i64, multiple: i64, room: i64) -> i64 {
    let rows = (1..=multiple).find(|rows| rows * row_size % multiple == 0);
    rows.filter(|&rows| rows <= room).unwrap_or(1)
}

/// The length of each of the fewest parts that fit in the room, as even as whole steps allow.
fn even_part(len: i64, room: i64, step: i64) -> i64 {
    let longest = (room / step * step) as u64;
    let parts = (len as u64).div_ceil(longest);
    (len as u64).div_ceil(parts).next_multiple_of(step as u64) as i64
}

/// The parts of a range, of which all but the last have this length.
#[inline(always)]
pub(super) fn parts(range: Range<usize>, len: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(len).map(move |start| start..range.end.min(start + len))
}

/// For each axis, whether different indices on it can reach one place through a store's view.
pub(super) fn overlapping_axes(view: &View) -> Vec<bool> {
    let mut finest_first: Vec<_> = (0..view.rank()).filter(|&axis| view.varies(axis)).collect();
    finest_first.sort_by_key(|&axis| view.strides()[axis].abs());
    let (mut finer_reach, mut overlapping) = (0, vec![false; view.rank()]);
    for (position, &axis) in finest_first.iter().enumerate() {
        let stride = view.strides()[axis].abs();
        // A step along this axis may land where some steps along the finer ones do.
        if stride <= finer_reach {
            finest_first[..=position].iter().for_each(|&axis| overlapping[axis] = true);
        }
        finer_reach += stride * (view.shape()[axis] - 1);
    }
    overlapping
}

/// Tiles, numbered so that those which must run in sequence are consecutive: each such run is a chain.
pub(super) struct Grid {
    shape: Ints,
    tile: Ints,
    /// Each axis that has several tiles, with their count, the fastest first.
    counts: Vec<(usize, usize)>,
    /// The axes whose last tile is short. A tile's variant has a bit for each on which it is that last one.
    ragged: Vec<usize>,
    pub chains: usize,
    pub tiles_per_chain: usize,
}

impl Grid {
    /// `order` lists every axis, the slowest first.
    pub fn new(shape: &[i64], tile: Ints, order: &[usize], is_serial: impl Fn(usize) -> bool) -> Grid {
        let count = |axis: usize| (shape[axis] as u64).div_ceil(tile[axis] as u64) as usize;
        let cut_axes = order.iter().rev().map(|&axis| (axis, count(axis))).filter(|&(_, count)| count > 1);
        let (serial, parallel): (Vec<_>, Vec<_>) = cut_axes.partition(|&(axis, _)| is_serial(axis));
        let [tiles_per_chain, chains] = [&serial, &parallel].map(|axes| axes.iter().map(|&(_, count)| count).product());
        let ragged = (0..shape.len()).filter(|&axis| shape[axis] % tile[axis] != 0).collect();
        Grid { shape: shape.into(), tile, counts: [serial, parallel].concat(), ragged, chains, tiles_per_chain }
    }

    /// The extents of each variant of the tile, the full one first.
    pub fn variants(&self) -> impl Iterator<Item = Ints> {
        (0..1 << self.ragged.len()).map(|variant| {
            let mut extents = self.tile.clone();
            for (_, &axis) in self.ragged.iter().enumerate().filter(|(bit, _)| variant >> bit & 1 == 1) {
                extents[axis] = self.shape[axis] % self.tile[axis];
            }
            extents
        })
    }

    /// Moves `origin`, which starts as zeros, to a tile's first index, and returns the tile's variant.
    #[inline]
    pub fn locate(&self, mut number: usize, origin: &mut [i64]) -> usize {
        for &(axis, count) in &self.counts {
            // The test spares most kernels a division for each tile.
            let at;
            (at, number) = if number < count { (number, 0) } else { (number % count, number / count) };
            origin[axis] = at as i64 * self.tile[axis];
        }
        let is_short = |axis: usize| usize::from(origin[axis] + self.tile[axis] > self.shape[axis]);
        self.ragged.iter().enumerate().map(|(bit, &axis)| is_short(axis) << bit).sum()
    }
}

/// Strides that lay a tile out densely with its axes in this order, and 0 on the others.
pub(super) fn dense_strides(extents: &[i64], order: &[usize]) -> Ints {
    let (mut strides, mut next) = (Ints::from_elem(0, extents.len()), 1);
    for &axis in order.iter().rev() {
        strides[axis] = next;
        next *= extents[axis];
    }
    strides
}

/// The offset of each element of a box, with the axes in this order.
pub(super) fn offsets(extents: &[i64], strides: &[i64], order: &[usize]) -> Vec<i64> {
    order.iter().fold(vec![0], |offsets, &axis| {
        offsets.iter().flat_map(|offset| (0..extents[axis]).map(move |at| offset + at * strides[axis])).collect()
    })
}

/// For a kernel that is about to be cut down to a box, and run at many origins. Machine code takes accesses of one buffer
/// with the same strides to stay the same distance apart. In the box, they may lose the strides that say otherwise.
pub(super) fn with_a_buffer_for_each_walk(kernel: &Kernel) -> Kernel {
    let (mut renamed, mut walks) = (kernel.clone(), Vec::new());
    for (access, _) in renamed.memory_mut() {
        let walk = (access.buffer, Ints::from(access.view.strides()));
        access.buffer = walks.iter().position(|known| *known == walk).unwrap_or(walks.len());
        walks.push(walk);
    }
    renamed
}
