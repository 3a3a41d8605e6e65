//! How much of a matrix product a workgroup and each of its invocations take.

use super::{Adapter, parts};
use std::fmt;

/// The most invocations in a workgroup, on any adapter.
const MAX_GROUP_SIZE: i64 = 256;
const SIDES: [i64; 4] = [128, 64, 32, 16];
/// A product with fewer multiply-adds than this takes less time to run than a large tile takes to compile.
const SMALL_WORK: i64 = 1 << 22;

/// A product's sizes. Pairs are for the rows and then the columns.
#[derive(Clone, Copy, Debug)]
pub struct Problem {
    pub matrices: i64,
    pub sides: [i64; 2],
    pub depth: i64,
    /// Whether each operand's neighbouring elements are summed together, or else belong to different results.
    pub runs_along_depth: [bool; 2],
    pub element_bytes: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tile {
    /// The results of a workgroup, and of an invocation.
    pub sides: [i64; 2],
    pub each: [i64; 2],
    /// The summed elements in one slab.
    pub depth: i64,
}

impl Tile {
    pub fn threads(self) -> [i64; 2] {
        [0, 1].map(|side| self.sides[side] / self.each[side])
    }

    /// The quads of workgroup memory that follow each four summed elements of a slab. Invocations that read along the
    /// depth then write to different banks.
    pub fn padding(self, runs_along_depth: bool) -> i64 {
        if runs_along_depth { 32 / self.depth % 8 } else { 0 }
    }
}

impl Problem {
    pub fn is_small(&self) -> bool {
        self.results().saturating_mul(self.depth) < SMALL_WORK
    }

    fn results(&self) -> i64 {
        self.matrices * self.sides[0] * self.sides[1]
    }

    fn fits(&self, tile: Tile, adapter: Adapter) -> bool {
        let padded = [0, 1].map(|side| tile.sides[side] + tile.padding(self.runs_along_depth[side]));
        let bytes = (padded[0] + padded[1]) * tile.depth * self.element_bytes;
        bytes <= adapter.workgroup_bytes && tile.threads().iter().product::<i64>() <= MAX_GROUP_SIZE
    }

    /// For each side, the largest tile that does not mostly hang over the edge.
    fn snug_sides(&self) -> [i64; 2] {
        self.sides.map(|len| SIDES.into_iter().find(|side| 3 * parts(len, *side) * side <= 4 * len).unwrap_or(16))
    }

    /// Eight by eight results in an invocation halve its reads, if enough invocations are left to fill the adapter.
    pub fn default_tile(&self, adapter: Adapter) -> Tile {
        let is_large =
            !self.is_small() && self.element_bytes == 4 && self.results() / 64 >= adapter.busy_invocations / 2;
        let sides = self.snug_sides().map(|side| if is_large { side } else { side.min(64) });
        let mut each = sides.map(|side| if is_large && side >= 32 { 8 } else { 4 });
        // Four by four spend a third of their instructions on reads and their addresses.
        if !self.is_small() && self.element_bytes == 4 && sides[0] >= 64 {
            each[0] = 8;
        }
        // An invocation holds its part of the next slabs in registers, so a small workgroup takes thin ones.
        let group_size = sides[0] / each[0] * (sides[1] / each[1]);
        let deepest = (24 * group_size / (sides[0] + sides[1])).clamp(4, 4 * parts(self.depth, 4));
        let tiles = [16, 8, 4].map(|depth| Tile { sides, each, depth });
        let found = tiles.into_iter().find(|&tile| tile.depth <= deepest && self.fits(tile, adapter));
        found.expect("the thinnest slabs fit any adapter")
    }

    /// The default, and then the others that are worth timing.
    pub fn candidates(&self, adapter: Adapter) -> Vec<Tile> {
        let shapes = [
            ([128, 128], [8, 8], 16),
            ([128, 128], [8, 8], 8),
            ([128, 64], [8, 8], 8),
            ([128, 64], [8, 4], 16),
            ([64, 128], [4, 8], 16),
            ([64, 64], [8, 8], 8),
            ([64, 64], [4, 4], 16),
            ([32, 32], [4, 4], 16),
        ];
        let (snug, mut tiles) = (self.snug_sides(), vec![self.default_tile(adapter)]);
        for (sides, each, depth) in shapes {
            let tile = Tile { sides: [0, 1].map(|side| snug[side].min(sides[side])), each, depth };
            if self.fits(tile, adapter) && !tiles.contains(&tile) && tile.threads().iter().product::<i64>() >= 32 {
                tiles.push(tile);
            }
        }
        tiles
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Problem { matrices, sides: [rows, columns], depth, runs_along_depth, element_bytes } = *self;
        let [first, second] = runs_along_depth.map(|along_depth| if along_depth { 'k' } else { 'n' });
        write!(out, "{matrices} of {rows}x{columns}x{depth} {first}{second} f{}", 8 * element_bytes)
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}x{}x{} by {}x{}", self.sides[0], self.sides[1], self.depth, self.each[0], self.each[1])
    }
}
