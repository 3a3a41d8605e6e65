//! Turns a kernel into x86-64 machine code, so that its values stay in registers from their loads to their stores.
//!
//! The interpreter is the reference. Each element gets the same bits here, though a reduction may take its terms in
//! another order. The interpreter runs a kernel that uses something which has no instructions here. It also runs one anew
//! if the code declines, on meeting a rare value such as a huge angle.

mod arithmetic;
mod code;
mod convert;
mod emit;
mod encode;
mod group;
mod loops;
mod masks;
mod memory;
mod opcodes;
mod strategy;
mod trace;
mod usage;

use super::ahead;
use super::cursor::Cursor;
use super::grid::{Grid, overlapping_axes, with_a_buffer_for_each_walk};
use super::isa::Isa;
use super::scratch::CacheLine;
use crate::kernel::{Access, Instr, Kernel};
use crate::view::Ints;
use code::{Node, Origin};
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use std::cell::RefCell;
use std::num::NonZero;
use std::ops::Range;
use std::sync::Arc;
use strategy::Strategy;

/// The kernels whose code each thread keeps.
const REMEMBERED: NonZero<usize> = NonZero::new(256).unwrap();

/// The code for one shape of tile.
struct TileCode {
    instructions: memmap2::Mmap,
    constants: Vec<CacheLine>,
    pointers: Vec<Origin>,
    frame_bytes: usize,
    kept_bytes: usize,
    may_decline: bool,
    /// The cursors that cross the tile, with their cache lines.
    crossing: Vec<(usize, Vec<i32>)>,
}

impl TileCode {
    fn new(strategy: &Strategy, extents: &[i64]) -> Option<TileCode> {
        let (code, kept_bytes) = loops::code(strategy, extents);
        let may_decline = code.nodes.iter().any(|node| matches!(node, Node::Decline(_)));
        // What has been changed in place cannot be run anew. So that this costs no kernel its code, the scheduler's
        // `has_rare_cases` lists all that may decline, and those kernels do not store over their operands.
        let is_in_place =
            strategy.kernel.stores.iter().any(|store| store.accumulate || strategy.kernel.overwrites(store));
        if code.is_unsupported || (may_decline && is_in_place) {
            return None;
        }
        let (bytes, frame_bytes) = emit::emit(&code)?;
        // A system may forbid new code.
        let mut instructions = memmap2::MmapMut::map_anon(bytes.len()).ok()?;
        instructions.copy_from_slice(&bytes);
        let crosses =
            |access: &Access| strategy.crossing_axis().is_some_and(|axis| strategy.crosses(&access.view, axis));
        let crossing = Cursor::accesses(&strategy.kernel).filter(|(_, access)| crosses(access));
        Some(TileCode {
            crossing: crossing.map(|(cursor, access)| (cursor, ahead::lines(access, extents))).collect(),
            instructions: instructions.make_exec().ok()?,
            constants: code.constants.into_iter().map(CacheLine).collect(),
            pointers: code.pointers.into_iter().map(|pointer| pointer.origin).collect(),
            frame_bytes,
            kept_bytes,
            may_decline,
        })
    }
}

pub(super) struct MachineCode {
    cursors: Vec<Cursor>,
    grid: Grid,
    rank: usize,
    /// For each variant of the tile.
    functions: Vec<TileCode>,
}

/// Whether all that a kernel does is to copy rows from a table. The interpreter asks for those well ahead.
fn only_gathers_rows(kernel: &Kernel) -> bool {
    let is_rows = |instr: &Instr| match instr {
        Instr::Gather { access, .. } => access.size >= 4 && access.view.strides().contains(&1),
        _ => false,
    };
    kernel.stores.iter().all(|store| is_rows(&kernel.values[store.value].instr))
}

impl MachineCode {
    /// A model's layers have the same kernels over different buffers, and share their code.
    pub fn new(kernel: &Kernel) -> Option<Arc<MachineCode>> {
        type Recent = LruCache<Kernel, Option<Arc<MachineCode>>, FxBuildHasher>;
        thread_local!(static RECENT: RefCell<Recent> = LruCache::with_hasher(REMEMBERED, FxBuildHasher).into());
        let kernel = with_a_buffer_for_each_walk(kernel);
        RECENT.with_borrow_mut(|recent| {
            recent.get_or_insert_ref(&kernel, || MachineCode::write(&kernel).map(Arc::new)).clone()
        })
    }

    fn write(kernel: &Kernel) -> Option<MachineCode> {
        if Isa::current() == Isa::Portable || only_gathers_rows(kernel) {
            return None;
        }
        let strategy = Strategy::new(kernel.clone(), Isa::current() == Isa::Avx512);
        let (kernel, rank) = (&strategy.kernel, strategy.kernel.shape.len());
        let overlapping = overlapping_axes(&kernel.stores[0].access.view);
        let grid = Grid::new(&kernel.shape, strategy.tile(), &Vec::from_iter(0..rank), |axis| overlapping[axis]);
        let functions = grid.variants().map(|extents| TileCode::new(&strategy, &extents)).collect::<Option<_>>()?;
        Some(MachineCode { cursors: Cursor::all(kernel), grid, rank, functions })
    }

    /// Roughly what it would take over a sum of products, of which about four instructions go through in a cycle.
    pub fn cycles(kernel: &Kernel) -> Option<f64> {
        let strategy =
            (Isa::current() != Isa::Portable).then(|| Strategy::new(kernel.clone(), Isa::current() == Isa::Avx512))?;
        Some(strategy.cost(&strategy.spread) / 4.0)
    }

    pub fn chains(&self) -> usize {
        self.grid.chains
    }

    pub fn may_decline(&self) -> bool {
        self.functions.iter().any(|function| function.may_decline)
    }

    pub fn scratch_bytes(&self) -> usize {
        self.functions.iter().map(|function| function.frame_bytes + function.kept_bytes).max().unwrap_or(0)
    }

    /// Returns false if it declines.
    ///
    /// # Safety
    ///
    /// `starts` must be the cursors' first addresses, in buffers of the planned sizes.
    pub unsafe fn run(&self, chains: Range<usize>, starts: &[usize], scalars: &[u64], scratch: usize) -> bool {
        let (mut origin, frame) = (Ints::from_elem(0, self.rank), scratch as *mut usize);
        (chains.start * self.grid.tiles_per_chain..chains.end * self.grid.tiles_per_chain).all(|tile| {
            let function = &self.functions[self.grid.locate(tile, &mut origin)];
            for &(cursor, ref lines) in &function.crossing {
                ahead::ask_for(self.cursors[cursor].at(starts[cursor], &origin), lines);
            }
            let pointers = function.pointers.iter().map(|pointer| match *pointer {
                Origin::Cursor(cursor) => self.cursors[cursor].at(starts[cursor], &origin),
                Origin::Axis(axis) => origin[axis] as usize,
                Origin::Scalars => scalars.as_ptr() as usize,
                Origin::Kept => scratch + function.frame_bytes,
            });
            // SAFETY: the function was written for this tile, with this frame and this convention.
            unsafe {
                [0].into_iter().chain(pointers).enumerate().for_each(|(at, word)| frame.add(at).write(word));
                let run: unsafe extern "sysv64" fn(*mut usize, *const CacheLine) =
                    std::mem::transmute(function.instructions.as_ptr());
                run(frame, function.constants.as_ptr());
                frame.read() == 0
            }
        })
    }
}
