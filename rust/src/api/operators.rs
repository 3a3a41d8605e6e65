//! Arithmetic and comparisons. Operands broadcast and are promoted.

use super::{Element, Tensor};
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::{self, UOp};
use crate::scalar::BinaryOp;
use std::ops;

/// A tensor, a reference to one, or a number. A number takes the tensor's dtype, unless it is of a higher kind.
pub struct Operand(graph::Operand);

impl From<Tensor> for Operand {
    fn from(tensor: Tensor) -> Operand {
        Operand(tensor.0.into())
    }
}

impl From<&Tensor> for Operand {
    fn from(tensor: &Tensor) -> Operand {
        Operand((&tensor.0).into())
    }
}

impl<T: Element> From<T> for Operand {
    fn from(number: T) -> Operand {
        Operand(graph::Operand::Number(number.number()))
    }
}

/// Integers divide as Rust's do, towards zero.
fn combined(op: BinaryOp, a: Operand, b: Operand) -> Result<Tensor> {
    let is_whole = |operand: &Operand| match &operand.0 {
        graph::Operand::Node(node) => !node.dtype().is_inexact(),
        graph::Operand::Number(number) => !number.dtype().is_inexact(),
    };
    let op = if op == BinaryOp::FDiv && is_whole(&a) && is_whole(&b) { BinaryOp::CDiv } else { op };
    UOp::binary(op, a.0, b.0).map(Tensor)
}

#[track_caller]
fn or_panic<T>(result: Result<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}

macro_rules! methods {
    ($($name:ident $op:ident $what:literal),*) => {
        impl Tensor {$(
            #[doc = $what]
            pub fn $name(&self, other: impl Into<Operand>) -> Result<Tensor> {
                combined(BinaryOp::$op, self.into(), other.into())
            }
        )*}
    };
}

methods!(
    try_add Add "`self + other`, with an error where that would panic.",
    try_sub Sub "`self - other`, with an error where that would panic.",
    try_mul Mul "`self * other`, with an error where that would panic.",
    try_div FDiv "`self / other`, with an error where that would panic. Integers round towards zero, and `n / 0` is 0.",
    pow Pow "Each element to a power.",
    maximum Max "The greater of each pair, or NaN if there is one.",
    minimum Min "The lesser of each pair, or NaN if there is one.",
    eq CmpEq "Whether each element is equal to the other's.",
    ne CmpNe "Whether each element differs from the other's.",
    lt CmpLt "Whether each element is less than the other's.",
    le CmpLe "Whether each element is at most the other's."
);

impl Tensor {
    /// Whether each element is greater than the other's.
    pub fn gt(&self, other: impl Into<Operand>) -> Result<Tensor> {
        combined(BinaryOp::CmpLt, other.into(), self.into())
    }

    /// Whether each element is at least the other's.
    pub fn ge(&self, other: impl Into<Operand>) -> Result<Tensor> {
        combined(BinaryOp::CmpLe, other.into(), self.into())
    }

    /// `yes` where this is true, and `no` elsewhere.
    pub fn select(&self, yes: impl Into<Operand>, no: impl Into<Operand>) -> Result<Tensor> {
        UOp::select(&self.0, yes.into().0, no.into().0).map(Tensor)
    }

    /// `-self`, with an error where that would panic.
    pub fn try_neg(&self) -> Result<Tensor> {
        ensure!(self.dtype() != DType::Bool, Type, "neg: not defined on bool");
        self.0.neg().map(Tensor)
    }

    /// An assigning operator keeps the shape and the dtype.
    fn update(&mut self, op: BinaryOp, other: Operand) -> Result<()> {
        let value = combined(op, (&*self).into(), other)?;
        let kind = |dtype: DType| (dtype != DType::Bool, dtype.is_inexact(), dtype.is_complex());
        let fits = value.0.shape() == self.0.shape() && kind(value.dtype()) == kind(self.dtype());
        ensure!(fits, Value, "{}: cannot keep {value:?} in {self:?}", op.name());
        *self = value.cast(self.dtype())?;
        Ok(())
    }
}

macro_rules! operators {
    ($($trait:ident $name:ident $assigning:ident $assign:ident $try_assign:ident $op:ident),*) => {$(
        operators!(@left $trait $name $op, Tensor, &Tensor);
        operators!(@right $trait $name $op, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);

        impl Tensor {
            /// The assigning operator, with an error where that would panic. An error changes nothing.
            pub fn $try_assign(&mut self, other: impl Into<Operand>) -> Result<()> {
                self.update(BinaryOp::$op, other.into())
            }
        }

        impl<T: Into<Operand>> ops::$assigning<T> for Tensor {
            #[track_caller]
            fn $assign(&mut self, other: T) {
                or_panic(self.$try_assign(other))
            }
        }
    )*};
    (@left $trait:ident $name:ident $op:ident, $($left:ty),*) => {$(
        impl<T: Into<Operand>> ops::$trait<T> for $left {
            type Output = Tensor;

            #[track_caller]
            fn $name(self, other: T) -> Tensor {
                or_panic(combined(BinaryOp::$op, self.into(), other.into()))
            }
        }
    )*};
    (@right $trait:ident $name:ident $op:ident, $($number:ty),*) => {$(
        operators!(@number $trait $name $op, $number, Tensor, &Tensor);
    )*};
    (@number $trait:ident $name:ident $op:ident, $number:ty, $($right:ty),*) => {$(
        impl ops::$trait<$right> for $number {
            type Output = Tensor;

            #[track_caller]
            fn $name(self, other: $right) -> Tensor {
                or_panic(combined(BinaryOp::$op, self.into(), other.into()))
            }
        }
    )*};
}

operators!(
    Add add AddAssign add_assign try_add_assign Add,
    Sub sub SubAssign sub_assign try_sub_assign Sub,
    Mul mul MulAssign mul_assign try_mul_assign Mul,
    Div div DivAssign div_assign try_div_assign FDiv
);

impl ops::Neg for &Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        or_panic(self.try_neg())
    }
}

impl ops::Neg for Tensor {
    type Output = Tensor;

    #[track_caller]
    fn neg(self) -> Tensor {
        -&self
    }
}
