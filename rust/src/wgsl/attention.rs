//! Attention with a softmax that is corrected as it goes, so that the matrix of scores is never stored.
//!
//! Four invocations share four queries. Each keeps a quarter of the columns of those queries and of their results in
//! registers, so that what it reads from the workgroup's tile of keys and values is used four times. For every four keys
//! they exchange partial scores, each runs one query's softmax, and they exchange the weights.

use super::Adapter;
use super::copies::{self, Copies};
use super::shader::{Dispatch, Shader, put};
use super::values::{positions, steps};
use crate::error::Result;
use crate::kernel::{Access, Attention};
use crate::scalar::Lane;

const QUERIES: i64 = 64;

/// Defines `name(start, row, column)`, which gives four elements of a row, with zeros outside the matrix.
fn define_reader(shader: &mut Shader, name: &str, access: &Access) {
    let (view, rank) = (&access.view, access.view.rank());
    let ([rows, columns], [down, along]) =
        ([2, 1].map(|back| view.shape()[rank - back]), [2, 1].map(|back| view.strides()[rank - back] as u32));
    put!(shader.head, "fn {name}(start: u32, row: u32, column: u32) -> vec4f {{");
    put!(shader.head, "let first = start + min(row, {}u) * {down}u;", rows - 1);
    let words = if shader.adapter.are_buffers_aligned && copies::has_quads(access, rank - 1) {
        put!(shader.head, "let at = first + min(column, {}u);", columns - 4);
        shader.bindings.load_quad(access.buffer, access.size, "at")
    } else {
        shader
            .head
            .extend(Copies::lanes_of(&format!("let at# = first + min(column + #u, {}u) * {along}u;\n", columns - 1)));
        let load = shader.bindings.load(access.buffer, access.size, Lane::U32, "at#");
        format!("vec4u({})", Copies::lanes_of(&load).join(", "))
    };
    // A bool mask becomes what is added to the scores.
    let words =
        if access.size == 1 { format!("select(vec4u(0xff800000u), vec4u(), {words} != vec4u())") } else { words };
    let is_inside = format!("vec4(row < {rows}u) & (column + vec4u(0u, 1u, 2u, 3u) < vec4u({columns}u))");
    put!(shader.head, "return bitcast<vec4f>(select(vec4u(), {words}, {is_inside}));\n}}");
    let start = shader.start(access);
    put!(shader.body, "let {name}_start = {start} + {};", steps(view, 0..rank - 2, |axis| format!("i{axis}")));
}

pub(super) fn emit(step: &Attention, adapter: Adapter) -> Result<Dispatch> {
    let (batch, &[queries, width]) = step.operands[0].view.shape().split_last_chunk().expect("it is a matrix");
    let &[keys, mixed_width] = step.operands[2].view.shape().last_chunk().expect("it is a matrix");
    let (blocks, matrices) = ((queries + QUERIES - 1) / QUERIES, batch.iter().product::<i64>());
    // The quads of a row that one invocation has.
    let [quads, mixed_quads] = [width, mixed_width].map(|width| (width + 15) / 16);

    let mut shader = Shader::new(adapter);
    shader.head += include_str!("../../../shaders/attention.wgsl");
    put!(shader.body, "if group >= {}u {{ return; }}\nlet matrix = group % {matrices}u;", matrices * blocks);
    shader.body += &positions(batch, &(0..batch.len()).collect::<Vec<_>>(), "matrix");
    // Late queries of a causal matrix have the most keys, so they start first.
    put!(shader.body, "let first = ({}u - group / {matrices}u) * {QUERIES}u;\nlet own = first + local;", blocks - 1);
    for (name, access) in ["query", "key", "value", "mask"].into_iter().zip(&step.operands) {
        define_reader(&mut shader, name, access);
    }
    put!(
        shader.head,
        "var<workgroup> exchange: array<mat4x4f, {QUERIES}>;\nvar<workgroup> fadings: array<f32, {QUERIES}>;"
    );
    put!(shader.body, "let part = local % 4u;\nlet team = local - part;");
    // Each of these matrices has a column for each query, or for each key.
    let matrix = |column: &str| format!("mat4x4f({})", Copies::lanes_of(column).join(", "));
    for quad in 0..quads {
        let read = matrix(&format!("query(query_start, first + team + #u, (part + {}u) * 4u)", 4 * quad));
        put!(shader.body, "let queries{quad} = {read} * {:?};", (width as f32).sqrt().recip());
    }
    (0..mixed_quads).for_each(|quad| shader.statement(&format!("var mixed{quad}_# = vec4f();")));
    let [end, own_end] = [format!("first + {QUERIES}u"), "own + 1u".into()]
        .map(|last| if step.is_causal { format!("min({last}, {keys}u)") } else { format!("{keys}u") });

    let tile = if quads + mixed_quads > 8 { 8 } else { 16 };
    put!(shader.body, "var softmax = no_keys();\nfor (var tile = 0u; tile < {end}; tile += {tile}u) {{");
    for (name, pitch) in [("key", 4 * quads), ("value", 4 * mixed_quads)] {
        put!(shader.head, "var<workgroup> {name}s: array<vec4f, {}>;", tile * pitch);
        put!(shader.body, "for (var at = local; at < {}u; at += {QUERIES}u) {{", tile * pitch);
        put!(shader.body, "{name}s[at] = {name}({name}_start, tile + at / {pitch}u, at % {pitch}u * 4u);\n}}");
    }
    put!(shader.body, "workgroupBarrier();\nfor (var k = 0u; k < {tile}u; k += 4u) {{\nvar partial = mat4x4f();");
    let staged = |name: &str, quads: i64, quad: i64| {
        matrix(&format!("{name}[(k + #u) * {}u + part + {}u]", 4 * quads, 4 * quad))
    };
    shader.body.extend(
        (0..quads).map(|quad| format!("partial += transpose({}) * queries{quad};\n", staged("keys", quads, quad))),
    );
    let scores = Copies::lanes_of("exchange[team + #u][part]").join(" + ");
    put!(shader.body, "exchange[local] = partial;\nworkgroupBarrier();");
    let bias = if step.operands.len() > 3 { "mask(mask_start, own, tile + k)" } else { "vec4f()" };
    put!(
        shader.body,
        "softmax = with_keys(softmax, {scores}, {bias}, tile + k + vec4u(0u, 1u, 2u, 3u) < vec4u({own_end}));"
    );
    put!(shader.head, "var<workgroup> shared_weights: array<vec4f, {QUERIES}>;");
    put!(
        shader.body,
        "shared_weights[local] = softmax.weights;\nfadings[local] = softmax.fading;\nworkgroupBarrier();"
    );
    shader.statement("let weights_# = shared_weights[team + #u]; let fading_# = fadings[team + #u];");
    for quad in 0..mixed_quads {
        put!(shader.body, "let values{quad} = {};", staged("values", mixed_quads, quad));
        shader.statement(&format!("mixed{quad}_# = mixed{quad}_# * fading_# + values{quad} * weights_#;"));
    }
    put!(shader.body, "}}\nworkgroupBarrier();\n}}\nfadings[local] = reciprocal(softmax.total);\nworkgroupBarrier();");
    shader.trips = (keys / tile + 2) * (tile / 4 + 7);

    let step_by = if mixed_width % 4 == 0 { 4 } else { 1 };
    for (quad, lane) in (0..mixed_quads).flat_map(|quad| (0..4).step_by(step_by).map(move |lane| (quad, lane))) {
        let (store, picked) = match step_by {
            4 => (shader.bindings.store_quad(step.output, 4, "at", "bitcast<vec4u>(result)"), String::new()),
            _ => (shader.bindings.store(step.output, 4, Lane::F32, "at", "result"), format!("[{lane}]")),
        };
        let (row, column) = ("first + team + #u", format!("part * 4u + {}u", 16 * quad + lane));
        shader.statement(&format!(
            "if ({row} < {queries}u) & ({column} < {mixed_width}u) {{ \
             let at = (matrix * {queries}u + {row}) * {mixed_width}u + {column}; \
             let result = mixed{quad}_#{picked} * fadings[team + #u]; {store} }}"
        ));
    }
    shader.finish((matrices * blocks) as u64, QUERIES)
}
