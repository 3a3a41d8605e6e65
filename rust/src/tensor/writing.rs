//! Keeps threads that update one tensor from losing each other's writes.

use super::Tensor;
use crate::error::Result;

impl Tensor {
    /// Changes whenever its data is written, through any view.
    pub fn write_count(&self) -> Result<u64> {
        Ok(self.owner()?.0.lock().write_count)
    }

    /// Runs `work` while no other thread writes these tensors. Readers do not wait.
    pub(super) fn exclusively<T>(mut tensors: Vec<Tensor>, work: impl FnOnce() -> T) -> T {
        // All threads take their turns in one order, so none waits for another that waits for it.
        tensors.sort_unstable_by_key(Tensor::id);
        let turns: Vec<_> =
            tensors.into_iter().map(|tensor| tensor.0.lock().turn.get_or_insert_default().clone()).collect();
        let _held: Vec<_> = turns.iter().map(|turn| turn.lock()).collect();
        work()
    }
}
