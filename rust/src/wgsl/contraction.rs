//! Contractions, as a tiled matrix product over the operands' views, so that a convolution's windows are never copied.
//!
//! A workgroup stages a slab of each operand in workgroup memory, and each invocation keeps a small tile of the result
//! in registers. The rest of the kernel then runs on each of those results.

use super::shader::{Dispatch, Shader, put};
use super::values::{binary, digit, positions, steps, trips};
use crate::error::Result;
use crate::kernel::{Access, Kernel, ProductAxes};
use crate::scalar::BinaryOp;

/// The summed elements in one slab.
const DEPTH: i64 = 16;

/// One operand, and the side of the result that it gives.
struct Side<'a> {
    name: &'static str,
    access: &'a Access,
    axes: Vec<usize>,
    len: i64,
    /// Invocations along this side, and the results of each.
    threads: i64,
    each: i64,
}

impl<'a> Side<'a> {
    fn new(name: &'static str, access: &'a Access, axes: Vec<usize>, shape: &[i64]) -> Self {
        let len: i64 = axes.iter().map(|&axis| shape[axis]).product();
        let covered = |tile: i64| (len + tile - 1) / tile * tile;
        // The largest tile that does not mostly hang over the edge.
        let (threads, each) = [(16, 4), (8, 4), (4, 4), (4, 2)]
            .into_iter()
            .find(|(threads, each)| 3 * covered(threads * each) <= 4 * len)
            .unwrap_or((4, 1));
        Side { name, access, axes, len, threads, each }
    }

    fn tile(&self) -> i64 {
        self.threads * self.each
    }

    fn tiles(&self) -> i64 {
        (self.len + self.tile() - 1) / self.tile()
    }

    /// One more than the tile, so that a slab's rows fall in different banks.
    fn pitch(&self) -> i64 {
        self.tile() + 1
    }

    /// Declares what stays the same from slab to slab, and returns the statements that stage one.
    fn staging(
        &self,
        shader: &mut Shader,
        kernel: &Kernel,
        depth_axes: &[usize],
        batch: &[usize],
        group_size: i64,
    ) -> String {
        let (Side { name, access, .. }, view, tile, depth) = (self, &self.access.view, self.tile(), kernel.row_len());
        let shortest_step = |axes: &[usize]| axes.last().map_or(i64::MAX, |&axis| view.strides()[axis].abs());
        let runs_along_depth = shortest_step(depth_axes) < shortest_step(&self.axes);
        put!(shader.head, "var<workgroup> {name}_slab: array<f32, {}>;", DEPTH * self.pitch());
        put!(
            shader.body,
            "let {name}_start = {} + {};",
            shader.start(access),
            steps(view, batch.iter().copied(), |axis| format!("i{axis}"))
        );
        let mut statements = String::new();
        for part in 0..(tile * DEPTH + group_size - 1) / group_size {
            let (id, element) = (format!("{name}{part}"), format!("(local + {}u)", part * group_size));
            let (own, k) = if runs_along_depth {
                (format!("{element} / {DEPTH}u"), format!("{element} % {DEPTH}u"))
            } else {
                (format!("{element} % {tile}u"), format!("{element} / {tile}u"))
            };
            // Past the edge, the last row is read again and its results are dropped. Past the depth, factors are zero.
            put!(shader.body, "let {id}_own = min({name}_first + {own}, {}u);", self.len - 1);
            put!(
                shader.body,
                "let {id}_at = {name}_start + {};",
                steps(view, self.axes.iter().copied(), |axis| digit(
                    &kernel.shape,
                    &self.axes,
                    &format!("{id}_own"),
                    axis
                ))
            );
            let at = steps(view, depth_axes.iter().copied(), |axis| digit(&kernel.shape, depth_axes, "k", axis));
            let load = shader.load(access.buffer, access.size, crate::scalar::Lane::F32, "at");
            put!(
                statements,
                "if {element} < {}u {{ let k = min(slab + {k}, {}u); let at = {id}_at + {at};",
                tile * DEPTH,
                depth - 1
            );
            put!(
                statements,
                "{name}_slab[{k} * {}u + {own}] = select(0.0, {load}, slab + {k} < {depth}u); }}",
                self.pitch()
            );
        }
        statements
    }
}

pub(super) fn emit(kernel: &Kernel) -> Result<Dispatch> {
    let (product, operands) = kernel.product().expect("only contractions come here");
    binary(BinaryOp::Mul, kernel.values[product].lane, "", "")?;
    let (shape, result) = (&kernel.shape, &kernel.stores[0].access.view);
    let ProductAxes { batch, own } = ProductAxes::of([&operands[0].view, &operands[1].view], kernel.outer);
    // Neighbouring invocations take the side along which the result is contiguous.
    let shortest_step = |side: usize| own[side].iter().map(|&axis| result.strides()[axis].abs()).min();
    let fast = usize::from(shortest_step(1) <= shortest_step(0));
    let side =
        |name, at: usize| Side::new(name, &operands[at], operands[at].view.by_stride(own[at].iter().copied()), shape);
    let (rows, columns) = (side("row", 1 - fast), side("column", fast));
    let depth_axes = operands[fast].view.by_stride(kernel.outer..shape.len());
    let (group_size, matrices) =
        (rows.threads * columns.threads, batch.iter().map(|&axis| shape[axis]).product::<i64>());
    let groups = matrices * rows.tiles() * columns.tiles();

    let mut shader = Shader::new();
    put!(shader.body, "if group >= {groups}u {{ return; }}");
    shader.body += &positions(shape, &batch, &format!("(group / {}u)", rows.tiles() * columns.tiles()));
    put!(shader.body, "let row_first = group / {}u % {}u * {}u;", columns.tiles(), rows.tiles(), rows.tile());
    put!(shader.body, "let column_first = group % {}u * {}u;", columns.tiles(), columns.tile());
    put!(shader.body, "let row_thread = local / {0}u;\nlet column_thread = local % {0}u;", columns.threads);
    let staging =
        [&rows, &columns].map(|side| side.staging(&mut shader, kernel, &depth_axes, &batch, group_size)).concat();

    let cells = || (0..rows.each).flat_map(|row| (0..columns.each).map(move |column| (row, column)));
    shader.body.extend(cells().map(|(row, column)| format!("var sum{row}_{column} = 0.0;\n")));
    put!(
        shader.body,
        "for (var slab = 0u; slab < {}u; slab += {DEPTH}u) {{\n{staging}workgroupBarrier();",
        kernel.row_len()
    );
    put!(shader.body, "for (var k = 0u; k < {DEPTH}u; k++) {{");
    for side @ Side { name, .. } in [&rows, &columns] {
        for at in 0..side.each {
            put!(
                shader.body,
                "let {name}_factor{at} = {name}_slab[k * {}u + {name}_thread + {}u];",
                side.pitch(),
                at * side.threads
            );
        }
    }
    shader.body.extend(
        cells().map(|(row, column)| format!("sum{row}_{column} += row_factor{row} * column_factor{column};\n")),
    );
    shader.body += "}\nworkgroupBarrier();\n}\n";

    let sums: Vec<_> = cells().map(|(row, column)| format!("sum{row}_{column}")).collect();
    put!(
        shader.body,
        "var sums = array({});\nfor (var cell = 0u; cell < {}u; cell++) {{\nlet product = sums[cell];",
        sums.join(", "),
        sums.len()
    );
    put!(shader.body, "let row = row_first + row_thread + cell / {}u * {}u;", columns.each, rows.threads);
    put!(shader.body, "let column = column_first + column_thread + cell % {}u * {}u;", columns.each, columns.threads);
    put!(shader.body, "if row >= {}u || column >= {}u {{ continue; }}", rows.len, columns.len);
    shader.body += &(positions(shape, &rows.axes, "row") + &positions(shape, &columns.axes, "column"));
    shader.trips = (kernel.row_len() / DEPTH + 2) * (DEPTH + 2);
    for id in kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true) {
        shader.value(kernel, id)?;
        shader.trips += sums.len() as i64 * trips(&kernel.values[id].instr, kernel.values[id].lane);
    }
    kernel.stores.iter().for_each(|store| shader.store_value(kernel, store, "true"));
    shader.body += "}\n";
    shader.finish(groups as u64, group_size)
}
