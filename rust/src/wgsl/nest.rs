//! Elementwise kernels, and reductions with whatever is fused around them. A matrix times a vector is one of those.
//!
//! A workgroup takes some rows, and a team of its invocations shares each. For each pass, the team's members stride
//! through the row, and then combine their totals. In a large kernel an invocation takes four neighbouring elements at
//! a time, and holds its part of a short row in registers, so that softmax reads memory once.

use super::copies::{self, Copies};
use super::dispatch::Dispatch;
use super::shader::{Shader, put};
use super::team::Team;
use super::values::{binary, digit, positions, trips};
use super::{Adapter, parts, power_of_two};
use crate::error::Result;
use crate::kernel::{Instr, Kernel, ValueId};

const GROUP_SIZE: i64 = 256;
/// A team grows until each member has about this many elements, and must grow until it has no more than the second.
const SHARE: i64 = 16;
const MAX_SHARE: i64 = 256;
/// The most elements of a row that a member holds.
const MAX_HELD: i64 = 32;

fn reads_rows_again(kernel: &Kernel) -> bool {
    kernel.per_element().into_iter().zip(kernel.passes_before()).any(|(per_element, before)| per_element && before > 0)
}

/// How a kernel's points are shared out.
struct Layout {
    /// Whether neighbouring elements lie in different rows.
    is_across: bool,
    lane_axis: Option<usize>,
    /// The rows that a team takes, and the elements of each that a member takes at a time.
    row_lanes: i64,
    element_lanes: i64,
    team: Team,
}

impl Layout {
    fn of(kernel: &Kernel, adapter: Adapter) -> Layout {
        let (len, view, rank) = (kernel.row_len(), kernel.heaviest(), kernel.shape.len());
        let shortest_step = |axes: std::ops::Range<usize>| {
            axes.map(|axis| view.strides()[axis].abs()).filter(|&stride| stride != 0).min()
        };
        let within = shortest_step(kernel.outer..rank);
        let is_across = shortest_step(0..kernel.outer).is_some_and(|step| within.is_none_or(|within| step < within));
        let lane_axis = (if is_across { kernel.outer } else { rank }).checked_sub(1).filter(|&axis| {
            copies::are_worthwhile(kernel, adapter) && kernel.accesses().any(|access| copies::has_quads(access, axis))
        });
        let [row_lanes, element_lanes] = [true, false]
            .map(|is_outer| if lane_axis.is_some_and(|axis| (axis < kernel.outer) == is_outer) { 4 } else { 1 });

        // Across rows, a workgroup keeps enough of them side by side to read whole lines of cache.
        let teams = kernel.rows() / row_lanes;
        let most_across = (adapter.busy_invocations / teams).min(GROUP_SIZE / teams.min(SHARE / row_lanes));
        // A row that is read once need not be held, so its team is no larger than keeps the adapter busy.
        let is_read_once = !reads_rows_again(kernel);
        let most_along = if is_read_once { (4 * adapter.busy_invocations / teams).max(2 * SHARE) } else { GROUP_SIZE };
        let wanted =
            if is_across { (len * row_lanes / SHARE).min(len).min(most_across) } else { (len / SHARE).min(most_along) };
        let size = power_of_two(wanted.max(parts(len, MAX_SHARE))).min(GROUP_SIZE);
        let group_teams = (GROUP_SIZE / size).min(power_of_two(teams));
        let team = Team { size, step: if is_across { group_teams } else { 1 }, group_size: size * group_teams };
        Layout { is_across, lane_axis, row_lanes, element_lanes, team }
    }
}

/// The kernel's axes must be in the order of their strides.
pub(super) fn emit(kernel: &Kernel, adapter: Adapter) -> Result<Dispatch> {
    let Layout { is_across, lane_axis, row_lanes, element_lanes, team } = Layout::of(kernel, adapter);
    let (outer, inner): (Vec<_>, Vec<_>) = (0..kernel.shape.len()).partition(|&axis| axis < kernel.outer);
    let (rows, len, group_teams) = (kernel.rows(), kernel.row_len(), team.group_size / team.size);
    let (per_element, before) = (kernel.per_element(), kernel.passes_before());
    let needed = kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true);

    let mut shader = Shader::new(adapter);
    (shader.copies.lane_axis, shader.copies.is_aligned) = (lane_axis, adapter.are_buffers_aligned);
    let (own, member) = if is_across {
        (format!("local % {group_teams}u"), format!("local / {group_teams}u"))
    } else {
        (format!("local / {}u", team.size), format!("local % {}u", team.size))
    };
    // Spare invocations repeat the last row and store nothing, since all must reach the barriers.
    put!(shader.body, "let row = (group * {group_teams}u + {own}) * {row_lanes}u;");
    put!(shader.body, "let member = {member};\nlet is_live = row < {rows}u;");
    shader.body += &positions(&kernel.shape, &outer, &format!("min(row, {}u)", rows - row_lanes));

    let stride = team.size * element_lanes;
    let steps = parts(len, stride);
    let holds_row = reads_rows_again(kernel)
        && copies::are_worthwhile(kernel, adapter)
        && steps * element_lanes * row_lanes <= MAX_HELD;
    // A step past the end repeats the last element, and its results are dropped.
    let is_within =
        if holds_row { format!("(member * {element_lanes}u + @u * {stride}u < {len}u)") } else { "true".into() };
    if holds_row {
        (shader.copies.stepped_axes, shader.copies.steps) = (kernel.outer..kernel.shape.len(), steps);
        let element = format!("min(member * {element_lanes}u + @u * {stride}u, {}u)", len - element_lanes);
        for &axis in &inner {
            shader.statement(&format!("let i{axis}_@ = {};", digit(&kernel.shape, &inner, &element, axis)));
        }
    }

    for stage in 0..=needed.iter().map(|&id| before[id]).max().unwrap_or(0) {
        let stores = kernel.stores.iter().filter(|store| before[store.value] == stage);
        let (element_stores, row_stores): (Vec<_>, Vec<_>) =
            stores.partition(|store| kernel.varies_within_rows(&store.access.view));
        for &id in needed.iter().filter(|&&id| before[id] == stage && !per_element[id]) {
            if !matches!(kernel.values[id].instr, Instr::Reduce(..)) {
                shader.value(kernel, id)?;
                shader.trips += row_lanes * trips(&kernel.values[id].instr, kernel.values[id].lane);
            }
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
        let total = |id: ValueId| Copies::marked(&format!("total{id}"), if row_lanes > 1 { "#" } else { "" });
        for &(id, op, _) in &reductions {
            let identity = shader.identity(op, kernel.values[id].lane);
            shader.statement(&format!("var {} = {identity};", total(id)));
        }
        if !holds_row {
            put!(
                shader.body,
                "for (var element = member * {element_lanes}u; element < {len}u; element += {stride}u) {{"
            );
            shader.body += &positions(&kernel.shape, &inner, "element");
        }
        let roots =
            reductions.iter().map(|reduction| reduction.2).chain(element_stores.iter().map(|store| store.value));
        let mut trips_each = 1;
        for id in kernel.needed_for(roots, |id| per_element[id]) {
            if !(holds_row && shader.copies.is_named(id)) {
                shader.value(kernel, id)?;
                trips_each += row_lanes * element_lanes * trips(&kernel.values[id].instr, kernel.values[id].lane);
            }
        }
        shader.trips += trips_each * (steps + 1);
        for &(id, op, x) in &reductions {
            let (total, x) = (total(id), shader.copies.name(x).to_owned());
            // An element counts in each lane, even if it is the same in all.
            for x in &if element_lanes > 1 { Copies::lanes_of(&x).to_vec() } else { vec![x] } {
                let combined = binary(op, kernel.values[id].lane, &total, x)?;
                shader.statement(&format!("{total} = select({total}, {combined}, {is_within});"));
            }
        }
        element_stores.iter().for_each(|store| shader.store_value(kernel, store, &format!("is_live & {is_within}")));
        if !holds_row {
            shader.body += "}\n";
        }
        for &(id, op, _) in &reductions {
            let lane = kernel.values[id].lane;
            let whole = if team.size > 1 { team.total(&mut shader, op, lane, &total(id))? } else { total(id) };
            shader.define(id, &whole);
        }
    }
    shader.finish((rows as u64).div_ceil((group_teams * row_lanes) as u64), team.group_size)
}
