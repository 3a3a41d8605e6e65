//! The `DEFAULT_FLOAT` setting, for operations that make floats out of integers. The crate's own default is `float32`.

use super::convert;
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{Operand, UOp};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

pub(super) fn dtype(py: Python) -> PyResult<DType> {
    static DEFAULT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    convert::dtype(&DEFAULT.import(py, "rgtensor.dtype", "default_float")?.call0()?)
}

/// What `build` makes of the operands, in the default float dtype if it is a float though no node among them is.
pub(super) fn built<const N: usize>(
    py: Python,
    operands: [Operand; N],
    build: impl Fn([Operand; N]) -> Result<UOp>,
) -> Result<UOp> {
    if operands.iter().any(|operand| matches!(operand, Operand::Node(node) if node.dtype().is_inexact())) {
        return build(operands);
    }
    let node = build(operands.clone())?;
    if node.dtype() != DType::Float32 {
        return Ok(node);
    }
    match dtype(py)? {
        DType::Float64 => {
            let mut wide = operands;
            for operand in &mut wide {
                *operand = Operand::Node(match operand {
                    Operand::Node(node) => node.cast(DType::Float64)?,
                    Operand::Number(number) => UOp::constant(*number, DType::Float64)?,
                });
            }
            build(wide)
        }
        // A half type is rounded to last, since it cannot hold most integers.
        narrow => node.cast(narrow),
    }
}
