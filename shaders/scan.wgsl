// One level of a scan. Each invocation walks one chunk of a row. The first pass stores each chunk's total; once those
// have been scanned in turn, the second starts each chunk from the total before it.
// Given: Lane, LEN, CHUNK, CHUNKS, COUNT, STORES_TOTALS, combine, input, before and output.

fn run(id: u32) {
    if id >= COUNT * CHUNKS { return; }
    let chunk = id % CHUNKS;
    let start = id / CHUNKS * LEN + chunk * CHUNK;
    let end = start + min(CHUNK, LEN - chunk * CHUNK);
    var total: Lane = input(start);
    if !STORES_TOTALS {
        if chunk > 0u { total = combine(before(id - 1u), total); }
        output(start, total);
    }
    for (var at = start + 1u; at < end; at++) {
        total = combine(total, input(at));
        if !STORES_TOTALS { output(at, total); }
    }
    if STORES_TOTALS { output(id, total); }
}
