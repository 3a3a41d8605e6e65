//! The helper functions in `shaders/`. A shader gets only those that it uses.

use super::Adapter;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::LazyLock;

/// Each function's text by its name.
type Functions = LazyLock<FxHashMap<&'static str, &'static str>>;

fn functions(sources: &[&'static str]) -> FxHashMap<&'static str, &'static str> {
    let definitions = sources.iter().flat_map(|source| source.split("\nfn ").skip(1));
    definitions.filter_map(|text| Some((text.split_once('(')?.0, &text[..=text.rfind('}')?]))).collect()
}

static CORE: Functions = LazyLock::new(|| {
    functions(&[
        include_str!("../../../shaders/float.wgsl"),
        include_str!("../../../shaders/functions.wgsl"),
        include_str!("../../../shaders/float64.wgsl"),
        include_str!("../../../shaders/functions64.wgsl"),
        include_str!("../../../shaders/integer.wgsl"),
        include_str!("../../../shaders/wide.wgsl"),
        include_str!("../../../shaders/convert.wgsl"),
        include_str!("../../../shaders/quantized.wgsl"),
    ])
});
/// These replace or add to the core's, on an adapter that has the feature.
static INT64: Functions = LazyLock::new(|| functions(&[include_str!("../../../shaders/native/int64.wgsl")]));
static FLOAT64: Functions = LazyLock::new(|| functions(&[include_str!("../../../shaders/native/float64.wgsl")]));

pub(super) fn has(name: &str) -> bool {
    CORE.contains_key(name)
}

/// The definitions of the library functions that `code` calls, directly or not.
pub(super) fn needed_by(code: &str, adapter: Adapter) -> String {
    let offered = [(adapter.has_float64, &FLOAT64), (adapter.has_int64, &INT64), (true, &CORE)];
    let (mut pending, mut seen, mut definitions) = (vec![code.to_owned()], FxHashSet::default(), String::new());
    while let Some(text) = pending.pop() {
        for name in text.split('(').map(last_word) {
            let found = offered.iter().filter(|set| set.0).find_map(|set| set.1.get_key_value(name));
            if let Some((_, definition)) = found.filter(|(name, _)| seen.insert(**name)) {
                let definition = with_literals(definition);
                definitions.extend(["fn ", &definition, "\n"]);
                pending.push(definition);
            }
        }
    }
    if code.contains("Double") || definitions.contains("Double") {
        definitions += if adapter.has_float64 { "alias Double = f64;\n" } else { "alias Double = vec2u;\n" };
    }
    definitions
}

fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len()..]
}

/// Writes out each `double(number)` and `polynomial(name, numbers...)`, since WGSL has no float64 literals.
fn with_literals(mut source: &str) -> String {
    let mut written = String::new();
    while let Some((before, after)) = source.split_once('(') {
        let name = last_word(before);
        let Some((arguments, rest)) = after.split_once(')').filter(|_| ["double", "polynomial"].contains(&name)) else {
            written.extend([before, "("]);
            source = after;
            continue;
        };
        let mut arguments = arguments.split(',').map(str::trim);
        let variable = if name == "polynomial" { arguments.next() } else { None }.unwrap_or_default();
        written += &before[..before.len() - name.len()];
        written.extend(arguments.map(literal).reduce(|sum, term| format!("mul_add64({sum}, {variable}, {term})")));
        source = rest;
    }
    written + source
}

/// Of a number, or of a quotient of two.
fn literal(text: &str) -> String {
    let parts = text.split('/').map(|part| part.trim().parse::<f64>().expect("the library writes numbers here"));
    let bits = parts.reduce(|above, below| above / below).expect("there is a part").to_bits();
    format!("to_double(vec2u({:#x}u, {:#x}u))", bits as u32, bits >> 32)
}
