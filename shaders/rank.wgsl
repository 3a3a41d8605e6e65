// For each update of a scatter, in the order of their indices: how many before it have the same index.
// Given: COUNT, sort_key, index, order and output.

fn run(id: u32) {
    if id >= COUNT { return; }
    let own = sort_key(index(order(id)));
    var low = 0u;
    var high = id;
    while low < high {
        let probe = (low + high) / 2u;
        if cmplt_u64(sort_key(index(order(probe))), own) { low = probe + 1u; } else { high = probe; }
    }
    output(id, id - low);
}
