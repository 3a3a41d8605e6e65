// 64-bit integers as two words, the low one first. Where the sign makes no difference, only `u64` is defined.

fn is_negative(x: vec2u) -> bool { return x.y >= 0x80000000u; }

fn add_u64(a: vec2u, b: vec2u) -> vec2u { return a + b + vec2u(0u, u32(a.x + b.x < a.x)); }

fn sub_u64(a: vec2u, b: vec2u) -> vec2u { return a - b - vec2u(0u, u32(a.x < b.x)); }

fn neg_u64(x: vec2u) -> vec2u { return sub_u64(vec2u(0u), x); }

fn negated_if(x: vec2u, condition: bool) -> vec2u { return select(x, neg_u64(x), condition); }

fn abs_i64(x: vec2u) -> vec2u { return negated_if(x, is_negative(x)); }

fn relu_i64(x: vec2u) -> vec2u { return select(x, vec2u(0u), is_negative(x)); }

fn wide_product(a: u32, b: u32) -> vec2u {
    let low = (a & 0xffffu) * (b & 0xffffu);
    let first = (a >> 16u) * (b & 0xffffu) + (low >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return vec2u(a * b, (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u));
}

fn mul_u64(a: vec2u, b: vec2u) -> vec2u { return wide_product(a.x, b.x) + vec2u(0u, a.x * b.y + a.y * b.x); }

fn cmpeq_u64(a: vec2u, b: vec2u) -> bool { return all(a == b); }

fn cmpne_u64(a: vec2u, b: vec2u) -> bool { return any(a != b); }

fn cmplt_u64(a: vec2u, b: vec2u) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }

fn cmple_u64(a: vec2u, b: vec2u) -> bool { return !cmplt_u64(b, a); }

fn sort_key_u64(x: vec2u) -> vec2u { return x; }

fn sort_key_i64(x: vec2u) -> vec2u { return x ^ vec2u(0u, 0x80000000u); }

fn cmplt_i64(a: vec2u, b: vec2u) -> bool { return cmplt_u64(sort_key_i64(a), sort_key_i64(b)); }

fn cmple_i64(a: vec2u, b: vec2u) -> bool { return !cmplt_i64(b, a); }

fn max_u64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, cmplt_u64(a, b)); }

fn min_u64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, cmplt_u64(a, b)); }

fn max_i64(a: vec2u, b: vec2u) -> vec2u { return select(a, b, cmplt_i64(a, b)); }

fn min_i64(a: vec2u, b: vec2u) -> vec2u { return select(b, a, cmplt_i64(a, b)); }

// These shift by a count modulo 64.
fn raised(x: vec2u, count: u32) -> vec2u {
    let moved = vec2u(x.x << (count & 31u), (x.y << (count & 31u)) | ((x.x >> 1u) >> (~count & 31u)));
    return select(moved, vec2u(0u, moved.x), (count & 32u) != 0u);
}

fn lowered(x: vec2u, count: u32) -> vec2u {
    let moved = vec2u((x.x >> (count & 31u)) | ((x.y << 1u) << (~count & 31u)), x.y >> (count & 31u));
    return select(moved, vec2u(moved.y, 0u), (count & 32u) != 0u);
}

fn shl_u64(a: vec2u, b: vec2u) -> vec2u { return select(vec2u(0u), raised(a, b.x), (b.y == 0u) & (b.x < 64u)); }

fn shr_u64(a: vec2u, b: vec2u) -> vec2u { return select(vec2u(0u), lowered(a, b.x), (b.y == 0u) & (b.x < 64u)); }

fn shr_i64(a: vec2u, b: vec2u) -> vec2u { return select(shr_u64(a, b), ~shr_u64(~a, b), is_negative(a)); }

fn leading_zeros(x: vec2u) -> u32 { return select(countLeadingZeros(x.y), 32u + countLeadingZeros(x.x), x.y == 0u); }

// The quotient and the remainder, or zeros for a zero divisor.
fn divide(a: vec2u, b: vec2u) -> vec4u {
    if all(b == vec2u(0u)) { return vec4u(0u); }
    if (a.y | b.y) == 0u { return vec4u(a.x / b.x, 0u, a.x % b.x, 0u); }
    var quotient = vec2u(0u);
    var rest = a;
    for (var bit = i32(leading_zeros(b)) - i32(leading_zeros(a)); bit >= 0; bit--) {
        let step = raised(b, u32(bit));
        let fits = cmple_u64(step, rest);
        rest = select(rest, sub_u64(rest, step), fits);
        quotient = add_u64(quotient, quotient) | vec2u(u32(fits), 0u);
    }
    return vec4u(quotient, rest);
}

fn cdiv_u64(a: vec2u, b: vec2u) -> vec2u { return divide(a, b).xy; }

fn cmod_u64(a: vec2u, b: vec2u) -> vec2u { return divide(a, b).zw; }

fn floordiv_u64(a: vec2u, b: vec2u) -> vec2u { return divide(a, b).xy; }

fn floormod_u64(a: vec2u, b: vec2u) -> vec2u { return divide(a, b).zw; }

fn signed_divide(a: vec2u, b: vec2u, floors: bool) -> vec4u {
    let sizes = divide(abs_i64(a), abs_i64(b));
    let truncated = vec4u(negated_if(sizes.xy, is_negative(a ^ b)), negated_if(sizes.zw, is_negative(a)));
    let floored = vec4u(sub_u64(truncated.xy, vec2u(1u, 0u)), add_u64(truncated.zw, b));
    return select(truncated, floored, floors & is_negative(a ^ b) & any(sizes.zw != vec2u(0u)));
}

fn cdiv_i64(a: vec2u, b: vec2u) -> vec2u { return signed_divide(a, b, false).xy; }

fn cmod_i64(a: vec2u, b: vec2u) -> vec2u { return signed_divide(a, b, false).zw; }

fn floordiv_i64(a: vec2u, b: vec2u) -> vec2u { return signed_divide(a, b, true).xy; }

fn floormod_i64(a: vec2u, b: vec2u) -> vec2u { return signed_divide(a, b, true).zw; }

fn pow_u64(a: vec2u, b: vec2u) -> vec2u {
    var power = vec2u(1u, 0u);
    var base = a;
    for (var rest = b; any(rest != vec2u(0u)); rest = lowered(rest, 1u)) {
        power = select(power, mul_u64(power, base), (rest.x & 1u) == 1u);
        base = mul_u64(base, base);
    }
    return power;
}

fn pow_i64(a: vec2u, b: vec2u) -> vec2u {
    return select(pow_u64(a, b), vec2u(0u), is_negative(b) & any(abs_i64(a) != vec2u(1u, 0u)));
}

fn mix_words(words: vec2u, rotation: u32) -> vec2u {
    let sum = words.x + words.y;
    return vec2u(sum, ((words.y << rotation) | (words.y >> (32u - rotation))) ^ sum);
}

fn four_rounds(words: vec2u, rotations: vec4u, key: vec2u) -> vec2u {
    return mix_words(mix_words(mix_words(mix_words(words, rotations.x), rotations.y), rotations.z), rotations.w) + key;
}

fn threefry_u64(counter: vec2u, key: vec2u) -> vec2u {
    let third = key.x ^ key.y ^ 0x1bd11bdau;
    let even = vec4u(13u, 15u, 26u, 6u);
    let odd = vec4u(17u, 29u, 16u, 24u);
    var words = four_rounds(counter + key, even, vec2u(key.y, third + 1u));
    words = four_rounds(words, odd, vec2u(third, key.x + 2u));
    words = four_rounds(words, even, vec2u(key.x, key.y + 3u));
    words = four_rounds(words, odd, vec2u(key.y, third + 4u));
    return four_rounds(words, even, vec2u(third, key.x + 5u));
}
