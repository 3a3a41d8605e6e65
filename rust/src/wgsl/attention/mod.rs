//! Attention with a softmax that is corrected as it goes, so that the matrix of scores is never stored.
//!
//! A workgroup takes a block of queries, and makes two tiled matrix products for each tile of keys: the scores, and then
//! their weights times the values. Its invocations stand in rows of eight. Each has its row's four queries, an eighth of
//! the tile's keys, and an eighth of the columns of the result. Operands pass through workgroup memory in slabs, laid out
//! so that a row's accesses fall in different banks or on one address.
//!
//! When there are too few blocks to fill the adapter, the keys are cut into spans. A second dispatch merges those.

mod backward;

use super::bindings::Reading;
use super::copies::{self, Copies};
use super::shader::{Shader, put};
use super::values::{positions, steps};
use super::{Adapter, Translation, parts};
use crate::error::Result;
use crate::kernel::{Access, Attention, AttentionResults, BufferId};
use crate::scalar::Lane;

const SOFTMAX: &str = include_str!("../../../../shaders/attention.wgsl");
/// The invocations in a row.
const COLUMNS: i64 = 8;
const TILE_KEYS: i64 = 64;
/// A slab of queries or keys has this many of their columns, and a slab of values this many rows.
const SLAB: i64 = 16;
/// Each of the four steps of a slab has one quad of 64 queries and of 64 keys, or four rows of values. The padding moves
/// each step to other banks. The arrays are nested so that reads share their clamps, as a contraction's do.
const STAGED: &str = "struct Step { quads: array<array<array<vec4f, 8>, 4>, 4>, padding: array<vec4f, 2> }
var<workgroup> staged: array<Step, 4>;\n";
const MERGING_GROUP: i64 = 64;

/// A name, what it reads, and what defines the function of that name.
type Operand<'a> = (&'static str, &'a Access, fn(&mut Shader, &str, &Access));

struct Layout<'a> {
    step: &'a Attention,
    batch: &'a [i64],
    queries: i64,
    keys: i64,
    width: i64,
    mixed_width: i64,
    /// Of invocations in a workgroup.
    rows: i64,
    span_keys: i64,
}

/// Where each span's sums go, and its peak and total weight for each query.
#[derive(Clone, Copy)]
struct Partials {
    sums: BufferId,
    softmaxes: BufferId,
}

impl Translation {
    pub(super) fn attention(&mut self, step: &Attention) -> Result<()> {
        let (output, softmaxes) = match step.results {
            AttentionResults::Mixed { output, softmaxes } => (output, softmaxes),
            AttentionResults::Gradients { ref given, outputs } => {
                return self.attention_gradients(step, given, outputs);
            }
        };
        let (layout, adapter) = (Layout::of(step, self.adapter), self.adapter);
        let span_rows = (layout.spans() * layout.all_queries()) as usize;
        let partials = (layout.spans() > 1).then(|| Partials {
            sums: self.scratch(4 * span_rows * layout.mixed_width as usize),
            softmaxes: self.scratch(8 * span_rows),
        });
        let groups = layout.blocks() * layout.spans();
        let results = partials.map_or((output, softmaxes), |partials| (partials.sums, Some(partials.softmaxes)));
        self.dispatches.push(layout.mixing(adapter, results).finish(groups as u64, layout.group_size())?);
        if let Some(partials) = partials {
            let groups = parts(layout.all_queries() * layout.mixed_width, MERGING_GROUP);
            self.dispatches
                .push(layout.merging(adapter, partials, (output, softmaxes)).finish(groups as u64, MERGING_GROUP)?);
        }
        Ok(())
    }
}

impl Layout<'_> {
    /// In one span. If `is_swapped`, the keys have the role of the queries, and the queries that of the keys.
    fn whole(step: &Attention, is_swapped: bool) -> Layout<'_> {
        let (batch, &[queries, width]) = step.operands[0].view.shape().split_last_chunk().expect("it is a matrix");
        let &[keys, mixed_width] = step.operands[2].view.shape().last_chunk().expect("it is a matrix");
        let (queries, keys) = if is_swapped { (keys, queries) } else { (queries, keys) };
        let rows = if queries <= 32 { 8 } else { 16 };
        Layout { step, batch, queries, keys, width, mixed_width, rows, span_keys: keys }
    }

    fn of(step: &Attention, adapter: Adapter) -> Layout<'_> {
        let whole @ Layout { queries, keys, mixed_width, .. } = Layout::whole(step, false);
        let wanted = 2 * adapter.busy_invocations / (whole.blocks() * whole.group_size());
        let room = adapter.binding_bytes as i64 / (4 * whole.all_queries() * mixed_width.max(2));
        let seen = if step.is_causal { keys.min(queries) } else { keys };
        let spans = wanted.min(room).min(seen / (2 * TILE_KEYS)).max(1);
        Layout { span_keys: parts(keys, spans * TILE_KEYS) * TILE_KEYS, ..whole }
    }

    fn matrices(&self) -> i64 {
        self.batch.iter().product()
    }

    fn all_queries(&self) -> i64 {
        self.matrices() * self.queries
    }

    fn blocks(&self) -> i64 {
        self.matrices() * parts(self.queries, 4 * self.rows)
    }

    fn spans(&self) -> i64 {
        parts(self.keys, self.span_keys)
    }

    fn group_size(&self) -> i64 {
        self.rows * COLUMNS
    }

    /// The quads of a row of the result that one invocation has.
    fn mixed_quads(&self) -> i64 {
        parts(self.mixed_width, 4 * COLUMNS)
    }

    /// Combines `name` over each row of invocations.
    fn combine_in_rows(&self, shader: &mut Shader, name: &str, combine: impl Fn(String, String) -> String) {
        let all = (0..COLUMNS).map(|column| exchange_place(&format!("{column}u"))).reduce(combine);
        put!(shader.body, "{} = {name};\nworkgroupBarrier();", exchange_place("column"));
        put!(shader.body, "{name} = {};\nworkgroupBarrier();", all.expect("a row has invocations"));
    }

    fn scale(&self) -> f32 {
        (self.width as f32).sqrt().recip()
    }

    /// Of the loops in one call of `score`.
    fn trips_for(&self, width: i64) -> i64 {
        6 * parts(width, SLAB)
    }

    fn operands(&self) -> Vec<Operand<'_>> {
        let definers = [define_reader, define_reader, define_reader, define_mask];
        let named = ["query", "key", "value", "mask"].into_iter().zip(&self.step.operands).zip(definers);
        named.map(|((name, access), define)| (name, access, define)).collect()
    }

    /// A shader that has found its block, and starts its sums at 0.
    fn opening(&self, adapter: Adapter, operands: &[Operand]) -> Shader {
        let (rows, matrices) = (self.rows, self.matrices());
        let mut shader = Shader::new(adapter);
        shader.head += SOFTMAX;
        put!(shader.head, "{STAGED}var<workgroup> exchanged: array<array<array<vec4f, {}>, 4>, 4>;", rows + 1);
        put!(shader.body, "let row = local / {COLUMNS}u;\nlet column = local % {COLUMNS}u;");
        put!(shader.body, "let span = group % {0}u;\nlet block = group / {0}u;", self.spans());
        put!(shader.body, "let matrix = block % {matrices}u;");
        shader.body += &positions(self.batch, &(0..self.batch.len()).collect::<Vec<_>>(), "matrix");
        // Late queries of a causal matrix have the most keys, so they start first.
        put!(shader.body, "let first = ({}u - block / {matrices}u) * {}u;", self.blocks() / matrices - 1, 4 * rows);
        put!(shader.body, "let own = first + row / 8u * 32u + row % 8u + vec4u(0u, 8u, 16u, 24u);");
        for &(name, access, define) in operands {
            define(&mut shader, name, access);
            let (start, batch_axes) = (shader.start(access), 0..self.batch.len());
            put!(
                shader.body,
                "let {name}_start = {start} + {};",
                steps(&access.view, batch_axes, |axis| format!("i{axis}"))
            );
        }
        (0..self.mixed_quads()).for_each(|quad| shader.statement(&format!("var mixed{quad}_# = vec4f();")));
        shader.statement(&format!("let line# = span * {}u + matrix * {}u + own[#];", self.all_queries(), self.queries));
        shader
    }

    /// With several spans, the sums and the totals are stored as they are, to be merged.
    fn mixing(&self, adapter: Adapter, (output, softmaxes): (BufferId, Option<BufferId>)) -> Shader {
        let (&Layout { keys, rows, span_keys, .. }, mut shader) = (self, self.opening(adapter, &self.operands()));
        let end = format!("min((span + 1u) * {span_keys}u, {keys}u)");
        let end = if self.step.is_causal { format!("min({end}, first + {}u)", 4 * rows) } else { end };
        put!(shader.body, "var peak = vec4f(LOWEST);\nvar total = vec4f();");
        put!(shader.body, "for (var tile = span * {span_keys}u; tile < {end}; tile += {TILE_KEYS}u) {{");
        self.score(&mut shader, "scores", ["query", "key"], self.width);
        self.weigh(&mut shader);
        self.mix(&mut shader, "value");
        shader.body += "}\n";
        shader.trips = (span_keys / TILE_KEYS + 1) * (self.trips_for(self.width) + TILE_KEYS + 12);
        self.combine_in_rows(&mut shader, "total", |a, b| format!("({a} + {b})"));
        let (scale, total) =
            if self.spans() > 1 { ("1.0", "total[#]") } else { ("reciprocal(total[#])", "reciprocal(total[#])") };
        if let Some(softmaxes) = softmaxes {
            let store = shader.bindings.store(softmaxes, 8, Lane::U64, "line#", "pair");
            let pair = format!("let pair = bitcast<vec2u>(vec2f(peak[#], {total}));");
            shader.statement(&format!("if (own[#] < {}u) & (column == 0u) {{ {pair} {store} }}", self.queries));
        }
        self.store(&mut shader, output, scale);
        shader
    }

    /// Defines `sums` with the numbers 0 to 7, each with the products of one row of the tile's operand and the
    /// invocation's four of the block's.
    fn score(&self, shader: &mut Shader, sums: &str, [of_block, of_tile]: [&str; 2], width: i64) {
        let (rows, own_keys) = (self.rows, 0..TILE_KEYS / COLUMNS);
        shader.body.extend(own_keys.clone().map(|key| format!("var {sums}{key} = vec4f();\n")));
        put!(shader.body, "for (var slab = 0u; slab < {}u; slab += {SLAB}u) {{", width);
        for (name, first, count, offset) in [(of_block, "first", 4 * rows, 0), (of_tile, "tile", TILE_KEYS, 64)] {
            let factor = if name == "query" { format!(" * {:?}", self.scale()) } else { String::new() };
            for line in (0..count).step_by(self.group_size() as usize / 4) {
                let read = format!("{name}({name}_start, {first} + {line}u + local / 4u, slab + local % 4u * 4u)");
                let slot = format!("({}u + local / 4u)", offset + line);
                put!(
                    shader.body,
                    "staged[local % 4u].quads[{slot} / 32u][{slot} / 8u % 4u][{slot} % 8u] = {read}{factor};"
                );
            }
        }
        put!(shader.body, "workgroupBarrier();\nfor (var k = 0u; k < 4u; k++) {{");
        let queries = Copies::lanes_of("staged[k].quads[row / 8u][#][row % 8u]").join(", ");
        put!(shader.body, "let queries = transpose(mat4x4f({queries}));");
        for key in own_keys {
            put!(shader.body, "let key{key} = staged[k].quads[{}][{}][column];", 2 + key / 4, key % 4);
            shader.statement(&format!("{sums}{key} += queries[#] * key{key}[#];"));
        }
        shader.body += "}\nworkgroupBarrier();\n}\n";
    }

    /// Applies the mask and causality to one of the scores, and gives its row in the tile's operand.
    fn hide(&self, shader: &mut Shader, line: i64, is_swapped: bool) -> String {
        let (name, at) = (format!("scores{line}"), format!("(tile + column + {}u)", line * COLUMNS));
        if self.step.operands.len() > 3 {
            let place = if is_swapped { format!("{at}, own[#]") } else { format!("own[#], {at}") };
            let bias = Copies::lanes_of(&format!("mask(mask_start, {place})")).join(", ");
            put!(shader.body, "{name} = biased({name}, vec4f({bias}));");
        }
        if self.step.is_causal {
            let is_later = if is_swapped { format!("own > vec4u({at})") } else { format!("vec4u({at}) > own") };
            put!(shader.body, "{name} = select({name}, hidden(), {is_later});");
        }
        if self.keys % TILE_KEYS != 0 {
            put!(shader.body, "{name} = select({name}, hidden(), {at} >= {}u);", self.keys);
        }
        at
    }

    /// Turns the scores into weights, and fades what has been mixed to the same peak.
    fn weigh(&self, shader: &mut Shader) {
        let own_keys = 0..TILE_KEYS / COLUMNS;
        put!(shader.body, "var highest = peak;");
        for key in own_keys.clone() {
            self.hide(shader, key, false);
            put!(shader.body, "highest = max(highest, scores{key});");
        }
        self.combine_in_rows(shader, "highest", |a, b| format!("max({a}, {b})"));
        put!(shader.body, "let fading = weighed(peak, highest);\npeak = highest;\ntotal *= fading;");
        (0..self.mixed_quads()).for_each(|quad| shader.statement(&format!("mixed{quad}_# *= fading[#];")));
        for key in own_keys {
            put!(shader.body, "scores{key} = weighed(scores{key}, peak);\ntotal += scores{key};");
        }
    }

    /// Adds the weights times the tile's rows of an operand to `mixed`.
    fn mix(&self, shader: &mut Shader, operand: &str) {
        let (pitch, each) = (COLUMNS * self.mixed_quads(), SLAB / COLUMNS);
        put!(shader.body, "for (var slab = 0u; slab < {TILE_KEYS}u; slab += {SLAB}u) {{");
        for key in 0..each {
            put!(shader.body, "{} = scores{key};", exchange_place(&format!("column + {}u", key * COLUMNS)));
        }
        // Registers cannot be indexed, so the next slab's weights move up.
        shader.body.extend((each..TILE_KEYS / COLUMNS).map(|key| format!("scores{} = scores{key};\n", key - each)));
        for first in (0..SLAB * pitch).step_by(self.group_size() as usize) {
            let (key, quad) = (format!("((local + {first}u) / {pitch}u)"), format!("((local + {first}u) % {pitch}u)"));
            let read = format!("{operand}({operand}_start, tile + slab + {key}, {quad} * 4u)");
            put!(shader.body, "staged[{key} / 4u].quads[{key} % 4u][{quad} / 8u][column] = {read};");
        }
        put!(shader.body, "workgroupBarrier();\nfor (var k = 0u; k < 4u; k++) {{");
        for key in 0..4 {
            put!(shader.body, "let weights{key} = exchanged[k][{key}][row];");
            for quad in 0..self.mixed_quads() {
                let values = format!("values{key}_{quad}");
                put!(shader.body, "let {values} = staged[k].quads[{key}][{quad}][column];");
                shader.statement(&format!("mixed{quad}_# += {values} * weights{key}[#];"));
            }
        }
        shader.body += "}\nworkgroupBarrier();\n}\n";
    }

    fn store(&self, shader: &mut Shader, output: BufferId, scale: &str) {
        let &Layout { queries, mixed_width, .. } = self;
        shader.statement(&format!("let scale# = {scale};"));
        let step = if mixed_width % 4 == 0 { 4 } else { 1 };
        for (quad, lane) in (0..self.mixed_quads()).flat_map(|quad| (0..4).step_by(step).map(move |lane| (quad, lane)))
        {
            let (store, picked) = match step {
                4 => (shader.bindings.store_quad(output, 4, "at", "bitcast<vec4u>(result)"), String::new()),
                _ => (shader.bindings.store(output, 4, Lane::F32, "at", "result"), format!("[{lane}]")),
            };
            let place = format!("column * 4u + {}u", 4 * COLUMNS * quad + lane);
            shader.statement(&format!(
                "if (own[#] < {queries}u) & ({place} < {mixed_width}u) {{ let at = line# * {mixed_width}u + {place}; \
                 let result = mixed{quad}_#{picked} * scale#; {store} }}"
            ));
        }
    }

    /// An invocation makes one element of the result.
    fn merging(
        &self,
        adapter: Adapter,
        partials: Partials,
        (output, softmaxes): (BufferId, Option<BufferId>),
    ) -> Shader {
        let (lines, mixed_width, mut shader) = (self.all_queries(), self.mixed_width, Shader::new(adapter));
        shader.head += SOFTMAX;
        put!(
            shader.body,
            "let at = group * {MERGING_GROUP}u + local;\nif at >= {}u {{ return; }}",
            lines * mixed_width
        );
        put!(shader.body, "var peak = LOWEST;\nvar sums = vec2f();");
        put!(shader.body, "for (var span = 0u; span < {}u; span++) {{", self.spans());
        put!(shader.body, "let line = span * {lines}u + at / {mixed_width}u;");
        put!(shader.body, "let element = span * {}u + at;", lines * mixed_width);
        let softmax = shader.bindings.load(partials.softmaxes, 8, Lane::U64, "line");
        let sum = shader.bindings.load(partials.sums, 4, Lane::F32, "element");
        put!(shader.body, "let softmax = bitcast<vec2f>({softmax});\nlet highest = max(peak, softmax.x);");
        put!(shader.body, "let fading = weighed(vec2f(peak, softmax.x).xyxy, vec4f(highest));\npeak = highest;");
        put!(shader.body, "sums = sums * fading.x + vec2f({sum}, softmax.y) * fading.y;\n}}");
        let store = shader.bindings.store(output, 4, Lane::F32, "at", "result");
        put!(shader.body, "let result = sums.x * reciprocal(sums.y);\n{store}");
        if let Some(softmaxes) = softmaxes {
            let store = shader.bindings.store(softmaxes, 8, Lane::U64, "line", "pair");
            let pair = "let pair = bitcast<vec2u>(vec2f(peak, reciprocal(sums.y)));";
            put!(shader.body, "if at % {mixed_width}u == 0u {{ let line = at / {mixed_width}u; {pair} {store} }}");
        }
        shader.trips = self.spans();
        shader
    }
}

/// Where a row of invocations keeps the `line`th of up to sixteen quads.
fn exchange_place(line: &str) -> String {
    format!("exchanged[({line}) / 4u][({line}) % 4u][row]")
}

/// The sizes of an operand's matrices, and their strides.
fn matrix_of(access: &Access) -> ([i64; 2], [u32; 2]) {
    let (view, rank) = (&access.view, access.view.rank());
    ([2, 1].map(|back| view.shape()[rank - back]), [2, 1].map(|back| view.strides()[rank - back] as u32))
}

/// Defines `name(start, row, column)`, which gives four elements of a row, with zeros outside the matrix.
fn define_reader(shader: &mut Shader, name: &str, access: &Access) {
    let (([rows, columns], [down, along]), reading) = (matrix_of(access), Reading::Bits(Lane::F32));
    put!(shader.head, "fn {name}(start: u32, row: u32, column: u32) -> vec4f {{");
    put!(shader.head, "let first = start + min(row, {}u) * {down}u;", rows - 1);
    let quad = if shader.adapter.are_buffers_aligned && copies::has_quads(access, access.view.rank() - 1) {
        put!(shader.head, "let at = first + min(column, {}u);", columns - 4);
        shader.bindings.read_quad(access, reading, "at")
    } else {
        let position = format!("let at# = first + min(column + #u, {}u) * {along}u;\n", columns - 1);
        shader.head.extend(Copies::lanes_of(&position));
        format!("vec4f({})", Copies::lanes_of(&shader.bindings.read(access, reading, "at#")).join(", "))
    };
    let row_is_inside = if rows % TILE_KEYS == 0 { "true".into() } else { format!("row < {rows}u") };
    let are_inside = match columns % (4 * COLUMNS) {
        0 => "vec4(true)".into(),
        _ => format!("(column + vec4u(0u, 1u, 2u, 3u) < vec4u({columns}u))"),
    };
    put!(shader.head, "return select(vec4f(), {quad}, vec4({row_is_inside}) & {are_inside});\n}}");
}

/// Defines `mask(start, row, column)`, which gives what is added to one score.
fn define_mask(shader: &mut Shader, _: &str, access: &Access) {
    let ([rows, columns], [down, along]) = matrix_of(access);
    let bits = shader.bindings.load(access.buffer, access.size, Lane::U32, "at");
    let bits = if access.size == 1 { format!("select(0xff800000u, 0u, {bits} != 0u)") } else { bits };
    put!(shader.head, "fn mask(start: u32, row: u32, column: u32) -> f32 {{");
    put!(shader.head, "let at = start + min(row, {}u) * {down}u + min(column, {}u) * {along}u;", rows - 1, columns - 1);
    put!(shader.head, "return from_bits({bits});\n}}");
}
