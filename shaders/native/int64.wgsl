// The costly functions of `wide.wgsl`, on an adapter that has 64-bit integers.

fn joined(words: vec2u) -> u64 { return u64(words.x) | (u64(words.y) << 32u); }

fn parted(x: u64) -> vec2u { return vec2u(u32(x), u32(x >> 32u)); }

fn add_u64(a: vec2u, b: vec2u) -> vec2u { return parted(joined(a) + joined(b)); }

fn sub_u64(a: vec2u, b: vec2u) -> vec2u { return parted(joined(a) - joined(b)); }

fn wide_product(a: u32, b: u32) -> vec2u { return parted(u64(a) * u64(b)); }

fn mul_u64(a: vec2u, b: vec2u) -> vec2u { return parted(joined(a) * joined(b)); }

fn raised(x: vec2u, count: u32) -> vec2u { return parted(joined(x) << (count & 63u)); }

fn lowered(x: vec2u, count: u32) -> vec2u { return parted(joined(x) >> (count & 63u)); }

fn divide(a: vec2u, b: vec2u) -> vec4u {
    if all(b == vec2u(0u)) { return vec4u(0u); }
    let quotient = joined(a) / joined(b);
    return vec4u(parted(quotient), parted(joined(a) - quotient * joined(b)));
}
