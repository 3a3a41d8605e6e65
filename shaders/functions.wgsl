// Transcendental functions of float32. WGSL's own may be off by thousands of ULP, and need not handle edge values.

fn power_of_two(n: i32) -> f32 { return from_bits(u32(n + 127) << 23u); }

// Taylor's series of `e^r - 1`, for `|r| <= ln 2 / 2`.
fn small_expm1(r: f32) -> f32 {
    let tail = ((((r / 5040.0 + 1.0 / 720.0) * r + 1.0 / 120.0) * r + 1.0 / 24.0) * r + 1.0 / 6.0) * r + 0.5;
    return opaque(r * r * tail) + r;
}

// `x - n ln 2`. The first part of ln 2 is short enough for its product to be exact.
fn less_ln2(x: f32, n: f32) -> f32 { return opaque(x - n * 0.693359375) + n * 2.12194440e-4; }

// `(1 + fraction) * 2^n`, in two steps so that the result can be subnormal or infinite.
fn scaled(fraction: f32, n: i32) -> f32 {
    return opaque(opaque(1.0 + fraction) * power_of_two(n >> 1u)) * power_of_two(n - (n >> 1u));
}

fn exp_f32(x: f32) -> f32 {
    let bounded = clamp(x, -104.0, 89.0);
    let n = round(bounded * 1.44269504);
    return select(scaled(small_expm1(less_ln2(bounded, n)), i32(n)), x, is_nan(x));
}

fn exp2_f32(x: f32) -> f32 {
    let bounded = clamp(x, -151.0, 129.0);
    let n = round(bounded);
    return select(scaled(small_expm1(opaque(bounded - n) * 0.693147181), i32(n)), x, is_nan(x));
}

fn expm1_f32(x: f32) -> f32 {
    if magnitude(x) > 0x41a00000u { return exp_f32(x) - 1.0; }
    let n = round(x * 1.44269504);
    let scale = power_of_two(i32(n));
    return copy_sign(small_expm1(less_ln2(x, n)) * scale + opaque(scale - 1.0), x);
}

// For `0 <= a <= b`, where `b` is neither tiny nor huge. One Newton step costs less than `fdiv_f32`, and suffices for a
// half or a whole to be exact.
fn proper_fraction(a: f32, b: f32) -> f32 {
    let guess = opaque(a / b);
    return min(guess + opaque(a - guess * b) / b, 1.0);
}

fn tanh_f32(x: f32) -> f32 {
    let grown = expm1_f32(2.0 * from_bits(min(magnitude(x), 0x41200000u)));
    return select(copy_sign(select(proper_fraction(grown, grown + 2.0), 1.0, grown > 1e8), x), x, is_nan(x));
}

fn sigmoid_f32(x: f32) -> f32 {
    let decay = exp_f32(neg_f32(abs_f32(x)));
    return select(proper_fraction(select(1.0, decay, has_sign(x)), opaque(1.0 + decay)), x, is_nan(x));
}

// `n` and `ln m`, where a positive, finite `x` is `m * 2^n` and `m` is within a factor √2 of 1.
fn split_log(x: f32) -> vec2f {
    let lift = countLeadingZeros(significand(magnitude(x))) - 8u;
    let mantissa = (significand(magnitude(x)) << lift) & 0x7fffffu;
    let is_high = mantissa > 0x3504f3u;
    let f = opaque(from_bits(mantissa | select(0x3f800000u, 0x3f000000u, is_high)) - 1.0);
    let s = f / (2.0 + f);
    let z = s * s;
    let tail = z * (((z * (2.0 / 9.0) + 2.0 / 7.0) * z + 2.0 / 5.0) * z + 2.0 / 3.0);
    let n = i32(exponent(magnitude(x))) - 127 - i32(lift) + i32(is_high);
    return vec2f(f32(n), opaque(s * (tail - f)) + f);
}

fn log_or_edge(x: f32, value: f32) -> f32 {
    if magnitude(x) == 0u { return neg_f32(infinity()); }
    return select(select(x, value, is_finite(x)), nan(), has_sign(x));
}

fn log_f32(x: f32) -> f32 {
    let parts = split_log(x);
    return log_or_edge(x, parts.x * 0.693359375 + opaque(parts.y - parts.x * 2.12194440e-4));
}

fn log2_f32(x: f32) -> f32 {
    let parts = split_log(x);
    return log_or_edge(x, parts.x + parts.y * 1.44269504);
}

// Corrected by what rounding `1 + x` lost.
fn log1p_f32(x: f32) -> f32 {
    let sum = opaque(1.0 + x);
    let correction = select(0.0, opaque(x - opaque(sum - 1.0)) / sum, cmplt_f32(0.0, sum) & cmplt_f32(sum, 1e7));
    return copy_sign(log_f32(sum) + correction, x);
}

// `a^b` for a positive, finite `a`. The exponent's leading bits times `n` are exact, which keeps large results accurate.
fn positive_pow(a: f32, b: f32) -> f32 {
    let parts = split_log(a);
    let estimate = b * (parts.x + parts.y * 1.44269504);
    if magnitude(estimate) > 0x43200000u { return exp2_f32(estimate); }
    let leading = from_bits(bitcast<u32>(b) & 0xfffff000u);
    let n = round(estimate);
    let rest = opaque(leading * parts.x - n) + opaque(b - leading) * parts.x;
    return scaled(small_expm1(opaque(rest * 0.693147181) + b * parts.y), i32(n));
}

fn pow_f32(a: f32, b: f32) -> f32 {
    if magnitude(b) == 0u || bitcast<u32>(a) == 0x3f800000u { return 1.0; }
    if !ordered(a, b) { return nan(); }
    let size = abs_f32(a);
    let is_whole = bitcast<u32>(trunc_f32(b)) == bitcast<u32>(b);
    let is_odd = is_whole & (magnitude(b) < 0x4b800000u) & ((u32(abs_f32(b)) & 1u) == 1u);
    var result = 1.0;
    if magnitude(a) == 0x3f800000u && is_whole {
    } else if magnitude(a) == 0u || !is_finite(a) || !is_finite(b) {
        result = select(0.0, infinity(), (magnitude(a) > 0x3f800000u) != has_sign(b));
    } else if is_whole && !has_sign(b) && b < 16.0 {
        // Products keep small whole powers exact.
        let bits = vec4u(u32(b)) & vec4u(1u, 2u, 4u, 8u);
        let square = size * size;
        let fourth = square * square;
        let factors = select(vec4f(1.0), vec4f(size, square, fourth, fourth * fourth), bits != vec4u(0u));
        result = factors.x * factors.y * factors.z * factors.w;
    } else {
        result = select(positive_pow(size, b), nan(), has_sign(a) & !is_whole);
    }
    return select(result, neg_f32(result), has_sign(a) & is_odd);
}

// 32 bits of 2/π, starting this many bits after the point. The 32 bits before the point are zeros.
fn two_over_pi(start: i32) -> u32 {
    var words = array(0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    let word = u32(start + 32) >> 5u;
    let shift = u32(start + 32) & 31u;
    return (words[word] << shift) | ((words[word + 1u] >> 1u) >> (31u - shift));
}

// The sine of `|x|` plus this many quarter turns. `|x| * 2/π` is found modulo 4 in fixed point, from just the bits of
// 2/π that matter (Payne and Hanek), so it is as accurate for 1e30 as for 3.
fn turned_sine(x: f32, quarters: u32) -> f32 {
    if !is_finite(x) { return nan(); }
    var r = abs_f32(x);
    var quadrant = quarters;
    if r > 0.785398 {
        let digits = significand(magnitude(x));
        let start = i32(exponent(magnitude(x))) - 152;
        let low = vec2u(wide_product(digits, two_over_pi(start + 64)).y, digits * two_over_pi(start));
        let turns = add_u64(wide_product(digits, two_over_pi(start + 32)), low);
        quadrant += (turns.y + 0x20000000u) >> 30u;
        r = i64_to_f32(raised(turns, 2u)) * 8.51530395e-20;
    }
    let z = r * r;
    let sine = r + r * z * (((z / 362880.0 - 1.0 / 5040.0) * z + 1.0 / 120.0) * z - 1.0 / 6.0);
    let cosine = 1.0 + z * ((((1.0 / 40320.0 - z / 3628800.0) * z - 1.0 / 720.0) * z + 1.0 / 24.0) * z - 0.5);
    let value = select(sine, cosine, (quadrant & 1u) == 1u);
    return select(value, neg_f32(value), (quadrant & 2u) == 2u);
}

fn sin_f32(x: f32) -> f32 { return from_bits(bitcast<u32>(turned_sine(x, 0u)) ^ (bitcast<u32>(x) & 0x80000000u)); }

fn cos_f32(x: f32) -> f32 { return turned_sine(x, 1u); }

// The polynomials here and in `erf_f32` are least-squares fits at Chebyshev points.
fn atan_f32(x: f32) -> f32 {
    let is_steep = magnitude(x) > 0x3f800000u;
    let t = select(abs_f32(x), select(0.0, 1.0 / abs_f32(x), is_finite(x)), is_steep);
    let z = t * t;
    let high = ((0.002996038 * z - 0.016682176) * z + 0.043748) * z - 0.07600253;
    let angle = t + t * z * ((((high * z + 0.106901) * z - 0.14217696) * z + 0.19994678) * z - 0.33333197);
    return select(copy_sign(select(angle, 1.57079633 - angle, is_steep), x), x, is_nan(x));
}

fn erf_f32(x: f32) -> f32 {
    if is_nan(x) { return x; }
    if magnitude(x) < 0x3f800000u {
        let z = x * x;
        let high = (7.8824974e-05 * z - 0.0008018855) * z + 0.005189312;
        return x + x * ((((high * z - 0.026854329) * z + 0.11283597) * z - 0.37612626) * z + 0.12837917);
    }
    let t = from_bits(min(magnitude(x), 0x40800000u)) - 1.0;
    let high = (0.00015327828 * t - 0.0017085726) * t + 0.009741133;
    return copy_sign(1.0 - exp_f32((((high * t - 0.041419223) * t - 0.8431367) * t - 2.6389654) * t - 1.8496056), x);
}
