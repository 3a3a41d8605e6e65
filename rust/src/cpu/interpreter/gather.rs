//! The interpreter's gathers: of single elements, and of whole runs.

use crate::cpu::isa::{Entry, Routine, entry, keep_loop_as_written, prefetch};
use crate::scalar::Lane;
use pulp::Simd;
use std::marker::PhantomData;

/// How many runs ahead to ask for, which must cover a trip to memory.
pub const LOOKAHEAD: usize = 24;

/// What is the same for every tile.
pub(super) struct Lookup {
    pub count: usize,
    /// The positions that are in range, and the elements from one to the next.
    pub len: usize,
    pub stride: isize,
    /// For single elements: what each adds to its position's offset, unless none adds anything.
    pub offsets: Vec<i64>,
    /// For runs: the bytes in each.
    pub run_bytes: usize,
}

pub(super) struct Gather {
    pub lookup: *const Lookup,
    pub table: usize,
    pub positions: usize,
    pub result: usize,
}

/// A signed index. A negative one becomes too large for any table.
pub trait Position: Copy + Sync {
    fn index(self) -> usize;
}

impl Position for i32 {
    #[inline(always)]
    fn index(self) -> usize {
        self as usize
    }
}

impl Position for i64 {
    #[inline(always)]
    fn index(self) -> usize {
        self as usize
    }
}

/// `size` is the bytes in one of the table's elements.
pub(super) fn gatherer(position: Lane, size: usize, lookup: &Lookup) -> Entry<Gather> {
    fn with_positions<I: Position>(size: usize, run_bytes: usize) -> Entry<Gather> {
        match (run_bytes, size) {
            (0, 1) => entry::<Elements<I, u8, u32>>(),
            (0, 2) => entry::<Elements<I, u16, u32>>(),
            (0, 4) => entry::<Elements<I, u32, u32>>(),
            (0, _) => entry::<Elements<I, u64, u64>>(),
            (..16, _) => entry::<Runs<I, 4>>(),
            (..32, _) => entry::<Runs<I, 16>>(),
            _ => entry::<Runs<I, 32>>(),
        }
    }
    let choose = if position == Lane::I32 { with_positions::<i32> } else { with_positions::<i64> };
    choose(size, lookup.run_bytes)
}

struct Elements<I, T, R>(PhantomData<(I, T, R)>);

impl<I: Position, T: Copy, R: From<T> + Default> Routine for Elements<I, T, R> {
    type Args = Gather;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, gather: &Gather) {
        // SAFETY: there is a position and a result for each element, and those in range lie in the table.
        unsafe {
            let &Lookup { count, len, stride, ref offsets, .. } = &*gather.lookup;
            let (table, positions, result) =
                (gather.table as *const T, gather.positions as *const I, gather.result as *mut R);
            let read = |at: usize, offset: i64| {
                let row = (*positions.add(at)).index();
                let element = table.wrapping_offset((row as isize).wrapping_mul(stride).wrapping_add(offset as isize));
                result.add(at).write(if row < len { element.read().into() } else { R::default() });
                // Vector gathers are slower than this loop on most processors.
                keep_loop_as_written();
            };
            if offsets.is_empty() {
                (0..count).for_each(|at| read(at, 0));
            }
            offsets.iter().enumerate().for_each(|(at, &offset)| read(at, offset));
        }
    }
}

/// Copies runs of at least `PIECE` bytes. The stride is in bytes.
struct Runs<I, const PIECE: usize>(PhantomData<I>);

impl<I: Position, const PIECE: usize> Routine for Runs<I, PIECE> {
    type Args = Gather;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, gather: &Gather) {
        // SAFETY: there is a position and room for each run, and those in range lie in the table.
        unsafe {
            let &Lookup { count, len, stride, run_bytes, .. } = &*gather.lookup;
            let &Gather { table, positions, result, .. } = gather;
            let row = |at: usize| (*(positions as *const I).add(at)).index();
            let start = |at: usize| table.wrapping_add_signed((row(at) as isize).wrapping_mul(stride));
            let ask_for = |at: usize| [0, run_bytes - 1].map(|end| prefetch(start(at).wrapping_add(end)));
            (0..count.min(LOOKAHEAD)).for_each(|at| _ = ask_for(at));
            for at in 0..count {
                if at + LOOKAHEAD < count {
                    ask_for(at + LOOKAHEAD);
                }
                let (from, to) = (start(at) as *const u8, (result + at * run_bytes) as *mut u8);
                if row(at) >= len {
                    to.write_bytes(0, run_bytes);
                    continue;
                }
                let mut done = 0;
                while done + PIECE < run_bytes {
                    to.add(done).copy_from_nonoverlapping(from.add(done), PIECE);
                    done += PIECE;
                    keep_loop_as_written();
                }
                to.add(run_bytes - PIECE).copy_from_nonoverlapping(from.add(run_bytes - PIECE), PIECE);
            }
        }
    }
}
