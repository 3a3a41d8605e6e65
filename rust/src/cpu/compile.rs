//! Compiles a kernel, for one shape of tile, into the interpreter's actions.
//!
//! A value takes one lane if it is the same throughout the tile, one for each row, or one for each element. Memory that
//! already has a register's layout is used where it lies, so contiguous loads and stores copy nothing.

use super::blocks::{self, Instruction};
use super::grid::dense_strides;
use super::program::{Action, Cursor, MaskedLoad, Place};
use super::reduce::reducer;
use super::transfer::{self, Mode, Transfer};
use crate::kernel::{Instr, Kernel, ValueId};
use crate::scalar::{BinaryOp, Lane};
use crate::view::{Ints, View};
use smallvec::{SmallVec, smallvec};

/// What is the same for every variant of a kernel's tile.
pub(super) struct Layout<'a> {
    pub kernel: &'a Kernel,
    /// The axes, in the order in which a register holds them.
    order: Vec<usize>,
    interleaved: bool,
    pub passes: Vec<Pass>,
    cursor_of: Vec<usize>,
    /// A product that only a sum reads, which then becomes a multiply-add.
    absorbed: Vec<bool>,
    /// Where a value that outlives a pass is kept, in scratch memory.
    home: Vec<Option<usize>>,
    register_bytes: usize,
    registers_start: usize,
}

/// Values and stores that run together: once for a set of rows, or once for each of those rows' tiles.
pub(super) struct Pass {
    pub per_tile: bool,
    values: Vec<ValueId>,
    stores: Vec<usize>,
}

/// A value's place among the single values at the start of scratch memory.
pub(super) fn scalar_offset(value: ValueId) -> usize {
    8 * value
}

fn passes(kernel: &Kernel, rows_fit: bool) -> Vec<Pass> {
    let all_stores = 0..kernel.stores.len();
    if rows_fit {
        let values = kernel.needed_for(kernel.stores.iter().map(|store| store.value), |_| true);
        return vec![Pass { per_tile: false, values, stores: all_stores.collect() }];
    }
    let (per_element, before) = (kernel.per_element(), kernel.passes_before());
    let is_reduce = |id: ValueId| matches!(kernel.values[id].instr, Instr::Reduce(..));
    let mut passes = Vec::new();
    for stage in 0..=before.iter().copied().max().unwrap_or(0) {
        let stores = |per_tile: bool| -> Vec<usize> {
            let here = |&at: &usize| {
                before[kernel.stores[at].value] == stage
                    && kernel.varies_within_rows(&kernel.stores[at].access.view) == per_tile
            };
            all_stores.clone().filter(here).collect()
        };
        let values =
            (0..before.len()).filter(|&id| before[id] == stage && !per_element[id] && !is_reduce(id)).collect();
        passes.push(Pass { per_tile: false, values, stores: stores(false) });

        let ends_here = |id: ValueId| is_reduce(id) && before[id] == stage + 1;
        let roots = (0..before.len())
            .filter(|&id| ends_here(id))
            .chain(stores(true).into_iter().map(|at| kernel.stores[at].value));
        passes.push(Pass {
            per_tile: true,
            values: kernel.needed_for(roots, |id| per_element[id] || ends_here(id)),
            stores: stores(true),
        });
    }
    passes.retain(|pass| !pass.values.is_empty() || !pass.stores.is_empty());
    passes
}

impl<'a> Layout<'a> {
    pub fn new(kernel: &'a Kernel, tile: &[i64], interleaved: bool) -> Self {
        let (count, rank) = (kernel.values.len(), tile.len());
        let order =
            if interleaved { (kernel.outer..rank).chain(0..kernel.outer).collect() } else { (0..rank).collect() };
        let rows_fit = tile[kernel.outer..] == kernel.shape[kernel.outer..];
        let per_element = kernel.per_element();

        let mut cursors = Place::FIRST_CURSOR + kernel.stores.len()..;
        let cursor_of = kernel
            .values
            .iter()
            .map(|value| Cursor::of_value(&value.instr).and_then(|_| cursors.next()).unwrap_or(0))
            .collect();

        let mut readers = vec![0; count];
        kernel
            .values
            .iter()
            .flat_map(|value| value.instr.operands())
            .chain(kernel.stores.iter().map(|store| store.value))
            .for_each(|id| readers[id] += 1);
        let mut absorbed = vec![false; count];
        for (id, value) in kernel.values.iter().enumerate().filter(|(_, value)| value.lane == Lane::F32) {
            let is_own_product = |&term: &ValueId| {
                matches!(kernel.values[term].instr, Instr::Binary(BinaryOp::Mul, ..))
                    && readers[term] == 1
                    && per_element[term] == per_element[id]
            };
            if let Instr::Binary(BinaryOp::Add, a, b) = value.instr
                && let Some(product) = [a, b].into_iter().find(is_own_product)
            {
                absorbed[product] = true;
            }
        }

        let lane_size = kernel.values.iter().map(|value| value.lane.size()).max().unwrap_or(4);
        let bytes = |extents: &[i64]| (extents.iter().product::<i64>() as usize * lane_size).next_multiple_of(64);
        let mut registers_start = scalar_offset(count).next_multiple_of(64);
        let mut keep = || (registers_start, registers_start += bytes(&tile[..kernel.outer])).0;
        let home = (0..count).map(|id| (!rows_fit && !per_element[id]).then(&mut keep)).collect();
        // One line more keeps registers of a power-of-two size from sharing cache sets.
        let register_bytes = bytes(tile) + 64;
        Layout {
            kernel,
            order,
            interleaved,
            passes: passes(kernel, rows_fit),
            cursor_of,
            absorbed,
            home,
            register_bytes,
            registers_start,
        }
    }

    /// The actions of each pass for a tile of these extents, and the scratch bytes that they need.
    pub fn compile(&self, extents: &[i64]) -> (Vec<Vec<Action>>, usize) {
        let outer: Vec<_> = (0..self.kernel.outer).collect();
        let shape = |order: &[usize]| Lanes {
            count: order.iter().map(|&axis| extents[axis] as usize).product(),
            strides: dense_strides(extents, order),
        };
        let (one, row, element) = (shape(&[]), shape(&outer), shape(&self.order));
        let held = vec![Held::default(); self.kernel.values.len()];
        let mut compiler = Compiler {
            layout: self,
            extents,
            lanes: [&one, &row, &element],
            held,
            readers: Vec::new(),
            actions: Vec::new(),
        };
        let (mut programs, mut registers) = (Vec::new(), 0);
        for pass in &self.passes {
            compiler.pass(pass);
            registers = registers.max(compiler.readers.len());
            programs.push(std::mem::take(&mut compiler.actions));
        }
        (programs, self.registers_start + registers * self.register_bytes)
    }

    fn operands(&self, id: ValueId) -> SmallVec<[ValueId; 3]> {
        let instr = &self.kernel.values[id].instr;
        match *instr {
            Instr::Binary(BinaryOp::Add, a, b) if self.absorbed[a] || self.absorbed[b] => {
                let (product, addend) = if self.absorbed[a] { (a, b) } else { (b, a) };
                self.kernel.values[product].instr.operands().into_iter().chain([addend]).collect()
            }
            _ if self.absorbed[id] => smallvec![],
            _ => instr.operands(),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Width {
    #[default]
    One,
    Row,
    Element,
}

/// How a register of some width holds a tile.
struct Lanes {
    count: usize,
    strides: Ints,
}

#[derive(Clone, Copy, Default)]
struct Held {
    place: Place,
    width: Width,
    register: Option<usize>,
}

struct Compiler<'a> {
    layout: &'a Layout<'a>,
    extents: &'a [i64],
    lanes: [&'a Lanes; 3],
    held: Vec<Held>,
    /// For each register, how many reads of it are still to come.
    readers: Vec<usize>,
    actions: Vec<Action>,
}

fn scratch(offset: usize) -> Place {
    Place { base: Place::SCRATCH, offset }
}

fn cursor(base: usize) -> Place {
    Place { base, offset: 0 }
}

impl Compiler<'_> {
    fn pass(&mut self, pass: &Pass) {
        let kernel = self.layout.kernel;
        self.readers.clear();
        let mut reads = vec![0; kernel.values.len()];
        pass.values.iter().flat_map(|&id| self.layout.operands(id)).for_each(|operand| reads[operand] += 1);
        let stores_of = |id: ValueId| pass.stores.iter().copied().filter(move |&at| kernel.stores[at].value == id);
        for &id in pass.values.iter().filter(|&&id| !self.layout.absorbed[id]) {
            self.held[id] = self.value(id, stores_of(id));
            self.hold(self.held[id], reads[id] + 1);
            self.layout.operands(id).iter().for_each(|&operand| self.release(self.held[operand]));
            stores_of(id).for_each(|at| self.store(at));
            self.release(self.held[id]);
        }
        pass.stores
            .iter()
            .filter(|&&at| !pass.values.contains(&kernel.stores[at].value))
            .for_each(|&at| self.store(at));
    }

    fn hold(&mut self, held: Held, reads: usize) {
        held.register.inspect(|&register| self.readers[register] += reads);
    }

    fn release(&mut self, held: Held) {
        held.register.inspect(|&register| self.readers[register] -= 1);
    }

    fn free_register(&mut self, width: Width) -> Held {
        let register = self.readers.iter().position(|&reads| reads == 0).unwrap_or(self.readers.len());
        self.readers.resize(self.readers.len().max(register + 1), 0);
        Held {
            place: scratch(self.layout.registers_start + register * self.layout.register_bytes),
            width,
            register: Some(register),
        }
    }

    fn lanes(&self, width: Width) -> &Lanes {
        self.lanes[width as usize]
    }

    fn width_of(&self, view: &View) -> Width {
        let varying = (0..view.rank()).rfind(|&axis| self.extents[axis] > 1 && view.varies(axis));
        varying.map_or(Width::One, |axis| if axis < self.layout.kernel.outer { Width::Row } else { Width::Element })
    }

    /// The extents that a register of this width spans.
    fn extents_of(&self, width: Width) -> Ints {
        self.extents
            .iter()
            .zip(&self.lanes(width).strides)
            .map(|(&len, &stride)| if stride == 0 { 1 } else { len })
            .collect()
    }

    fn is_laid_out_as(&self, view: &View, width: Width) -> bool {
        let strides = &self.lanes(width).strides;
        view.mask().is_none()
            && (0..view.rank()).all(|axis| self.extents[axis] == 1 || view.strides()[axis] == strides[axis])
    }

    fn transfer(
        &mut self,
        width: Width,
        (from, from_strides): (Place, &[i64]),
        (to, to_strides): (Place, &[i64]),
        mode: Mode,
    ) {
        let transfer = Transfer::new(transfer::axes(&self.extents_of(width), from_strides, to_strides), mode).into();
        self.actions.push(Action::Transfer { transfer, from, to });
    }

    /// An operand with a lane for each of `width`'s, to be released after its one use.
    fn spread(&mut self, id: ValueId, width: Width) -> Held {
        let (mut held, lanes) = (self.held[id], self.lanes);
        if self.lanes(held.width).count != self.lanes(width).count {
            let (wide, size) = (self.free_register(width), self.layout.kernel.values[id].lane.size());
            self.transfer(
                width,
                (held.place, &lanes[held.width as usize].strides),
                (wide.place, &lanes[width as usize].strides),
                Mode::Copy(size, size),
            );
            held = wide;
        }
        self.hold(held, 1);
        held
    }

    /// Where a value goes: straight to one of its stores if the layouts agree.
    fn destination(&mut self, id: ValueId, width: Width, mut stores: impl Iterator<Item = usize>) -> Held {
        let kernel = self.layout.kernel;
        let is_direct = |&at: &usize| {
            let store = &kernel.stores[at];
            !store.accumulate
                && store.access.size == kernel.values[id].lane.size()
                && self.is_laid_out_as(&store.access.view, width)
        };
        let place = match (self.layout.home[id], stores.find(is_direct)) {
            (Some(home), _) => scratch(home),
            (None, Some(at)) => cursor(Place::FIRST_CURSOR + at),
            _ if self.lanes(width).count == 1 => scratch(scalar_offset(id)),
            _ => return self.free_register(width),
        };
        Held { place, width, register: None }
    }

    fn store(&mut self, at: usize) {
        let (store, lanes) = (&self.layout.kernel.stores[at], self.lanes);
        let (held, lane, to) =
            (self.held[store.value], self.layout.kernel.values[store.value].lane, cursor(Place::FIRST_CURSOR + at));
        let mode = if store.accumulate {
            Mode::Add { size: lane.size(), float: lane.is_float() }
        } else {
            Mode::Copy(lane.size(), store.access.size)
        };
        if held.place != to {
            let view = &store.access.view;
            self.transfer(
                self.width_of(view),
                (held.place, &lanes[held.width as usize].strides),
                (to, view.strides()),
                mode,
            );
        }
    }

    fn load(
        &mut self,
        id: ValueId,
        from: Place,
        size: usize,
        view: &View,
        stores: impl Iterator<Item = usize>,
    ) -> Held {
        let (width, sizes) = (self.width_of(view), (size, self.layout.kernel.values[id].lane.size()));
        if sizes.0 == sizes.1 && self.is_laid_out_as(view, width) {
            return Held { place: from, width, register: None };
        }
        let held = self.destination(id, width, stores);
        let (to, to_strides, mode) = (held.place, self.lanes(width).strides.clone(), Mode::Copy(sizes.0, sizes.1));
        match view.mask() {
            None => self.transfer(width, (from, view.strides()), (to, &to_strides), mode),
            Some(mask) => {
                let extents = self.extents_of(width);
                let whole = Transfer::new(transfer::axes(&extents, view.strides(), &to_strides), mode);
                let load = MaskedLoad {
                    mask: mask.into(),
                    extents,
                    from_strides: view.strides().into(),
                    to_strides,
                    sizes,
                    whole,
                };
                self.actions.push(Action::MaskedLoad { load: load.into(), from, to });
            }
        }
        held
    }

    fn value(&mut self, id: ValueId, stores: impl Iterator<Item = usize>) -> Held {
        static TRUE: u32 = 1;
        let values = &self.layout.kernel.values;
        let (lane, own_cursor, operands) =
            (values[id].lane, cursor(self.layout.cursor_of[id]), self.layout.operands(id));
        let mut extra = [Place::default(); 3];
        let run: Instruction = match &values[id].instr {
            Instr::Const(_) | Instr::Scalar(_) => return Held { place: scratch(scalar_offset(id)), ..Held::default() },
            Instr::Reinterpret(x) => return self.held[*x],
            Instr::Load(access) => return self.load(id, own_cursor, access.size, &access.view, stores),
            Instr::Valid(view) => {
                return self.load(
                    id,
                    Place { base: Place::ABSOLUTE, offset: &raw const TRUE as usize },
                    4,
                    view,
                    stores,
                );
            }
            Instr::Index(view) => {
                let held = self.destination(id, self.width_of(view), stores);
                let steps = offsets(&self.extents_of(held.width), view.strides(), &self.layout.order);
                self.actions.push(Action::Index {
                    start: own_cursor,
                    steps,
                    is_wide: lane.size() == 8,
                    result: held.place,
                });
                return held;
            }
            Instr::Reduce(op, x) => {
                let elements = self.spread(*x, Width::Element);
                let (held, rows) = (self.destination(id, Width::Row, stores), self.lanes(Width::Row).count);
                let (run, row_len) =
                    (reducer(*op, lane, self.layout.interleaved), self.lanes(Width::Element).count / rows);
                self.actions.push(Action::Reduce { run, totals: held.place, elements: elements.place, rows, row_len });
                self.release(elements);
                return held;
            }
            Instr::Gather { size, len, position, .. } => {
                extra[1..].copy_from_slice(&[own_cursor, Place { base: Place::ABSOLUTE, offset: *len as usize }]);
                blocks::gather(values[*position].lane, *size)
            }
            Instr::Unary(op, _) => blocks::unary(*op, lane),
            Instr::Binary(..) if operands.len() == 3 => blocks::fused_mul_add(),
            Instr::Binary(op, a, _) => blocks::binary(*op, values[*a].lane),
            Instr::Select(..) => blocks::select(lane),
            Instr::Convert(x) => blocks::convert(values[*x].lane, lane),
            Instr::Pack(dtype, _) => blocks::packer(*dtype),
            Instr::Unpack(dtype, _) => blocks::unpacker(*dtype),
            Instr::Product(_) => unreachable!("a contraction's epilogue loads its product"),
        };

        let width = operands.iter().map(|&operand| self.held[operand].width).max().unwrap_or_default();
        let (len, mut scalars, mut inputs) = (self.lanes(width).count, 0, SmallVec::<[Held; 3]>::new());
        for (at, &operand) in operands.iter().enumerate() {
            let is_scalar = len > 1 && self.lanes(self.held[operand].width).count == 1;
            scalars |= u8::from(is_scalar) << at;
            inputs.push(self.spread(operand, if is_scalar { Width::One } else { width }));
            extra[at] = inputs[at].place;
        }
        let held = self.destination(id, width, stores);
        self.actions.push(Action::Apply { run, result: held.place, operands: extra, len, scalars });
        inputs.into_iter().for_each(|input| self.release(input));
        held
    }
}

/// The offset of each element of a box, with the axes in this order.
pub(super) fn offsets(extents: &[i64], strides: &[i64], order: &[usize]) -> Vec<i64> {
    order.iter().fold(vec![0], |offsets, &axis| {
        offsets.iter().flat_map(|offset| (0..extents[axis]).map(move |at| offset + at * strides[axis])).collect()
    })
}
