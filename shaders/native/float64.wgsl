// float64 arithmetic with NumPy's edge values, on an adapter that has it. The methods are those of `float.wgsl`.

fn to_double(words: vec2u) -> Double { return bitcast<f64>(joined(words)); }

fn words_of(x: Double) -> vec2u { return parted(bitcast<u64>(x)); }

fn from_high_word(word: u32) -> Double { return to_double(vec2u(0u, word)); }

fn nan64() -> Double { return from_high_word(0x7ff80000u); }

fn infinity64() -> Double { return from_high_word(0x7ff00000u); }

fn magnitude64(x: Double) -> u64 { return joined(words_of(x) & vec2u(0xffffffffu, 0x7fffffffu)); }

// The high word of the magnitude, which is enough to compare it with a round number.
fn size64(x: Double) -> u32 { return words_of(x).y & 0x7fffffffu; }

fn is_zero64(x: Double) -> bool { return magnitude64(x) == u64(0u); }

fn is_nan64(x: Double) -> bool { return magnitude64(x) > joined(vec2u(0u, 0x7ff00000u)); }

fn is_finite64(x: Double) -> bool { return size64(x) < 0x7ff00000u; }

fn has_sign64(x: Double) -> bool { return is_negative(words_of(x)); }

fn flipped_if(x: Double, condition: bool) -> Double { return to_double(words_of(x) ^ vec2u(0u, u32(condition) << 31u)); }

fn copy_sign64(x: Double, source: Double) -> Double { return flipped_if(x, has_sign64(x) != has_sign64(source)); }

fn opaque64(x: Double) -> Double { return to_double(words_of(x) | vec2u(params[0].x, 0u)); }

fn neg_f64(x: Double) -> Double { return flipped_if(x, true); }

fn abs_f64(x: Double) -> Double { return flipped_if(x, has_sign64(x)); }

fn relu_f64(x: Double) -> Double { return to_double(select(words_of(x), vec2u(0u), has_sign64(x) & !is_nan64(x))); }

fn add_f64(a: Double, b: Double) -> Double { return opaque64(a) + b; }

fn sub_f64(a: Double, b: Double) -> Double { return opaque64(a) - b; }

fn mul_f64(a: Double, b: Double) -> Double { return opaque64(a) * b; }

fn fdiv_f64(a: Double, b: Double) -> Double { return opaque64(a) / b; }

fn ordered64(a: Double, b: Double) -> bool { return !is_nan64(a) & !is_nan64(b); }

fn cmplt_f64(a: Double, b: Double) -> bool { return ordered64(a, b) & (a < b); }

fn cmple_f64(a: Double, b: Double) -> bool { return ordered64(a, b) & (a <= b); }

fn cmpeq_f64(a: Double, b: Double) -> bool {
    return (all(words_of(a) == words_of(b)) & !is_nan64(a)) | (is_zero64(a) & is_zero64(b));
}

fn cmpne_f64(a: Double, b: Double) -> bool { return !cmpeq_f64(a, b); }

fn max_f64(a: Double, b: Double) -> Double { return select(b, a, cmplt_f64(b, a) | is_nan64(a)); }

fn min_f64(a: Double, b: Double) -> Double { return select(b, a, cmplt_f64(a, b) | is_nan64(a)); }

// From 2^52 up, every float is whole.
fn whole64(x: Double, rounded: Double) -> Double { return select(x, copy_sign64(rounded, x), size64(x) < 0x43300000u); }

fn floor_f64(x: Double) -> Double { return whole64(x, floor(x)); }

fn ceil_f64(x: Double) -> Double { return whole64(x, ceil(x)); }

fn trunc_f64(x: Double) -> Double { return whole64(x, trunc(x)); }

// Mesa 22's own `round` gets ties wrong, whereas adding 2^52 leaves no bits for a fraction.
fn round_f64(x: Double) -> Double { return whole64(x, opaque64(abs_f64(x) + 4503599627370496.0) - 4503599627370496.0); }

fn sqrt_f64(x: Double) -> Double {
    if is_zero64(x) || all(words_of(x) == words_of(infinity64())) { return x; }
    return select(sqrt(x), nan64(), has_sign64(x) | is_nan64(x));
}

// A finite magnitude as `significand * 2^(exponent - 1075)`.
fn significand64(x: Double) -> vec2u {
    return vec2u(words_of(x).x, (size64(x) & 0xfffffu) | select(0u, 0x100000u, size64(x) >= 0x100000u));
}

fn exponent64(x: Double) -> u32 { return max(size64(x) >> 20u, 1u); }

fn cmod_f64(a: Double, b: Double) -> Double {
    if !is_finite64(a) || is_nan64(b) || is_zero64(b) { return nan64(); }
    if magnitude64(a) < magnitude64(b) { return a; }
    let divisor = joined(significand64(b));
    var rest = joined(significand64(a)) % divisor;
    for (var left = exponent64(a) - exponent64(b); left > 0u; left -= min(left, 11u)) {
        rest = (rest << min(left, 11u)) % divisor;
    }
    let shift = min(leading_zeros(parted(rest)) - 11u, exponent64(b) - 1u);
    let words = parted(rest << shift) + vec2u(0u, (exponent64(b) - 1u - shift) << 20u);
    return copy_sign64(to_double(select(words, vec2u(0u), rest == u64(0u))), a);
}

fn wraps64(remainder: Double, b: Double) -> bool { return !is_zero64(remainder) & (has_sign64(remainder) != has_sign64(b)); }

fn floormod_f64(a: Double, b: Double) -> Double {
    let remainder = cmod_f64(a, b);
    return select(copy_sign64(remainder, b), remainder + b, wraps64(remainder, b));
}

fn floordiv_f64(a: Double, b: Double) -> Double {
    if is_zero64(b) { return a / b; }
    let remainder = cmod_f64(a, b);
    let quotient = round_f64(opaque64(a - remainder) / b) - f64(u32(wraps64(remainder, b)));
    return select(quotient, flipped_if(abs_f64(quotient), has_sign64(a) != has_sign64(b)), is_zero64(quotient));
}

fn cdiv_f64(a: Double, b: Double) -> Double { return trunc_f64(a / b); }

fn sort_key_f64(x: Double) -> vec2u {
    let key = sort_key_i64(negated_if(parted(magnitude64(x)), has_sign64(x)));
    return select(key, vec2u(0xffffffffu), is_nan64(x));
}

fn f64_to_u64(x: Double) -> vec2u {
    let digits = shr_u64(shl_u64(significand64(x), vec2u(11u, 0u)), vec2u(1086u - exponent64(x), 0u));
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
