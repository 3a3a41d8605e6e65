// One query's softmax over the keys so far (Milakov and Gimelshein's online normaliser).

struct Softmax {
    // The latest four keys' weights, relative to the greatest score.
    weights: vec4f,
    peak: f32,
    total: f32,
    // The factor that makes earlier weights relative to that score too.
    fading: f32,
}

const LOWEST = -3.4028234e38;

fn no_keys() -> Softmax { return Softmax(vec4f(), LOWEST, 0.0, 0.0); }

// `bias` is added to the scores, and leaves a key out where it is minus infinity. A NaN that the peak drops still
// reaches the weights.
fn with_keys(before: Softmax, scores: vec4f, bias: vec4f, is_visible: vec4<bool>) -> Softmax {
    let counts = is_visible & (bitcast<vec4u>(bias) != vec4u(0xff800000u));
    let kept = select(vec4f(LOWEST), scores + bias, counts);
    let peak = max(max(max(kept.x, kept.y), max(kept.z, kept.w)), before.peak);
    let gaps = kept - peak;
    let weights = select(vec4f(), vec4f(exp_f32(gaps.x), exp_f32(gaps.y), exp_f32(gaps.z), exp_f32(gaps.w)), counts);
    let fading = exp_f32(before.peak - peak);
    return Softmax(weights, peak, before.total * fading + dot(weights, vec4f(1.0)), fading);
}

// A query that sees no key gives NaN, as a softmax of nothing does.
fn reciprocal(total: f32) -> f32 { return select(1.0 / total, nan(), magnitude(total) == 0u); }
