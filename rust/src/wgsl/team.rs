//! The invocations that share a row, and how they combine their totals.

use super::shader::{Shader, from_words, put, to_words, type_of};
use super::values::{binary, suffix};
use crate::error::Result;
use crate::scalar::{BinaryOp, Lane};

/// No adapter has larger subgroups, so a workgroup of a multiple of this has only full ones.
const MAX_SUBGROUP: i64 = 128;
/// Each level of the tree folds this many totals, to need few barriers.
const FAN: i64 = 16;

pub(super) struct Team {
    pub size: i64,
    /// From one member's number in the workgroup to the next's.
    pub step: i64,
    pub group_size: i64,
}

impl Team {
    /// An expression that gives every member the whole team's total.
    pub fn total(&self, shader: &mut Shader, op: BinaryOp, lane: Lane, own: &str) -> Result<String> {
        let (name, kind) = (format!("team_{}_{}", op.name(), suffix(lane)), type_of(lane));
        if !shader.head.contains("totals:") {
            put!(shader.head, "var<workgroup> totals: array<vec2u, {}>;", self.group_size);
        }
        if !shader.head.contains(&name) {
            let shared = if lane.size() == 8 { "totals[at]" } else { "totals[at].x" };
            let (words, combined) = (to_words(lane, "total"), binary(op, lane, "total", "other")?);
            put!(shader.head, "fn {name}_put(at: u32, total: {kind}) {{ {shared} = {words}; }}");
            put!(shader.head, "fn {name}_get(at: u32) -> {kind} {{ return {}; }}", from_words(lane, shared));
            put!(shader.head, "fn {name}_join(total: {kind}, other: {kind}) -> {kind} {{ return {combined}; }}");
            shader.uses_subgroups =
                shader.adapter.has_subgroups && self.step == 1 && self.group_size % MAX_SUBGROUP == 0;
            shader.head += &if shader.uses_subgroups { self.by_subgroups(lane) } else { self.by_tree(lane) }
                .replace("NAME", &name);
        }
        shader.trips += 32;
        Ok(format!("{name}({own}, local, member{})", if shader.uses_subgroups { ", subgroup_size" } else { "" }))
    }

    fn by_subgroups(&self, lane: Lane) -> String {
        let shuffled = from_words(lane, &format!("subgroupShuffleXor({}, mask)", to_words(lane, "total")));
        let template = include_str!("../../../shaders/team.wgsl").replace("SHUFFLED", &shuffled);
        template.replace("LANE", type_of(lane)).replace("TEAM", &format!("{}u", self.size))
    }

    fn by_tree(&self, lane: Lane) -> String {
        let mut text = format!("fn NAME(own: {0}, local: u32, member: u32) -> {0} {{\n", type_of(lane));
        text += "var total = own;\nNAME_put(local, total);\nworkgroupBarrier();\n";
        let mut count = self.size;
        while count > 1 {
            let left = (count / FAN).max(1);
            put!(text, "if member < {left}u {{");
            for other in 1..count / left {
                put!(text, "total = NAME_join(total, NAME_get(local + {}u));", other * left * self.step);
            }
            text += "NAME_put(local, total);\n}\nworkgroupBarrier();\n";
            count = left;
        }
        text + &format!("total = NAME_get(local - member * {}u);\nworkgroupBarrier();\nreturn total;\n}}\n", self.step)
    }
}
