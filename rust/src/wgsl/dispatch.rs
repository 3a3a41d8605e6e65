//! A shader with all that one run of it needs, and how that is cut into shorter runs.

use crate::kernel::BufferId;

/// The most workgroups along one dimension of a dispatch, on any adapter.
const MAX_GROUPS: u64 = 65_535;

/// One `u32` of a dispatch's parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Word {
    Fixed(u32),
    /// The low or the high half of one of the run's scalars.
    Scalar {
        slot: usize,
        is_high: bool,
    },
    /// The element of this size at which a buffer's data starts, plus an offset.
    Start {
        buffer: BufferId,
        size: usize,
        offset: i64,
    },
}

impl Word {
    /// For a run that has no scalars, and whose results are not wanted.
    pub fn without_scalars(self) -> Word {
        if matches!(self, Word::Scalar { .. }) { Word::Fixed(0) } else { self }
    }
}

#[derive(Clone, Copy)]
pub enum Grid {
    /// This many workgroups, whose numbers start from the second parameter word.
    Line(u64),
    /// A user's, which cannot be cut.
    Given([u32; 3]),
}

impl Grid {
    pub fn sizes(self) -> [u32; 3] {
        match self {
            Grid::Line(groups) => [groups as u32, 1, 1],
            Grid::Given(sizes) => sizes,
        }
    }
}

#[derive(Clone)]
pub struct Dispatch {
    pub source: String,
    /// Bound from 1 upwards, each with whether it is written. The parameters are binding 0.
    pub buffers: Vec<(BufferId, bool)>,
    pub words: Vec<Word>,
    pub grid: Grid,
    /// About how many multiply-adds would take as long.
    pub work: f64,
}

impl Dispatch {
    /// Equal parts that any adapter can launch, and that have no more work than this unless one workgroup does.
    pub fn parts(self, most_work: f64) -> Vec<Dispatch> {
        let Grid::Line(groups) = self.grid else { return vec![self] };
        let count = ((self.work / most_work).ceil() as u64).clamp(groups.div_ceil(MAX_GROUPS), groups);
        let part = |number: u64| {
            let [first, end] = [number, number + 1].map(|edge| edge * groups / count);
            let mut part = Dispatch { grid: Grid::Line(end - first), work: self.work / count as f64, ..self.clone() };
            part.words[1] = Word::Fixed(first as u32);
            part
        };
        (0..count).map(part).collect()
    }
}
