//! The rewrites that leave a graph with only the forms that kernels have.

use super::{complex, contraction, fold, layout, lower, split, transposed_convolution};
use crate::kernel::Target;
use crate::rewrite::{Rule, algebra, index};

/// In order of priority.
pub fn rules(mut target: Target, optimises: bool) -> Vec<Rule> {
    let optional = |rules: Vec<Rule>| if optimises { rules } else { Vec::new() };
    if !optimises {
        target.attention.max_keys = 0;
    }
    [
        complex::rules(),
        lower::rules(target),
        optional(algebra::rules()),
        optional(index::rules()),
        optional(layout::rules()),
        optional(transposed_convolution::rules()),
        fold::rules(target),
        optional(contraction::rules(target)),
        split::rules(target),
    ]
    .concat()
}
