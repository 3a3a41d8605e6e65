//! Products with quantised weights, which a shader decodes four at a time as it reads them.
//!
//! For a few rows of factors, a team of invocations shares each row of weights. Otherwise it is a tiled product.

use super::contraction::TiledProduct;
use super::dispatch::Dispatch;
use super::shader::{Shader, put};
use super::team::Team;
use super::{Adapter, Tile, power_of_two};
use crate::dtype::DType;
use crate::error::Result;
use crate::kernel::{Access, Instr, Kernel, PackedStep};
use crate::scalar::{BinaryOp, Lane, Plane, Scales};
use crate::view::View;

const MAX_STREAMED: i64 = 4;
/// The weights that a member takes at a time. They have one scale in every format.
const RUN: i64 = 16;
const GROUP_SIZE: i64 = 256;

pub(super) fn emit(
    step: &PackedStep,
    adapter: Adapter,
    choose_tile: impl Fn(&TiledProduct) -> Result<Tile>,
) -> Result<Dispatch> {
    let [count, len, depth] = step.sizes();
    if count <= MAX_STREAMED && !step.product.sums_rows {
        return streamed(step, adapter);
    }
    // The weights are read by their places in the decoded matrix.
    let read = |buffer, strides: [i64; 3]| Access {
        buffer,
        size: 4,
        view: View::new([count, len, depth][..].into(), strides[..].into(), 0, None),
    };
    let weights = read(step.weights, if step.product.sums_rows { [0, 1, len] } else { [0, depth, 1] });
    let mut kernel = Kernel { outer: 2, ..Kernel::over(&[count, len, depth]) };
    let sum = kernel
        .push(Instr::Product([read(step.factors.buffer, [depth, 0, 1]), weights], [DType::Float32; 2]), Lane::F32);
    let kernel = kernel.storing(read(step.output, [len, 1, 0]), sum);
    let product = TiledProduct::of(&kernel).expect("it has a product").decoding(step);
    product.emit(choose_tile(&product)?, adapter)
}

/// Defines `weight_scales(at)`, which gives the scale and the offset at a place in the decoded matrix, and
/// `weight_codes(at)`, which gives the four codes from there, less their bias.
pub(super) fn define_decoder(shader: &mut Shader, step: &PackedStep) {
    let (layout, bytes) = (step.product.encoding.layout(), step.weight_bytes());
    let [low, high] = ["at / 4u", "(at + 3u) / 4u"].map(|at| shader.bindings.load(bytes.buffer, 4, Lane::U32, at));
    put!(shader.head, "fn weight_word(at: u32) -> u32 {{ return word_between({low}, {high}, at % 4u); }}");
    let (start, weights) = (shader.start(&bytes), layout.weights);
    let place = format!("let block = {start} + at / {weights}u * {}u;\nlet code = at % {weights}u;", layout.bytes);

    let scales = match layout.scales {
        Scales::One { size: 2, .. } => "two_halves(weight_word(block))".into(),
        Scales::One { .. } => "bitcast<vec2f>(vec2u(weight_word(block), weight_word(block + 4u)))".into(),
        Scales::SixBits => {
            let words = [4, 8, 12].map(|at| format!("weight_word(block + {at}u)")).join(", ");
            format!("two_halves(weight_word(block)) * six_bit_scales({words}, code / 32u)")
        }
        // The half is the last thing in the block.
        Scales::Bytes(at) => {
            let scale = format!("f32(bitcast<i32>(weight_word(block + {}u + code / 16u)) >> 24u)", at - 3);
            format!("two_halves(weight_word(block + {}u)).yy * {scale}", at + 14)
        }
    };
    let kept = if layout.has_offset() { "both" } else { "vec2f(both.x, 0.0)" };
    put!(shader.head, "fn weight_scales(at: u32) -> vec2f {{\n{place}\nlet both = {scales};\nreturn {kept};\n}}");

    let four = |Plane { start, bits, run }: Plane| {
        let (in_run, mask) = (run * 8 / bits, (1 << bits) - 1);
        if run == 1 {
            return format!("((vec4u(weight_word(block + {start}u)) >> (code + vec4u(0u, 1u, 2u, 3u))) & vec4u(1u))");
        }
        let word = format!("weight_word(block + {start}u + code / {in_run}u * {run}u + code % {run}u)");
        format!("(split_bytes({word} >> (code % {in_run}u / {run}u * {bits}u)) & vec4u({mask}u))")
    };
    let rest = match layout.high {
        Some(high) => format!(" | ({} << vec4u(4u))", four(high)),
        None if layout.bits() == 8 => " ^ vec4u(128u)".into(),
        None => String::new(),
    };
    put!(
        shader.head,
        "fn weight_codes(at: u32) -> vec4f {{\n{place}\nreturn vec4f({}{rest}) - {}.0;\n}}",
        four(layout.low),
        layout.bias
    );
}

fn streamed(step: &PackedStep, adapter: Adapter) -> Result<Dispatch> {
    let ([count, len, depth], mut shader) = (step.sizes(), Shader::new(adapter));
    define_decoder(&mut shader, step);
    let wanted = (depth / RUN).min(4 * adapter.busy_invocations / len);
    let team = Team { size: power_of_two(wanted).min(GROUP_SIZE), step: 1, group_size: GROUP_SIZE };
    let dense = |buffer| Access { buffer, size: 4, view: View::uniform(&[]) };
    let (factors, results) = (shader.start(&dense(step.factors.buffer)), shader.start(&dense(step.output)));
    let quad = match adapter.are_buffers_aligned {
        true => shader.bindings.load_quad(step.factors.buffer, 4, "at"),
        false => {
            let word = |lane| shader.bindings.load(step.factors.buffer, 4, Lane::U32, &format!("at + {lane}u"));
            format!("vec4u({})", [0, 1, 2, 3].map(word).join(", "))
        }
    };
    put!(shader.head, "fn factors(at: u32) -> vec4f {{ return bitcast<vec4f>({quad}); }}");

    // Spare invocations repeat the last row and store nothing, since all must reach the barriers.
    put!(
        shader.body,
        "let row = group * {}u + local / {1}u;\nlet member = local % {1}u;",
        GROUP_SIZE / team.size,
        team.size
    );
    put!(shader.body, "let first = min(row, {}u) * {depth}u;", len - 1);
    (0..count).for_each(|vector| put!(shader.body, "var sum{vector} = vec4f();"));
    put!(shader.body, "for (var k = member * {RUN}u; k < {depth}u; k += {}u) {{", RUN * team.size);
    shader.body += "let scales = weight_scales(first + k);\n";
    for at in (0..RUN).step_by(4) {
        put!(shader.body, "let weights{at} = weight_codes(first + k + {at}u) * scales.x + scales.y;");
        for vector in 0..count {
            put!(shader.body, "sum{vector} += weights{at} * factors({factors} + k + {}u);", vector * depth + at);
        }
    }
    shader.body += "}\n";
    shader.trips = depth / RUN + 1;
    for vector in 0..count {
        let own = format!("dot(sum{vector}, vec4f(1.0))");
        let total = if team.size > 1 { team.total(&mut shader, BinaryOp::Add, Lane::F32, &own)? } else { own };
        let store =
            shader.bindings.store(step.output, 4, Lane::F32, &format!("{results} + {}u + row", vector * len), "total");
        put!(shader.body, "{{\nlet total = {total};\nif member == 0u && row < {len}u {{ {store} }}\n}}");
    }
    shader.finish((len as u64).div_ceil((GROUP_SIZE / team.size) as u64), GROUP_SIZE)
}
