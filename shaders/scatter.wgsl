// One level of a scatter, over its updates in the order of their indices. Among those with one index, every
// (FAN * STRIDE)-th combines the FAN partial results that follow it, STRIDE apart. At the last level one is left for
// each index, and it updates the table. So no two invocations write one place, and the order of combining is fixed.
// Given: Lane, COUNT, LEN, ROWS, FAN, STRIDE, IS_LAST, combine, widen, index, order, rank, update, partial,
// keep_partial, table and output.

fn part(at: u32, column: u32) -> Lane {
    if STRIDE == 1u { return update(order(at) * LEN + column); }
    return partial(at * LEN + column);
}

fn run(id: u32) {
    if id >= COUNT * LEN { return; }
    let first = id / LEN;
    let column = id % LEN;
    let row = widen(index(order(first)));
    let own_rank = rank(first);
    if row.y != 0u || row.x >= ROWS || own_rank % STRIDE != 0u || own_rank / STRIDE % FAN != 0u { return; }
    var total = part(first, column);
    for (var step = 1u; step < FAN && step <= (COUNT - 1u - first) / STRIDE; step++) {
        if rank(first + step * STRIDE) != own_rank + step * STRIDE { break; }
        total = combine(total, part(first + step * STRIDE, column));
    }
    if IS_LAST { output(row.x * LEN + column, combine(table(row.x * LEN + column), total)); } else { keep_partial(id, total); }
}
