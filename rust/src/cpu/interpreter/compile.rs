//! Compiles a kernel, for one shape of tile, into the interpreter's actions.
//!
//! A value takes one lane if it is the same throughout the tile, one for each row, or one for each element. Instructions
//! see the tile as runs of one length, and use memory where it lies if it is dense or constant along each run. So most
//! loads, stores and broadcasts copy nothing.

use super::actions::{Action, MaskedLoad, Place};
use super::blocks::{self, BlockShape, CHUNK, Instruction, UPCOMING};
use super::functions::is_function;
use super::gather::{Lookup, gatherer};
use super::layout::{Layout, Pass, scalar_offset};
use super::reduce::reducer;
use crate::cpu::grid::{dense_strides, offsets};
use crate::cpu::transfer::{self, Mode, Transfer};
use crate::kernel::{Access, Instr, Value, ValueId};
use crate::scalar::Lane;
use crate::view::{Ints, View};
use smallvec::SmallVec;

/// The bytes ahead of its reading that a reduction asks for. The processor's own guess stops at each page.
const AHEAD: usize = 512;

/// The actions of each pass for a tile of these extents, and the scratch bytes that they need.
pub(super) fn compile(layout: &Layout, extents: &[i64]) -> (Vec<Vec<Action>>, usize) {
    let outer: Vec<_> = (0..layout.kernel.outer).collect();
    let shape = |order: &[usize]| Lanes {
        count: order.iter().map(|&axis| extents[axis] as usize).product(),
        strides: dense_strides(extents, order),
    };
    let (one, row, element) = (shape(&[]), shape(&outer), shape(&layout.order));
    let strided =
        layout.kernel.accesses().map(|access| access.view.strides()).chain([&row.strides[..]]).collect::<Vec<_>>();
    let mut compiler = Compiler {
        layout,
        extents,
        lanes: [&one, &row, &element],
        runs: Runs::best(extents, &layout.order, &strided),
        held: vec![Held::default(); layout.kernel.values.len()],
        streams: Vec::new(),
        readers: Vec::new(),
        actions: Vec::new(),
    };
    let (mut passes, mut registers) = (Vec::new(), 0);
    for pass in &layout.passes {
        compiler.pass(pass);
        registers = registers.max(compiler.readers.len());
        passes.push(std::mem::take(&mut compiler.actions));
    }
    (passes, layout.registers_start + registers * layout.register_bytes)
}

/// A tile's axes, as those that number its runs and those that lie along each.
struct Runs {
    len: usize,
    /// Each axis longer than 1, with its stride if the axes of its own kind alone were laid out densely.
    across: Vec<(usize, i64)>,
    along: Vec<(usize, i64)>,
}

/// How an array lies in a tile's runs.
#[derive(Clone, Copy, PartialEq)]
struct Spacing {
    /// The elements from one run to the next.
    step: i64,
    is_scalar: bool,
}

impl Runs {
    /// The longest runs that let the most of these arrays be used where they lie.
    fn best(extents: &[i64], order: &[usize], arrays: &[&[i64]]) -> Runs {
        let cut_at = |at: usize| {
            let [across, along] = [&order[..at], &order[at..]].map(|axes| {
                let strides = dense_strides(extents, axes);
                axes.iter().filter(|&&axis| extents[axis] > 1).map(|&axis| (axis, strides[axis])).collect()
            });
            Runs { len: order[at..].iter().map(|&axis| extents[axis] as usize).product(), across, along }
        };
        let copies = |runs: &Runs| arrays.iter().filter(|strides| runs.spacing(strides).is_none()).count();
        (0..order.len()).map(cut_at).filter(|runs| runs.len >= CHUNK).min_by_key(copies).unwrap_or_else(|| cut_at(0))
    }

    fn spacing(&self, strides: &[i64]) -> Option<Spacing> {
        let step_over = |axes: &[(usize, i64)]| {
            let step = axes.last().map_or(0, |&(axis, _)| strides[axis]);
            axes.iter().all(|&(axis, dense)| strides[axis] == step * dense).then_some(step)
        };
        let within = step_over(&self.along).filter(|step| (0..=1).contains(step))?;
        Some(Spacing { step: step_over(&self.across)?, is_scalar: within == 0 })
    }
}

/// Whether a value is the same throughout the tile, differs by row, or differs by element.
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

/// Where a value is, while instructions have yet to read it.
#[derive(Clone, Copy, Default)]
struct Held<'a> {
    place: Place,
    width: Width,
    register: Option<usize>,
    /// Its strides, where it lies in memory that is not laid out as a register is.
    strides: Option<&'a [i64]>,
}

struct Compiler<'a> {
    layout: &'a Layout<'a>,
    extents: &'a [i64],
    lanes: [&'a Lanes; 3],
    runs: Runs,
    /// Memory that will soon be wanted, and that no instruction has been told to fetch yet.
    streams: Vec<Place>,
    held: Vec<Held<'a>>,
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

impl<'a> Compiler<'a> {
    fn pass(&mut self, pass: &Pass) {
        let kernel = self.layout.kernel;
        self.readers.clear();
        let mut reads = vec![0; kernel.values.len()];
        pass.values.iter().flat_map(|&id| self.layout.operands(id)).for_each(|operand| reads[operand] += 1);
        self.streams = self.streams_of(pass);
        let stores_of = |id: ValueId| pass.stores.iter().copied().filter(move |&at| kernel.stores[at].value == id);
        for &id in pass.values.iter().filter(|&&id| !self.layout.absorbed[id]) {
            self.held[id] = self.value(id, &stores_of(id).collect::<Vec<_>>());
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

    /// The dense arrays that this tile will write, and those that the next will read if it follows on.
    fn streams_of(&self, pass: &Pass) -> Vec<Place> {
        let kernel = self.layout.kernel;
        let is_stream = |access: &Access| {
            access.size == 4 && self.is_laid_out_as(&access.view, Width::Element) && access.view.is_injective()
        };
        let stores = pass.stores.iter().filter(|&&at| is_stream(&kernel.stores[at].access));
        let loads = pass
            .values
            .iter()
            .filter(|&&id| matches!(&kernel.values[id].instr, Instr::Load(access) if is_stream(access)));
        let next_tile =
            |&id: &ValueId| Place { base: self.layout.cursor_of[id], offset: 4 * self.lanes(Width::Element).count };
        loads.map(next_tile).chain(stores.map(|at| cursor(Place::FIRST_CURSOR + at))).collect()
    }

    fn hold(&mut self, held: Held, reads: usize) {
        held.register.inspect(|&register| self.readers[register] += reads);
    }

    fn release(&mut self, held: Held) {
        held.register.inspect(|&register| self.readers[register] -= 1);
    }

    fn free_register(&mut self, width: Width) -> Held<'a> {
        let register = self.readers.iter().position(|&reads| reads == 0).unwrap_or(self.readers.len());
        self.readers.resize(self.readers.len().max(register + 1), 0);
        Held {
            place: scratch(self.layout.registers_start + register * self.layout.register_bytes),
            width,
            register: Some(register),
            strides: None,
        }
    }

    fn lanes(&self, width: Width) -> &Lanes {
        self.lanes[width as usize]
    }

    fn strides(&self, held: Held<'a>) -> &'a [i64] {
        held.strides.unwrap_or(&self.lanes[held.width as usize].strides)
    }

    fn fills_tile(&self, width: Width) -> bool {
        self.lanes(width).count == self.lanes(Width::Element).count
    }

    /// Memory as a value of this width, if an instruction can use it there.
    fn in_place(&self, place: Place, view: &'a View, width: Width, takes_runs: bool) -> Option<Held<'a>> {
        let held = Held { place, width, ..Held::default() };
        let is_in_runs = view.mask().is_none() && self.fills_tile(width) && self.runs.spacing(view.strides()).is_some();
        match self.is_laid_out_as(view, width) {
            true => Some(held),
            false => (takes_runs && is_in_runs).then_some(Held { strides: Some(view.strides()), ..held }),
        }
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

    /// An operand laid out as a register of `width` is, to be released after its one use.
    fn spread(&mut self, id: ValueId, width: Width) -> Held<'a> {
        let (mut held, lanes) = (self.held[id], self.lanes);
        if held.strides.is_some() || self.lanes(held.width).count != self.lanes(width).count {
            let (wide, size) = (self.free_register(width), self.layout.kernel.values[id].lane.size());
            let (from, to) = ((held.place, self.strides(held)), (wide.place, &lanes[width as usize].strides[..]));
            self.transfer(width, from, to, Mode::Copy(size, size));
            held = wide;
        }
        self.hold(held, 1);
        held
    }

    /// Where a value goes: straight to one of its stores if the layouts agree.
    fn destination(&mut self, id: ValueId, width: Width, stores: &[usize], takes_runs: bool) -> Held<'a> {
        let kernel = self.layout.kernel;
        let direct = stores.iter().find_map(|&at| {
            let (store, size) = (&kernel.stores[at], kernel.values[id].lane.size());
            let held = self.in_place(cursor(Place::FIRST_CURSOR + at), &store.access.view, width, takes_runs);
            let is_dense = |held: &Held| {
                held.strides.and_then(|strides| self.runs.spacing(strides)).is_none_or(|spacing| !spacing.is_scalar)
            };
            // An instruction may read an operand again after it has begun to write its result.
            held.filter(|held| {
                !store.accumulate && !kernel.overwrites(store) && store.access.size == size && is_dense(held)
            })
        });
        let place = match (self.layout.kept_at[id], direct) {
            (Some(offset), _) => scratch(offset),
            (None, Some(held)) => return held,
            _ if self.lanes(width).count == 1 => scratch(scalar_offset(id)),
            _ => return self.free_register(width),
        };
        Held { place, width, ..Held::default() }
    }

    fn store(&mut self, at: usize) {
        let store = &self.layout.kernel.stores[at];
        let (held, lane, to) =
            (self.held[store.value], self.layout.kernel.values[store.value].lane, cursor(Place::FIRST_CURSOR + at));
        let mode = if store.accumulate {
            Mode::Add { size: lane.size(), float: lane.is_float() }
        } else {
            Mode::Copy(lane.size(), store.access.size)
        };
        if held.place != to {
            let view = &store.access.view;
            self.transfer(self.width_of(view), (held.place, self.strides(held)), (to, view.strides()), mode);
        }
    }

    fn load(&mut self, id: ValueId, from: Place, size: usize, view: &'a View, stores: &[usize]) -> Held<'a> {
        let (width, sizes) = (self.width_of(view), (size, self.layout.kernel.values[id].lane.size()));
        if let Some(held) = self.in_place(from, view, width, true).filter(|_| sizes.0 == sizes.1) {
            return held;
        }
        let held = self.destination(id, width, stores, false);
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

    fn value(&mut self, id: ValueId, stores: &[usize]) -> Held<'a> {
        static TRUE: u32 = 1;
        let values = &self.layout.kernel.values;
        let (lane, own_cursor, operands) =
            (values[id].lane, cursor(self.layout.cursor_of[id]), self.layout.operands(id));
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
                let held = self.destination(id, self.width_of(view), stores, false);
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
                let (held, rows) = (self.destination(id, Width::Row, stores, false), self.lanes(Width::Row).count);
                let (run, row_len) =
                    (reducer(*op, lane, self.layout.interleaved), self.lanes(Width::Element).count / rows);
                self.actions.push(Action::Reduce {
                    run,
                    totals: held.place,
                    ahead: if elements.place.base == Place::SCRATCH { 0 } else { AHEAD },
                    elements: elements.place,
                    rows,
                    row_len,
                });
                self.release(elements);
                return held;
            }
            &Instr::Gather { ref access, stride, len, position } => {
                let lookup =
                    Lookup { count: 0, len: len as usize, stride: stride as isize, offsets: Vec::new(), run_bytes: 0 };
                return self.gather(id, access, position, lookup, stores);
            }
            Instr::Binary(..) if operands.len() == 3 => blocks::fused_mul_add(),
            _ => blocks::instruction(&values[id], values).expect("a contraction's epilogue loads its product"),
        };
        self.apply(id, run, &operands, stores)
    }

    fn apply(&mut self, id: ValueId, run: Instruction, operands: &[ValueId], stores: &[usize]) -> Held<'a> {
        let width = operands.iter().map(|&operand| self.held[operand].width).max().unwrap_or_default();
        let count = self.lanes(width).count;
        let takes_scalars = count > 1 && !is_function(&self.layout.kernel.values[id]);
        let takes_runs = takes_scalars && self.fills_tile(width);
        let is_single = |this: &Self, held: Held| takes_scalars && this.lanes(held.width).count == 1;
        let spacing = |this: &Self, held: Held<'a>| this.runs.spacing(this.strides(held)).filter(|_| takes_runs);

        // Instructions have no form in which every operand is a scalar.
        let mut lacks_array = operands.iter().all(|&id| {
            is_single(self, self.held[id]) || spacing(self, self.held[id]).is_some_and(|spacing| spacing.is_scalar)
        });
        let mut inputs = SmallVec::<[Held; 3]>::new();
        for &operand in operands {
            let held = self.held[operand];
            if is_single(self, held) || (spacing(self, held).is_some() && !std::mem::take(&mut lacks_array)) {
                self.hold(held, 1);
                inputs.push(held);
            } else {
                inputs.push(self.spread(operand, width));
            }
        }
        let result = self.destination(id, width, stores, takes_runs);

        let is_dense = |held: Held| held.strides.is_none() && self.lanes(held.width).count == count;
        let is_flat = is_dense(result) && inputs.iter().all(|&held| is_dense(held) || is_single(self, held));
        let step = |id: ValueId, held| {
            spacing(self, held)
                .map_or(0, |spacing| spacing.step as isize * self.layout.kernel.values[id].lane.size() as isize)
        };
        let len = if is_flat { count } else { self.runs.len };
        let mut shape = BlockShape { len, runs: count / len, result_step: step(id, result), ..BlockShape::default() };
        let mut places = [Place::default(); 4];
        for (at, (&operand, &held)) in operands.iter().zip(&inputs).enumerate() {
            (places[at], shape.steps[at]) = (held.place, step(operand, held));
            shape.scalars |=
                u8::from(is_single(self, held) || spacing(self, held).is_some_and(|spacing| spacing.is_scalar)) << at;
        }
        // Fetching is left to the long instructions if there are any, since they hide it best.
        let is_long = |value: &Value| {
            value.lane == Lane::F32 && matches!(value.instr, Instr::Unary(op, _) if op.is_transcendental())
        };
        let values = &self.layout.kernel.values;
        let first_to_fetch = match is_long(&values[id]) {
            true => operands.len(),
            false if values.iter().any(is_long) => places.len(),
            false => UPCOMING,
        };
        if self.fills_tile(width) && count > 1 {
            places[first_to_fetch..].fill_with(|| self.streams.pop().unwrap_or_default());
        }
        self.actions.push(Action::Apply { run, result: result.place, operands: places, shape });
        inputs.into_iter().for_each(|input| self.release(input));
        result
    }

    fn gather(
        &mut self,
        id: ValueId,
        access: &Access,
        position: ValueId,
        mut lookup: Lookup,
        stores: &[usize],
    ) -> Held<'a> {
        let (kernel, view, own_width) = (self.layout.kernel, &access.view, self.held[position].width);
        let width = own_width.max(self.width_of(view));
        let (count, run_len) = (self.lanes(width).count, self.lanes(width).count / self.lanes(own_width).count);
        // Each position reads a run if the view is dense along the axes that the positions lack, and those come last.
        let is_run = |axis: usize| {
            let (dense, is_indexed) = (self.lanes(width).strides[axis], self.lanes(own_width).strides[axis] != 0);
            let is_inside = dense < run_len as i64;
            self.extents[axis] == 1
                || dense == 0
                || (is_indexed != is_inside && view.strides()[axis] == dense * i64::from(is_inside))
        };
        let positions = if run_len > 1 && access.size >= 4 && (0..view.rank()).all(is_run) {
            (lookup.count, lookup.run_bytes) = (count / run_len, run_len * access.size);
            lookup.stride *= access.size as isize;
            self.spread(position, own_width)
        } else {
            lookup.count = count;
            if self.width_of(view) != Width::One {
                lookup.offsets = offsets(&self.extents_of(width), view.strides(), &self.layout.order);
            }
            self.spread(position, width)
        };
        let held = self.destination(id, width, stores, false);
        let (run, table) =
            (gatherer(kernel.values[position].lane, access.size, &lookup), cursor(self.layout.cursor_of[id]));
        self.actions.push(Action::Gather { run, lookup, table, positions: positions.place, result: held.place });
        self.release(positions);
        held
    }
}
