//! Interprets a kernel tile by tile. `tiling` chooses the loops, `compile` turns each shape of tile into `actions`, and
//! those call the inner loops in `blocks`, `functions`, `gather` and `reduce`.

mod actions;
pub mod blocks;
mod compile;
pub mod functions;
pub mod gather;
mod layout;
pub mod reduce;
mod tiling;

use super::cursor::{Addresses, Cursor};
use super::grid::{Grid, overlapping_axes};
use crate::kernel::{Instr, Kernel};
use crate::scalar::Lane;
use crate::view::Ints;
use actions::{Action, Frame, Place};
use compile::compile;
use layout::{Layout, scalar_offset};
use std::ops::Range;
use tiling::Tiling;

pub(super) struct Interpreter {
    cursors: Vec<Cursor>,
    grid: Grid,
    rank: usize,
    /// For each pass, whether it runs on every tile of a chain, or just once.
    per_tile: Vec<bool>,
    /// For each variant of the tile, the actions of each pass.
    actions: Vec<Vec<Vec<Action>>>,
    /// The scratch offset and the instruction of each constant.
    constants: Vec<(usize, Instr, Lane)>,
    pub scratch_bytes: usize,
}

impl Interpreter {
    pub fn new(kernel: Kernel) -> Interpreter {
        let Tiling { kernel, tile, interleaved } = Tiling::of(kernel);
        let (layout, rank) = (Layout::new(&kernel, &tile, interleaved), tile.len());
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        let grid = Grid::new(&kernel.shape, tile, &(0..rank).collect::<Vec<_>>(), |axis| {
            axis >= kernel.outer || overlapping[axis]
        });
        let (actions, scratch_bytes): (Vec<_>, Vec<_>) =
            grid.variants().map(|extents| compile(&layout, &extents)).unzip();
        let constants = kernel
            .values
            .iter()
            .enumerate()
            .filter(|(_, value)| matches!(value.instr, Instr::Const(_) | Instr::Scalar(_)));
        Interpreter {
            cursors: Cursor::all(&kernel),
            // A lone pass over whole rows also runs on every tile, when overlapping stores put several in a chain.
            per_tile: layout.passes.iter().map(|pass| pass.per_tile || kernel.outer == rank).collect(),
            constants: constants.map(|(id, value)| (scalar_offset(id), value.instr.clone(), value.lane)).collect(),
            scratch_bytes: scratch_bytes.into_iter().max().unwrap_or(0),
            grid,
            rank,
            actions,
        }
    }

    pub fn chains(&self) -> usize {
        self.grid.chains
    }

    /// # Safety
    ///
    /// `starts` must be the cursors' first addresses, in buffers of the planned sizes.
    pub unsafe fn run(&self, chains: Range<usize>, starts: &[usize], scalars: &[u64], scratch: usize) {
        for (offset, instr, lane) in &self.constants {
            let bits = match *instr {
                Instr::Scalar(slot) => scalars[slot],
                Instr::Const(bits) => bits,
                _ => continue,
            };
            // SAFETY: each value has eight aligned bytes of scratch memory.
            unsafe {
                if lane.size() == 8 {
                    *((scratch + offset) as *mut u64) = bits
                } else {
                    *((scratch + offset) as *mut u32) = bits as u32
                }
            }
        }
        let mut bases = Addresses::from_elem(0, Place::FIRST_CURSOR + starts.len());
        bases[Place::SCRATCH] = scratch;
        let mut origin = Ints::from_elem(0, self.rank);
        let (bases, origin) = (&mut bases[..], &mut origin[..]);
        for chain in chains {
            for (pass, &per_tile) in self.per_tile.iter().enumerate() {
                for tile in 0..if per_tile { self.grid.tiles_per_chain } else { 1 } {
                    let variant = self.grid.locate(chain * self.grid.tiles_per_chain + tile, origin);
                    for ((base, cursor), &start) in
                        bases[Place::FIRST_CURSOR..].iter_mut().zip(&self.cursors).zip(starts)
                    {
                        *base = cursor.at(start, origin);
                    }
                    // SAFETY: the frame is for this variant's tile.
                    unsafe {
                        actions::run(&self.actions[variant][pass], &Frame { bases, origin, is_first: tile == 0 })
                    };
                }
            }
        }
    }
}
