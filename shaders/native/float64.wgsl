// The costly functions of `float64.wgsl`, on an adapter that has the type. Its own quotients and roots are not used,
// since Vulkan promises them no more digits than float32 has.

fn to_double(words: vec2u) -> Double { return bitcast<f64>(joined(words)); }

fn words_of(x: Double) -> vec2u { return parted(bitcast<u64>(x)); }

fn opaque64(x: Double) -> Double { return to_double(words_of(x) | vec2u(params[0].x, 0u)); }

fn add_f64(a: Double, b: Double) -> Double { return opaque64(a) + b; }

fn sub_f64(a: Double, b: Double) -> Double { return opaque64(a) - b; }

fn mul_f64(a: Double, b: Double) -> Double { return opaque64(opaque64(a) * b); }
