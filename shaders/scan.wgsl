// One level of a scan. Each invocation walks one chunk of a row. The first pass stores each chunk's total; once those
// have been scanned in turn, the second starts each chunk from the total before it.
// Given: Lane, LEN, CHUNK, CHUNKS, COUNT, STORES_TOTALS, HAS_QUADS, combine, input, input_quad, before, output and
// output_quad.

fn run(id: u32) {
    if id >= COUNT * CHUNKS { return; }
    let chunk = id % CHUNKS;
    let start = id / CHUNKS * LEN + chunk * CHUNK;
    let end = start + min(CHUNK, LEN - chunk * CHUNK);
    let continues = !STORES_TOTALS && chunk > 0u;
    var total = Lane();
    if continues { total = before(id - 1u); }
    for (var at = start; at < end; at += select(1u, 4u, HAS_QUADS)) {
        var values = input_quad(at);
        if !HAS_QUADS { values[0] = input(at); }
        total = select(values[0], combine(total, values[0]), continues || at > start);
        if HAS_QUADS {
            values[0] = total;
            values[1] = combine(values[0], values[1]);
            values[2] = combine(values[1], values[2]);
            values[3] = combine(values[2], values[3]);
            total = values[3];
            output_quad(at, values);
        } else if !STORES_TOTALS {
            output(at, total);
        }
    }
    if STORES_TOTALS { output(id, total); }
}
