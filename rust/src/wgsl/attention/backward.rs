//! Attention's gradients, with a dispatch for each, so that no two workgroups add to one place.
//!
//! Each has the form of the forward pass. For the keys and the values the roles are swapped: a workgroup takes a block of
//! keys, and passes over the queries. The weights are found again, from the peaks and totals of the forward pass.

use super::{COLUMNS, Layout, TILE_KEYS};
use crate::error::Result;
use crate::graph::AttentionPart;
use crate::kernel::{Access, Attention, BufferId};
use crate::scalar::Lane;
use crate::wgsl::copies::Copies;
use crate::wgsl::shader::{Shader, put};
use crate::wgsl::{Adapter, Translation, parts};

impl Translation {
    pub(super) fn attention_gradients(
        &mut self,
        step: &Attention,
        given: &[Access; 2],
        outputs: [BufferId; 3],
    ) -> Result<()> {
        for (gradient, output) in AttentionPart::GRADIENTS.into_iter().zip(outputs) {
            let forward = Layout::whole(step, false);
            let mixed_width = if gradient == AttentionPart::Values { forward.mixed_width } else { forward.width };
            let layout = Layout { mixed_width, ..Layout::whole(step, gradient != AttentionPart::Queries) };
            let shader = layout.differentiating(self.adapter, gradient, (given, forward.mixed_width), output);
            self.dispatches.push(shader.finish(layout.blocks() as u64, layout.group_size())?);
        }
        Ok(())
    }
}

/// Defines `statistics(start, query)`: its peak, the reciprocal of its total, and its weights' mean gradient.
fn define_statistics(shader: &mut Shader, _: &str, access: &Access) {
    let ([rows, _], [down, along]) = super::matrix_of(access);
    put!(shader.head, "fn statistics(start: u32, row: u32) -> vec3f {{");
    let mut loads = Vec::new();
    for column in 0..3u32 {
        put!(
            shader.head,
            "let at{column} = start + min(row, {}u) * {down}u + {}u;",
            rows - 1,
            column.wrapping_mul(along)
        );
        loads.push(shader.bindings.load(access.buffer, 4, Lane::F32, &format!("at{column}")));
    }
    put!(shader.head, "return vec3f({});\n}}", loads.join(", "));
}

impl Layout<'_> {
    fn differentiating(
        &self,
        adapter: Adapter,
        gradient: AttentionPart,
        ([seed, statistics], value_width): (&[Access; 2], i64),
        output: BufferId,
    ) -> Shader {
        let is_swapped = gradient != AttentionPart::Queries;
        let mut operands = self.operands();
        operands.retain(|operand| operand.0 != "value" || gradient != AttentionPart::Values);
        operands.push(("seed", seed, super::define_reader));
        operands.push(("statistics", statistics, define_statistics));
        let mut shader = self.opening(adapter, &operands);
        if !is_swapped {
            let each = Copies::lanes_of("statistics(statistics_start, own[#])").join(", ");
            put!(shader.body, "let known = transpose(mat4x3f({each}));");
        }
        let (start, end) = match (self.step.is_causal, is_swapped) {
            (true, true) => (format!("first / {TILE_KEYS}u * {TILE_KEYS}u"), format!("{}u", self.keys)),
            (true, false) => ("0u".into(), format!("min({}u, first + {}u)", self.keys, 4 * self.rows)),
            (false, _) => ("0u".into(), format!("{}u", self.keys)),
        };
        put!(shader.body, "for (var tile = {start}; tile < {end}; tile += {TILE_KEYS}u) {{");
        let in_roles = |[of_queries, of_keys]: [&'static str; 2]| {
            if is_swapped { [of_keys, of_queries] } else { [of_queries, of_keys] }
        };
        self.score(&mut shader, "scores", in_roles(["query", "key"]), self.width);
        if gradient != AttentionPart::Values {
            self.score(&mut shader, "slopes", in_roles(["seed", "value"]), value_width);
        }
        for line in 0..TILE_KEYS / COLUMNS {
            let at = self.hide(&mut shader, line, is_swapped);
            let [peak, share, mean] = [0, 1, 2]
                .map(|part| if is_swapped { format!("vec4f(known{line}[{part}])") } else { format!("known[{part}]") });
            if is_swapped {
                put!(shader.body, "let known{line} = statistics(statistics_start, {at});");
            }
            put!(shader.body, "scores{line} = weighed(scores{line}, {peak}) * {share};");
            if gradient != AttentionPart::Values {
                put!(shader.body, "scores{line} *= (slopes{line} - {mean}) * {:?};", self.scale());
            }
        }
        self.mix(&mut shader, ["key", "query", "seed"][gradient as usize]);
        shader.body += "}\n";
        shader.trips =
            parts(self.keys, TILE_KEYS) * (self.trips_for(self.width) + self.trips_for(value_width) + TILE_KEYS + 12);
        self.store(&mut shader, output, "1.0");
        shader
    }
}
