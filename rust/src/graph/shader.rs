//! A user's own WGSL, as an operation.

use crate::dtype::DType;
use crate::view::Ints;

/// A whole module with the entry point `main`. Its bindings count from 1: the sources, and then the results, which
/// start as zeros.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct UserShader {
    pub(crate) name: String,
    pub(crate) source: String,
    pub(crate) results: Vec<(DType, Ints)>,
    pub(crate) workgroups: [u32; 3],
}

impl UserShader {
    pub(crate) fn result_bytes(&self) -> impl Iterator<Item = usize> {
        self.results.iter().map(|(dtype, sizes)| dtype.size() * sizes.iter().product::<i64>() as usize)
    }
}
