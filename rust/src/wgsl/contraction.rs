//! Contractions, as a tiled matrix product over the operands' views, so that a convolution's windows are never copied.
//!
//! A workgroup stages a slab of each operand in workgroup memory, and each invocation keeps a small tile of the result
//! in registers. A slab is made of quads that lie as they do in the operand, so nothing is transposed on the way. The
//! rest of the kernel then runs on each of the results.
//!
//! wgpu clamps each index. So a slab is an array of arrays, by the depth, then by a number that is known here, and then
//! by the invocation: all of an invocation's reads share one clamp and one address register.

use super::bindings::Reading;
use super::copies::{self, Copies};
use super::dispatch::Dispatch;
use super::shader::{Shader, put, type_of};
use super::tile::{Problem, Tile};
use super::values::{digit, positions, steps, trips};
use super::{Adapter, parts, quantized, work};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Access, Instr, Kernel, PackedStep, ProductAxes, ValueId};
use crate::scalar::Lane;

const NAMES: [&str; 2] = ["row", "column"];

pub struct TiledProduct<'a> {
    kernel: &'a Kernel,
    product: ValueId,
    /// For the rows and then the columns: the operand, its dtype, and the axes that it alone has.
    sides: [(&'a Access, DType, Vec<usize>); 2],
    batch: Vec<usize>,
    depth_axes: Vec<usize>,
    /// If there is one, the operand that reads this step's weights is quantised.
    packed: Option<&'a PackedStep>,
    pub problem: Problem,
}

impl<'a> TiledProduct<'a> {
    pub fn of(kernel: &'a Kernel) -> Option<Self> {
        let (product, _) = kernel.product()?;
        let Instr::Product(operands, dtypes) = &kernel.values[product].instr else { return None };
        let (shape, result) = (&kernel.shape, &kernel.stores[0].access.view);
        let ProductAxes { batch, own } = ProductAxes::of([&operands[0].view, &operands[1].view], kernel.outer);
        // The columns are the side along which the result is contiguous.
        let shortest_step = |side: usize| own[side].iter().map(|&axis| result.strides()[axis].abs()).min();
        let fast = usize::from(shortest_step(1) <= shortest_step(0));
        let sides =
            [1 - fast, fast].map(|at| (&operands[at], dtypes[at], operands[at].view.by_stride(own[at].clone())));
        let depth_axes = operands[fast].view.by_stride(kernel.outer..shape.len());
        let size = |axes: &[usize]| axes.iter().map(|&axis| shape[axis]).product();
        let runs_along_depth = sides.each_ref().map(|(access, _, axes)| {
            let step = |axes: &[usize]| axes.last().map_or(i64::MAX, |&axis| access.view.strides()[axis].abs());
            step(&depth_axes) < step(axes)
        });
        let problem = Problem {
            matrices: size(&batch),
            sides: sides.each_ref().map(|side| size(&side.2)),
            depth: kernel.row_len(),
            runs_along_depth,
            element_bytes: kernel.values[product].lane.size() as i64,
        };
        Some(TiledProduct { kernel, product, sides, batch, depth_axes, packed: None, problem })
    }

    pub(super) fn decoding(self, step: &'a PackedStep) -> Self {
        TiledProduct { packed: Some(step), ..self }
    }

    fn is_packed(&self, side: usize) -> bool {
        self.packed.is_some_and(|step| step.weights == self.sides[side].0.buffer)
    }

    pub fn work(&self) -> f64 {
        work::of_kernel(self.kernel)
    }

    fn lane(&self) -> Lane {
        self.kernel.values[self.product].lane
    }

    /// Defines the function that reads one of a side's quads. Past the edge, the last row is read again and its results
    /// are dropped. Past the depth, factors are zero.
    fn define_reader(&self, shader: &mut Shader, side: usize, tile: Tile) {
        let ((access, dtype, axes), name, kind) = (&self.sides[side], NAMES[side], type_of(self.lane()));
        let (along_depth, len, depth) =
            (self.problem.runs_along_depth[side], self.problem.sides[side], self.problem.depth);
        let running = if along_depth { self.depth_axes.last() } else { axes.last() };
        let is_quad = self.is_packed(side)
            || shader.adapter.are_buffers_aligned && running.is_some_and(|&axis| copies::has_quads(access, axis));
        let coordinate = |name: &str, len: i64, runs: bool| {
            let position = if runs && !is_quad { format!("({name} + #u)") } else { name.into() };
            let last = len - if runs && is_quad { 4 } else { 1 };
            if name == "own" && len % tile.sides[side] == 0 { position } else { format!("min({position}, {last}u)") }
        };
        let at =
            [(axes, coordinate("own", len, !along_depth)), (&self.depth_axes, coordinate("k", depth, along_depth))]
                .map(|(axes, count)| {
                    steps(&access.view, axes.clone(), |axis| digit(&self.kernel.shape, axes, &count, axis))
                });
        let reading = match dtype {
            DType::Float16 => Reading::Half,
            DType::BFloat16 => Reading::Bits(Lane::U32),
            _ => Reading::Bits(self.lane()),
        };
        let element = if is_quad { "stored[#]".into() } else { shader.bindings.read(access, reading, "at#") };
        let element = if *dtype == DType::BFloat16 { format!("unpack_bfloat16({element})") } else { element };
        put!(shader.head, "fn {name}_quad(start: u32, own: u32, k: u32) -> vec4<{kind}> {{");
        if is_quad {
            let quad = match self.is_packed(side) {
                true => "weight_codes(at) * weight_scales(at).x + weight_scales(at).y".into(),
                false => shader.bindings.read_quad(access, reading, "at"),
            };
            put!(shader.head, "let at = start + {} + {};\nlet stored = {quad};", at[0], at[1]);
        } else {
            shader.head.extend(Copies::lanes_of(&format!("let at# = start + {} + {};\n", at[0], at[1])));
        }
        let ks = if along_depth { "k + vec4u(0u, 1u, 2u, 3u)" } else { "vec4u(k)" };
        let quad = Copies::lanes_of(&element).join(", ");
        let is_inside = if depth % tile.depth == 0 { "true".into() } else { format!("{ks} < vec4u({depth}u)") };
        put!(shader.head, "return select(vec4<{kind}>(), vec4({quad}), {is_inside});\n}}");
    }

    /// The statements that read an invocation's part of a side's slab, and those that put it in workgroup memory.
    fn staging(&self, shader: &mut Shader, side: usize, tile: Tile) -> [String; 2] {
        let (name, access, along_depth) = (NAMES[side], self.sides[side].0, self.problem.runs_along_depth[side]);
        let (len, threads, group_size) =
            (tile.sides[side], tile.threads()[side], tile.threads().iter().product::<i64>());
        let (steps_deep, quads, quad_type) =
            (tile.depth / 4, len * tile.depth / 4, format!("vec4<{}>", type_of(self.lane())));
        self.define_reader(shader, side, tile);
        let padding = tile.padding(along_depth);
        let padding = if padding > 0 { format!("padding: array<{quad_type}, {padding}>") } else { String::new() };
        put!(
            shader.head,
            "struct {name}_step {{ quads: array<array<{quad_type}, {threads}>, {}>, {padding} }}",
            tile.each[side]
        );
        put!(shader.head, "var<workgroup> {name}_slab: array<{name}_step, {steps_deep}>;");
        let start = if self.is_packed(side) { "0u".into() } else { shader.start(access) };
        put!(
            shader.body,
            "let {name}_start = {start} + {};",
            steps(&access.view, self.batch.clone(), |axis| format!("i{axis}"))
        );

        let [mut reads, mut writes] = [String::new(), String::new()];
        for part in 0..parts(quads, group_size) {
            let number = format!("(local + {}u)", part * group_size);
            let (step, slot) = match along_depth {
                true => (format!("({number} % {steps_deep}u)"), format!("({number} / {steps_deep}u)")),
                false => (format!("({number} / {len}u)"), format!("({number} % {len}u)")),
            };
            // A step is four by four blocks, and holds the first quad of each, then the second of each, and so on.
            let (block, within) = (format!("{slot} % {}u * 4u", len / 4), format!("{slot} / {}u", len / 4));
            let (own, k) = match along_depth {
                true => (format!("{block} + {within}"), format!("{step} * 4u")),
                false => (block, format!("{step} * 4u + {within}")),
            };
            let place = format!("[{step}].quads[{slot} / {threads}u][{slot} % {threads}u]");
            put!(reads, "let {name}_next{part} = {name}_quad({name}_start, {name}_first + {own}, slab + {k});");
            let guard =
                if (part + 1) * group_size > quads { format!("if {number} < {quads}u ") } else { String::new() };
            put!(writes, "{guard}{{ {name}_slab{place} = {name}_next{part}; }}");
        }
        [reads, writes]
    }

    /// Adds the staged slabs' products to the sums. A small tile takes two steps a trip, to spread the loop's own cost.
    fn multiplication(&self, tile: Tile) -> String {
        let is_doubled = !self.problem.is_small() && tile.each == [4, 4] && tile.depth > 4;
        let steps = if is_doubled { &["k", "k + 1u"][..] } else { &["k"] };
        let body: String = steps.iter().map(|step| self.multiplied_step(tile, step)).collect();
        format!("for (var k = 0u; k < {}u; k += {}u) {{\n{body}}}\n", tile.depth / 4, steps.len())
    }

    /// A block for four summed elements.
    fn multiplied_step(&self, tile: Tile, step: &str) -> String {
        let mut text = String::from("{\n");
        for (side, name) in NAMES.into_iter().enumerate() {
            // Each matrix has a column for each summed element.
            let (blocks, turn) =
                (tile.each[side] / 4, if self.problem.runs_along_depth[side] { "transpose" } else { "" });
            for block in 0..blocks {
                let quad = format!("{name}_slab[{step}].quads[#u * {blocks}u + {block}u][{name}_thread]");
                put!(text, "let {name}s{block} = {turn}(mat4x4({}));", Copies::lanes_of(&quad).join(", "));
            }
        }
        for k in 0..4 {
            for (row, quad) in cells(tile) {
                put!(text, "sum{row}_{quad} += rows{}[{k}][{}] * columns{quad}[{k}];", row / 4, row % 4);
            }
        }
        text + "}\n"
    }

    /// Runs the rest of the kernel on each result.
    fn epilogue(&self, shader: &mut Shader, tile: Tile) -> Result<()> {
        let (kernel, [row_threads, column_threads], quads) = (self.kernel, tile.threads(), tile.each[1] / 4);
        let lane_axis = self.sides[1].2.last().copied().filter(|&axis| {
            !self.problem.is_small()
                && copies::are_worthwhile(kernel, shader.adapter)
                && copies::has_quads(&kernel.stores[0].access, axis)
        });
        (shader.copies.lane_axis, shader.copies.is_aligned) = (lane_axis, shader.adapter.are_buffers_aligned);
        let sums: Vec<_> = cells(tile).map(|(row, quad)| format!("sum{row}_{quad}")).collect();
        let (count, step) = (4 * sums.len() as i64, if lane_axis.is_some() { 4 } else { 1 });
        put!(shader.body, "var sums = array({});", sums.join(", "));
        put!(shader.body, "for (var cell = 0u; cell < {count}u; cell += {step}u) {{\nlet products = sums[cell / 4u];");
        put!(shader.body, "let own_row = cell / {}u;", 4 * quads);
        put!(shader.body, "let row = row_first + (row_thread + own_row / 4u * {row_threads}u) * 4u + own_row % 4u;");
        put!(
            shader.body,
            "let column = column_first + (column_thread + cell / 4u % {quads}u * {column_threads}u) * 4u + cell % 4u;"
        );
        put!(
            shader.body,
            "if row >= {}u || column >= {}u {{ continue; }}",
            self.problem.sides[0],
            self.problem.sides[1]
        );
        for (side, name) in self.sides.iter().zip(NAMES) {
            shader.body += &positions(&kernel.shape, &side.2, name);
        }
        shader.trips += count;
        for id in kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true) {
            if id == self.product {
                shader.define(id, if lane_axis.is_some() { "products[#]" } else { "products[cell % 4u]" });
            } else {
                shader.value(kernel, id)?;
            }
            shader.trips += count * trips(&kernel.values[id].instr, kernel.values[id].lane);
        }
        kernel.stores.iter().for_each(|store| shader.store_value(kernel, store, "true"));
        shader.body += "}\n";
        Ok(())
    }

    pub fn emit(&self, tile: Tile, adapter: Adapter) -> Result<Dispatch> {
        let Problem { matrices, sides, depth, .. } = self.problem;
        let [tall, wide] = [0, 1].map(|side| parts(sides[side], tile.sides[side]));
        let (groups, [row_threads, column_threads]) = (matrices * tall * wide, tile.threads());
        let mut shader = Shader::new(adapter);
        self.packed.iter().for_each(|step| quantized::define_decoder(&mut shader, step));
        shader.body += &positions(&self.kernel.shape, &self.batch, &format!("(group / {}u)", tall * wide));
        put!(shader.body, "let row_first = group / {wide}u % {tall}u * {}u;", tile.sides[0]);
        put!(shader.body, "let column_first = group % {wide}u * {}u;", tile.sides[1]);
        put!(
            shader.body,
            "let row_thread = local / {column_threads}u;\nlet column_thread = local % {column_threads}u;"
        );
        let staging = [0, 1].map(|side| self.staging(&mut shader, side, tile));
        let [reads, writes] = [0, 1].map(|part| staging[0][part].clone() + &staging[1][part]);
        for (row, quad) in cells(tile) {
            put!(shader.body, "var sum{row}_{quad} = vec4<{}>();", type_of(self.lane()));
        }

        let (multiply, barrier) = (self.multiplication(tile), "workgroupBarrier();\n");
        // In a long sum, each slab is on its way from memory while the one before is multiplied.
        let (end, work) = if depth >= 16 * tile.depth {
            (depth + tile.depth, format!("{reads}if slab > 0u {{\n{multiply}}}\n{barrier}{writes}{barrier}"))
        } else {
            (depth, format!("{reads}{writes}{barrier}{multiply}{barrier}"))
        };
        put!(shader.body, "for (var slab = 0u; slab < {end}u; slab += {}u) {{\n{work}}}", tile.depth);
        shader.trips = (end / tile.depth + 2) * (tile.depth / 4 + 2);
        self.epilogue(&mut shader, tile)?;
        shader.finish(groups as u64, row_threads * column_threads)
    }
}

/// Each of an invocation's rows, with each of its quads of columns.
fn cells(tile: Tile) -> impl Iterator<Item = (i64, i64)> {
    (0..tile.each[0]).flat_map(move |row| (0..tile.each[1] / 4).map(move |quad| (row, quad)))
}
