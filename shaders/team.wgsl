// Combines a team's totals within each subgroup, and then those of its subgroups. A subgroup has `width` members.
// The words in capitals are replaced, for each operation.

fn NAME_among(own: LANE, count: u32) -> LANE {
    var total = own;
    for (var mask = 1u; mask < count; mask *= 2u) { total = NAME_join(total, SHUFFLED); }
    return total;
}

fn NAME(own: LANE, local: u32, member: u32, width: u32) -> LANE {
    var total = NAME_among(own, min(TEAM, width));
    if TEAM <= width { return total; }
    let count = TEAM / width;
    let first = (local - member) / width;
    if member % width == 0u { NAME_put(local / width, total); }
    workgroupBarrier();
    total = NAME_get(first + member % width % count);
    for (var passed = width; passed < count; passed += width) {
        total = NAME_join(total, NAME_get(first + passed + member % width));
    }
    workgroupBarrier();
    return NAME_among(total, min(count, width));
}
