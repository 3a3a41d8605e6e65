//! The helper functions in `shaders/`. A shader gets only those that it uses.

use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::LazyLock;

const SOURCES: [&str; 5] = [
    include_str!("../../../shaders/float.wgsl"),
    include_str!("../../../shaders/functions.wgsl"),
    include_str!("../../../shaders/integer.wgsl"),
    include_str!("../../../shaders/wide.wgsl"),
    include_str!("../../../shaders/convert.wgsl"),
];

/// Each function's text by its name, with whatever comment follows it.
static FUNCTIONS: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
    let definitions = SOURCES.iter().flat_map(|source| source.split("\nfn ").skip(1));
    definitions.filter_map(|text| Some((text.split_once('(')?.0, &text[..=text.rfind('}')?]))).collect()
});

pub(super) fn has(name: &str) -> bool {
    FUNCTIONS.contains_key(name)
}

/// The definitions of the library functions that `code` calls, directly or not.
pub(super) fn needed_by(code: &str) -> String {
    let (mut pending, mut seen, mut definitions) = (vec![code], FxHashSet::default(), String::new());
    while let Some(text) = pending.pop() {
        let called =
            text.split('(').filter_map(|before| before.rsplit(|c: char| !c.is_alphanumeric() && c != '_').next());
        for (name, definition) in called.filter_map(|name| FUNCTIONS.get_key_value(name)) {
            if seen.insert(name) {
                definitions.extend(["fn ", definition, "\n"]);
                pending.push(definition);
            }
        }
    }
    definitions
}
