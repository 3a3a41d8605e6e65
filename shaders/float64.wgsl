// float64 arithmetic on 32-bit integers. It rounds as IEEE 754 does, and has NumPy's edge values.

// Without the feature, a float64 is its two words.
fn to_double(words: vec2u) -> Double { return words; }

fn words_of(x: Double) -> vec2u { return x; }

fn from_high_word(word: u32) -> Double { return to_double(vec2u(0u, word)); }

fn nan64() -> Double { return from_high_word(0x7ff80000u); }

fn infinity64() -> Double { return from_high_word(0x7ff00000u); }

fn magnitude64(x: Double) -> vec2u { return words_of(x) & vec2u(0xffffffffu, 0x7fffffffu); }

// The high word of the magnitude, which is enough to compare it with a round number.
fn size64(x: Double) -> u32 { return magnitude64(x).y; }

fn is_zero64(x: Double) -> bool { return all(magnitude64(x) == vec2u(0u)); }

fn is_nan64(x: Double) -> bool { return (size64(x) | min(words_of(x).x, 1u)) > 0x7ff00000u; }

fn is_finite64(x: Double) -> bool { return size64(x) < 0x7ff00000u; }

fn has_sign64(x: Double) -> bool { return is_negative(words_of(x)); }

fn flipped_if(x: Double, condition: bool) -> Double { return to_double(words_of(x) ^ vec2u(0u, u32(condition) << 31u)); }

fn copy_sign64(x: Double, source: Double) -> Double { return flipped_if(abs_f64(x), has_sign64(source)); }

fn neg_f64(x: Double) -> Double { return flipped_if(x, true); }

fn abs_f64(x: Double) -> Double { return to_double(magnitude64(x)); }

fn relu_f64(x: Double) -> Double { return to_double(select(words_of(x), vec2u(0u), has_sign64(x) & !is_nan64(x))); }

// A finite magnitude as `significand * 2^(exponent - 1075)`.
fn significand64(x: Double) -> vec2u {
    return vec2u(words_of(x).x, (size64(x) & 0xfffffu) | select(0u, 0x100000u, size64(x) >= 0x100000u));
}

fn exponent64(x: Double) -> u32 { return max(size64(x) >> 20u, 1u); }

// The same as `digits * 2^scale`, where even a subnormal has 53 digits.
fn digits64(x: Double) -> vec2u { return raised(significand64(x), leading_zeros(significand64(x)) - 11u); }

fn scale64(x: Double) -> i32 { return i32(exponent64(x)) - 1064 - i32(leading_zeros(significand64(x))); }

// Shifts down. The last bit then also stands for all that was lost, so that rounding can tell a tie.
fn lowered_inexactly(x: vec2u, count: u32) -> vec2u {
    let kept = lowered(x, min(count, 63u));
    return kept | vec2u(u32(any(raised(kept, min(count, 63u)) != x)), 0u);
}

// The float64 nearest to `digits * 2^scale`, with ties to even.
fn nearest64(digits: vec2u, scale: i32, is_minus: bool) -> Double {
    let zeros = leading_zeros(digits);
    let biased = 1086 + scale - i32(zeros);
    let top = lowered_inexactly(raised(digits, zeros), u32(max(1 - biased, 0)));
    let rounds_up = (top.x & 0x7ffu) + ((top.x >> 11u) & 1u) > 0x400u;
    let finite = add_u64(lowered(top, 11u), vec2u(u32(rounds_up), u32(max(biased - 1, 0)) << 20u));
    let size = select(select(finite, vec2u(0u, 0x7ff00000u), biased > 2046), vec2u(0u), zeros == 64u);
    return flipped_if(to_double(size), is_minus);
}

fn add_f64(a: Double, b: Double) -> Double {
    let swaps = cmplt_u64(magnitude64(a), magnitude64(b));
    let large = select(a, b, swaps);
    let small = select(b, a, swaps);
    let opposes = has_sign64(a) != has_sign64(b);
    let aligned = lowered_inexactly(raised(significand64(small), 10u), exponent64(large) - exponent64(small));
    let total = add_u64(raised(significand64(large), 10u), negated_if(aligned, opposes));
    let cancels = opposes & all(magnitude64(a) == magnitude64(b));
    let finite = nearest64(total, i32(exponent64(large)) - 1085, has_sign64(large) & !cancels);
    return select(select(large, nan64(), cancels), finite, is_finite64(large));
}

fn sub_f64(a: Double, b: Double) -> Double { return add_f64(a, neg_f64(b)); }

// All 128 bits, the low ones first.
fn full_product(a: vec2u, b: vec2u) -> vec4u {
    let low = wide_product(a.x, b.x);
    let first = add_u64(wide_product(a.y, b.x), vec2u(low.y, 0u));
    let second = add_u64(wide_product(a.x, b.y), vec2u(first.x, 0u));
    return vec4u(low.x, second.x, add_u64(add_u64(wide_product(a.y, b.y), vec2u(first.y, 0u)), vec2u(second.y, 0u)));
}

fn mul_f64(a: Double, b: Double) -> Double {
    let product = full_product(raised(digits64(a), 11u), raised(digits64(b), 11u));
    let digits = product.zw | vec2u(u32(any(product.xy != vec2u(0u))), 0u);
    let finite = nearest64(digits, scale64(a) + scale64(b) + 42, false);
    let other = select(infinity64(), nan64(), !ordered64(a, b) | is_zero64(a) | is_zero64(b));
    return flipped_if(select(other, finite, is_finite64(a) & is_finite64(b)), has_sign64(a) != has_sign64(b));
}

fn roughly(x: vec2u) -> f32 { return f32(i32(x.y)) * 4294967296.0 + f32(x.x); }

// A whole number within 0.85 of `rest * 2^count / divisor`, for a signed `rest` and a result of up to 19 bits. That
// leaves room for the worst division that WGSL allows.
fn next_digits(rest: vec2u, count: u32, divisor: vec2u) -> vec2u {
    return i32_to_u64(i32(round(roughly(rest) * f32(1u << count) / roughly(divisor))));
}

// Long division: a quotient and its exact remainder, which may be negative, with this many more bits.
fn divided_further(state: vec4u, count: u32, divisor: vec2u) -> vec4u {
    let digits = next_digits(state.zw, count, divisor);
    return vec4u(add_u64(raised(state.xy, count), digits), sub_u64(raised(state.zw, count), mul_u64(digits, divisor)));
}

// Two more bits, that stand for the fraction which a remainder of this sign implies.
fn with_fraction(whole: vec2u, rest: vec2u) -> vec2u {
    return add_u64(raised(whole, 2u), negated_if(vec2u(u32(any(rest != vec2u(0u))), 0u), is_negative(rest)));
}

fn fdiv_f64(a: Double, b: Double) -> Double {
    let divisor = digits64(b);
    let is_less = u32(cmplt_u64(digits64(a), divisor));
    let begun = divided_further(vec4u(0u, 0u, raised(digits64(a), is_less)), 18u, divisor);
    let state = divided_further(divided_further(begun, 18u, divisor), 18u, divisor);
    let finite = nearest64(with_fraction(state.xy, state.zw), scale64(a) - scale64(b) - 56 - i32(is_less), false);
    let grows = !is_finite64(a) | is_zero64(b);
    let vanishes = is_zero64(a) | !is_finite64(b);
    let size = select(select(finite, Double(), vanishes), infinity64(), grows);
    return select(flipped_if(size, has_sign64(a) != has_sign64(b)), nan64(), (grows & vanishes) | !ordered64(a, b));
}

// Newton's step: a root and its exact remainder, with this many more bits.
fn rooted_further(state: vec4u, count: u32) -> vec4u {
    let digits = next_digits(state.zw, count - 1u, state.xy);
    let covered = mul_u64(digits, add_u64(raised(state.xy, count + 1u), digits));
    return vec4u(add_u64(raised(state.xy, count), digits), sub_u64(raised(state.zw, 2u * count), covered));
}

fn sqrt_f64(x: Double) -> Double {
    let square = raised(digits64(x), u32(scale64(x) & 1));
    let guess = u32(sqrt(roughly(square)));
    let state = rooted_further(rooted_further(vec4u(guess, 0u, sub_u64(square, wide_product(guess, guess))), 9u), 19u);
    let root = nearest64(with_fraction(state.xy, state.zw), (scale64(x) >> 1u) - 30, false);
    return select(select(select(x, root, is_finite64(x)), nan64(), has_sign64(x)), x, is_zero64(x));
}

fn ordered64(a: Double, b: Double) -> bool { return !is_nan64(a) & !is_nan64(b); }

// Unsigned keys that order as the floats do, with the zeros equal and NaN last.
fn sort_key_f64(x: Double) -> vec2u {
    return select(sort_key_i64(negated_if(magnitude64(x), has_sign64(x))), vec2u(0xffffffffu), is_nan64(x));
}

fn cmplt_f64(a: Double, b: Double) -> bool { return !is_nan64(b) & cmplt_u64(sort_key_f64(a), sort_key_f64(b)); }

fn cmple_f64(a: Double, b: Double) -> bool { return !is_nan64(b) & cmple_u64(sort_key_f64(a), sort_key_f64(b)); }

fn cmpeq_f64(a: Double, b: Double) -> bool {
    return (all(words_of(a) == words_of(b)) & !is_nan64(a)) | (is_zero64(a) & is_zero64(b));
}

fn cmpne_f64(a: Double, b: Double) -> bool { return !cmpeq_f64(a, b); }

fn max_f64(a: Double, b: Double) -> Double { return select(b, a, cmplt_f64(b, a) | is_nan64(a)); }

fn min_f64(a: Double, b: Double) -> Double { return select(b, a, cmplt_f64(a, b) | is_nan64(a)); }

// The whole number next to `x`, away from zero or towards it.
fn whole64(x: Double, is_away: bool) -> Double {
    let fraction = lowered(vec2u(0xffffffffu, 0xfffffu), min(exponent64(x) - 1023u, 52u));
    let large = add_u64(magnitude64(x), select(vec2u(0u), fraction, is_away)) & ~fraction;
    let small = vec2u(0u, select(0u, 0x3ff00000u, is_away & !is_zero64(x)));
    return copy_sign64(to_double(select(large, small, size64(x) < 0x3ff00000u)), x);
}

fn floor_f64(x: Double) -> Double { return whole64(x, has_sign64(x)); }

fn ceil_f64(x: Double) -> Double { return whole64(x, !has_sign64(x)); }

fn trunc_f64(x: Double) -> Double { return whole64(x, false); }

// From 2^52 up, no bits are left for a fraction.
fn round_f64(x: Double) -> Double {
    let rounded = sub_f64(add_f64(abs_f64(x), double(4503599627370496.0)), double(4503599627370496.0));
    return select(x, copy_sign64(rounded, x), size64(x) < 0x43300000u);
}

fn cmod_f64(a: Double, b: Double) -> Double {
    if !is_finite64(a) || is_nan64(b) || is_zero64(b) { return nan64(); }
    if cmplt_u64(magnitude64(a), magnitude64(b)) { return a; }
    let divisor = digits64(b);
    var rest = digits64(a);
    for (var left = scale64(a) - scale64(b); left >= 0; left -= 18) {
        rest = divided_further(vec4u(0u, 0u, rest), u32(min(left, 18)), divisor).zw;
    }
    return nearest64(select(rest, add_u64(rest, divisor), is_negative(rest)), scale64(b), has_sign64(a));
}

fn wraps64(remainder: Double, b: Double) -> bool { return !is_zero64(remainder) & (has_sign64(remainder) != has_sign64(b)); }

fn floormod_f64(a: Double, b: Double) -> Double {
    let remainder = cmod_f64(a, b);
    return select(copy_sign64(remainder, b), add_f64(remainder, b), wraps64(remainder, b));
}

fn floordiv_f64(a: Double, b: Double) -> Double {
    let remainder = select(cmod_f64(a, b), Double(), is_zero64(b));
    let truncated = round_f64(fdiv_f64(sub_f64(a, remainder), b));
    let quotient = sub_f64(truncated, select(Double(), double(1.0), wraps64(remainder, b)));
    return select(quotient, flipped_if(Double(), has_sign64(a) != has_sign64(b)), is_zero64(quotient));
}

fn cdiv_f64(a: Double, b: Double) -> Double { return trunc_f64(fdiv_f64(a, b)); }
