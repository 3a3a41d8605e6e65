//! What code uses, and where.

use super::code::{Code, Node};

pub struct Usage {
    pub is_needed: Vec<bool>,
    /// For each value, whether a loop starts or ends between it and one of its readers.
    pub outlives_its_line: Vec<bool>,
    /// For each loop, the pointers that it or a loop inside it uses.
    pub pointers_in: Vec<Vec<usize>>,
    /// All pointers, those that are used most often first.
    pub busiest_pointers: Vec<usize>,
}

impl Usage {
    pub fn of(code: &Code) -> Usage {
        let count = code.nodes.len();
        // Each run of nodes without a loop has a number.
        let (mut lines, mut next_line, mut parents) = (vec![0; count], 0, vec![0; code.loops.len()]);
        for (scope, each) in code.loops.iter().enumerate() {
            for &id in &each.body {
                lines[id as usize] = next_line;
                if let Node::Loop(inner) = code.nodes[id as usize] {
                    (parents[inner], next_line) = (scope, next_line + 1);
                }
            }
            next_line += 1;
        }

        let (mut is_needed, mut outlives_its_line) = (vec![false; count], vec![false; count]);
        let (mut pointers_in, mut traffic) = (vec![Vec::new(); code.loops.len()], vec![0.0; code.pointers.len()]);
        for (id, node) in code.nodes.iter().enumerate().rev() {
            is_needed[id] |= matches!(
                node,
                Node::Store(_) | Node::Assign { .. } | Node::Prefetch(_) | Node::Decline(_) | Node::Loop(_)
            );
            if !is_needed[id] {
                continue;
            }
            for operand in node.operands() {
                is_needed[operand as usize] = true;
                outlives_its_line[operand as usize] |= lines[operand as usize] != lines[id];
            }
            let Some(pointer) = node.address().and_then(|address| address.pointer) else { continue };
            let mut trips = 1.0;
            for scope in std::iter::successors(Some(code.scopes[id]), |&scope| Some(parents[scope]))
                .take_while(|&scope| scope != 0)
            {
                trips *= code.loops[scope].trips as f64;
                if !pointers_in[scope].contains(&pointer) {
                    pointers_in[scope].push(pointer);
                }
            }
            traffic[pointer] += trips;
        }
        let mut busiest_pointers = Vec::from_iter(0..traffic.len());
        busiest_pointers.sort_by(|&a, &b| f64::total_cmp(&traffic[b], &traffic[a]));
        Usage { is_needed, outlives_its_line, pointers_in, busiest_pointers }
    }
}
