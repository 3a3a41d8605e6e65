//! Finds the places in a sort's rows that are read, since selecting a few is faster than sorting all.

use super::table::Table;
use crate::graph::Op;
use crate::view::View;
use std::ops::Range;

/// Each range takes a pass over the row.
const MAX_RANGES: usize = 8;

/// The columns that a view reads from rows of this length, if they are one range for all rows.
fn columns(view: &View, len: i64) -> Option<Range<usize>> {
    let within_rows = view.strides().iter().map(|&stride| if stride % len == 0 { 0 } else { stride }).collect();
    let (first, last) =
        View::new(view.shape().into(), within_rows, view.offset().rem_euclid(len), view.mask().map(Into::into))
            .span()?;
    (first >= 0 && last < len).then_some(first as usize..last as usize + 1)
}

/// `None` if many are read. The node must be no output.
pub(super) fn places_read(table: &Table, node: usize, len: i64) -> Option<Vec<Range<usize>>> {
    let readers = table.entries[node + 1..].iter().filter(|entry| entry.sources.contains(&node));
    let read = readers.map(|entry| if let Op::View(view) = entry.node.op() { columns(view, len) } else { None });
    let mut ranges = read.collect::<Option<Vec<_>>>()?;
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let is_near = later.start <= earlier.end + len as usize / 64;
        earlier.end = if is_near { earlier.end.max(later.end) } else { earlier.end };
        is_near
    });
    let is_few = ranges.len() <= MAX_RANGES && 8 * ranges.iter().map(Range::len).sum::<usize>() <= len as usize;
    is_few.then_some(ranges)
}
