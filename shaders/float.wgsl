// float32 arithmetic with NumPy's edge values. WGSL promises nothing about NaN or infinity, so these test bits.

// A constant expression may not be infinite or NaN, and a call is not one.
fn from_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

fn nan() -> f32 { return from_bits(0x7fc00000u); }

fn infinity() -> f32 { return from_bits(0x7f800000u); }

fn magnitude(x: f32) -> u32 { return bitcast<u32>(x) & 0x7fffffffu; }

fn is_nan(x: f32) -> bool { return magnitude(x) > 0x7f800000u; }

fn is_finite(x: f32) -> bool { return magnitude(x) < 0x7f800000u; }

fn has_sign(x: f32) -> bool { return bitcast<i32>(x) < 0; }

fn copy_sign(x: f32, source: f32) -> f32 { return from_bits(magnitude(x) | (bitcast<u32>(source) & 0x80000000u)); }

// Hides where a value came from, or compilers would turn `a - a` into 0 and `(a + b) - a` into `b`. The first
// parameter word is always zero. With an exclusive or, hiding a value twice would show it again.
fn opaque(x: f32) -> f32 { return from_bits(bitcast<u32>(x) | params[0].x); }

fn neg_f32(x: f32) -> f32 { return from_bits(bitcast<u32>(x) ^ 0x80000000u); }

fn abs_f32(x: f32) -> f32 { return from_bits(magnitude(x)); }

fn relu_f32(x: f32) -> f32 { return from_bits(select(bitcast<u32>(x), 0u, has_sign(x) & !is_nan(x))); }

fn add_f32(a: f32, b: f32) -> f32 { return opaque(a) + b; }

fn sub_f32(a: f32, b: f32) -> f32 { return opaque(a) - b; }

// The product is hidden too, or it would be fused into a sum, and `a * a - a * a` would not be 0.
fn mul_f32(a: f32, b: f32) -> f32 { return opaque(opaque(a) * b); }

fn is_normal(x: f32) -> bool { return magnitude(x) - 0x800000u < 0x7f000000u; }

fn normal_digits(x: f32) -> u32 { return (bitcast<u32>(x) & 0x7fffffu) | 0x800000u; }

// Hardware multiplies by a rough reciprocal, so that `n / n` may be less than 1. The exact remainder of that guess, in
// integers, tells which float is nearest. No quotient in the normal range is a tie.
fn fdiv_f32(a: f32, b: f32) -> f32 {
    let divisor = normal_digits(b);
    let is_less = u32(normal_digits(a) < divisor);
    let dividend = normal_digits(a) << is_less;
    let inverse = 1.0 / f32(divisor);
    let guess = u32(f32(dividend) * (inverse * 8388608.0));
    let rest = i32((dividend << 23u) - guess * divisor);
    let missed = i32(floor(f32(rest) * inverse));
    let digits = guess + u32(missed) + u32(rest - missed * i32(divisor) > i32(divisor >> 1u));
    let scale = i32(magnitude(a) >> 23u) - i32(magnitude(b) >> 23u) + 126 - i32(is_less);
    let size = min((u32(min(scale, 254)) << 23u) + digits, 0x7f800000u);
    let exact = from_bits(size | ((bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u));
    // The reciprocal of a huge number may be flushed to 0, which infinity must not meet.
    let edge = opaque(a) / select(b, copy_sign(1.0, b), !is_finite(a) & is_finite(b));
    return select(edge, exact, is_normal(a) & is_normal(b) & (scale >= 0));
}

fn ordered(a: f32, b: f32) -> bool { return max(magnitude(a), magnitude(b)) <= 0x7f800000u; }

fn cmplt_f32(a: f32, b: f32) -> bool { return ordered(a, b) & (a < b); }

fn cmple_f32(a: f32, b: f32) -> bool { return ordered(a, b) & (a <= b); }

fn cmpeq_f32(a: f32, b: f32) -> bool {
    return ((bitcast<u32>(a) == bitcast<u32>(b)) & !is_nan(a)) | ((magnitude(a) | magnitude(b)) == 0u);
}

fn cmpne_f32(a: f32, b: f32) -> bool { return !cmpeq_f32(a, b); }

fn max_f32(a: f32, b: f32) -> f32 { return select(b, a, cmplt_f32(b, a) | is_nan(a)); }

fn min_f32(a: f32, b: f32) -> f32 { return select(b, a, cmplt_f32(a, b) | is_nan(a)); }

// From 2^23 up, every float is whole.
fn whole(x: f32, rounded: f32) -> f32 { return select(x, copy_sign(rounded, x), magnitude(x) < 0x4b000000u); }

fn floor_f32(x: f32) -> f32 { return whole(x, floor(x)); }

fn ceil_f32(x: f32) -> f32 { return whole(x, ceil(x)); }

fn trunc_f32(x: f32) -> f32 { return whole(x, trunc(x)); }

fn round_f32(x: f32) -> f32 { return whole(x, round(x)); }

// Corrected as a quotient is.
fn sqrt_f32(x: f32) -> f32 {
    let biased = magnitude(x) >> 23u;
    let square = normal_digits(x) << (~biased & 1u);
    let guess = u32(sqrt(f32(square) * 8388608.0));
    let root = guess + u32(i32(floor(f32(i32((square << 23u) - guess * guess)) * (0.5 / f32(guess)))));
    let exact = from_bits((((biased + 125u) / 2u) << 23u) + root + u32(i32((square << 23u) - root * root) > i32(root)));
    let positive = select(select(x, sqrt(x), biased == 0u), exact, is_normal(x));
    return select(select(positive, nan(), has_sign(x)), x, magnitude(x) == 0u);
}

// A finite magnitude as `significand * 2^(exponent - 150)`.
fn significand(bits: u32) -> u32 { return (bits & 0x7fffffu) | select(0u, 0x800000u, bits >= 0x800000u); }

fn exponent(bits: u32) -> u32 { return max(bits >> 23u, 1u); }

// The exact remainder, by long division eight bits at a time.
fn cmod_f32(a: f32, b: f32) -> f32 {
    if !is_finite(a) || is_nan(b) || magnitude(b) == 0u { return nan(); }
    if magnitude(a) < magnitude(b) { return a; }
    let divisor = significand(magnitude(b));
    let scale = exponent(magnitude(b));
    var rest = significand(magnitude(a)) % divisor;
    for (var left = exponent(magnitude(a)) - scale; left > 0u; left -= min(left, 8u)) {
        rest = (rest << min(left, 8u)) % divisor;
    }
    let shift = min(countLeadingZeros(rest) - 8u, scale - 1u);
    return copy_sign(from_bits(select(((scale - 1u - shift) << 23u) + (rest << shift), 0u, rest == 0u)), a);
}

fn wraps(remainder: f32, b: f32) -> bool { return (magnitude(remainder) != 0u) & (has_sign(remainder) != has_sign(b)); }

fn floormod_f32(a: f32, b: f32) -> f32 {
    let remainder = cmod_f32(a, b);
    return select(copy_sign(remainder, b), remainder + b, wraps(remainder, b));
}

fn floordiv_f32(a: f32, b: f32) -> f32 {
    if magnitude(b) == 0u { return a / b; }
    let remainder = cmod_f32(a, b);
    let quotient = round_f32(fdiv_f32(a - remainder, b)) - select(0.0, 1.0, wraps(remainder, b));
    return select(quotient, from_bits((bitcast<u32>(a) ^ bitcast<u32>(b)) & 0x80000000u), magnitude(quotient) == 0u);
}

fn cdiv_f32(a: f32, b: f32) -> f32 { return trunc_f32(fdiv_f32(a, b)); }

// Unsigned keys that order as the floats do, with the zeros equal and NaN last.
fn sort_key_f32(x: f32) -> vec2u {
    let key = select(0x80000000u + magnitude(x), 0x80000000u - magnitude(x), has_sign(x));
    return vec2u(select(key, 0xffffffffu, is_nan(x)), 0u);
}
