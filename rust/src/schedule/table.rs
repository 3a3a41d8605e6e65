//! The lowered graph as a table in topological order, with what fusion needs to know about each node.

use super::attention_operands;
use super::contraction::permuted_contraction;
use super::cost::Cost;
use super::views::stored_form;
use crate::error::Result;
use crate::graph::{NodeMap, Op, UOp, toposort};
use crate::kernel::BufferId;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(super) struct TableEntry {
    pub node: UOp,
    pub sources: SmallVec<[usize; 3]>,
    pub size: i64,
    pub is_input: bool,
    /// Set once something needs the node in memory.
    pub buffer: Option<BufferId>,
    /// Whether a kernel that has been built writes the buffer.
    pub is_written: bool,
    /// Whether that leaves out elements which nothing here reads.
    pub is_partial: bool,
    /// Uses by nodes that have not been given their kernel yet.
    pub open_uses: u32,
    /// Whether each user may as well compute it again.
    pub is_cheap: bool,
    /// The length of a reduction of which this is an elementwise function.
    pub reduced_len: Option<i64>,
    /// Whether it is an elementwise function of a contraction.
    pub is_epilogue: bool,
    /// What each user pays to have it.
    cost: Cost,
}

impl TableEntry {
    pub fn awaits_kernel(&self) -> bool {
        self.buffer.is_some() && !self.is_input && !self.is_written
    }

    /// Computed from the loop's position alone.
    pub fn is_free(&self) -> bool {
        self.sources.is_empty() && !self.is_input
    }
}

pub(super) struct Table {
    pub entries: Vec<TableEntry>,
    /// The size of each buffer.
    pub bytes: Vec<usize>,
    pub inputs: usize,
    pub fuses: bool,
    index: NodeMap<usize>,
}

/// Kernels read nodes by row-major position, so to them a reshape is its source.
fn is_alias(node: &UOp) -> bool {
    match node.op() {
        Op::View(view) => view.is_contiguous() && node.src()[0].numel().is(view.size()),
        op => *op == Op::Contiguous,
    }
}

impl Table {
    pub fn new(outputs: &[UOp], input_bytes: &[usize], fuses: bool) -> Result<Table> {
        let mut table = Table {
            entries: Vec::new(),
            bytes: input_bytes.to_vec(),
            inputs: input_bytes.len(),
            fuses,
            index: NodeMap::default(),
        };
        let (order, mut users) = (toposort(outputs, |node| node.src()), FxHashMap::default());
        for source in order.iter().flat_map(|node| node.src()).chain(outputs) {
            *users.entry(source.id()).or_insert(0) += 1;
        }
        // Attention reads what lies beneath a view, so the view is not that node's only user.
        for node in order.iter().filter(|node| matches!(node.op(), Op::Attention { .. } | Op::AttentionPart { .. })) {
            for (source, _) in attention_operands::operands(node)? {
                *users.entry(source.id()).or_insert(0) += 1;
            }
        }
        for node in order {
            let index = match node.src() {
                [source] if is_alias(node) => table.index[source],
                [source] if users[&source.id()] == 1 => {
                    table.push(permuted_contraction(node)?.as_ref().unwrap_or(node))?
                }
                _ => table.push(node)?,
            };
            table.index.insert(node.clone(), index);
            if *node.op() == Op::Contiguous {
                table.store(index);
            }
        }
        // A view that a gather reads through is otherwise unused, and must not hold its source open.
        let mut is_live = vec![false; table.entries.len()];
        outputs.iter().for_each(|output| is_live[table.index[output]] = true);
        for index in (0..is_live.len()).rev() {
            if !is_live[index] {
                continue;
            }
            for source in table.entries[index].sources.clone() {
                is_live[source] = true;
                table.entries[source].open_uses += 1;
            }
        }
        Ok(table)
    }

    fn push(&mut self, node: &UOp) -> Result<usize> {
        let mut sources: SmallVec<[usize; 3]> = node.src().iter().map(|source| self.index[source]).collect();
        let in_memory = match node.op() {
            Op::Gather => {
                sources[0] = self.index[stored_form(&node.src()[0])?.0];
                0..1
            }
            Op::Attention { .. } | Op::AttentionPart { .. } => {
                sources = attention_operands::operands(node)?.iter().map(|operand| self.index[operand.0]).collect();
                0..sources.len()
            }
            Op::Contract(_) | Op::PackedProduct(_) | Op::Scan(_) | Op::Argsort { .. } | Op::Sort { .. } => {
                0..sources.len()
            }
            Op::Scatter(_) => 1..3,
            _ => 0..0,
        };
        for &source in &sources[in_memory] {
            self.store(source);
        }
        let size = node.numel().value()?;
        let buffer = if let Op::Param(param) = node.op() {
            Some(param.slot as usize).filter(|&slot| slot < self.inputs)
        } else {
            None
        };
        let alike = || {
            sources
                .iter()
                .map(|&source| &self.entries[source])
                .filter(|source| node.op().is_elementwise() && source.size == size)
        };
        let reduced_len = match node.op() {
            Op::Reduce(..) => Some(self.entries[sources[0]].size / size),
            _ => alike().find_map(|source| source.reduced_len),
        };
        let is_epilogue =
            matches!(node.op(), Op::Contract(_)) || alike().any(|source| source.is_epilogue && source.buffer.is_none());
        let distinct = sources.iter().enumerate().filter(|(at, source)| !sources[..*at].contains(source));
        let operands = distinct.map(|(_, &source)| (self.entries[source].size, self.entries[source].cost));
        let repeated = if buffer.is_some() { Some(Cost::LOADED) } else { Cost::if_cheap(node, size, operands) };
        let (is_cheap, cost) = (repeated.is_some(), repeated.unwrap_or(Cost::LOADED));
        let (is_input, node) = (buffer.is_some(), node.clone());
        self.entries.push(TableEntry {
            node,
            sources,
            size,
            is_input,
            buffer,
            is_written: false,
            is_partial: false,
            open_uses: 0,
            is_cheap,
            reduced_len,
            is_epilogue,
            cost,
        });
        Ok(self.entries.len() - 1)
    }

    pub fn position(&self, node: &UOp) -> Option<usize> {
        self.index.get(node).copied()
    }

    pub fn find(&self, node: &UOp) -> Option<&TableEntry> {
        self.position(node).map(|index| &self.entries[index])
    }

    /// A buffer with room for the node.
    pub fn new_buffer(&mut self, node: usize) -> BufferId {
        let entry = &self.entries[node];
        self.buffer_of_size(entry.size as usize * entry.node.dtype().size())
    }

    pub fn buffer_of_size(&mut self, bytes: usize) -> BufferId {
        self.bytes.push(bytes);
        self.bytes.len() - 1
    }

    /// Asks for the node to be in memory.
    pub fn store(&mut self, node: usize) -> BufferId {
        let buffer = self.entries[node].buffer.unwrap_or_else(|| self.new_buffer(node));
        *self.entries[node].buffer.insert(buffer)
    }

    /// Notes that one user of the node has been given its kernel.
    pub fn close_use(&mut self, node: usize) {
        self.entries[node].open_uses -= 1;
    }
}
