//! A function of single elements, as the interpreter's instructions. It is made from the plan for one element, and then
//! runs on arrays of any shape.

use super::Strided;
use super::copy::{Runs, move_pairs, move_runs};
use super::walk::Walk;
use crate::cpu::interpreter::blocks::{self, Block, BlockShape, Instruction};
use crate::cpu::interpreter::functions::is_function;
use crate::cpu::scratch::{CacheLine, with_scratch};
use crate::cpu::threads::share;
use crate::dtype::DType;
use crate::graph::Op;
use crate::kernel::{Access, Instr, Part, Plan, Step};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::mem::MaybeUninit;
use std::ops::Range;

pub const MAX_OPERANDS: usize = 5;
/// The result's place among the arrays that are walked.
const RESULT: usize = MAX_OPERANDS;
/// A value's part of a tile, which stays in the first cache from one instruction to the next.
const TILE_BYTES: usize = 8192;
const LINES_ON_STACK: usize = 128;

enum Action {
    /// From this many bytes into an operand's element.
    Load {
        operand: usize,
        offset: usize,
        size: usize,
    },
    Constant(u64),
    /// With `is_function`, it takes only one run, of arrays alone.
    Apply {
        run: Instruction,
        operands: SmallVec<[usize; 3]>,
        is_function: bool,
    },
}

pub struct Pointwise {
    /// Each with the bytes in its lane.
    values: Vec<(Action, usize)>,
    /// The value for each part of the result's element.
    parts: Vec<usize>,
    /// The bytes in its widest lane.
    widest: usize,
    /// For one element, as [`share`] counts it.
    work: usize,
}

/// Where a tile of a value is.
#[derive(Clone, Copy)]
struct Place {
    address: usize,
    run_step: isize,
    /// Whether it has one element for each run.
    is_scalar: bool,
}

impl Pointwise {
    /// For one operation on these of the operands, if it can run on their bytes as they are.
    pub fn on_bytes(op: &Op, dtype: DType, operands: &[usize]) -> Option<Pointwise> {
        let (run, constant) = super::bytes::instruction(op, dtype)?;
        let loads = operands.iter().map(|&operand| Action::Load { operand, offset: 0, size: 1 });
        let apply = Action::Apply { run, operands: [0, 1][..].into(), is_function: false };
        let values = loads.chain(constant.map(Action::Constant)).chain([apply]).map(|action| (action, 1)).collect();
        Some(Pointwise { values, parts: vec![2], widest: 1, work: 1 })
    }

    /// `operands` has the operand that each of the plan's inputs is, and `outputs` the buffer of each part of the result.
    /// `None` if the plan does more than compute on single elements.
    pub fn of(
        plan: &Plan,
        parts: &[Part],
        operands: &[usize],
        scalars: &[u64],
        outputs: &[usize],
    ) -> Option<Pointwise> {
        let located = |buffer: usize, offset: usize| match buffer.checked_sub(plan.bytes.len() - parts.len()) {
            Some(part) => (parts[part].buffer, parts[part].start + offset),
            None => (buffer, offset),
        };
        let place = |access: &Access| {
            access.view.mask().is_none().then(|| located(access.buffer, access.view.offset() as usize * access.size))
        };
        let (mut values, mut stored) = (Vec::new(), FxHashMap::default());
        for step in &plan.steps {
            let Step::Fused(kernel) = step else { return None };
            let mut numbers: Vec<usize> = Vec::new();
            for value in &kernel.values {
                let action = match value.instr {
                    // These two are values that it has already.
                    Instr::Reinterpret(x) => {
                        numbers.push(numbers[x]);
                        continue;
                    }
                    Instr::Load(ref access) if access.buffer >= plan.inputs => {
                        numbers.push(*stored.get(&place(access)?)?);
                        continue;
                    }
                    Instr::Load(ref access) => {
                        Action::Load { operand: operands[access.buffer], offset: place(access)?.1, size: access.size }
                    }
                    Instr::Const(bits) => Action::Constant(bits),
                    Instr::Scalar(slot) => Action::Constant(scalars[slot]),
                    _ => Action::Apply {
                        run: blocks::instruction(value, &kernel.values)?,
                        operands: value.instr.operands().iter().map(|&operand| numbers[operand]).collect(),
                        is_function: is_function(value),
                    },
                };
                numbers.push(values.len());
                values.push((action, value.lane.size()));
            }
            for store in &kernel.stores {
                let is_plain = !store.accumulate && kernel.shape.iter().all(|&size| size == 1);
                stored.insert(place(&store.access).filter(|_| is_plain)?, numbers[store.value]);
            }
        }
        let parts = outputs.iter().map(|&output| stored.get(&located(output, 0)).copied()).collect::<Option<_>>()?;
        let widest = values.iter().map(|value| value.1).max()?;
        let cost =
            |value: &(Action, usize)| if matches!(value.0, Action::Apply { is_function: true, .. }) { 8 } else { 1 };
        // One simple operation waits on the cache, and loses more by moving its arrays between cores than it gains.
        let work = (values.iter().map(cost).sum::<usize>().saturating_sub(2) * widest).div_ceil(8);
        Some(Pointwise { widest, work, values, parts })
    }

    /// # Safety
    ///
    /// The arrays must have the dtypes that it was made for, and the operands must broadcast to the result. An operand
    /// may overlap the result only by being the same, and `is_in_place` must say so.
    pub unsafe fn run(&self, result: &Strided, operands: &[Strided], is_in_place: bool) {
        let unused = Strided::one(0, result.dtype);
        let arrays: [&Strided; RESULT + 1] =
            std::array::from_fn(|at| operands.get(at).unwrap_or(if at == RESULT { result } else { &unused }));
        let walk = Walk::<{ RESULT + 1 }>::new(result.sizes, arrays.into_iter());
        let (len, rows) = (walk.run.size, walk.rows.size);
        let most = TILE_BYTES >> self.widest.ilog2();
        let (tile_len, tile_rows) = match len * rows {
            0 => return,
            count if count <= most => (len, rows),
            _ if len > most => (len.div_ceil(len.div_ceil(most)).next_multiple_of(64), 1),
            _ => (len, most / len),
        };
        let pitch = (self.widest * tile_len * tile_rows).next_multiple_of(64);
        let across = if tile_len == len { 1 } else { len.div_ceil(tile_len) };
        let tiles = if tile_rows == rows { across } else { across * rows.div_ceil(tile_rows) };
        let part_size = result.dtype.real().size();
        let run = |plane: [usize; RESULT + 1], numbers: Range<usize>, scratch: usize| {
            for number in numbers {
                let (row, first) =
                    if across == 1 { (number * tile_rows, 0) } else { (number / across, number % across * tile_len) };
                let tile = Tile {
                    walk: &walk,
                    starts: walk.run.advanced(walk.rows.advanced(plane, row), first),
                    len: tile_len.min(len - first),
                    runs: tile_rows.min(rows - row),
                    part_size,
                };
                // SAFETY: the caller's promise, and there is a register for each value and two more.
                unsafe { self.run_tile(&tile, |register| scratch + register * pitch, is_in_place) };
            }
        };
        walk.planes(arrays.map(|array| array.address), |plane| match (self.values.len() + 2) * pitch {
            bytes if bytes > LINES_ON_STACK * size_of::<CacheLine>() => {
                let work = len * rows * self.work;
                share(tiles, work, |numbers| with_scratch(bytes, |scratch| run(plane, numbers, scratch)))
            }
            _ => run(plane, 0..tiles, MaybeUninit::<[CacheLine; LINES_ON_STACK]>::uninit().as_mut_ptr() as usize),
        })
    }

    #[inline]
    unsafe fn run_tile(&self, tile: &Tile, register: impl Fn(usize) -> usize, is_in_place: bool) {
        let mut places = SmallVec::<[Place; 12]>::new();
        for (number, (action, lane_size)) in self.values.iter().enumerate() {
            let place = match *action {
                Action::Constant(ref bits) => {
                    Place { address: &raw const *bits as usize, run_step: 0, is_scalar: true }
                }
                Action::Load { operand, offset, size } => {
                    // SAFETY: the caller's promise.
                    unsafe { tile.loaded(tile.runs_of(operand, offset, size), *lane_size, register(number)) }
                }
                Action::Apply { run, ref operands, is_function } => {
                    let is_scalar = operands.iter().all(|&operand| places[operand].is_scalar);
                    let is_uniform = operands.iter().all(|&operand| places[operand].run_step == 0);
                    let (len, runs) = (if is_scalar { 1 } else { tile.len }, if is_uniform { 1 } else { tile.runs });
                    let dense = (len * lane_size) as isize;
                    let mut made =
                        Place { address: register(number), run_step: if is_uniform { 0 } else { dense }, is_scalar };
                    // The last value goes straight to the result, where that is laid out as a register would be.
                    let target = tile.runs_of(RESULT, 0, tile.part_size);
                    let is_direct = !is_in_place
                        && self.parts == [number]
                        && (len, runs, *lane_size) == (tile.len, tile.runs, target.size)
                        && (len == 1 || target.step == *lane_size as isize)
                        && (runs == 1 || !is_function || target.run_step == dense);
                    if is_direct {
                        made = Place { address: target.address, run_step: target.run_step, is_scalar };
                    }
                    let shape = BlockShape { len, runs, result_step: made.run_step, steps: [0; 3], scalars: 0 };
                    let mut block = Block { result: made.address, operands: [0; 4], shape };
                    for (at, &operand) in operands.iter().enumerate() {
                        let own = places[operand];
                        (block.operands[at], block.shape.steps[at]) = (own.address, own.run_step);
                        block.shape.scalars |= u8::from(own.is_scalar && !is_scalar) << at;
                        if is_function && (own.is_scalar != is_scalar || (runs > 1 && own.run_step != dense)) {
                            block.operands[at] = register(self.values.len() + at);
                            let spread = Place { address: block.operands[at], run_step: dense, is_scalar: false };
                            // SAFETY: the operand has this many elements, or repeats one.
                            unsafe { move_runs(spread.runs(*lane_size), own.runs(*lane_size), len, runs) };
                        }
                    }
                    if is_function {
                        block.shape = BlockShape { len: len * runs, runs: 1, ..BlockShape::default() };
                    }
                    // SAFETY: the block lies in the arrays and the registers, and its result overlaps no operand.
                    unsafe { run(&block) };
                    if is_direct {
                        return;
                    }
                    made
                }
            };
            places.push(place);
        }
        if let [real, imaginary] = self.parts[..] {
            let parts = [real, imaginary].map(|value| places[value].runs(self.values[value].1));
            // SAFETY: the caller's promise.
            return unsafe { move_pairs(tile.runs_of(RESULT, 0, 2 * tile.part_size), parts, tile.len, tile.runs) };
        }
        let (value, target) = (self.parts[0], tile.runs_of(RESULT, 0, tile.part_size));
        if places[value].address != target.address {
            // SAFETY: the caller's promise.
            unsafe { move_runs(target, places[value].runs(self.values[value].1), tile.len, tile.runs) };
        }
    }
}

impl Place {
    fn runs(self, size: usize) -> Runs {
        Runs {
            address: self.address,
            size,
            step: if self.is_scalar { 0 } else { size as isize },
            run_step: self.run_step,
        }
    }
}

struct Tile<'a> {
    walk: &'a Walk<{ RESULT + 1 }>,
    starts: [usize; RESULT + 1],
    len: usize,
    runs: usize,
    /// The bytes in the result's element, or in each part of a complex one.
    part_size: usize,
}

impl Tile<'_> {
    #[inline]
    fn runs_of(&self, array: usize, offset: usize, size: usize) -> Runs {
        let (step, run_step) = (self.walk.run.steps[array], self.walk.rows.steps[array]);
        Runs { address: self.starts[array] + offset, size, step, run_step: if self.runs > 1 { run_step } else { 0 } }
    }

    /// The elements where they lie if an instruction can read them there, and else in the register.
    #[inline]
    unsafe fn loaded(&self, source: Runs, lane_size: usize, register: usize) -> Place {
        let is_scalar = source.step == 0;
        if source.size == lane_size && (is_scalar || source.step == lane_size as isize) {
            return Place { address: source.address, run_step: source.run_step, is_scalar };
        }
        let (len, runs) = (if is_scalar { 1 } else { self.len }, if source.run_step == 0 { 1 } else { self.runs });
        let place =
            Place { address: register, run_step: if runs > 1 { (len * lane_size) as isize } else { 0 }, is_scalar };
        // SAFETY: the caller's promise.
        unsafe { move_runs(place.runs(lane_size), source, len, runs) };
        place
    }
}
