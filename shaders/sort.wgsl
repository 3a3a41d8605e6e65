// One pass of a stable merge sort of each row's positions. The first pass ranks runs of RUN elements by counting. Each
// later one merges pairs of sorted runs: an invocation finds where its RUN outputs start by bisecting the merge path
// (Odeh et al., "Merge Path", 2012), and merges from there.
// Given: LEN, RUN, RUNS, COUNT, IS_FIRST, DESCENDING, width, sort_key, input, order and output.

fn key(row: u32, position: u32) -> vec2u {
    let ascending = sort_key(input(row + position));
    return select(ascending, ~ascending, DESCENDING);
}

fn rank_run(row: u32, start: u32, end: u32) {
    for (var at = start; at < end; at++) {
        let own = key(row, at);
        var rank = start;
        for (var other = start; other < end; other++) {
            let theirs = key(row, other);
            rank += u32(cmplt_u64(theirs, own) | (cmpeq_u64(theirs, own) & (other < at)));
        }
        output(row + rank, at);
    }
}

// Whether the right run's element goes before the left run's.
fn overtakes(row: u32, right: u32, left: u32) -> bool {
    return cmplt_u64(key(row, order(row + right)), key(row, order(row + left)));
}

fn merge_run(row: u32, start: u32, end: u32) {
    let first = start & ~(2u * width() - 1u);
    let middle = min(first + width(), LEN);
    let last = min(middle + width(), LEN);
    let taken = start - first;
    var low = taken - min(taken, last - middle);
    var high = min(taken, middle - first);
    while low < high {
        let probe = (low + high) / 2u;
        if overtakes(row, middle + taken - probe - 1u, first + probe) { high = probe; } else { low = probe + 1u; }
    }
    var left = first + low;
    var right = middle + taken - low;
    for (var at = start; at < end; at++) {
        var from_right = left >= middle;
        if left < middle && right < last { from_right = overtakes(row, right, left); }
        output(row + at, order(row + select(left, right, from_right)));
        left += u32(!from_right);
        right += u32(from_right);
    }
}

fn run(id: u32) {
    if id >= COUNT * RUNS { return; }
    let start = id % RUNS * RUN;
    let end = min(start + RUN, LEN);
    if IS_FIRST { rank_run(id / RUNS * LEN, start, end); } else { merge_run(id / RUNS * LEN, start, end); }
}
