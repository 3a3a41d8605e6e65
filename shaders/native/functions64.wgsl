// Transcendental functions of float64, of which WGSL has none. The methods are those of `functions.wgsl`.

// Four more terms of a polynomial, from the highest power down.
fn horner(sum: Double, z: Double, terms: vec4<f64>) -> Double {
    return (((sum * z + terms.x) * z + terms.y) * z + terms.z) * z + terms.w;
}

fn power_of_two64(n: i32) -> Double { return from_high_word(u32(n + 1023) << 20u); }

fn small_expm1_64(r: Double) -> Double {
    var tail = horner(0.0, r, 1.0 / vec4(6227020800.0, 479001600.0, 39916800.0, 3628800.0));
    tail = horner(tail, r, 1.0 / vec4(362880.0, 40320.0, 5040.0, 720.0));
    tail = horner(tail, r, 1.0 / vec4(120.0, 24.0, 6.0, 2.0));
    return opaque64(r * r * tail) + r;
}

fn less_ln2_64(x: Double, n: Double) -> Double {
    return opaque64(x - n * 0.6931471803691238) - n * 1.9082149292705877e-10;
}

fn scaled64(fraction: Double, n: i32) -> Double {
    return opaque64(opaque64(1.0 + fraction) * power_of_two64(n >> 1u)) * power_of_two64(n - (n >> 1u));
}

fn exp_f64(x: Double) -> Double {
    let bounded = clamp(x, f64(-746.0), f64(710.0));
    let n = round(bounded * 1.4426950408889634);
    return select(scaled64(small_expm1_64(less_ln2_64(bounded, n)), i32(n)), x, is_nan64(x));
}

fn exp2_f64(x: Double) -> Double {
    let bounded = clamp(x, f64(-1076.0), f64(1025.0));
    let n = round(bounded);
    return select(scaled64(small_expm1_64(opaque64(bounded - n) * 0.6931471805599453), i32(n)), x, is_nan64(x));
}

fn expm1_f64(x: Double) -> Double {
    if size64(x) > 0x40440000u { return exp_f64(x) - 1.0; }
    let n = round(x * 1.4426950408889634);
    let scale = power_of_two64(i32(n));
    return copy_sign64(small_expm1_64(less_ln2_64(x, n)) * scale + opaque64(scale - 1.0), x);
}

fn tanh_f64(x: Double) -> Double {
    let grown = expm1_f64(2.0 * select(abs_f64(x), f64(20.0), size64(x) >= 0x40340000u));
    return select(copy_sign64(grown / (grown + 2.0), x), x, is_nan64(x));
}

fn sigmoid_f64(x: Double) -> Double {
    let decay = exp_f64(neg_f64(abs_f64(x)));
    return select(f64(1.0), decay, has_sign64(x)) / (1.0 + decay);
}

fn split_log64(x: Double) -> vec2<f64> {
    let lift = leading_zeros(significand64(x)) - 11u;
    let mantissa = shl_u64(significand64(x), vec2u(lift, 0u)) & vec2u(0xffffffffu, 0xfffffu);
    let is_high = mantissa.y > 0x6a09eu;
    let f = opaque64(to_double(mantissa | vec2u(0u, select(0x3ff00000u, 0x3fe00000u, is_high))) - 1.0);
    let s = f / (2.0 + f);
    let z = s * s;
    let high = horner(z * (2.0 / 21.0) + 2.0 / 19.0, z, 2.0 / vec4(17.0, 15.0, 13.0, 11.0));
    let tail = z * horner(high, z, 2.0 / vec4(9.0, 7.0, 5.0, 3.0));
    let n = i32(exponent64(x)) - 1023 - i32(lift) + i32(is_high);
    return vec2(f64(n), opaque64(s * (tail - f)) + f);
}

fn log_or_edge64(x: Double, value: Double) -> Double {
    if is_zero64(x) { return neg_f64(infinity64()); }
    return select(select(x, value, is_finite64(x)), nan64(), has_sign64(x));
}

fn log_f64(x: Double) -> Double {
    let parts = split_log64(x);
    return log_or_edge64(x, parts.x * 0.6931471803691238 + opaque64(parts.y + parts.x * 1.9082149292705877e-10));
}

fn log2_f64(x: Double) -> Double {
    let parts = split_log64(x);
    return log_or_edge64(x, parts.x + parts.y * 1.4426950408889634);
}

fn log1p_f64(x: Double) -> Double {
    let sum = opaque64(1.0 + x);
    let lost = opaque64(x - opaque64(sum - 1.0)) / sum;
    return copy_sign64(log_f64(sum) + select(f64(0.0), lost, cmplt_f64(0.0, sum) & cmplt_f64(sum, 1e15)), x);
}

fn positive_pow64(a: Double, b: Double) -> Double {
    let parts = split_log64(a);
    let estimate = b * (parts.x + parts.y * 1.4426950408889634);
    if size64(estimate) > 0x40910000u { return exp2_f64(estimate); }
    let leading = from_high_word(words_of(b).y);
    let n = round(estimate);
    let rest = opaque64(leading * parts.x - n) + opaque64(b - leading) * parts.x;
    return scaled64(small_expm1_64(opaque64(rest * 0.6931471805599453) + b * parts.y), i32(n));
}

fn pow_f64(a: Double, b: Double) -> Double {
    if is_zero64(b) || cmpeq_f64(a, 1.0) { return 1.0; }
    if !ordered64(a, b) { return nan64(); }
    let size = abs_f64(a);
    let is_whole = cmpeq_f64(trunc_f64(b), b);
    let count = f64_to_u64(abs_f64(b)).x;
    let is_odd = is_whole & (size64(b) < 0x43400000u) & ((count & 1u) == 1u);
    var result = f64(1.0);
    if cmpeq_f64(size, 1.0) && is_whole {
    } else if is_zero64(a) || !is_finite64(a) || !is_finite64(b) {
        result = select(f64(0.0), infinity64(), cmplt_f64(1.0, size) != has_sign64(b));
    } else if is_whole && !has_sign64(b) && b < 16.0 {
        let square = size * size;
        let fourth = square * square;
        let is_used = (vec4u(count) & vec4u(1u, 2u, 4u, 8u)) != vec4u(0u);
        let factors = select(vec4<f64>(1.0), vec4(size, square, fourth, fourth * fourth), is_used);
        result = factors.x * factors.y * factors.z * factors.w;
    } else {
        result = select(positive_pow64(size, b), nan64(), has_sign64(a) & !is_whole);
    }
    return flipped_if(result, has_sign64(a) & is_odd);
}

// 64 bits of 2/π, starting this many bits after the point. The 64 bits before the point are zeros.
fn two_over_pi64(start: i32) -> vec2u {
    var words = array(
        0u, 0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u,
        0xfe5163abu, 0xdebbc561u, 0xb7246e3au, 0x424dd2e0u, 0x06492eeau, 0x09d1921cu, 0xfe1deb1cu, 0xb129a73eu,
        0xe88235f5u, 0x2ebb4484u, 0xe99c7026u, 0xb45f7e41u, 0x3991d639u, 0x835339f4u, 0x9c845f8bu, 0xbdf9283bu,
        0x1ff897ffu, 0xde05980fu, 0xef2f118bu, 0x5a0a6d1fu, 0x6d367ecfu, 0x27cb09b7u, 0x4f463f66u, 0x9e5fea2du,
        0x7527bac7u, 0xebe5f17bu, 0x3d0739f7u, 0x8a5292eau, 0x6bfb5fb1u, 0x1f8d5d08u, 0x56033046u, 0xfc7b6babu,
    );
    let word = u32(start + 64) >> 5u;
    let shift = u32(start + 64) & 31u;
    let later = vec2u(words[word + 2u], words[word + 1u]);
    return (vec2u(later.y, words[word]) << vec2u(shift)) | ((later >> vec2u(1u)) >> vec2u(31u - shift));
}

// The high half of a product of 128 bits.
fn high_product(a: vec2u, b: vec2u) -> u64 {
    let first = u64(a.y) * u64(b.x) + ((u64(a.x) * u64(b.x)) >> 32u);
    let second = u64(a.x) * u64(b.y) + u64(u32(first));
    return u64(a.y) * u64(b.y) + (first >> 32u) + (second >> 32u);
}

fn turned_sine64(x: Double, quarters: u32) -> Double {
    if !is_finite64(x) { return nan64(); }
    var r = abs_f64(x);
    var quadrant = quarters;
    if r > 0.785398 {
        let digits = significand64(x);
        let start = i32(exponent64(x)) - 1077;
        let middle = two_over_pi64(start + 64);
        let carried = high_product(digits, two_over_pi64(start + 128));
        let low = joined(mul_u64(digits, middle)) + carried;
        let turns = joined(mul_u64(digits, two_over_pi64(start))) + high_product(digits, middle) + u64(u32(low < carried));
        quadrant += (parted(turns).y + 0x20000000u) >> 30u;
        let fraction = i64_to_f64(parted((turns << 2u) | (low >> 62u)));
        r = (fraction + u64_to_f64(parted(low << 2u)) * 5.421010862427522e-20) * 8.515303950216386e-20;
    }
    let z = r * r;
    let sine_high = horner(0.0, z, 1.0 / vec4(355687428096000.0, -1307674368000.0, 6227020800.0, -39916800.0));
    let sine = r + r * z * horner(sine_high, z, 1.0 / vec4(362880.0, -5040.0, 120.0, -6.0));
    let cosine_high = horner(0.0, z, 1.0 / vec4(20922789888000.0, -87178291200.0, 479001600.0, -3628800.0));
    let cosine = 1.0 + z * horner(cosine_high, z, 1.0 / vec4(40320.0, -720.0, 24.0, -2.0));
    return flipped_if(select(sine, cosine, (quadrant & 1u) == 1u), (quadrant & 2u) == 2u);
}

fn sin_f64(x: Double) -> Double { return flipped_if(turned_sine64(x, 0u), has_sign64(x)); }

fn cos_f64(x: Double) -> Double { return turned_sine64(x, 1u); }

// The polynomials here and in `erf_f64` interpolate at Chebyshev points. The angle is measured from the nearest
// multiple of π/4.
fn atan_f64(x: Double) -> Double {
    let size = abs_f64(x);
    let eighths = u32(size > 0.41421356) + u32(size > 2.41421356);
    let steep = select(f64(0.0), -1.0 / size, is_finite64(x));
    let t = select(select(size, (size - 1.0) / (size + 1.0), eighths == 1u), steep, eighths == 2u);
    let z = t * t;
    var tail = horner(0.0, z, vec4(0.01628357235648259, -0.0345685906686069, 0.045515165635903104, -0.052304374642516874));
    tail = horner(tail, z, vec4(0.05878926715756726, -0.066664246872465, 0.07692296363979952, -0.09090908753118594));
    tail = horner(tail, z, vec4(0.11111111105147764, -0.14285714285659748, 0.19999999999999804, -0.3333333333333333));
    return select(copy_sign64(f64(eighths) * 0.7853981633974483 + opaque64(t + t * z * tail), x), x, is_nan64(x));
}

fn erf_f64(x: Double) -> Double {
    if is_nan64(x) { return x; }
    if size64(x) < 0x3ff00000u {
        let z = x * x;
        var sum = horner(0.0, z, vec4(-7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06));
        sum = horner(sum, z, vec4(-1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225));
        return x + x * horner(sum, z, vec4(-0.02686617064323777, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256));
    }
    let size = select(abs_f64(x), f64(6.0), size64(x) >= 0x40180000u);
    let u = (size - 3.0) / (size + 3.0);
    var sum = horner(0.0, u, vec4(3.381355142042904e-09, 1.2755818949624478e-06, 2.0135111426447427e-06, -8.00978093907608e-06));
    sum = horner(sum, u, vec4(-1.2845780030775907e-05, 6.406279226046039e-05, 4.525434558991009e-05, -0.0005970624964924544));
    sum = horner(sum, u, vec4(0.0007077464666941425, 0.004269136356961225, -0.024392499318915004, 0.07166583719747308));
    sum = horner(sum, u, vec4(-0.15011593650077898, 0.24560380171233487, -0.3262335600430372, 0.17900115118138996));
    return copy_sign64(1.0 - exp_f64(-size * size) * sum, x);
}
