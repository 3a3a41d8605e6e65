//! Joining neighbouring axes that one stride can walk.

use super::{Ints, View};

/// A run of axes that act as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MergedDim {
    pub size: i64,
    pub stride: i64,
    /// The part of `size` after the run's last axis that a mask pins to one index; 0 for a leading broadcast.
    pub walked: i64,
}

/// Groups the axes into runs. An axis joins the run before it if it continues that run's stride, or if the run ends in
/// an axis with stride 0 and a single valid index.
pub fn merge_dims(shape: &[i64], strides: &[i64], mask: Option<&[(i64, i64)]>) -> Vec<MergedDim> {
    let mut runs: Vec<MergedDim> = Vec::new();
    let mut after_pinned = false;
    for (axis, (&size, &stride)) in shape.iter().zip(strides).enumerate() {
        match runs.last_mut() {
            Some(_) if size == 1 => continue,
            Some(run) if after_pinned || run.stride == size * stride => {
                let walked = if after_pinned { size } else { run.walked * size };
                *run = MergedDim { size: run.size * size, stride, walked };
            }
            Some(_) => runs.push(MergedDim { size, stride, walked: size }),
            None => runs.push(MergedDim { size, stride, walked: if stride == 0 { 0 } else { size } }),
        }
        let (start, end) = mask.map_or((0, size), |mask| mask[axis]);
        after_pinned = size == 1 || (stride == 0 && end.saturating_sub(start) == 1);
    }
    runs
}

impl View {
    /// The same view with its runs of axes merged, where the mask allows that.
    pub fn minify(&self) -> View {
        let shape: Ints = merge_dims(&self.shape, &self.strides, self.mask()).iter().map(|run| run.size).collect();
        self.compose(&View::contiguous(&shape)).unwrap_or_else(|_| self.clone())
    }
}
