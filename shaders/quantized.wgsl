// The fields of blocks of quantised weights.

fn word_between(low: u32, high: u32, skipped_bytes: u32) -> u32 {
    return select((low >> (8u * skipped_bytes)) | (high << (32u - 8u * skipped_bytes)), low, skipped_bytes == 0u);
}

fn two_halves(word: u32) -> vec2f {
    return vec2f(unpack_float16(word & 0xffffu), unpack_float16(word >> 16u));
}

fn six_bit_scales(scales: u32, offsets: u32, later: u32, group: u32) -> vec2f {
    let shift = vec2u(group % 4u * 8u);
    let early = vec2u(scales, offsets) >> shift;
    let late = ((vec2u(later, later >> 4u) >> shift) & vec2u(15u)) | ((early >> vec2u(2u)) & vec2u(48u));
    return vec2f(select(early & vec2u(63u), late, group >= 4u)) * vec2f(1.0, -1.0);
}
