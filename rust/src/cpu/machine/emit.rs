//! Gives code its registers, and assembles it.
//!
//! Within a loop's body, the value that is wanted last gives up its register. A value from outside the body is in memory,
//! where most instructions can read it for nothing.

use super::code::{Address, Code, Id, Instruction, Node, Source};
use super::encode::{Assembler, Head, Operand, RAX, RCX, RDI, RDX, RSI, Register};
use super::opcodes::{self as x86, Form};
use super::usage::Usage;

/// The arguments: scratch memory, and the constants. The first starts with a word that is set to decline, and the pointers.
const FRAME: Register = RDI;
const CONSTANTS: Register = RSI;
/// The last six must be restored.
const FOR_POINTERS: [Register; 10] = [8, 9, 10, 11, 3, 5, 12, 13, 14, 15];
/// Mask registers are numbered after the vectors. Mask 0 means none.
const MASKS: Register = 32;
const REGISTERS: usize = MASKS as usize + 8;
/// Registers that a loop's totals leave to its body.
const WORKING_REGISTERS: usize = 6;

/// The function's bytes, and how much scratch memory it uses. `None` if a pointer moves too far for an instruction.
pub fn emit(code: &Code) -> Option<(Vec<u8>, usize)> {
    let usage = Usage::of(code);
    let mut pointers = Vec::from_iter((0..code.pointers.len()).map(|at| Operand::at(FRAME, 8 + 8 * at as i32)));
    let mut assembler = Assembler { bytes: Vec::new(), is_avx512: code.is_avx512 };
    let taken = &FOR_POINTERS[..pointers.len().min(FOR_POINTERS.len())];
    taken.iter().skip(4).for_each(|&register| assembler.push(register));
    for (&pointer, &register) in usage.busiest_pointers.iter().zip(taken) {
        assembler.load(register, std::mem::replace(&mut pointers[pointer], Operand::Register(register)));
    }
    let mut emitter = Emitter {
        code,
        frame_bytes: (8 + 8 * pointers.len()).next_multiple_of(64),
        slots: vec![None; code.nodes.len()],
        reads: vec![Vec::new(); code.nodes.len()],
        holders: [None; REGISTERS],
        locked: 0,
        reserved: 0,
        usage,
        assembler,
        pointers,
    };
    emitter.body(0)?;
    taken.iter().skip(4).rev().for_each(|&register| emitter.assembler.pop(register));
    emitter.assembler.leave();
    Some((emitter.assembler.bytes, emitter.frame_bytes))
}

struct Emitter<'a> {
    code: &'a Code,
    usage: Usage,
    assembler: Assembler,
    pointers: Vec<Operand>,
    frame_bytes: usize,
    /// Where each value has been put in scratch memory.
    slots: Vec<Option<Operand>>,
    /// For each value, the nodes that have yet to read it before the next loop starts or ends, the last first.
    reads: Vec<Vec<Id>>,
    /// The value in each register.
    holders: [Option<Id>; REGISTERS],
    /// A bit for each register that this instruction uses, and for each that holds a loop's total.
    locked: u64,
    reserved: u64,
}

impl Emitter<'_> {
    fn node(&self, id: Id) -> Node {
        self.code.nodes[id as usize]
    }

    fn vector_registers(&self) -> Register {
        if self.code.is_avx512 { 32 } else { 16 }
    }

    fn is_mask(&self, id: Id) -> bool {
        match self.node(id) {
            Node::MaskBits(_) => true,
            Node::Apply(Instruction { op, .. }) => {
                self.code.is_avx512 && matches!(op.form, Form::Comparison | Form::OnMasks)
            }
            _ => false,
        }
    }

    fn register_of(&self, id: Id) -> Option<Register> {
        self.holders.iter().position(|&holder| holder == Some(id)).map(|register| register as Register)
    }

    fn new_slot(&mut self) -> Operand {
        self.frame_bytes += 64;
        Operand::at(FRAME, self.frame_bytes as i32 - 64)
    }

    fn copy(&mut self, is_store: bool, register: Register, other: Operand) {
        let head = match (register >= MASKS, is_store) {
            (true, _) => Head::new(if is_store { x86::MASK_STORE } else { x86::MASK_LOAD }, 16, register - MASKS),
            (false, _) => {
                Head::new(if is_store { x86::STORE } else { x86::LOAD }, self.code.register_bytes(), register)
            }
        };
        self.assembler.vector(head, other);
    }

    /// The register whose value is wanted last, emptied and locked.
    fn free_register(&mut self, is_mask: bool) -> Register {
        let all = if is_mask { MASKS + 1..MASKS + 8 } else { 0..self.vector_registers() };
        let next_read = |&register: &Register| {
            self.holders[register as usize].and_then(|id| self.reads[id as usize].last().copied()).unwrap_or(Id::MAX)
        };
        let open = all.filter(|register| (self.locked | self.reserved) >> register & 1 == 0);
        let register = open.max_by_key(next_read).expect("no instruction has that many operands");
        if let Some(id) = self.holders[register as usize].take().filter(|&id| !self.reads[id as usize].is_empty()) {
            self.save(id, register);
        }
        self.locked |= 1 << register;
        register
    }

    fn save(&mut self, id: Id, register: Register) {
        if self.slots[id as usize].is_none() && !matches!(self.node(id), Node::Memory(..) | Node::MaskBits(_)) {
            let slot = self.new_slot();
            self.slots[id as usize] = Some(slot);
            self.copy(true, register, slot);
        }
    }

    /// It may be in `RCX` and `RAX`, so it must be used before another is asked for.
    fn place(&mut self, address: Address, is_gather: bool) -> Operand {
        let index = address.index.map(|(id, scale)| (self.in_register(id), scale)).map(|(vector, scale)| {
            if !is_gather {
                self.assembler.vector(Head::new(x86::store_one(4), 16, vector), Operand::Register(RAX));
                self.assembler.extend(RAX, Operand::Register(RAX));
            }
            (if is_gather { vector } else { RAX }, scale)
        });
        let base = match address.pointer.map(|pointer| self.pointers[pointer]) {
            None => CONSTANTS,
            Some(Operand::Register(register)) => register,
            Some(in_frame) => {
                self.assembler.load(RCX, in_frame);
                RCX
            }
        };
        Operand::Memory { base, index, offset: address.offset }
    }

    /// Where a value is in memory, and how many bytes may be read there.
    fn in_memory(&mut self, id: Id) -> (Operand, usize) {
        match self.node(id) {
            Node::Memory(address, bytes) => (self.place(address, false), bytes),
            Node::MaskBits(address) => (self.place(address, false), 64),
            _ => (self.slots[id as usize].expect("a value that leaves its register is saved"), 64),
        }
    }

    fn copy_into(&mut self, register: Register, id: Id) {
        if let Some(holder) = self.register_of(id) {
            return self.copy(false, register, Operand::Register(holder % MASKS));
        }
        match self.in_memory(id) {
            (place, 64) => self.copy(false, register, place),
            (place, bytes @ ..16) => self.assembler.vector(Head::new(x86::load_one(bytes), 16, register), place),
            (place, bytes) => self.assembler.vector(Head::new(x86::LOAD, bytes, register), place),
        }
    }

    fn in_register(&mut self, id: Id) -> Register {
        let register = self.register_of(id).unwrap_or_else(|| {
            let register = self.free_register(self.is_mask(id));
            self.copy_into(register, id);
            self.holders[register as usize] = Some(id);
            register
        });
        self.locked |= 1 << register;
        register % MASKS
    }

    /// Whether the instruction may read this from memory, and no later one would gain by finding it in a register.
    fn stays_in_memory(&self, id: Id, reads_bytes: usize) -> bool {
        let is_long_enough = !matches!(self.node(id), Node::Memory(_, bytes) if bytes < reads_bytes);
        self.register_of(id).is_none() && self.reads[id as usize].len() == 1 && is_long_enough
    }

    /// The register of a value that no later instruction reads.
    fn spent_register(&self, id: Id, reader: Id) -> Option<Register> {
        let is_spent = self.reads[id as usize].iter().all(|&other| other == reader);
        self.register_of(id).filter(|register| is_spent && self.reserved >> register & 1 == 0)
    }

    fn apply(&mut self, id: Id, Instruction { op, bytes, first, last, mask, immediate }: Instruction) -> Register {
        let mut head =
            Head { immediate, first: first.map_or(0, |first| self.in_register(first)), ..Head::new(op, bytes, 0) };
        match mask.map(|mask| self.in_register(mask)) {
            Some(mask) if self.code.is_avx512 => (head.mask, head.clears) = (mask, first.is_none()),
            Some(mask) => head.immediate = Some(mask << 4),
            None => {}
        }
        let reads_bytes = match op.form {
            Form::Partial => Some(0),
            Form::Plain | Form::Comparison => Some(bytes.max(16)),
            Form::Reversed | Form::OnMasks => None,
        };
        let last = match last {
            Source::Value(value) if reads_bytes.is_some_and(|bytes| self.stays_in_memory(value, bytes)) => {
                self.in_memory(value).0
            }
            Source::Value(value) => Operand::Register(self.in_register(value)),
            Source::Memory(address) => self.place(address, false),
            Source::Number(address) => self.pointers[address.pointer.expect("constants have no positions")],
        };
        let is_mask = self.is_mask(id);
        let mut spent = self.node(id).operands().into_iter().filter_map(|operand| self.spent_register(operand, id));
        let spent = spent.find(|&register| (register >= MASKS) == is_mask);
        let result = spent.unwrap_or_else(|| self.free_register(is_mask));
        match last {
            Operand::Register(source) if op.form == Form::Reversed => {
                self.assembler.vector(Head { result: source, ..head }, Operand::Register(result))
            }
            _ => self.assembler.vector(Head { result: result % MASKS, ..head }, last),
        }
        result
    }

    /// The instruction overwrites one of its operands.
    fn mul_add(&mut self, id: Id, [a, b, addend]: [Id; 3], size: usize) -> Register {
        let bytes = self.code.lanes * size;
        let (a, b) =
            if self.spent_register(b, id).is_some() || self.stays_in_memory(a, bytes) { (b, a) } else { (a, b) };
        let (op, overwritten, first, last) = match (self.spent_register(addend, id), self.spent_register(a, id)) {
            (None, Some(_)) if self.stays_in_memory(b, bytes) => (x86::mul_add_132(size), a, addend, b),
            (None, Some(_)) => (x86::mul_add_213(size), a, b, addend),
            _ => (x86::mul_add_231(size), addend, a, b),
        };
        let spent = self.spent_register(overwritten, id).inspect(|register| self.locked |= 1 << register);
        let first = self.in_register(first);
        let last_register = (!self.stays_in_memory(last, bytes)).then(|| self.in_register(last));
        let result = spent.unwrap_or_else(|| {
            let register = self.free_register(false);
            self.copy_into(register, overwritten);
            register
        });
        let last = last_register.map_or_else(|| self.in_memory(last).0, Operand::Register);
        self.assembler.vector(Head { first, ..Head::new(op, bytes, result) }, last);
        result
    }

    /// The instruction clears its mask, and wants different registers throughout.
    fn gather(&mut self, Instruction { op, bytes, last, mask, .. }: Instruction) -> Register {
        let (Source::Memory(address), Some(mask)) = (last, mask) else { unreachable!("a gather has both") };
        let (result, mask_copy) = (self.free_register(false), self.free_register(self.code.is_avx512));
        self.copy_into(mask_copy, mask);
        self.assembler.vector(Head { first: result, ..Head::new(x86::xor(4), 16, result) }, Operand::Register(result));
        let (place, head) = (self.place(address, true), Head::new(op, bytes, result));
        let head = if self.code.is_avx512 {
            Head { mask: mask_copy - MASKS, ..head }
        } else {
            Head { first: mask_copy, ..head }
        };
        self.assembler.vector(head, place);
        result
    }

    /// Returns the register of its value, if it computes one.
    fn statement(&mut self, id: Id) -> Option<Register> {
        match self.node(id) {
            Node::Apply(instruction) => return Some(self.apply(id, instruction)),
            Node::MulAdd(operands, size) => return Some(self.mul_add(id, operands, size)),
            Node::Gather(instruction) => return Some(self.gather(instruction)),
            Node::Store(Instruction {
                op,
                bytes,
                first: Some(value),
                last: Source::Memory(address),
                mask,
                immediate,
            }) => {
                let (value, mask) = (self.in_register(value), mask.map_or(0, |mask| self.in_register(mask)));
                let place = self.place(address, false);
                self.assembler.vector(Head { mask, immediate, ..Head::new(op, bytes, value) }, place);
            }
            Node::Assign { carried, value } => {
                match self.register_of(carried).filter(|register| self.reserved >> register & 1 == 1) {
                    Some(register) => self.copy_into(register, value),
                    None => {
                        let (value, place) = (self.in_register(value), self.in_memory(carried).0);
                        self.copy(true, value, place);
                    }
                }
            }
            Node::Final(carried) => self.slots[id as usize] = self.slots[carried as usize],
            Node::Prefetch(address) => {
                let place = self.place(address, false);
                self.assembler.prefetch(place);
            }
            Node::Decline(mask) => {
                let head = if self.code.is_avx512 {
                    Head::new(x86::MASK_BITS, 16, RAX)
                } else {
                    Head::new(x86::SIGN_BITS, 32, RAX)
                };
                let mask = self.in_register(mask);
                self.assembler.vector(head, Operand::Register(mask));
                self.assembler.or(Operand::at(FRAME, 0), RAX);
            }
            _ => {}
        }
        None
    }

    fn straight_line(&mut self, nodes: &[Id]) {
        let is_read = |id: &&Id| !matches!(self.code.nodes[**id as usize], Node::Carried(_) | Node::Final(_));
        for &id in nodes.iter().rev().filter(is_read) {
            self.code.nodes[id as usize]
                .operands()
                .into_iter()
                .for_each(|operand| self.reads[operand as usize].push(id));
        }
        for &id in nodes {
            self.locked = 0;
            let result = self.statement(id);
            if !matches!(self.node(id), Node::Carried(_) | Node::Final(_)) {
                self.node(id).operands().into_iter().for_each(|operand| _ = self.reads[operand as usize].pop());
            }
            if let Some(register) = result {
                self.holders[register as usize] = Some(id);
                if self.usage.outlives_its_line[id as usize] {
                    self.save(id, register);
                }
            }
        }
        for (register, holder) in self.holders.iter_mut().enumerate() {
            holder.take_if(|_| self.reserved >> register & 1 == 0);
        }
    }

    fn body(&mut self, scope: usize) -> Option<()> {
        let nodes =
            Vec::from_iter(self.code.loops[scope].body.iter().copied().filter(|&id| self.usage.is_needed[id as usize]));
        for line in nodes.split_inclusive(|&id| matches!(self.code.nodes[id as usize], Node::Loop(_))) {
            self.straight_line(line);
            if let Some(Node::Loop(inner)) = line.last().map(|&id| self.node(id)) {
                self.repeat(inner)?;
            }
        }
        Some(())
    }

    fn repeat(&mut self, scope: usize) -> Option<()> {
        let (code, this) = (self.code, &self.code.loops[scope]);
        let is_innermost = !this.body.iter().any(|&id| matches!(self.node(id), Node::Loop(_)));
        let room = if is_innermost { self.vector_registers() as usize - WORKING_REGISTERS } else { 0 };
        let mut in_registers = Vec::new();
        for &carried in &this.carried {
            self.locked = 0;
            let (register, slot) = (self.free_register(false), self.new_slot());
            self.slots[carried as usize] = Some(slot);
            self.copy_into(register, self.node(carried).operands()[0]);
            if in_registers.len() < room {
                (self.holders[register as usize], self.reserved) = (Some(carried), self.reserved | 1 << register);
                in_registers.push((register, slot));
            } else {
                self.copy(true, register, slot);
            }
        }
        let counter = if is_innermost { Operand::Register(RDX) } else { self.new_slot() };
        self.assembler.set(counter, this.trips.try_into().ok()?);
        let start = self.assembler.bytes.len();
        self.body(scope)?;

        let step = |&pointer: &usize| (self.pointers[pointer], code.pointers[pointer].steps[this.axis] * this.step);
        let moves = Vec::from_iter(self.usage.pointers_in[scope].iter().map(step).filter(|(_, step)| *step != 0));
        for &(pointer, step) in &moves {
            self.assembler.add(pointer, step.try_into().ok()?);
        }
        self.assembler.repeat(counter, start);
        for &(pointer, step) in &moves {
            self.assembler.add(pointer, (-step * this.trips).try_into().ok()?);
        }
        in_registers.into_iter().for_each(|(register, slot)| self.copy(true, register, slot));
        (self.holders, self.reserved) = ([None; REGISTERS], 0);
        Some(())
    }
}
