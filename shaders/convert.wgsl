// Conversions between lanes, and to and from the narrow dtypes' stored bits. Floats saturate, and NaN becomes 0.

fn i32_to_f32(x: i32) -> f32 { return opaque(f32(x)); }

fn u32_to_f32(x: u32) -> f32 { return opaque(f32(x)); }

fn i32_to_u64(x: i32) -> vec2u { return vec2u(u32(x), u32(x >> 31u)); }

fn u32_to_u64(x: u32) -> vec2u { return vec2u(x, 0u); }

fn u64_to_i32(x: vec2u) -> i32 { return i32(x.x); }

fn u64_to_u32(x: vec2u) -> u32 { return x.x; }

// Drops this many low bits, rounding to the nearest and ties to even.
fn rounded_off(bits: u32, count: u32) -> u32 {
    return select(0u, (bits + (1u << (count - 1u)) - 1u + ((bits >> count) & 1u)) >> count, count < 32u);
}

// The leading 31 bits of a number whose top bit is set, the last of which also stands for all the rest.
fn leading_bits(x: vec2u) -> u32 { return (x.y >> 1u) | u32(((x.y & 1u) | x.x) != 0u); }

fn u64_to_f32(x: vec2u) -> f32 {
    let zeros = leading_zeros(x);
    let digits = rounded_off(leading_bits(raised(x, zeros)), 7u);
    return from_bits(select(((189u - zeros) << 23u) + digits, 0u, zeros == 64u));
}

fn i64_to_f32(x: vec2u) -> f32 { return copy_sign(u64_to_f32(abs_i64(x)), from_bits(x.y)); }

fn f32_to_i32(x: f32) -> i32 {
    let saturated = select(0x7fffffff, i32(-0x80000000), has_sign(x));
    return select(select(saturated, i32(x), magnitude(x) < 0x4f000000u), 0, is_nan(x));
}

fn f32_to_u32(x: f32) -> u32 {
    return select(select(0xffffffffu, u32(x), magnitude(x) < 0x4f800000u), 0u, has_sign(x) | is_nan(x));
}

// The whole part of a magnitude below 2^64.
fn whole_part(x: f32) -> vec2u {
    let digits = vec2u(0u, significand(magnitude(x)) << 8u);
    return shr_u64(digits, vec2u(190u - exponent(magnitude(x)), 0u));
}

fn f32_to_u64(x: f32) -> vec2u {
    return select(select(vec2u(0xffffffffu), whole_part(x), magnitude(x) < 0x5f800000u), vec2u(0u), has_sign(x) | is_nan(x));
}

fn f32_to_i64(x: f32) -> vec2u {
    let saturated = select(vec2u(0xffffffffu, 0x7fffffffu), vec2u(0u, 0x80000000u), has_sign(x));
    return select(select(saturated, negated_if(whole_part(x), has_sign(x)), magnitude(x) < 0x5f000000u), vec2u(0u), is_nan(x));
}

fn f64_to_f32(value: Double) -> f32 {
    let x = words_of(value);
    let biased = i32((x.y >> 20u) & 0x7ffu) - 896;
    let digits = leading_bits(raised(x, 11u) | vec2u(0u, 0x80000000u));
    let finite = (u32(clamp(biased, 1, 255) - 1) << 23u) + rounded_off(digits, u32(8 - min(biased, 1)));
    return from_bits(select(min(finite, 0x7f800000u), 0x7fc00000u, is_nan64(value)) | (x.y & 0x80000000u));
}

fn f64_to_u64(x: Double) -> vec2u {
    let digits = shr_u64(raised(significand64(x), 11u), vec2u(1086u - exponent64(x), 0u));
    return select(select(vec2u(0xffffffffu), digits, size64(x) < 0x43f00000u), vec2u(0u), has_sign64(x) | is_nan64(x));
}

// The whole part, no further from zero than `limit`, or than one more where `x` is negative.
fn bounded_whole(x: Double, limit: vec2u) -> vec2u {
    let size = min_u64(f64_to_u64(abs_f64(x)), add_u64(limit, vec2u(u32(has_sign64(x)), 0u)));
    return negated_if(size, has_sign64(x));
}

fn f64_to_i64(x: Double) -> vec2u { return bounded_whole(x, vec2u(0xffffffffu, 0x7fffffffu)); }

fn f64_to_i32(x: Double) -> i32 { return i32(bounded_whole(x, vec2u(0x7fffffffu, 0u)).x); }

fn f64_to_u32(x: Double) -> u32 { return min_u64(f64_to_u64(x), vec2u(0xffffffffu, 0u)).x; }

fn f32_to_f64(x: f32) -> Double {
    let finite = nearest64(vec2u(significand(magnitude(x)), 0u), i32(exponent(magnitude(x))) - 150, false);
    return flipped_if(select(select(infinity64(), nan64(), is_nan(x)), finite, is_finite(x)), has_sign(x));
}

fn u64_to_f64(x: vec2u) -> Double { return nearest64(x, 0, false); }

fn i64_to_f64(x: vec2u) -> Double { return nearest64(abs_i64(x), 0, is_negative(x)); }

fn u32_to_f64(x: u32) -> Double { return u64_to_f64(u32_to_u64(x)); }

fn i32_to_f64(x: i32) -> Double { return i64_to_f64(i32_to_u64(x)); }

fn pack_float16(lane: u32) -> u32 {
    let size = lane & 0x7fffffffu;
    let biased = i32(size >> 23u) - 112;
    let finite = (u32(max(biased, 1) - 1) << 10u) + rounded_off(significand(size), u32(14 - min(biased, 1)));
    return select(min(finite, 0x7c00u), 0x7e00u, size > 0x7f800000u) | ((lane >> 16u) & 0x8000u);
}

fn unpack_float16(stored: u32) -> f32 {
    let size = stored & 0x7fffu;
    let normal = (size << 13u) + select(0x38000000u, 0x70000000u, size >= 0x7c00u);
    return from_bits(select(normal, bitcast<u32>(f32(size) * 5.9604644775390625e-8), size < 0x400u) | ((stored & 0x8000u) << 16u));
}

fn unpack_float16s(stored: vec4u) -> vec4f {
    return vec4f(unpack_float16(stored.x), unpack_float16(stored.y), unpack_float16(stored.z), unpack_float16(stored.w));
}

fn pack_bfloat16(lane: u32) -> u32 { return select(rounded_off(lane, 16u), (lane >> 16u) | 0x40u, is_nan(from_bits(lane))); }

fn unpack_bfloat16(stored: u32) -> f32 { return from_bits(stored << 16u); }

fn pack_bool(lane: u32) -> u32 { return u32(lane != 0u); }

fn pack_int8(lane: u32) -> u32 { return lane & 0xffu; }

fn pack_uint8(lane: u32) -> u32 { return lane & 0xffu; }

fn pack_int16(lane: u32) -> u32 { return lane & 0xffffu; }

fn pack_uint16(lane: u32) -> u32 { return lane & 0xffffu; }

fn unpack_int8(stored: u32) -> i32 { return i32(stored << 24u) >> 24u; }

fn unpack_int16(stored: u32) -> i32 { return i32(stored << 16u) >> 16u; }

// Four narrow elements, to and from the words that hold them.
fn split_bytes(word: u32) -> vec4u { return (vec4u(word) >> vec4u(0u, 8u, 16u, 24u)) & vec4u(0xffu); }

fn split_halves(low: u32, high: u32) -> vec4u { return vec4u(low & 0xffffu, low >> 16u, high & 0xffffu, high >> 16u); }

fn join_bytes(quad: vec4u) -> u32 { return dot(quad & vec4u(0xffu), vec4u(1u, 0x100u, 0x10000u, 0x1000000u)); }

fn join_halves(pair: vec2u) -> u32 { return (pair.x & 0xffffu) | (pair.y << 16u); }
