//! The plan over pages, as it is written.

use crate::error::Result;
use crate::kernel::{BufferId, Plan, Step};

/// Even an empty buffer has a page.
pub fn page_sizes(bytes: usize, page: usize) -> impl Iterator<Item = usize> {
    (0..bytes.div_ceil(page).max(1)).map(move |number| page.min(bytes - number * page))
}

pub(super) struct Pager {
    /// The bytes in a whole page.
    pub page: usize,
    pub plan: Plan,
    /// For each buffer of the old plan and each temporary, its pages in the new plan.
    pub pages: Vec<Vec<BufferId>>,
    /// The pages of temporaries that are finished with.
    pub idle: Vec<BufferId>,
}

impl Pager {
    pub fn buffer(&mut self, bytes: usize) -> BufferId {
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
    pub fn with_temporaries<const N: usize>(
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
    pub fn fits(&self, step: &Step) -> bool {
        let mut fits = match step {
            Step::Scatter { table, indices, .. } => indices.len * table.len * table.lane.size() <= self.page,
            _ => true,
        };
        step.clone().for_each_buffer(|id| fits &= self.pages[*id].len() == 1);
        fits
    }

    /// Adds a step whose buffers each have one page.
    pub fn push(&mut self, mut step: Step) {
        step.for_each_buffer(|id| *id = self.pages[*id][0]);
        self.plan.steps.push(step);
    }
}
