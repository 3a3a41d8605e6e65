// Transcendental functions of float64, of which WGSL has none. The methods are those of `functions.wgsl`.
//
// WGSL has no such literals either. The library writes out `double` of a number, and `polynomial` of a value and its
// coefficients, from the highest power down.

fn mul_add64(a: Double, b: Double, c: Double) -> Double { return add_f64(mul_f64(a, b), c); }

fn power_of_two64(n: i32) -> Double { return from_high_word(u32(n + 1023) << 20u); }

// Adding 1.5 * 2^52 rounds a small number, and leaves the result in the low word.
fn nearest_int(x: Double) -> i32 { return i32(words_of(add_f64(x, double(6755399441055744.0))).x); }

fn clamped64(x: Double, limit: Double) -> Double { return select(x, copy_sign64(limit, x), size64(x) >= size64(limit)); }

fn small_expm1_64(r: Double) -> Double {
    let tail = polynomial(
        r, 1 / 6227020800, 1 / 479001600, 1 / 39916800, 1 / 3628800, 1 / 362880, 1 / 40320, 1 / 5040, 1 / 720, 1 / 120,
        1 / 24, 1 / 6, 1 / 2
    );
    return mul_add64(mul_f64(r, r), tail, r);
}

fn plus_ln2s(x: Double, n: i32) -> Double {
    let count = i32_to_f64(n);
    return mul_add64(count, double(1.9082149292705877e-10), mul_add64(count, double(0.6931471803691238), x));
}

fn scaled64(fraction: Double, n: i32) -> Double {
    let unscaled = add_f64(double(1.0), fraction);
    return nearest64(significand64(unscaled), i32(exponent64(unscaled)) - 1075 + n, false);
}

fn exp_f64(x: Double) -> Double {
    let bounded = clamped64(x, double(768.0));
    let n = nearest_int(mul_f64(bounded, double(1.4426950408889634)));
    return select(scaled64(small_expm1_64(plus_ln2s(bounded, -n)), n), x, is_nan64(x));
}

fn exp2_f64(x: Double) -> Double {
    let bounded = clamped64(x, double(1088.0));
    let n = nearest_int(bounded);
    let r = mul_f64(sub_f64(bounded, i32_to_f64(n)), double(0.6931471805599453));
    return select(scaled64(small_expm1_64(r), n), x, is_nan64(x));
}

fn expm1_f64(x: Double) -> Double {
    let bounded = clamped64(x, double(768.0));
    let n = nearest_int(mul_f64(bounded, double(1.4426950408889634)));
    let fraction = small_expm1_64(plus_ln2s(bounded, -n));
    let scale = power_of_two64(max(n, -60));
    let size = select(mul_add64(fraction, scale, sub_f64(scale, double(1.0))), scaled64(fraction, n), n > 60);
    return select(copy_sign64(size, x), x, is_nan64(x));
}

fn tanh_f64(x: Double) -> Double {
    let grown = expm1_f64(mul_f64(double(2.0), clamped64(abs_f64(x), double(20.0))));
    return select(copy_sign64(fdiv_f64(grown, add_f64(grown, double(2.0))), x), x, is_nan64(x));
}

fn sigmoid_f64(x: Double) -> Double {
    let decay = exp_f64(neg_f64(abs_f64(x)));
    return fdiv_f64(select(double(1.0), decay, has_sign64(x)), add_f64(double(1.0), decay));
}

// A positive, finite `x` is `m * 2^n`, with `m` within a factor √2 of 1. These give `n` and `ln m`.
fn nearest_power64(x: Double) -> i32 { return scale64(x) + 52 + i32(digits64(x).y > 0x16a09eu); }

fn small_log64(x: Double) -> Double {
    let m = to_double(digits64(x) + vec2u(0u, u32(1074 + scale64(x) - nearest_power64(x)) << 20u));
    let f = sub_f64(m, double(1.0));
    let s = fdiv_f64(f, add_f64(double(2.0), f));
    let z = mul_f64(s, s);
    let tail = polynomial(z, 2 / 21, 2 / 19, 2 / 17, 2 / 15, 2 / 13, 2 / 11, 2 / 9, 2 / 7, 2 / 5, 2 / 3);
    return mul_add64(s, mul_add64(z, tail, neg_f64(f)), f);
}

fn log_or_edge64(x: Double, value: Double) -> Double {
    return select(select(select(x, value, is_finite64(x)), nan64(), has_sign64(x)), neg_f64(infinity64()), is_zero64(x));
}

fn log_f64(x: Double) -> Double {
    let n = i32_to_f64(nearest_power64(x));
    let low = mul_add64(n, double(1.9082149292705877e-10), small_log64(x));
    return log_or_edge64(x, mul_add64(n, double(0.6931471803691238), low));
}

fn log2_f64(x: Double) -> Double {
    return log_or_edge64(x, mul_add64(small_log64(x), double(1.4426950408889634), i32_to_f64(nearest_power64(x))));
}

fn log1p_f64(x: Double) -> Double {
    let sum = add_f64(double(1.0), x);
    let lost = fdiv_f64(sub_f64(x, sub_f64(sum, double(1.0))), sum);
    let matters = cmplt_f64(Double(), sum) & cmplt_f64(sum, double(1e15));
    return copy_sign64(add_f64(log_f64(sum), select(Double(), lost, matters)), x);
}

fn positive_pow64(a: Double, b: Double) -> Double {
    let power = i32_to_f64(nearest_power64(a));
    let log = small_log64(a);
    let estimate = mul_f64(b, mul_add64(log, double(1.4426950408889634), power));
    if size64(estimate) > 0x40910000u { return select(infinity64(), Double(), has_sign64(estimate)); }
    let leading = from_high_word(words_of(b).y);
    let n = nearest_int(estimate);
    let rest = mul_add64(sub_f64(b, leading), power, mul_add64(leading, power, i32_to_f64(-n)));
    return scaled64(small_expm1_64(mul_add64(rest, double(0.6931471805599453), mul_f64(b, log))), n);
}

fn pow_f64(a: Double, b: Double) -> Double {
    if is_zero64(b) || cmpeq_f64(a, double(1.0)) { return double(1.0); }
    if !ordered64(a, b) { return nan64(); }
    let size = abs_f64(a);
    let is_whole = cmpeq_f64(trunc_f64(b), b);
    let count = f64_to_u64(abs_f64(b)).x;
    let is_odd = is_whole & (size64(b) < 0x43400000u) & ((count & 1u) == 1u);
    var result = double(1.0);
    if cmpeq_f64(size, double(1.0)) && is_whole {
    } else if is_zero64(a) || !is_finite64(a) || !is_finite64(b) {
        result = select(Double(), infinity64(), cmplt_f64(double(1.0), size) != has_sign64(b));
    } else if is_whole && !has_sign64(b) && size64(b) < 0x40300000u {
        var factor = size;
        for (var bits = count; bits != 0u; bits >>= 1u) {
            result = select(result, mul_f64(result, factor), (bits & 1u) == 1u);
            factor = mul_f64(factor, factor);
        }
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

fn turned_sine64(x: Double, quarters: u32) -> Double {
    if !is_finite64(x) { return nan64(); }
    var r = abs_f64(x);
    var quadrant = quarters;
    if cmplt_f64(double(0.785398), r) {
        let digits = significand64(x);
        let start = i32(exponent64(x)) - 1077;
        let middle = full_product(digits, two_over_pi64(start + 64));
        let low = add_u64(middle.xy, full_product(digits, two_over_pi64(start + 128)).zw);
        let carried = add_u64(middle.zw, vec2u(u32(cmplt_u64(low, middle.xy)), 0u));
        let turns = add_u64(mul_u64(digits, two_over_pi64(start)), carried);
        quadrant += (turns.y + 0x20000000u) >> 30u;
        let fraction = i64_to_f64(raised(turns, 2u) | lowered(low, 62u));
        r = mul_f64(add_f64(fraction, nearest64(raised(low, 2u), -64, false)), double(8.515303950216386e-20));
    }
    let z = mul_f64(r, r);
    let sine = polynomial(
        z, 1 / 355687428096000, -1 / 1307674368000, 1 / 6227020800, -1 / 39916800, 1 / 362880, -1 / 5040, 1 / 120, -1 / 6
    );
    let cosine = polynomial(
        z, 1 / 20922789888000, -1 / 87178291200, 1 / 479001600, -1 / 3628800, 1 / 40320, -1 / 720, 1 / 24, -1 / 2
    );
    let is_cosine = (quadrant & 1u) == 1u;
    let first = select(r, double(1.0), is_cosine);
    return flipped_if(mul_add64(mul_f64(first, z), select(sine, cosine, is_cosine), first), (quadrant & 2u) == 2u);
}

fn sin_f64(x: Double) -> Double { return flipped_if(turned_sine64(x, 0u), has_sign64(x)); }

fn cos_f64(x: Double) -> Double { return turned_sine64(x, 1u); }

// The polynomials here and in `erf_f64` interpolate at Chebyshev points. The angle is measured from the nearest
// multiple of π/4.
fn atan_f64(x: Double) -> Double {
    let size = abs_f64(x);
    let eighths = u32(cmplt_f64(double(0.41421356), size)) + u32(cmplt_f64(double(2.41421356), size));
    let rise = select(sub_f64(size, double(1.0)), double(-1.0), eighths == 2u);
    let t = select(fdiv_f64(rise, select(add_f64(size, double(1.0)), size, eighths == 2u)), size, eighths == 0u);
    let z = mul_f64(t, t);
    let tail = polynomial(
        z, 0.01628357235648259, -0.0345685906686069, 0.045515165635903104, -0.052304374642516874,
        0.05878926715756726, -0.066664246872465, 0.07692296363979952, -0.09090908753118594,
        0.11111111105147764, -0.14285714285659748, 0.19999999999999804, -0.3333333333333333
    );
    let angle = mul_add64(u32_to_f64(eighths), double(0.7853981633974483), mul_add64(mul_f64(t, z), tail, t));
    return select(copy_sign64(angle, x), x, is_nan64(x));
}

fn erf_f64(x: Double) -> Double {
    if is_nan64(x) { return x; }
    if size64(x) < 0x3ff00000u {
        let z = mul_f64(x, x);
        let tail = polynomial(
            z, -7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07, 1.6447424703317362e-06,
            -1.492473690741966e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225,
            -0.02686617064323777, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256
        );
        return mul_add64(x, tail, x);
    }
    let size = clamped64(abs_f64(x), double(6.0));
    let u = fdiv_f64(sub_f64(size, double(3.0)), add_f64(size, double(3.0)));
    let sum = polynomial(
        u, 3.381355142042904e-09, 1.2755818949624478e-06, 2.0135111426447427e-06, -8.00978093907608e-06,
        -1.2845780030775907e-05, 6.406279226046039e-05, 4.525434558991009e-05, -0.0005970624964924544,
        0.0007077464666941425, 0.004269136356961225, -0.024392499318915004, 0.07166583719747308,
        -0.15011593650077898, 0.24560380171233487, -0.3262335600430372, 0.17900115118138996
    );
    return copy_sign64(mul_add64(exp_f64(neg_f64(mul_f64(size, size))), neg_f64(sum), double(1.0)), x);
}
