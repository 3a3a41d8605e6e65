//! The interpreter's elementwise instructions: each applies one primitive to a block of elements.

use super::isa::{Entry, Routine, entry, mul_add};
use super::math;
use crate::dtype::DType;
use crate::scalar::{Arithmetic, BinaryOp, Lane, UnaryOp, pack, unpack, with_lane};
use pulp::Simd;
use std::marker::PhantomData;
use strum::VariantArray;

pub(super) struct Block {
    /// Never overlaps an operand.
    pub result: usize,
    pub operands: [usize; 3],
    pub len: usize,
    /// Bit `i` is set if operand `i` is a single value for the whole block.
    pub scalars: u8,
}

pub(super) type Instruction = Entry<Block>;

/// An operand that is an array or one value. Each use is inlined with a constant `is_scalar`.
#[inline(always)]
unsafe fn operand<T: Copy>(address: usize, is_scalar: bool) -> impl Fn(usize) -> T {
    // SAFETY: a block has at least one element, and `fill` asks only for those that it has.
    let first = unsafe { *(address as *const T) };
    #[inline(always)]
    move |at| if is_scalar { first } else { unsafe { *(address as *const T).add(at) } }
}

#[inline(always)]
fn fill<R>(result: &mut [R], element: impl Fn(usize) -> R) {
    for (at, slot) in result.iter_mut().enumerate() {
        *slot = element(at);
    }
}

/// Fills the block's result with `$body`, with one loop for each listed combination of scalar operands.
macro_rules! map {
    ($block:ident, [$($scalars:literal),*], $operands:tt => $body:expr) => {
        match $block.scalars {
            $($scalars => map!(@loop $block, $scalars, $operands => $body),)*
            _ => map!(@loop $block, 0, $operands => $body),
        }
    };
    (@loop $block:ident, $scalars:literal, ($($index:literal $name:ident: $type:ty),*) => $body:expr) => {
        // SAFETY: the block's addresses hold `len` elements of these types, or one for a scalar.
        unsafe {
            $(let $name = operand::<$type>($block.operands[$index], $scalars >> $index & 1 == 1);)*
            fill(std::slice::from_raw_parts_mut($block.result as *mut _, $block.len), #[inline(always)] |at| {
                $(let $name = $name(at);)*
                $body
            })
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

instruction!(Vectorised<; const OP>, block => map!(block, [], (0 x: f32) => match UnaryOp::VARIANTS[OP] {
    UnaryOp::Exp => math::exp::<S>(x),
    UnaryOp::Exp2 => math::exp2::<S>(x),
    UnaryOp::Expm1 => math::expm1::<S>(x),
    UnaryOp::Log => math::log::<S>(x),
    UnaryOp::Log2 => math::log2::<S>(x),
    UnaryOp::Log1p => math::log1p::<S>(x),
    UnaryOp::Tanh => math::tanh::<S>(x),
    _ => math::sigmoid::<S>(x),
}));

instruction!(Binary<T: Arithmetic; const OP>, block => {
    map!(block, [1, 2], (0 a: T, 1 b: T) => T::binary(BinaryOp::VARIANTS[OP], a, b))
});

instruction!(Compare<T: Arithmetic; const OP>, block => {
    map!(block, [1, 2], (0 a: T, 1 b: T) => u32::from(T::compare(BinaryOp::VARIANTS[OP], a, b)))
});

instruction!(Select<T: Copy>, block => {
    map!(block, [1, 2, 3, 4, 5, 6], (0 condition: u32, 1 a: T, 2 b: T) => if condition != 0 { a } else { b })
});

instruction!(MulAdd<>, block => map!(block, [1, 2, 3, 4, 5, 6], (0 a: f32, 1 b: f32, 2 c: f32) => mul_add::<S>(a, b, c)));
instruction!(Convert<A: Converts<B>, B: Copy>, block => map!(block, [], (0 x: A) => x.convert()));
instruction!(Pack<; const DTYPE>, block => map!(block, [], (0 x: u32) => pack(DType::VARIANTS[DTYPE], x)));
instruction!(Unpack<; const DTYPE>, block => map!(block, [], (0 x: u32) => unpack(DType::VARIANTS[DTYPE], x)));

// Operand 0 holds the positions, operand 1 is the table's address, and operand 2 is its length.
instruction!(Gather<I: Converts<u64>, T: Converts<R>, R: Default>, block => {
    let (table, len) = (block.operands[1] as *const T, block.operands[2] as u64);
    map!(block, [], (0 position: I) => match position.convert() {
        at if at < len => (*table.add(at as usize)).convert(),
        _ => R::default(),
    })
});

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
conversions!(u8, u16, i32, u32, i64, u64, f32, f64);

pub(super) fn unary(op: UnaryOp, lane: Lane) -> Instruction {
    use UnaryOp::*;
    match (lane, op) {
        (Lane::F32, Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Tanh | Sigmoid) => {
            choose!(op, UnaryOp: Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Tanh | Sigmoid, Vectorised<>)
        }
        (Lane::F32, Floor | Ceil | Trunc | Round | Sqrt | Sin | Cos | Atan | Erf) => {
            choose!(op, UnaryOp: Floor | Ceil | Trunc | Round | Sqrt | Sin | Cos | Atan | Erf, Unary<f32>)
        }
        (_, Neg | Abs | Not | Relu) => with_lane!(lane, T => choose!(op, UnaryOp: Neg | Abs | Not | Relu, Unary<T>)),
        _ => choose!(
            op,
            UnaryOp: Floor | Ceil | Trunc | Round | Sqrt | Sin | Cos | Atan | Erf | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Tanh | Sigmoid,
            Unary<f64>
        ),
    }
}

/// `lane` is the operands'.
pub(super) fn binary(op: BinaryOp, lane: Lane) -> Instruction {
    use BinaryOp::*;
    match (lane, op) {
        (_, CmpLt | CmpLe | CmpEq | CmpNe) => {
            with_lane!(lane, T => choose!(op, BinaryOp: CmpLt | CmpLe | CmpEq | CmpNe, Compare<T>))
        }
        // The sign makes no difference to these, so each is compiled for one type of each width.
        (Lane::I32 | Lane::U32, Add | Sub | Mul | And | Or | Xor | Shl) => {
            choose!(op, BinaryOp: Add | Sub | Mul | And | Or | Xor | Shl, Binary<u32>)
        }
        (Lane::I64 | Lane::U64, Add | Sub | Mul | And | Or | Xor | Shl | Threefry) => {
            choose!(op, BinaryOp: Add | Sub | Mul | And | Or | Xor | Shl | Threefry, Binary<u64>)
        }
        (Lane::F32, Add | Sub | Mul | FDiv) => choose!(op, BinaryOp: Add | Sub | Mul | FDiv, Binary<f32>),
        (Lane::F64, Add | Sub | Mul | FDiv) => choose!(op, BinaryOp: Add | Sub | Mul | FDiv, Binary<f64>),
        _ => {
            with_lane!(lane, T => choose!(op, BinaryOp: FloorDiv | FloorMod | CDiv | CMod | Pow | Max | Min | Shr, Binary<T>))
        }
    }
}

pub(super) fn select(lane: Lane) -> Instruction {
    if lane.size() == 4 { entry::<Select<u32>>() } else { entry::<Select<u64>>() }
}

pub(super) fn fused_mul_add() -> Instruction {
    entry::<MulAdd>()
}

pub(super) fn convert(from: Lane, to: Lane) -> Instruction {
    with_lane!(from, A => with_lane!(to, B => entry::<Convert<A, B>>()))
}

pub(super) fn packer(dtype: DType) -> Instruction {
    choose!(dtype, DType: Bool | Int8 | UInt8 | Int16 | UInt16 | Float16 | BFloat16, Pack<>)
}

pub(super) fn unpacker(dtype: DType) -> Instruction {
    choose!(dtype, DType: Int8 | Int16 | Float16 | BFloat16, Unpack<>)
}

/// `size` is the bytes in one of the table's elements.
pub(super) fn gather(position: Lane, size: usize) -> Instruction {
    fn with_positions<I: Converts<u64>>(size: usize) -> Instruction {
        match size {
            1 => entry::<Gather<I, u8, u32>>(),
            2 => entry::<Gather<I, u16, u32>>(),
            4 => entry::<Gather<I, u32, u32>>(),
            _ => entry::<Gather<I, u64, u64>>(),
        }
    }
    if position == Lane::I32 { with_positions::<i32>(size) } else { with_positions::<i64>(size) }
}
