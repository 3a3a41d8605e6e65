//! Elementwise kernels, and reductions with whatever is fused around them.
//!
//! A workgroup takes some rows, and a team of its invocations shares each. For each pass, the team's members stride
//! through the row, and then combine their totals as a tree in workgroup memory.

use super::shader::{Dispatch, Shader, put, type_of};
use super::values::{binary, positions, trips};
use crate::error::Result;
use crate::kernel::{Instr, Kernel, ValueId};
use crate::scalar::BinaryOp;

const GROUP_SIZE: i64 = 256;
/// Enough invocations to fill a large GPU.
const BUSY: i64 = 1 << 15;
/// A team grows until each member has about this many elements, and must grow until it has no more than the second.
const SHARE: i64 = 16;
const MAX_SHARE: i64 = 256;

fn power_of_two(at_least: i64) -> i64 {
    (at_least.max(1) as u64).next_power_of_two() as i64
}

pub(super) fn emit(kernel: &Kernel) -> Result<Dispatch> {
    let (view, rank) = (kernel.heaviest(), kernel.shape.len());
    let kernel = &kernel.clone().arranged(&view.by_stride(0..kernel.outer), &view.by_stride(kernel.outer..rank));
    let (outer, inner): (Vec<_>, Vec<_>) = (0..kernel.shape.len()).partition(|&axis| axis < kernel.outer);
    let (rows, len, view) = (kernel.rows(), kernel.row_len(), kernel.heaviest());

    // Neighbouring invocations should read neighbouring elements, whether those are in one row or in several.
    let shortest_step =
        |axes: &[usize]| axes.iter().map(|&axis| view.strides()[axis].abs()).filter(|&stride| stride != 0).min();
    let is_across = shortest_step(&outer).is_some_and(|step| shortest_step(&inner).is_none_or(|within| step < within));
    let wanted = if is_across { (len / SHARE).min(BUSY / rows).min(GROUP_SIZE / rows.min(SHARE)) } else { len / SHARE };
    let team = power_of_two(wanted.max((len + MAX_SHARE - 1) / MAX_SHARE)).min(GROUP_SIZE);
    let group_rows = (GROUP_SIZE / team).min(power_of_two(rows));

    let mut shader = Shader::new();
    let (row, member) = if is_across {
        (format!("local % {group_rows}u"), format!("local / {group_rows}u"))
    } else {
        (format!("local / {team}u"), format!("local % {team}u"))
    };
    // Spare invocations repeat the last row and store nothing, since all must reach the barriers.
    put!(shader.body, "let row = group * {group_rows}u + {row};\nlet member = {member};\nlet is_live = row < {rows}u;");
    shader.body += &positions(&kernel.shape, &outer, &format!("min(row, {}u)", rows - 1));
    let team = Team { size: team, step: if is_across { group_rows } else { 1 } };
    if team.size > 1 {
        put!(shader.head, "var<workgroup> totals: array<vec2u, {}>;", team.size * group_rows);
    }

    let (per_element, before) = (kernel.per_element(), kernel.passes_before());
    let needed = kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true);
    for stage in 0..=needed.iter().map(|&id| before[id]).max().unwrap_or(0) {
        let stores = kernel.stores.iter().filter(|store| before[store.value] == stage);
        let (element_stores, row_stores): (Vec<_>, Vec<_>) =
            stores.partition(|store| kernel.varies_within_rows(&store.access.view));
        for &id in needed.iter().filter(|&&id| before[id] == stage && !per_element[id]) {
            shader.value(kernel, id)?;
            shader.trips += trips(&kernel.values[id].instr, kernel.values[id].lane);
        }
        row_stores.iter().for_each(|store| shader.store_value(kernel, store, "is_live & (member == 0u)"));

        let as_reduction = |&id: &ValueId| match kernel.values[id].instr {
            Instr::Reduce(op, x) if before[id] == stage + 1 => Some((id, op, x)),
            _ => None,
        };
        let reductions: Vec<_> = needed.iter().filter_map(as_reduction).collect();
        if reductions.is_empty() && element_stores.is_empty() {
            continue;
        }
        for &(id, op, _) in &reductions {
            put!(shader.body, "var total{id} = {};", shader.identity(op, kernel.values[id].lane));
        }
        put!(shader.body, "for (var element = member; element < {len}u; element += {}u) {{", team.size);
        shader.body += &positions(&kernel.shape, &inner, "element");
        let roots =
            reductions.iter().map(|reduction| reduction.2).chain(element_stores.iter().map(|store| store.value));
        let mut trips_each = 1;
        for id in kernel.needed_for(roots, |id| per_element[id]) {
            shader.value(kernel, id)?;
            trips_each += trips(&kernel.values[id].instr, kernel.values[id].lane);
        }
        shader.trips += trips_each * (len / team.size + 2);
        for &(id, op, x) in &reductions {
            put!(
                shader.body,
                "total{id} = {};",
                binary(op, kernel.values[id].lane, &format!("total{id}"), &format!("v{x}"))?
            );
        }
        element_stores.iter().for_each(|store| shader.store_value(kernel, store, "is_live"));
        shader.body += "}\n";
        for &(id, op, _) in reductions.iter().filter(|_| team.size > 1) {
            team.combine(&mut shader, kernel, id, op)?;
        }
    }
    shader.finish((rows as u64).div_ceil(group_rows as u64), team.size * group_rows)
}

struct Team {
    size: i64,
    /// From one member's number in the workgroup to the next's.
    step: i64,
}

impl Team {
    /// Leaves every member with the whole row's total. Each level folds up to sixteen totals, to need few barriers.
    fn combine(&self, shader: &mut Shader, kernel: &Kernel, id: ValueId, op: BinaryOp) -> Result<()> {
        let (lane, total) = (kernel.values[id].lane, format!("total{id}"));
        let share = if lane.size() == 8 {
            format!("totals[local] = {total};")
        } else {
            format!("totals[local].x = bitcast<u32>({total});")
        };
        let read = |at: String| {
            if lane.size() == 8 {
                format!("totals[{at}]")
            } else {
                format!("bitcast<{}>(totals[{at}].x)", type_of(lane))
            }
        };
        put!(shader.body, "{share}\nworkgroupBarrier();");
        let mut count = self.size;
        while count > 1 {
            let left = (count / 16).max(1);
            put!(shader.body, "if member < {left}u {{");
            for other in 1..count / left {
                put!(
                    shader.body,
                    "{total} = {};",
                    binary(op, lane, &total, &read(format!("local + {}u", other * left * self.step)))?
                );
            }
            put!(shader.body, "{share}\n}}\nworkgroupBarrier();");
            count = left;
        }
        put!(shader.body, "{total} = {};\nworkgroupBarrier();", read(format!("local - member * {}u", self.step)));
        Ok(())
    }
}
