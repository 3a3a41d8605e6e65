//! Elementwise kernels that read along one axis and write along another. The reads go through tiles of workgroup memory,
//! so that both touch whole lines of cache.

use super::copies;
use super::dispatch::Dispatch;
use super::shader::{Shader, from_words, put};
use super::values::{positions, steps, trips};
use super::{Adapter, parts};
use crate::error::Result;
use crate::kernel::{Access, Instr, Kernel, ValueId};
use crate::scalar::Lane;

const SIDE: i64 = 32;
/// One more than the side, so that a tile's columns fall in different banks.
const PITCH: i64 = SIDE + 1;
/// As many as any adapter has room for.
const MAX_TILES: usize = 3;

pub(super) struct Transpose<'a> {
    kernel: &'a Kernel,
    /// The axis along which these loads are contiguous.
    across: usize,
    loads: Vec<(ValueId, &'a Access)>,
}

impl<'a> Transpose<'a> {
    /// The kernel's axes must be in the order of their strides.
    pub fn of(kernel: &'a Kernel, adapter: Adapter) -> Option<Self> {
        let last = kernel.shape.len().checked_sub(1)?;
        let is_elementwise = last < kernel.outer && kernel.passes_before().iter().all(|&passes| passes == 0);
        if !is_elementwise || kernel.shape[last] < SIDE || !copies::are_worthwhile(kernel, adapter) {
            return None;
        }
        let crossing = kernel.values.iter().enumerate().filter_map(|(id, value)| match &value.instr {
            Instr::Load(access @ Access { size: ..=4, view, .. }) if view.mask().is_none() => {
                let axis = (0..last).find(|&axis| view.strides()[axis].abs() == 1 && kernel.shape[axis] >= SIDE)?;
                (view.strides()[last].abs() >= SIDE).then_some((axis, (id, access)))
            }
            _ => None,
        });
        let across = crossing.clone().next()?.0;
        let loads = crossing.filter(|found| found.0 == across).map(|found| found.1).take(MAX_TILES).collect();
        Some(Transpose { kernel, across, loads })
    }

    pub fn emit(&self, adapter: Adapter) -> Result<Dispatch> {
        let (&Transpose { kernel, across, .. }, last) = (self, self.kernel.shape.len() - 1);
        let others: Vec<_> = (0..last).filter(|&axis| axis != across).collect();
        let [tall, wide] = [across, last].map(|axis| parts(kernel.shape[axis], SIDE));
        let groups = tall * wide * others.iter().map(|&axis| kernel.shape[axis]).product::<i64>();

        let mut shader = Shader::new(adapter);
        shader.body += &positions(&kernel.shape, &others, &format!("(group / {}u)", tall * wide));
        // A tile at the edge moves back to fit, and stores only the part that is its own.
        put!(shader.body, "let own = vec2u(group / {wide}u % {tall}u, group % {wide}u) * {SIDE}u;");
        put!(
            shader.body,
            "let corner = min(own, vec2u({}u, {}u));",
            kernel.shape[across] - SIDE,
            kernel.shape[last] - SIDE
        );
        put!(shader.body, "let quick = local % {SIDE}u;\nlet slow = local / {SIDE}u * 4u;");
        for &(id, access) in &self.loads {
            put!(shader.head, "var<workgroup> tile{id}: array<u32, {}>;", SIDE * PITCH);
            let at = steps(&access.view, 0..=last, |axis| match axis {
                _ if axis == across => "(corner.x + quick)".into(),
                _ if axis == last => "(corner.y + slow + #u)".into(),
                _ => format!("i{axis}"),
            });
            let (start, load) =
                (shader.start(access), shader.bindings.load(access.buffer, access.size, Lane::U32, "at"));
            shader.statement(&format!(
                "{{ let at = {start} + {at}; tile{id}[(slow + #u) * {PITCH}u + quick] = {load}; }}"
            ));
        }
        put!(shader.body, "workgroupBarrier();\nlet i{across} = corner.x + slow;\nlet i{last} = corner.y + quick;");

        shader.copies.lane_axis = Some(across);
        for id in kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true) {
            let lane = kernel.values[id].lane;
            if self.loads.iter().any(|load| load.0 == id) {
                shader.define(id, &from_words(lane, &format!("tile{id}[quick * {PITCH}u + slow + #u]")));
            } else {
                shader.value(kernel, id)?;
            }
            shader.trips += 4 * trips(&kernel.values[id].instr, lane);
        }
        let is_own = format!("(i{across} + #u >= own.x) & (i{last} >= own.y)");
        kernel.stores.iter().for_each(|store| shader.store_value(kernel, store, &is_own));
        shader.finish(groups as u64, SIDE * SIDE / 4)
    }
}
