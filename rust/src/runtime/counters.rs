//! Running totals of the work that this process has done.

use crate::kernel::{Instr, Step};
use crate::view::View;
use parking_lot::Mutex;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Plans compiled.
    pub plans: u64,
    /// Kernels run.
    pub kernels: u64,
    /// Arithmetic operations on single elements.
    pub operations: u64,
    /// Bytes read and written, counting each once for each kernel.
    pub bytes: u64,
    /// Copies from one device to another, and their bytes.
    pub transfers: u64,
    pub transferred_bytes: u64,
    /// In kernels. A GPU's count only while they are waited for.
    pub time: Duration,
}

static TOTALS: Mutex<Counters> = Mutex::new(Counters {
    plans: 0,
    kernels: 0,
    operations: 0,
    bytes: 0,
    transfers: 0,
    transferred_bytes: 0,
    time: Duration::ZERO,
});

impl Counters {
    pub fn totals() -> Counters {
        *TOTALS.lock()
    }

    pub fn reset() {
        *TOTALS.lock() = Counters::default();
    }

    pub(super) fn record(&self) {
        TOTALS.lock().add(self);
    }

    fn add(&mut self, other: &Counters) {
        self.plans += other.plans;
        self.kernels += other.kernels;
        self.time += other.time;
        self.transfers += other.transfers;
        self.transferred_bytes += other.transferred_bytes;
        self.operations = self.operations.saturating_add(other.operations);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }

    pub(super) fn for_steps(steps: &[Step]) -> Counters {
        let mut total = Counters::default();
        for (operations, bytes) in steps.iter().map(cost) {
            total.add(&Counters {
                kernels: 1,
                operations: operations as u64,
                bytes: bytes as u64,
                ..Counters::default()
            });
        }
        total
    }
}

/// Operations and bytes.
fn cost(step: &Step) -> (f64, f64) {
    let kernel = match step {
        Step::Fused(kernel) => kernel,
        Step::Scan { input, .. } | Step::Sort { input, .. } => {
            let elements = (input.count * input.len) as f64;
            return (elements, elements * 2.0 * input.lane.size() as f64);
        }
        Step::PackedProduct(step) => {
            let [count, len, depth] = step.sizes().map(|size| size as f64);
            return (2.0 * count * len * depth, 4.0 * count * (len + depth) + step.weight_bytes().view.size() as f64);
        }
        Step::Attention(step) => {
            let [queries, keys, values] = [0, 1, 2].map(|at| step.operands[at].view.size() as f64);
            let rows = step.operands[0].view.shape().iter().nth_back(1).map_or(0.0, |&rows| rows as f64);
            let (mixing, bytes) = (2.0 * rows * (keys + values), 4.0 * (2.0 * queries + keys + values));
            return if step.given().is_empty() { (mixing, bytes) } else { (2.0 * (mixing + rows * keys), 2.0 * bytes) };
        }
        Step::Scatter { table, indices, .. } => {
            let elements = (indices.len * table.len) as f64;
            return (elements, elements * 2.0 * table.lane.size() as f64);
        }
    };
    let touched = |view: &View, size: usize| {
        let distinct: i64 =
            (0..view.rank()).filter(|&axis| view.strides()[axis] != 0).map(|axis| view.shape()[axis]).product();
        view.span().map_or(0, |(low, high)| distinct.min(high - low + 1)) as f64 * size as f64
    };
    let (rows, elements) = (kernel.rows() as f64, kernel.rows() as f64 * kernel.row_len() as f64);
    let (mut operations, mut bytes) =
        (0.0, kernel.accesses().map(|access| touched(&access.view, access.size)).sum::<f64>());
    for (value, per_element) in kernel.values.iter().zip(kernel.per_element()) {
        let count = if per_element { elements } else { rows };
        match &value.instr {
            Instr::Unary(..) | Instr::Binary(..) | Instr::Select(..) => operations += count,
            Instr::Reduce(..) => operations += elements,
            Instr::Gather { access, .. } => bytes += count * access.size as f64,
            Instr::Product(operands, _) => {
                operations += 2.0 * elements;
                bytes += operands.iter().map(|operand| touched(&operand.view, operand.size)).sum::<f64>();
            }
            _ => {}
        }
    }
    (operations, bytes)
}
