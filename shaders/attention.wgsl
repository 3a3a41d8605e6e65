// The softmaxes of four queries, one in each component, over the keys so far (Milakov and Gimelshein's online
// normaliser). Weights are relative to the greatest score yet, the peak.

const LOWEST = -3.4028234e38;

// Stands for the score of a key that is left out.
fn hidden() -> vec4f { return vec4f(neg_f32(infinity())); }

fn is_hidden(scores: vec4f) -> vec4<bool> { return bitcast<vec4u>(scores) == vec4u(0xff800000u); }

// `bias` leaves a key out where it is minus infinity, whatever its score.
fn biased(scores: vec4f, bias: vec4f) -> vec4f { return select(scores + bias, hidden(), is_hidden(bias)); }

// The adapter's own exponential loses digits only where the weight is too small to matter. A NaN that the peak has
// dropped still reaches the weights.
fn weighed(scores: vec4f, peak: vec4f) -> vec4f {
    let gaps = scores - peak;
    let are_nan = (bitcast<vec4u>(gaps) & vec4u(0x7fffffffu)) > vec4u(0x7f800000u);
    return select(select(exp(gaps), vec4f(), gaps < vec4f(-87.0)), gaps, are_nan);
}

// A query that sees no key gives NaN, as a softmax of nothing does.
fn reciprocal(total: f32) -> f32 { return select(fdiv_f32(1.0, total), nan(), magnitude(total) == 0u); }
