//! Rewrites a plan whose buffers are larger than one binding into a plan over their pages.
//!
//! A kernel's loop is cut into boxes in which each buffer is touched on one page only. Where no cut achieves that, as for
//! a sum down the columns of a large matrix, the box's elements are copied to or from a staging buffer. So shaders know
//! nothing of pages, and count in 32 bits.

mod build;
mod gather;
mod kernels;
mod pager;
mod rows;

pub(super) use build::{copy, span};
pub use pager::page_sizes;

use crate::error::Result;
use crate::kernel::{Plan, Step};
use pager::Pager;

/// The new plan's inputs are the pages of all of the old one's buffers, in order. Its other buffers are temporary.
pub(super) fn paged(plan: &Plan, page: usize) -> Result<Plan> {
    let mut pager = Pager { page, plan: Plan::default(), pages: Vec::new(), idle: Vec::new() };
    plan.bytes.iter().for_each(|&bytes| _ = pager.buffer(bytes));
    pager.plan.inputs = pager.plan.bytes.len();
    for step in &plan.steps {
        match *step {
            Step::Fused(ref kernel) => pager.kernel(kernel.clone())?,
            _ if pager.fits(step) => pager.push(step.clone()),
            Step::Scan { op, input, output } => pager.scan(op, input, output)?,
            Step::Sort { descending, gives_order: true, input, output, .. } => {
                pager.argsort(descending, input, output)?
            }
            Step::Scatter { op, table, indices, updates } => pager.scatter(op, table, indices, updates)?,
            // The target has these steps only for operands that lie in their buffers' first pages.
            Step::Attention(_) | Step::PackedProduct(_) => pager.push(step.clone()),
            Step::Sort { .. } => unreachable!("the target sorts no values"),
        }
    }
    Ok(pager.plan)
}
