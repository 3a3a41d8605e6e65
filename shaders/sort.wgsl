// One pass of a stable merge sort of each row's positions. The first pass ranks runs of RUN elements by counting. Each
// later one merges pairs of sorted runs: an invocation finds where its RUN outputs start by bisecting the merge path
// (Odeh et al., "Merge Path", 2012), and merges from there.
// Given: LEN, RUN, RUNS, COUNT, IS_FIRST, DESCENDING, width, sort_key, input, key_at, order, output and output_key.

fn rank_run(row: u32, start: u32, end: u32) {
    // Spare places hold the greatest key, and come last among equals.
    var keys: array<vec2u, RUN>;
    for (var at = 0u; at < RUN; at++) {
        let ascending = sort_key(input(row + min(start + at, end - 1u)));
        keys[at] = select(vec2u(0xffffffffu), select(ascending, ~ascending, DESCENDING), start + at < end);
    }
    for (var at = 0u; at < end - start; at++) {
        let own = keys[at];
        var rank = row + start;
        for (var other = 0u; other < RUN; other++) {
            rank += u32(cmplt_u64(keys[other], own) | (cmpeq_u64(keys[other], own) & (other < at)));
        }
        output(rank, start + at);
        output_key(rank, own);
    }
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
        let overtakes = cmplt_u64(key_at(row + middle + taken - probe - 1u), key_at(row + first + probe));
        if overtakes { high = probe; } else { low = probe + 1u; }
    }
    var left = first + low;
    var right = middle + taken - low;
    var left_key = key_at(row + min(left, LEN - 1u));
    var right_key = key_at(row + min(right, LEN - 1u));
    for (var at = start; at < end; at++) {
        let from_right = (left >= middle) | ((right < last) & cmplt_u64(right_key, left_key));
        let source = select(left, right, from_right);
        output(row + at, order(row + source));
        output_key(row + at, select(left_key, right_key, from_right));
        let next_key = key_at(row + min(source + 1u, LEN - 1u));
        left_key = select(next_key, left_key, from_right);
        right_key = select(right_key, next_key, from_right);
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
