//! Indexing by one mask of the array's own shape, which needs no list of positions.

use super::array::{Array, read_all, slice_of};
use super::declining::{or_decline, require};
use super::operands::{Operand, hosted_array};
use crate::cpu::direct;
use crate::dtype::DType;
use crate::python::value::Object;
use pyo3::prelude::*;

pub fn whole_mask(array: &Array, index: &Object) -> Option<Array> {
    let suits = |mask: &Array| mask.dtype == DType::Bool && mask.sizes == array.sizes && mask.is_row_major();
    hosted_array(index)
        .filter(|mask| suits(mask) && array.is_row_major() && array.is_hosted() && !mask.shares_store(array))
}

pub fn get(py: Python, array: Array, mask: Array) -> PyResult<Option<Array>> {
    let both = [array, mask];
    let read = or_decline!(read_all(py, &both)?);
    // SAFETY: both are row-major, and the result is new and has an element for each flag that is set.
    unsafe {
        let flags = slice_of(&read[1].elements);
        let result = Array::new(both[0].dtype, [direct::count_true(flags) as i64][..].into())?;
        direct::compress(&result.fresh(), &read[0].elements, flags);
        Ok(Some(result))
    }
}

/// For one number, or a vector that has the array's dtype and an element for each flag that is set.
pub fn set(py: Python, array: &Array, mask: &Array, value: &Operand) -> PyResult<Option<()>> {
    let values = match value {
        Operand::Array(values) if values.rank() == 1 && values.dtype == array.dtype => values.clone(),
        number => or_decline!(number.element_as(array.dtype)).to_array()?,
    };
    require!(!values.shares_store(array));
    [mask, &values].into_iter().try_for_each(|source| source.make_ready(py))?;
    array.make_writable(py, false)?;
    let (to, flags, from) =
        (or_decline!(array.try_write()), or_decline!(mask.try_read()), or_decline!(values.try_read()));
    require!(!to.elements.may_overlap(&flags.elements) && !to.elements.may_overlap(&from.elements));
    // SAFETY: the array and the mask are row-major, and there are enough values.
    unsafe {
        let flags = slice_of(&flags.elements);
        require!(values.rank() == 0 || values.count() as usize == direct::count_true(flags));
        direct::expand(&to.elements, &from.elements, flags);
    }
    Ok(Some(()))
}
