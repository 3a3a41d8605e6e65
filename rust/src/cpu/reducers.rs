//! Compiles a loop for each reducer on each lane.

use crate::scalar::{Arithmetic, BinaryOp};
use strum::VariantArray;

/// Evaluates `$body` with `$T` naming a type that computes in the lane, and `$OP` the reducer's number. The sign makes no
/// difference to a sum or a product, so those are compiled for one integer of each width.
macro_rules! with_reducer {
    ($op:expr, $lane:expr, $T:ident, $OP:ident => $body:expr) => {
        with_reducer!(@arms $op, $lane, $T, $OP, $body,
            Add: I32 | U32 => u32, I64 | U64 => u64, F32 => f32, F64 => f64;
            Mul: I32 | U32 => u32, I64 | U64 => u64, F32 => f32, F64 => f64;
            Max: I32 => i32, U32 => u32, I64 => i64, U64 => u64, F32 => f32, F64 => f64;
            Min: I32 => i32, U32 => u32, I64 => i64, U64 => u64, F32 => f32, F64 => f64)
    };
    (@arms $op:expr, $lane:expr, $T:ident, $OP:ident, $body:expr,
        $($reducer:ident: $($($variant:ident)|+ => $type:ty),+);+) => {
        match ($op, $lane) {
            $($(($crate::scalar::BinaryOp::$reducer, $($crate::scalar::Lane::$variant)|+) => {
                type $T = $type;
                const $OP: usize = $crate::scalar::BinaryOp::$reducer as usize;
                $body
            })+)+
            (other, _) => unreachable!("{other:?} is no reducer"),
        }
    };
}
pub(super) use with_reducer;

/// The reducer that has this number.
#[inline(always)]
pub(super) fn combiner<T: Arithmetic, const OP: usize>() -> impl Fn(T, T) -> T + Copy + Sync {
    #[inline(always)]
    |a, b| T::binary(BinaryOp::VARIANTS[OP], a, b)
}
