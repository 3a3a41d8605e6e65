//! The helper functions in `shaders/`. A shader gets only those that it uses.

use super::Adapter;
use crate::error::{Result, bail};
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
        include_str!("../../../shaders/integer.wgsl"),
        include_str!("../../../shaders/wide.wgsl"),
        include_str!("../../../shaders/convert.wgsl"),
    ])
});
/// These replace or add to the core's, on an adapter that has the feature.
static INT64: Functions = LazyLock::new(|| functions(&[include_str!("../../../shaders/native/int64.wgsl")]));
static FLOAT64: Functions = LazyLock::new(|| {
    functions(&[
        include_str!("../../../shaders/native/float64.wgsl"),
        include_str!("../../../shaders/native/functions64.wgsl"),
    ])
});

pub(super) fn has(name: &str) -> bool {
    CORE.contains_key(name) || FLOAT64.contains_key(name)
}

/// The definitions of the library functions that `code` calls, directly or not.
pub(super) fn needed_by(code: &str, adapter: Adapter) -> Result<String> {
    let offered = [(adapter.has_float64, &FLOAT64), (adapter.has_int64, &INT64), (true, &CORE)];
    let (mut pending, mut seen, mut definitions) = (vec![code], FxHashSet::default(), String::new());
    while let Some(text) = pending.pop() {
        let called =
            text.split('(').filter_map(|before| before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
        for name in called.filter(|&name| seen.insert(name)) {
            if let Some(definition) = offered.iter().filter(|set| set.0).find_map(|set| set.1.get(name)) {
                definitions.extend(["fn ", definition, "\n"]);
                pending.push(definition);
            } else if FLOAT64.contains_key(name) {
                bail!(
                    Unsupported,
                    "{}: this WEBGPU device can move and index float64 and complex128, but arithmetic on them needs the \
                     shader-f64 feature, which it lacks; cast to float32, or run with DEV=CPU",
                    name.strip_suffix("_f64").unwrap_or("cast")
                );
            }
        }
    }
    if code.contains("Double") || definitions.contains("Double") {
        definitions += if adapter.has_float64 { "alias Double = f64;\n" } else { "alias Double = vec2u;\n" };
    }
    Ok(definitions)
}
