//! The elementwise primitives, and the dtypes each is defined on.

use crate::dtype::DType;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum UnaryOp {
    Neg,
    Abs,
    Not,
    Relu,
    Floor,
    Ceil,
    Trunc,
    /// To the nearest integer, ties to even.
    Round,
    Sqrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log1p,
    Sin,
    Cos,
    Atan,
    Tanh,
    Sigmoid,
    Erf,
    Real,
    Imag,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// True division.
    FDiv,
    FloorDiv,
    /// The remainder with the divisor's sign.
    FloorMod,
    /// Division that rounds towards zero, as in C.
    CDiv,
    /// The remainder with the dividend's sign, as in C.
    CMod,
    Pow,
    Max,
    Min,
    CmpLt,
    CmpLe,
    CmpEq,
    CmpNe,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    /// Threefry-2x32 of a counter under a key, each two words packed in a `uint64`.
    Threefry,
    /// A complex number from its parts.
    Complex,
}

impl UnaryOp {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether integer operands are first converted to float.
    pub(crate) fn is_analytic(self) -> bool {
        use UnaryOp::*;
        matches!(self, Sqrt | Exp | Exp2 | Expm1 | Log | Log2 | Log1p | Sin | Cos | Atan | Tanh | Sigmoid | Erf)
    }

    /// Whether it is analytic, and no processor has an instruction for it.
    pub(crate) fn is_transcendental(self) -> bool {
        self.is_analytic() && self != Self::Sqrt
    }

    pub(crate) fn is_rounding(self) -> bool {
        matches!(self, Self::Floor | Self::Ceil | Self::Trunc | Self::Round)
    }

    /// The result's dtype, or `None` where the operation is not defined.
    pub fn result(self, operand: DType) -> Option<DType> {
        use UnaryOp::*;
        match self {
            Real | Imag => operand.is_complex().then_some(operand.real()),
            Abs => Some(operand.real()),
            Neg => (operand != DType::Bool).then_some(operand),
            Not => (!operand.is_inexact()).then_some(operand),
            Relu => (!operand.is_complex()).then_some(operand),
            Exp | Log | Sqrt => operand.is_inexact().then_some(operand),
            _ => operand.is_float().then_some(operand),
        }
    }
}

impl BinaryOp {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Self::CmpLt | Self::CmpLe | Self::CmpEq | Self::CmpNe)
    }

    /// Whether it may combine the elements of a reduction, a scan or a scatter.
    pub(crate) fn is_reducer(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Max | Self::Min)
    }

    /// The result's dtype for two operands of one dtype, or `None` where the operation is not defined.
    pub fn result(self, operand: DType) -> Option<DType> {
        use BinaryOp::*;
        let defined = match self {
            Add | Sub | Mul | Pow | CmpEq | CmpNe => true,
            FDiv => operand.is_inexact(),
            FloorDiv | FloorMod | CDiv | CMod | Max | Min | CmpLt | CmpLe => !operand.is_complex(),
            And | Or | Xor => !operand.is_inexact(),
            Shl | Shr => operand.is_int(),
            Threefry => operand == DType::UInt64,
            Complex => matches!(operand, DType::Float32 | DType::Float64),
        };
        defined.then_some(match self {
            Complex => operand.complex(),
            _ if self.is_comparison() => DType::Bool,
            _ => operand,
        })
    }
}
