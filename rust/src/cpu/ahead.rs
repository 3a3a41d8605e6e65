//! Asks for the memory that a piece of work will need, in the order in which it lies. A contraction does so a little at a
//! time while it multiplies, or it would wait for memory with its multipliers idle, and then multiply with memory idle.

use super::grid::offsets;
use super::isa::prefetch_far;
use crate::kernel::Access;

/// Anything smaller is likely to be in cache, and a larger box would not stay there.
const MIN_BUFFER_BYTES: i64 = 256 << 10;
const MAX_LINES: usize = 10_000;

/// The cache lines of a box of an access, in bytes past its first element. Empty if they are not worth asking for.
pub(super) fn lines(access: &Access, extents: &[i64]) -> Vec<i32> {
    let (view, size) = (&access.view, access.size as i64);
    let mut axes = view.by_stride((0..view.rank()).filter(|&axis| extents[axis] > 1 && view.strides()[axis] != 0));
    let mut run = 1;
    while let Some(axis) = axes.pop_if(|axis| (1..=run).contains(&view.strides()[*axis])) {
        run += (extents[axis] - 1) * view.strides()[axis];
    }
    let count = axes.iter().map(|&axis| extents[axis]).product::<i64>() * (run * size / 64 + 1);
    if view.span().is_none_or(|(first, last)| (last - first) * size < MIN_BUFFER_BYTES) || count as usize > MAX_LINES {
        return Vec::new();
    }
    let within = (0..run * size + 63).step_by(64).map(|at| at.min(run * size - 1));
    let starts = offsets(extents, view.strides(), &axes).into_iter();
    starts.flat_map(|start| within.clone().filter_map(move |at| i32::try_from(start * size + at).ok())).collect()
}

/// Asks for all of these lines at once.
#[inline(always)]
pub(super) fn ask_for(start: usize, lines: &[i32]) {
    lines.iter().for_each(|&line| prefetch_far(start.wrapping_add_signed(line as isize)));
}

/// The most accesses of an epilogue whose lines are asked for.
pub(super) const EPILOGUE_LISTS: usize = 4;

/// Lists of lines, each with the address that it counts from.
#[derive(Clone, Copy)]
pub struct Ahead(pub [(usize, *const [i32]); EPILOGUE_LISTS + 2]);

impl Ahead {
    pub const NOTHING: Ahead = Ahead([(0, &[]); _]);

    pub fn len(&self) -> usize {
        self.0.iter().map(|list| list.1.len()).sum()
    }

    /// Asks for the next few lines.
    ///
    /// # Safety
    ///
    /// The lists must be alive.
    #[inline(always)]
    pub unsafe fn fetch(&mut self, count: usize) {
        if let Some((start, list)) = self.0.iter_mut().find(|list| !list.1.is_empty()) {
            // SAFETY: the caller's promise.
            let (now, later) = unsafe { &**list }.split_at(count.min(list.len()));
            ask_for(*start, now);
            *list = later;
        }
    }
}
