//! The interpreter's elementwise instructions: each applies one primitive to a block of elements.

use super::functions;
use crate::cpu::isa::{Entry, Routine, entry, keep_loop_as_written, prefetch};
use crate::cpu::vector::Float;
use crate::dtype::DType;
use crate::kernel::{Instr, Value};
use crate::scalar::{Arithmetic, BinaryOp, Lane, UnaryOp, pack, unpack, with_lane};
use pulp::Simd;
use std::marker::PhantomData;
use strum::VariantArray;

/// Elements that are computed together: a cache line of float32.
pub(super) const CHUNK: usize = 16;

/// The place among a block's operands that no instruction reads from.
pub(super) const UPCOMING: usize = 3;

/// What one instruction works on: `runs` runs of `len` elements each.
pub struct Block {
    /// Never overlaps an operand.
    pub result: usize,
    /// The addresses of its operands. Places that it has no use for, always including [`UPCOMING`], hold 0 or the address
    /// of an array that a later instruction will read, to be fetched meanwhile.
    pub operands: [usize; 4],
    pub shape: BlockShape,
}

#[derive(Clone, Copy, Default)]
pub struct BlockShape {
    pub len: usize,
    pub runs: usize,
    /// The bytes from one run to the next, in the result and in each operand.
    pub result_step: isize,
    pub steps: [isize; 3],
    /// Bit `i` is set if operand `i` has a single value for each run.
    pub scalars: u8,
}

pub type Instruction = Entry<Block>;

impl Block {
    #[inline(always)]
    fn result_run(&self, run: usize) -> usize {
        self.result.wrapping_add_signed(run as isize * self.shape.result_step)
    }

    #[inline(always)]
    fn operand_run(&self, index: usize, run: usize) -> usize {
        self.operands[index].wrapping_add_signed(run as isize * self.shape.steps[index])
    }

    /// What to fetch while this run is computed. With nothing upcoming it is the run's own result, so the loop needs no test.
    #[inline(always)]
    fn run_to_prefetch(&self, run: usize) -> usize {
        match self.operands[UPCOMING] {
            0 => self.result_run(run),
            upcoming => upcoming + size_of::<f32>() * run * self.shape.len,
        }
    }
}

/// One run of an operand, which is an array or one value. Each use is inlined with a constant `is_scalar`.
#[inline(always)]
unsafe fn operand<T: Copy>(block: &Block, index: usize, run: usize, is_scalar: bool) -> impl Fn(usize) -> T {
    let start = block.operand_run(index, run) as *const T;
    // SAFETY: a run has at least one element.
    let first = unsafe { *start };
    // SAFETY: `fill` asks only for the elements that the run has.
    #[inline(always)]
    move |at| if is_scalar { first } else { unsafe { *start.add(at) } }
}

/// All is read before anything is written, so the compiler need not prove that the arrays are apart.
#[inline(always)]
unsafe fn fill_chunk<R: Copy + Default>(result: *mut R, start: usize, element: &impl Fn(usize) -> R) {
    let mut chunk = [R::default(); CHUNK];
    for (at, slot) in chunk.iter_mut().enumerate() {
        *slot = element(start + at);
    }
    // SAFETY: the caller vouches for the chunk.
    unsafe { result.add(start).cast::<[R; CHUNK]>().write(chunk) }
}

/// Writes `len` elements, a chunk at a time, and for each chunk fetches a cache line from `to_prefetch`.
#[inline(always)]
unsafe fn fill<R: Copy + Default>(result: *mut R, len: usize, to_prefetch: usize, element: impl Fn(usize) -> R) {
    // SAFETY: the caller vouches for `len` elements.
    unsafe {
        let Some(last_chunk) = len.checked_sub(CHUNK) else {
            for at in 0..len {
                result.add(at).write(element(at));
                keep_loop_as_written();
            }
            return;
        };
        let mut start = 0;
        while start < last_chunk {
            fill_chunk(result, start, &element);
            prefetch(to_prefetch + size_of::<f32>() * start);
            start += CHUNK;
            keep_loop_as_written();
        }
        // It is moved back so as not to overhang, and may compute some elements twice.
        fill_chunk(result, last_chunk, &element);
    }
}

/// Fills the block's result with `$body`, with one loop for each listed combination of scalar operands.
macro_rules! map {
    ($block:ident, [$($scalars:literal),*], $operands:tt => $body:expr) => {
        match $block.shape.scalars {
            $($scalars => map!(@loop $block, $scalars, $operands => $body),)*
            _ => map!(@loop $block, 0, $operands => $body),
        }
    };
    (@loop $block:ident, $scalars:literal, ($($index:literal $name:ident: $type:ty),*) => $body:expr) => {
        for run in 0..$block.shape.runs {
            let (result, to_prefetch) = ($block.result_run(run), $block.run_to_prefetch(run));
            // SAFETY: each run's addresses hold `len` elements of these types, or one for a scalar.
            unsafe {
                $(let $name = operand::<$type>($block, $index, run, $scalars >> $index & 1 == 1);)*
                fill(result as *mut _, $block.shape.len, to_prefetch, #[inline(always)] |at| {
                    $(let $name = $name(at);)*
                    $body
                })
            }
        }
    };
}

/// Declares a routine with generic parameters, whose body sees the instruction set as `S`.
macro_rules! instruction {
    ($name:ident<$($type:ident: $bound:path),* $(; const $constant:ident)?>, $block:ident => $body:expr) => {
        struct $name<$($type,)* $(const $constant: usize)?>(PhantomData<($($type,)*)>);

        impl<$($type: $bound,)* $(const $constant: usize)?> Routine for $name<$($type,)* $($constant)?> {
            type Args = Block;

            #[inline(always)]
            unsafe fn run<S: Simd>(_: S, $block: &Block) {
                $body
            }
        }
    };
}

/// The instruction whose constant parameter is `$op`, among those listed.
macro_rules! choose {
    ($op:expr, $enum:ident: $($variant:ident)|*, $routine:ident<>) => {
        match $op {
            $($enum::$variant => entry::<$routine<{ $enum::$variant as usize }>>(),)*
            other => unreachable!("no instruction for {other:?} here"),
        }
    };
    ($op:expr, $enum:ident: $($variant:ident)|*, $routine:ident<$type:ty>) => {
        match $op {
            $($enum::$variant => entry::<$routine<$type, { $enum::$variant as usize }>>(),)*
            other => unreachable!("no instruction for {other:?} here"),
        }
    };
}
pub(super) use choose;

instruction!(Unary<T: Arithmetic; const OP>, block => map!(block, [], (0 x: T) => T::unary(UnaryOp::VARIANTS[OP], x)));

instruction!(Binary<T: Arithmetic; const OP>, block => {
    map!(block, [1, 2], (0 a: T, 1 b: T) => T::binary(BinaryOp::VARIANTS[OP], a, b))
});

instruction!(Compare<T: Arithmetic; const OP>, block => {
    map!(block, [1, 2], (0 a: T, 1 b: T) => u32::from(T::compare(BinaryOp::VARIANTS[OP], a, b)))
});

instruction!(Select<T: Arithmetic>, block => {
    map!(block, [1, 2, 3, 4, 5, 6], (0 condition: u32, 1 a: T, 2 b: T) => if condition != 0 { a } else { b })
});

instruction!(MulAdd<>, block => {
    map!(block, [1, 2, 3, 4, 5, 6], (0 a: f32, 1 b: f32, 2 c: f32) => f32::scalar_mul_add::<S>(a, b, c))
});

instruction!(Convert<A: Converts<B>, B: Arithmetic>, block => map!(block, [], (0 x: A) => x.convert()));
// The same as `as`, which does not vectorise.
instruction!(Truncate<>, block => map!(block, [], (0 x: f32) => {
    let is_inside = x.abs() < i32::MAX as f32;
    let outside = if x > 0.0 { i32::MAX } else if x < 0.0 { i32::MIN } else { 0 };
    // SAFETY: what is converted lies in the range.
    let inside = (if is_inside { x } else { 0.0 }).to_int_unchecked();
    if is_inside { inside } else { outside }
}));
instruction!(Pack<; const DTYPE>, block => map!(block, [], (0 x: u32) => pack(DType::VARIANTS[DTYPE], x)));
instruction!(Unpack<; const DTYPE>, block => map!(block, [], (0 x: u32) => unpack(DType::VARIANTS[DTYPE], x)));

trait Converts<T>: Copy {
    fn convert(self) -> T;
}

macro_rules! conversions {
    ($($from:ty),*) => {$(conversions!(@to $from: i32, u32, i64, u64, f32, f64);)*};
    (@to $from:ty: $($to:ty),*) => {$(
        impl Converts<$to> for $from {
            #[inline(always)]
            fn convert(self) -> $to {
                self as $to
            }
        }
    )*};
}
conversions!(i32, u32, i64, u64, f32, f64);

/// The one that computes a kernel's value from its operands, if that is all that the value needs.
pub fn instruction(value: &Value, values: &[Value]) -> Option<Instruction> {
    Some(match value.instr {
        Instr::Unary(op, _) => unary(op, value.lane),
        Instr::Binary(op, a, _) => binary(op, values[a].lane),
        Instr::Select(..) => select(value.lane),
        Instr::Convert(x) => convert(values[x].lane, value.lane),
        Instr::Pack(dtype, _) => packer(dtype),
        Instr::Unpack(dtype, _) => unpacker(dtype),
        _ => return None,
    })
}

fn unary(op: UnaryOp, lane: Lane) -> Instruction {
    use UnaryOp::*;
    match (lane, op) {
        _ if op.is_transcendental() => functions::unary(op, lane),
        (Lane::F32, _) => choose!(op, UnaryOp: Neg | Abs | Relu | Floor | Ceil | Trunc | Round | Sqrt, Unary<f32>),
        (Lane::F64, _) => choose!(op, UnaryOp: Neg | Abs | Relu | Floor | Ceil | Trunc | Round | Sqrt, Unary<f64>),
        (Lane::I32, Abs | Relu) => choose!(op, UnaryOp: Abs | Relu, Unary<i32>),
        (Lane::I64, Abs | Relu) => choose!(op, UnaryOp: Abs | Relu, Unary<i64>),
        (Lane::I32 | Lane::U32, _) => choose!(op, UnaryOp: Neg | Not | Abs | Relu, Unary<u32>),
        (Lane::I64 | Lane::U64, _) => choose!(op, UnaryOp: Neg | Not | Abs | Relu, Unary<u64>),
    }
}

/// `lane` is the operands'. What the sign makes no difference to is compiled for one integer of each width.
fn binary(op: BinaryOp, lane: Lane) -> Instruction {
    use BinaryOp::*;
    fn of_floats<T: Arithmetic>(op: BinaryOp) -> Instruction {
        choose!(op, BinaryOp: Add | Sub | Mul | FDiv | FloorDiv | FloorMod | CDiv | CMod | Max | Min, Binary<T>)
    }
    fn of_integers<T: Arithmetic, Unsigned: Arithmetic>(op: BinaryOp) -> Instruction {
        match op {
            Add | Sub | Mul | And | Or | Xor | Shl => {
                choose!(op, BinaryOp: Add | Sub | Mul | And | Or | Xor | Shl, Binary<Unsigned>)
            }
            _ => choose!(op, BinaryOp: FloorDiv | FloorMod | CDiv | CMod | Pow | Max | Min | Shr, Binary<T>),
        }
    }
    match (lane, op) {
        (_, CmpLt | CmpLe) => with_lane!(lane, T => choose!(op, BinaryOp: CmpLt | CmpLe, Compare<T>)),
        (Lane::I32 | Lane::U32, CmpEq | CmpNe) => choose!(op, BinaryOp: CmpEq | CmpNe, Compare<u32>),
        (Lane::I64 | Lane::U64, CmpEq | CmpNe) => choose!(op, BinaryOp: CmpEq | CmpNe, Compare<u64>),
        (Lane::F32, CmpEq | CmpNe) => choose!(op, BinaryOp: CmpEq | CmpNe, Compare<f32>),
        (Lane::F64, CmpEq | CmpNe) => choose!(op, BinaryOp: CmpEq | CmpNe, Compare<f64>),
        (Lane::F32 | Lane::F64, Pow) => functions::power(lane),
        (Lane::I64 | Lane::U64, Threefry) => entry::<Binary<u64, { Threefry as usize }>>(),
        (Lane::F32, _) => of_floats::<f32>(op),
        (Lane::F64, _) => of_floats::<f64>(op),
        (Lane::I32, _) => of_integers::<i32, u32>(op),
        (Lane::U32, _) => of_integers::<u32, u32>(op),
        (Lane::I64, _) => of_integers::<i64, u64>(op),
        (Lane::U64, _) => of_integers::<u64, u64>(op),
    }
}

fn select(lane: Lane) -> Instruction {
    if lane.size() == 4 { entry::<Select<u32>>() } else { entry::<Select<u64>>() }
}

pub(super) fn fused_mul_add() -> Instruction {
    entry::<MulAdd>()
}

fn convert(from: Lane, to: Lane) -> Instruction {
    use Lane::*;
    match (from, to) {
        (F32, I32) => entry::<Truncate>(),
        (F32, _) => with_lane!(to, B => entry::<Convert<f32, B>>()),
        (F64, _) => with_lane!(to, B => entry::<Convert<f64, B>>()),
        (_, F32) => with_lane!(from, A => entry::<Convert<A, f32>>()),
        (_, F64) => with_lane!(from, A => entry::<Convert<A, f64>>()),
        // Among integers, only a sign that is extended makes a difference.
        (I32, I64 | U64) => entry::<Convert<i32, u64>>(),
        (U32, I64 | U64) => entry::<Convert<u32, u64>>(),
        (I32 | U32, I32 | U32) => entry::<Convert<u32, u32>>(),
        (I64 | U64, I32 | U32) => entry::<Convert<u64, u32>>(),
        (I64 | U64, I64 | U64) => entry::<Convert<u64, u64>>(),
    }
}

fn packer(dtype: DType) -> Instruction {
    choose!(dtype, DType: Bool | Int8 | UInt8 | Int16 | UInt16 | Float16 | BFloat16, Pack<>)
}

fn unpacker(dtype: DType) -> Instruction {
    choose!(dtype, DType: Int8 | Int16 | Float16 | BFloat16, Unpack<>)
}
