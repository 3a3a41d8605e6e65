//! Moves vectors to and from memory, whatever the pattern of their lanes there. No byte outside a pattern's span is read,
//! and none outside the pattern is written.

use super::code::{Address, Code, Id, Instruction, Node, Source};
use super::masks::Mask;
use super::opcodes::{self as x86, Opcode};
use smallvec::SmallVec;

/// For each lane that matters, the elements by which it lies past an address.
pub type Offsets = SmallVec<[i64; 16]>;

/// Elements of one size in memory.
#[derive(Clone, Copy)]
pub struct Elements {
    pub address: Address,
    pub size: usize,
}

impl Elements {
    fn at(self, offset: i64) -> Address {
        let mut address = self.address;
        address.offset = address.offset.wrapping_add((offset * self.size as i64) as i32);
        address
    }

    fn skip(self, offset: i64) -> Elements {
        Elements { address: self.at(offset), ..self }
    }
}

pub fn is_run(offsets: &[i64]) -> bool {
    offsets.iter().zip(0..).all(|(&offset, lane)| offset == lane)
}

pub fn is_uniform(offsets: &[i64]) -> bool {
    offsets.iter().all(|&offset| offset == 0)
}

/// The start and the length of each of the fewest runs, of a vector at most, that cover the offsets within their span.
/// `None` if moving single elements is cheaper.
pub fn windows(offsets: &[i64], lanes: usize) -> Option<Vec<(i64, usize)>> {
    let (mut sorted, lanes) = (Offsets::from_slice(offsets), lanes as i64);
    sorted.sort_unstable();
    let (first, end, mut found) = (sorted[0], sorted[sorted.len() - 1] + 1, Vec::<(i64, usize)>::new());
    for offset in sorted {
        if found.last().is_none_or(|last| offset >= last.0 + lanes) {
            found.push((offset.min(end - lanes).max(first), (end - first).min(lanes) as usize));
        }
    }
    (found.len() == 1 || 2 * found.len() <= offsets.len()).then_some(found)
}

impl Code {
    fn read(&mut self, op: Opcode, bytes: usize, first: Option<Id>, address: Address, immediate: Option<u8>) -> Id {
        self.push(Node::Apply(Instruction { op, bytes, first, last: Source::Memory(address), mask: None, immediate }))
    }

    fn write(
        &mut self,
        op: Opcode,
        bytes: usize,
        value: Id,
        address: Address,
        mask: Option<Id>,
        immediate: Option<u8>,
    ) {
        self.push_here(Node::Store(Instruction {
            op,
            bytes,
            first: Some(value),
            last: Source::Memory(address),
            mask,
            immediate,
        }));
    }

    fn check_reach(&mut self, elements: Elements, offsets: &[i64]) {
        self.is_unsupported |= offsets.iter().any(|offset| offset.abs() * elements.size as i64 >= 1 << 30);
    }

    /// A vector of parts of 16 bytes.
    fn join(&mut self, parts: impl IntoIterator<Item = Id>, bytes: usize) -> Id {
        let parts = parts.into_iter().zip(0..);
        let joined = parts.reduce(|(whole, _), (part, at)| {
            let last = Source::Value(part);
            let insertion =
                Instruction { op: x86::INSERT_PART, bytes, first: Some(whole), last, mask: None, immediate: Some(at) };
            (self.push(Node::Apply(insertion)), at)
        });
        joined.expect("a vector has a lane").0
    }

    fn load_singly(&mut self, from: Elements, offsets: &[i64]) -> Id {
        let zero = self.splat(0, 4);
        let parts = Vec::from_iter(offsets.chunks(16 / from.size).map(|part| {
            let insert =
                |part, (&offset, at)| self.read(x86::insert(from.size), 16, Some(part), from.at(offset), Some(at));
            part.iter().zip(0..).fold(zero, insert)
        }));
        let packed = self.join(parts, self.lanes * from.size);
        self.widen(packed, from.size)
    }

    /// Lanes outside the mask are 0, and their places need not exist.
    fn load_run_where(&mut self, from: Elements, mask: Mask) -> Id {
        let (size, last) = (from.size, Source::Memory(from.address));
        let mask = Some(self.mask_for(mask, size));
        let instruction = match self.is_avx512 {
            true => Instruction { mask, ..self.instruction(x86::masked_load(size), size, last) },
            false if size < 4 => return self.unsupported(),
            false => Instruction { first: mask, ..self.instruction(x86::load_where(size), size, last) },
        };
        let packed = self.push(Node::Apply(instruction));
        self.widen(packed, size)
    }

    fn load_run(&mut self, from: Elements, count: usize) -> Id {
        if count == self.lanes {
            let packed = self.push(Node::Memory(from.address, count * from.size));
            return self.widen(packed, from.size);
        }
        if from.size < 4 && !self.is_avx512 {
            return self.load_singly(from, &Offsets::from_iter(0..count as i64));
        }
        let mask = self.fixed_mask(from.size, |lane| lane < count);
        self.load_run_where(from, mask)
    }

    /// Elements narrower than a lane are extended with zeros.
    pub fn load(&mut self, from: Elements, offsets: &[i64]) -> Id {
        let (size, lane_size) = (from.size, from.size.max(4));
        self.check_reach(from, offsets);
        if is_uniform(offsets) {
            let packed = self.read(x86::broadcast(size, self.is_avx512), self.lanes * size, None, from.address, None);
            return self.widen(packed, size);
        }
        if is_run(offsets) {
            return self.load_run(from, offsets.len());
        }
        let Some(windows) = windows(offsets, self.lanes) else { return self.load_singly(from, offsets) };
        if let ([(start, len)], ..=2, ..=16) = (&windows[..], size, self.lanes * size) {
            // Narrow elements can be put in order before they are widened, which a plain copy then need not do.
            let window = self.load_run(from.skip(*start), *len);
            let bytes = offsets.iter().flat_map(|offset| ((offset - start) as u64 * size as u64..).take(size));
            let (packed, order) = (self.truncate(window, size), self.constant(1, bytes));
            let moved = self.apply(x86::SHUFFLE_BYTES, size, packed, order);
            return self.widen(moved, size);
        }
        let mut merged = None;
        for (start, len) in windows {
            let place =
                |lane: usize| offsets.get(lane).map(|offset| (offset - start) as usize).filter(|&place| place < len);
            let window = self.load_run(from.skip(start), len);
            let moved = self.permute(window, lane_size, (0..offsets.len()).map(|lane| place(lane).unwrap_or(0)));
            let mask = self.fixed_mask(lane_size, |lane| place(lane).is_some());
            merged = Some(merged.map_or(moved, |earlier| self.select(mask, lane_size, moved, earlier)));
        }
        merged.expect("a vector has a lane")
    }

    /// As [`Code::load`], of the element `column` past each offset. It reads 16 bytes at each, and shares that work with
    /// the loads of the other columns.
    pub fn load_transposed(&mut self, from: Elements, offsets: &[i64], column: usize) -> Id {
        let (size, side) = (from.size, 16 / from.size);
        self.check_reach(from, offsets);
        let rows = Vec::from_iter((0..side).map(|row| {
            let offset = |lane: usize| offsets[lane.min(offsets.len() - 1)];
            let parts = Vec::from_iter(
                (row..self.lanes).step_by(side).map(|lane| self.push(Node::Memory(from.at(offset(lane)), 16))),
            );
            self.join(parts, self.lanes * size)
        }));
        let unpack = |code: &mut Code, is_high: bool, element_size: usize, a: Id, b: Id| {
            code.apply(if is_high { x86::unpack_high } else { x86::unpack_low }(element_size), size, a, b)
        };
        let pairs = match size {
            4 => [0, 2].map(|row| unpack(self, column >= 2, 4, rows[row], rows[row + 1])),
            _ => [rows[0], rows[1]],
        };
        unpack(self, column % 2 == 1, 8, pairs[0], pairs[1])
    }

    /// As [`Code::load`], with 0 outside the mask, and with each lane of `index` added to its offset. `index` has 4 bytes,
    /// and comes with whether it is the same in all lanes.
    pub fn load_where(&mut self, mut from: Elements, offsets: &[i64], mask: Mask, index: Option<(Id, bool)>) -> Id {
        let (size, mask) = (from.size, self.among_first(offsets.len(), mask));
        self.check_reach(from, offsets);
        if is_run(offsets) && index.is_none_or(|(_, is_uniform)| is_uniform) {
            from.address.index = index.map(|(index, _)| (index, size));
            return self.load_run_where(from, mask);
        }
        if size < 4 {
            return self.unsupported();
        }
        let fixed = self.constant(4, offsets.iter().map(|&offset| offset as u64));
        let index = match index {
            Some((index, _)) if is_uniform(offsets) => index,
            Some((index, _)) => self.apply(x86::add(4), 4, index, fixed),
            None => fixed,
        };
        from.address.index = Some((index, size));
        let mask = Some(self.mask_for(mask, size));
        self.push(Node::Gather(Instruction {
            mask,
            ..self.instruction(x86::gather(size), size, Source::Memory(from.address))
        }))
    }

    fn store_singly(&mut self, to: Elements, offsets: &[i64], packed: Id) {
        for (offsets, at) in offsets.chunks(16 / to.size).zip(0..) {
            let part = if at == 0 { packed } else { self.apply_with(x86::EXTRACT_PART, to.size, None, packed, at) };
            if offsets.len() * to.size == 16 && offsets.iter().zip(offsets[0]..).all(|(&offset, next)| offset == next) {
                self.write(x86::STORE, 16, part, to.at(offsets[0]), None, None);
                continue;
            }
            for (&offset, lane) in offsets.iter().zip(0..) {
                self.write(x86::extract(to.size), 16, part, to.at(offset), None, Some(lane));
            }
        }
    }

    /// Elements narrower than a lane are its low bytes. No two offsets are equal.
    pub fn store(&mut self, to: Elements, offsets: &[i64], value: Id) {
        let (size, lanes, bytes) = (to.size, self.lanes, self.lanes * to.size);
        self.check_reach(to, offsets);
        let is_whole = |windows: &Vec<_>| windows.len() == 1 && offsets.len() == lanes;
        let windows =
            windows(offsets, lanes).filter(|windows| offsets.len() > 1 && (self.is_avx512 || is_whole(windows)));
        let Some(windows) = windows else {
            let packed = self.truncate(value, size);
            return self.store_singly(to, offsets, packed);
        };
        for &(start, _) in &windows {
            let source = |place: usize| offsets.iter().position(|&offset| offset == start + place as i64);
            let order = (0..lanes).map(|place| source(place).unwrap_or(0));
            let moved = if is_run(offsets) { value } else { self.permute(value, size.max(4), order) };
            let packed = self.truncate(moved, size);
            match bytes {
                ..16 if is_whole(&windows) => self.write(x86::store_one(bytes), 16, packed, to.at(start), None, None),
                _ if is_whole(&windows) => self.write(x86::STORE, bytes, packed, to.at(start), None, None),
                _ => {
                    let mask = self.fixed_mask(size, |place| source(place).is_some());
                    let mask = self.mask_for(mask, size);
                    self.write(x86::masked_store(size), bytes, packed, to.at(start), Some(mask), None)
                }
            }
        }
    }

    /// The address as a number, plus each lane's offset.
    pub fn positions(&mut self, mut address: Address, offsets: &[i64], size: usize) -> Id {
        let first = i64::from(std::mem::take(&mut address.offset));
        let number = Instruction { bytes: 16, ..self.instruction(x86::load_one(8), 8, Source::Number(address)) };
        let number = self.push(Node::Apply(number));
        let everywhere = self.apply(x86::broadcast(size, self.is_avx512), size, None, number);
        let offsets = offsets.iter().chain(std::iter::repeat(&0)).map(|offset| (first + offset) as u64);
        let offsets = self.constant(size, offsets);
        self.apply(x86::add(size), size, everywhere, offsets)
    }
}
