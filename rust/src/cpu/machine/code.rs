//! Loops of vector instructions, before they have registers.
//!
//! Equal instructions are made once, and each goes in the outermost loop in which its operands are known.

use super::opcodes::Opcode;
use crate::view::Ints;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub type Id = u32;

/// Where a pointer starts, for each tile.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// One of the kernel's cursors.
    Cursor(usize),
    /// The tile's first index along an axis.
    Axis(usize),
    Scalars,
    /// Scratch memory for what one pass over a row leaves to the next.
    Kept,
}

/// A number that the loops move.
#[derive(PartialEq)]
pub struct Pointer {
    pub origin: Origin,
    /// What it gains for each index along each axis.
    pub steps: Ints,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    /// Without one it is among the constants.
    pub pointer: Option<usize>,
    pub offset: i32,
    /// Elements to go on by, with their size. Only a gather uses more than the first lane.
    pub index: Option<(Id, usize)>,
    /// The innermost loop that moves the pointer.
    scope: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Source {
    Value(Id),
    Memory(Address),
    /// The address itself, as a number.
    Number(Address),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Instruction {
    pub op: Opcode,
    /// The length of its longest vector.
    pub bytes: usize,
    pub first: Option<Id>,
    pub last: Source,
    pub mask: Option<Id>,
    pub immediate: Option<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Node {
    /// So many bytes, which are read where they are wanted.
    Memory(Address, usize),
    /// A constant for a mask register.
    MaskBits(Address),
    Apply(Instruction),
    /// The factors and the addend, of elements of this size.
    MulAdd([Id; 3], usize),
    Gather(Instruction),
    /// A value that goes from one trip of a loop to the next, and starts as this.
    Carried(Id),
    /// What such a value is after its loop.
    Final(Id),
    /// The rest give no value. This stores `first` at `last`.
    Store(Instruction),
    Assign {
        carried: Id,
        value: Id,
    },
    Prefetch(Address),
    /// The function's results are void if this mask has a lane set.
    Decline(Id),
    Loop(usize),
}

impl Node {
    pub fn address(&self) -> Option<Address> {
        match *self {
            Node::Memory(address, _) | Node::Prefetch(address) => Some(address),
            Node::Apply(instruction) | Node::Gather(instruction) | Node::Store(instruction) => match instruction.last {
                Source::Memory(address) | Source::Number(address) => Some(address),
                Source::Value(_) => None,
            },
            _ => None,
        }
    }

    pub fn operands(&self) -> SmallVec<[Id; 4]> {
        let mut operands = match *self {
            Node::Apply(instruction) | Node::Gather(instruction) | Node::Store(instruction) => {
                let last = if let Source::Value(id) = instruction.last { Some(id) } else { None };
                [instruction.first, last, instruction.mask].into_iter().flatten().collect()
            }
            Node::MulAdd(operands, _) => SmallVec::from_slice(&operands),
            Node::Carried(id) | Node::Final(id) | Node::Decline(id) => SmallVec::from_slice(&[id]),
            Node::Assign { carried, value } => SmallVec::from_slice(&[carried, value]),
            _ => SmallVec::new(),
        };
        operands.extend(self.address().and_then(|address| address.index).map(|index| index.0));
        operands
    }
}

#[derive(Default)]
pub struct Loop {
    pub axis: usize,
    pub trips: i64,
    /// The indices that each trip covers.
    pub step: i64,
    pub carried: Vec<Id>,
    pub body: Vec<Id>,
}

pub struct Code {
    pub is_avx512: bool,
    /// Every value has this many, so where some have 8 bytes, those of 4 fill half a register.
    pub lanes: usize,
    pub nodes: Vec<Node>,
    /// The loop that each node is in. The first loop is the whole function, and each comes after those around it.
    pub scopes: Vec<usize>,
    pub loops: Vec<Loop>,
    pub pointers: Vec<Pointer>,
    pub constants: Vec<[u8; 64]>,
    /// Whether something was asked for that has no instructions here.
    pub is_unsupported: bool,
    /// For values that were widened, what from: a mask or packed elements, with the size of each.
    pub truths: FxHashMap<Id, (Id, usize)>,
    pub packed: FxHashMap<Id, (Id, usize)>,
    open: Vec<usize>,
    known: FxHashMap<Node, Id>,
    known_constants: FxHashMap<[u8; 64], usize>,
}

impl Code {
    pub fn new(is_avx512: bool, lanes: usize) -> Code {
        Code {
            is_avx512,
            lanes,
            nodes: Vec::new(),
            scopes: Vec::new(),
            loops: vec![Loop::default()],
            pointers: Vec::new(),
            constants: Vec::new(),
            is_unsupported: false,
            truths: FxHashMap::default(),
            packed: FxHashMap::default(),
            open: vec![0],
            known: FxHashMap::default(),
            known_constants: FxHashMap::default(),
        }
    }

    fn push_in(&mut self, scope: usize, node: Node) -> Id {
        let id = self.nodes.len() as Id;
        self.nodes.push(node);
        self.scopes.push(scope);
        self.loops[scope].body.push(id);
        id
    }

    /// Adds a node that depends on its operands alone.
    pub fn push(&mut self, node: Node) -> Id {
        if let Some(&id) = self.known.get(&node) {
            return id;
        }
        let scopes = node.operands().into_iter().map(|id| self.scopes[id as usize]);
        let scope = scopes.chain(node.address().map(|address| address.scope)).max().unwrap_or(0);
        let id = self.push_in(scope, node);
        self.known.insert(node, id);
        id
    }

    /// Adds a node that must run here, and in its turn.
    pub fn push_here(&mut self, node: Node) -> Id {
        self.push_in(self.open[self.open.len() - 1], node)
    }

    /// Stands for a value that cannot be computed.
    pub fn unsupported(&mut self) -> Id {
        self.is_unsupported = true;
        self.splat(0, 4)
    }

    pub fn open_loop(&mut self, axis: usize, trips: i64, step: i64) {
        self.open.push(self.loops.len());
        self.loops.push(Loop { axis, trips, step, ..Loop::default() });
    }

    pub fn carry(&mut self, start: Id) -> Id {
        let (scope, id) = (self.open[self.open.len() - 1], self.push_here(Node::Carried(start)));
        self.loops[scope].carried.push(id);
        id
    }

    pub fn close_loop(&mut self) {
        let scope = self.open.pop().expect("a loop is open");
        self.push_here(Node::Loop(scope));
    }

    pub fn pointer(&mut self, origin: Origin, steps: Ints) -> usize {
        let pointer = Pointer { origin, steps };
        self.pointers.iter().position(|known| *known == pointer).unwrap_or_else(|| {
            self.pointers.push(pointer);
            self.pointers.len() - 1
        })
    }

    pub fn address(&mut self, pointer: usize, offset: i64) -> Address {
        let moves = |&scope: &usize| self.pointers[pointer].steps[self.loops[scope].axis] != 0;
        let scope = self.open[1..].iter().copied().rfind(moves).unwrap_or(0);
        self.is_unsupported |= offset.abs() >= 1 << 30;
        Address { pointer: Some(pointer), offset: offset as i32, index: None, scope }
    }

    /// How far an address moves in each trip of the innermost loop that moves it.
    pub fn stride_of(&self, address: Address) -> i64 {
        let Loop { axis, step, .. } = self.loops[address.scope];
        address.pointer.filter(|_| address.scope != 0).map_or(0, |pointer| self.pointers[pointer].steps[axis] * step)
    }

    /// The same place, for memory that the function writes: nothing read from there before is used again, and reading
    /// is not moved out of a loop.
    pub fn afresh(&mut self, address: Address) -> Address {
        self.known.retain(|node, _| node.address().is_none_or(|known| known.pointer != address.pointer));
        Address { scope: self.open[self.open.len() - 1], ..address }
    }

    pub fn constant_at(&mut self, size: usize, lanes: impl IntoIterator<Item = u64>) -> Address {
        let mut bytes = [0; 64];
        for (place, lane) in bytes.chunks_exact_mut(size).zip(lanes) {
            place.copy_from_slice(&lane.to_le_bytes()[..size]);
        }
        let number = *self.known_constants.entry(bytes).or_insert_with(|| {
            self.constants.push(bytes);
            self.constants.len() - 1
        });
        Address { pointer: None, offset: 64 * number as i32, index: None, scope: 0 }
    }

    pub fn constant(&mut self, size: usize, lanes: impl IntoIterator<Item = u64>) -> Id {
        let address = self.constant_at(size, lanes);
        self.push(Node::Memory(address, self.register_bytes()))
    }

    pub fn splat(&mut self, bits: u64, size: usize) -> Id {
        self.constant(size, std::iter::repeat(bits))
    }

    pub fn register_bytes(&self) -> usize {
        if self.is_avx512 { 64 } else { 32 }
    }

    /// One on a value's worth of elements of this size.
    pub fn instruction(&self, op: Opcode, size: usize, last: Source) -> Instruction {
        Instruction { op, bytes: self.lanes * size, first: None, last, mask: None, immediate: None }
    }

    pub fn apply(&mut self, op: Opcode, size: usize, first: impl Into<Option<Id>>, last: Id) -> Id {
        self.apply_with(op, size, first, last, None)
    }

    pub fn apply_with(
        &mut self,
        op: Opcode,
        size: usize,
        first: impl Into<Option<Id>>,
        last: Id,
        immediate: impl Into<Option<u8>>,
    ) -> Id {
        let plain = self.instruction(op, size, Source::Value(last));
        self.push(Node::Apply(Instruction { first: first.into(), immediate: immediate.into(), ..plain }))
    }

    /// With a constant as the last operand.
    pub fn apply_bits(&mut self, op: Opcode, size: usize, first: Id, bits: u64) -> Id {
        let last = self.splat(bits, size);
        self.apply(op, size, first, last)
    }
}
