//! Rewrites a plan whose buffers are larger than one binding into a plan over their pages.
//!
//! A kernel's loop is cut into boxes in which each buffer is touched on one page only. Where no cut achieves that, as for
//! a sum down the columns of a large matrix, the box's elements are copied to or from a staging buffer. So shaders know
//! nothing of pages, and count in 32 bits.

mod build;
mod gather;
mod kernels;
mod rows;

pub(super) use build::{copy, span};

use crate::error::Result;
use crate::kernel::{BufferId, Plan, Step};

/// Even an empty buffer has a page.
pub(super) fn page_sizes(bytes: usize, page: usize) -> impl Iterator<Item = usize> {
    (0..bytes.div_ceil(page).max(1)).map(move |number| page.min(bytes - number * page))
}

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
            Step::Sort { descending, gives_order: true, input, output } => pager.argsort(descending, input, output)?,
            Step::Scatter { op, table, indices, updates } => pager.scatter(op, table, indices, updates)?,
            // The target has this step only for operands that lie in their buffers' first pages.
            Step::Attention(_) => pager.push(step.clone()),
            Step::Sort { .. } => unreachable!("the target sorts no values"),
        }
    }
    Ok(pager.plan)
}

struct Pager {
    /// The bytes in a whole page.
    page: usize,
    plan: Plan,
    /// For each buffer of the old plan and each temporary, its pages in the new plan.
    pages: Vec<Vec<BufferId>>,
    /// The pages of temporaries that are finished with.
    idle: Vec<BufferId>,
}

impl Pager {
    fn buffer(&mut self, bytes: usize) -> BufferId {
        let take = |size: usize| {
            let id = self.idle.pop().unwrap_or(self.plan.bytes.len());
            self.plan.bytes.resize(self.plan.bytes.len().max(id + 1), 0);
            self.plan.bytes[id] = self.plan.bytes[id].max(size);
            id
        };
        let pages = page_sizes(bytes, self.page).map(take).collect();
        self.pages.push(pages);
        self.pages.len() - 1
    }

    /// Lends temporaries of these sizes, and takes back all that are made meanwhile.
    fn with_temporaries<const N: usize>(
        &mut self,
        bytes: [usize; N],
        work: impl FnOnce(&mut Pager, [BufferId; N]) -> Result<()>,
    ) -> Result<()> {
        let (first, ids) = (self.pages.len(), bytes.map(|bytes| self.buffer(bytes)));
        work(self, ids)?;
        self.idle.extend(self.pages.drain(first..).flatten());
        Ok(())
    }

    /// Whether a row step can run as it is. The scratch buffers for one have four bytes an element, or the lane's.
    fn fits(&self, step: &Step) -> bool {
        let mut fits = match step {
            Step::Scatter { table, indices, .. } => indices.len * table.len * table.lane.size() <= self.page,
            _ => true,
        };
        step.clone().for_each_buffer(|id| fits &= self.pages[*id].len() == 1);
        fits
    }

    /// Adds a step whose buffers each have one page.
    fn push(&mut self, mut step: Step) {
        step.for_each_buffer(|id| *id = self.pages[*id][0]);
        self.plan.steps.push(step);
    }
}
