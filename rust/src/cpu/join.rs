//! Runs the kernels that fill parts of one buffer together, a slice of it at a time. One after another, each narrow part
//! would fetch cache lines that the others had just written.

use super::ahead;
use super::cursor::Cursor;
use super::grid::with_a_buffer_for_each_walk;
use super::nest::Nest;
use super::scratch::with_scratch;
use super::threads::share_until;
use crate::error::Result;
use crate::kernel::{Access, Arguments, Instr, Kernel, Step};
use crate::view::{Ints, View};

const SLICE_BYTES: i64 = 64 << 10;
const MIN_SLICES: i64 = 8;

/// The buffer that a kernel fills rows of, with their count and the bytes from one to the next.
fn rows(step: &Step) -> Option<(usize, i64, i64)> {
    let Step::Fused(kernel) = step else { return None };
    let [store] = &kernel.stores[..] else { return None };
    let is_free = |view: &View| view.valid(0) == (0, kernel.shape[0]);
    let is_simple = |instr: &Instr| !matches!(instr, Instr::Product(..)) && instr.view().is_none_or(is_free);
    let reads_it = |instr: &Instr| match instr {
        Instr::Load(access) | Instr::Gather { access, .. } => access.buffer == store.access.buffer,
        _ => false,
    };
    let is_apart = !store.accumulate && !kernel.values.iter().any(|value| reads_it(&value.instr));
    let fits =
        kernel.outer > 0 && !kernel.shape.contains(&0) && kernel.values.iter().all(|value| is_simple(&value.instr));
    if !is_apart || !fits {
        return None;
    }
    // Within its row, so that slices are written in the kernels' order even if those overlap.
    let (view, mut first_row) = (&store.access.view, kernel.shape.clone());
    first_row[0] = 1;
    let (first, last) = View::new(first_row, view.strides().into(), view.offset(), None).span()?;
    let stride = view.strides()[0];
    (first >= 0 && last < stride).then_some((store.access.buffer, kernel.shape[0], stride * store.access.size as i64))
}

/// Whether two consecutive steps are such kernels.
pub(super) fn go_together(a: &Step, b: &Step) -> bool {
    let is_large =
        |&(_, count, bytes): &(usize, i64, i64)| count >= MIN_SLICES && count * bytes >= MIN_SLICES * SLICE_BYTES;
    rows(a).filter(is_large).is_some_and(|own| Some(own) == rows(b))
}

fn first_rows(kernel: &Kernel, count: i64) -> Nest {
    let mut slice = with_a_buffer_for_each_walk(kernel);
    slice.shape[0] = count;
    let ranges = Vec::from_iter(slice.shape.iter().map(|&len| (0, len)));
    slice.views_mut().for_each(|view| *view = view.shrink(&ranges).expect("they are within it"));
    Nest::new(slice)
}

pub(super) struct Join {
    /// For each kernel, its cursors and its nests for a whole slice and for a short last one.
    parts: Vec<(Vec<Cursor>, Nest, Option<Nest>)>,
    /// The largest kernel's cursors, with their cache lines in a slice. The others mostly use the same lines, sparsely.
    wanted: Vec<(Cursor, Vec<i32>)>,
    count: i64,
    per_slice: i64,
    work: usize,
}

impl Join {
    pub fn new(steps: &[Step]) -> Join {
        let (_, count, bytes) = rows(&steps[0]).expect("they go together");
        let most = (SLICE_BYTES / bytes).max(1);
        let per_slice = (most / 2 + 1..=most).rfind(|rows| count % rows == 0).unwrap_or(most);
        let part = |step: &Step| {
            let Step::Fused(kernel) = step else { unreachable!("they go together") };
            let last = (count % per_slice > 0).then(|| first_rows(kernel, count % per_slice));
            (Cursor::all(kernel), first_rows(kernel, per_slice), last)
        };
        let kernels = steps.iter().filter_map(|step| if let Step::Fused(kernel) = step { Some(kernel) } else { None });
        let largest = kernels.max_by_key(|kernel| kernel.rows()).expect("there are several");
        let extents = Ints::from_iter([per_slice].into_iter().chain(largest.shape[1..].iter().copied()));
        let wanted = |access: &Access| (Cursor::of_access(access), ahead::lines(access, &extents));
        Join {
            wanted: largest.accesses().map(wanted).collect(),
            parts: steps.iter().map(part).collect(),
            count,
            per_slice,
            work: (count * bytes) as usize,
        }
    }

    /// # Safety
    ///
    /// `buffers` must be the addresses of buffers of the planned sizes.
    pub unsafe fn run(&self, buffers: &[usize], &Arguments { scalars, interrupt, .. }: &Arguments) -> Result<()> {
        let nests = self.parts.iter().flat_map(|(_, whole, last)| last.iter().chain([whole]));
        let scratch_bytes = nests.map(Nest::scratch_bytes).max().unwrap_or(0);
        share_until(interrupt, (self.count as usize).div_ceil(self.per_slice as usize), self.work, |slices| {
            with_scratch(scratch_bytes, |scratch| {
                for first in slices.map(|slice| slice as i64 * self.per_slice) {
                    for (cursor, lines) in &self.wanted {
                        ahead::ask_for(cursor.at(cursor.start(buffers), &[first]), lines);
                    }
                    for (cursors, whole, last) in &self.parts {
                        let (mut starts, origin) = (Cursor::starts(cursors, buffers), Ints::from_elem(first, 1));
                        starts.iter_mut().zip(cursors).for_each(|(start, cursor)| *start = cursor.at(*start, &origin));
                        let nest = last.as_ref().filter(|_| first + self.per_slice > self.count).unwrap_or(whole);
                        // SAFETY: different slices write different rows.
                        unsafe { nest.run_here(&starts, scalars, scratch) }
                    }
                }
            })
        })
    }
}
