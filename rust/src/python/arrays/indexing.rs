//! NumPy's indexing, where every index is in range.

use super::array::{Array, Layout, MIDDLING, mut_slice_of, slice_of};
use super::declining::{Answer, or_decline, require};
use super::objects::{ArrayObject, Element, new_array, new_scalar};
use super::operands::{Operand, Plain, integer, plain_int, wrapped};
use super::sizes::{Sizes, broadcast_with, count_of};
use super::writing::write;
use super::{masks, swaps};
use crate::cpu::direct::{self, Strided};
use crate::dtype::DType;
use crate::graph::MAX_RANK;
use crate::python::value::Object;
use crate::scalar::{BinaryOp, Lane};
use crate::tensor::scope;
use pyo3::exceptions::PyIndexError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyList, PySlice, PyTuple};
use smallvec::SmallVec;

enum Item {
    At(i64),
    /// The start, stop and step, as they were given.
    Slice([ffi::Py_ssize_t; 3]),
    NewAxis,
    Ellipsis,
    Array(Array),
}

impl Item {
    #[inline]
    fn of(object: &Object) -> PyResult<Option<Item>> {
        let py = object.py();
        Ok(Some(if object.is_exact_instance_of::<PySlice>() {
            let [mut start, mut stop, mut step] = [0; 3];
            // SAFETY: it is a slice.
            if unsafe { ffi::PySlice_Unpack(object.as_ptr(), &mut start, &mut stop, &mut step) } < 0 {
                drop(PyErr::take(py));
                return Ok(None);
            }
            Item::Slice([start, stop, step])
        } else if let Some(position) = integer(object) {
            Item::At(position)
        } else if object.is_none() {
            Item::NewAxis
        } else if object.is(py.Ellipsis()) {
            Item::Ellipsis
        } else {
            let Some(Operand::Array(array)) = Operand::of(object)? else { return Ok(None) };
            let is_empty_list = array.count() == 0 && object.is_instance_of::<PyList>();
            require!(array.rank() > 0 && array.dtype != DType::UInt64 && (!array.dtype.is_inexact() || is_empty_list));
            Item::Array(array)
        }))
    }

    fn axes_used(&self) -> usize {
        match self {
            Item::NewAxis | Item::Ellipsis => 0,
            Item::Array(mask) if mask.dtype == DType::Bool => mask.rank(),
            _ => 1,
        }
    }
}

/// What an index picks: a view, and with index arrays, that view at each of many offsets.
struct Selection {
    view: Array,
    /// Of `int64`, in row-major order.
    offsets: Option<Array>,
    /// Where the offsets' axes go among the view's.
    destination: usize,
    has_ellipsis: bool,
}

/// For each element of a mask that is true, its offset by these strides.
pub fn offsets_of_true(py: Python, mask: Array, strides: &[i64]) -> PyResult<Option<Array>> {
    let mask = or_decline!(mask.dense(py, DType::Bool)?);
    let access = or_decline!(mask.try_read());
    // SAFETY: the mask is dense.
    let flags = unsafe { slice_of::<u8>(&access.elements) };
    let offsets = Array::new(DType::Int64, [direct::count_true(flags) as i64][..].into())?;
    // SAFETY: the offsets are new.
    let (found, step) = (unsafe { mut_slice_of::<i64>(&offsets.fresh()) }, strides.last().copied().unwrap_or(0));
    if mask
        .strides
        .iter()
        .zip(strides)
        .zip(&mask.sizes)
        .all(|((own, stride), &size)| size == 1 || own * step == *stride)
    {
        direct::positions_of_true(flags, found, |position| position as i64 * step);
    } else {
        let (width, rank) = (mask.sizes[mask.rank() - 1] as usize, mask.rank() - 1);
        let (starts, mut rest) = (all_offsets(&mask.sizes[..rank], &strides[..rank]), found);
        for (row, start) in flags.chunks(width.max(1)).zip(starts) {
            let own = rest.split_off_mut(..direct::count_true(row)).expect("all have been counted");
            direct::positions_of_true(row, own, |position| start + position as i64 * step);
        }
    }
    Ok(Some(offsets))
}

/// Those of each index of a shape, in row-major order.
fn all_offsets(sizes: &[i64], strides: &[i64]) -> Vec<i64> {
    sizes.iter().zip(strides).fold(vec![0], |starts, (&size, stride)| {
        starts.iter().flat_map(|start| (0..size).map(move |at| start + at * stride)).collect()
    })
}

/// With `may_stay`, positions that are their own offsets are not copied.
fn offsets_at(py: Python, positions: Array, size: i64, stride: i64, may_stay: bool) -> PyResult<Option<Array>> {
    let positions = or_decline!(positions.dense(py, DType::Int64)?);
    let access = or_decline!(positions.try_read());
    // SAFETY: the positions are dense.
    let given = unsafe { slice_of::<i64>(&access.elements) };
    if may_stay && stride == 1 && direct::are_below(given, size) {
        return Ok(Some(positions.clone()));
    }
    let offsets = Array::new(DType::Int64, positions.sizes.clone())?;
    // SAFETY: the offsets are new.
    Ok(direct::offsets_at(given, unsafe { mut_slice_of(&offsets.fresh()) }, size, stride).then_some(offsets))
}

/// The sum of two arrays of offsets, which are new.
fn added(a: Array, b: Array) -> PyResult<Option<Array>> {
    let mut sizes = a.sizes.clone();
    or_decline!(broadcast_with(&mut sizes, &b.sizes));
    let spread = |own: Array| match own.broadcast_to(&sizes) {
        Some(wider) if own.sizes != sizes => wider.copied(),
        same => Ok(same),
    };
    let (a, b) = (or_decline!(spread(a)?), or_decline!(spread(b)?));
    // SAFETY: both are dense, and only this function has them.
    let (totals, terms) = unsafe { (mut_slice_of::<i64>(&a.fresh()), slice_of::<i64>(&b.fresh())) };
    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += *term);
    Ok(Some(a))
}

impl Selection {
    /// With `is_settled`, nothing will be computed before the selection is used, so no other thread can change an
    /// index.
    fn of(array: &Array, index: &Object, is_settled: impl Fn() -> bool) -> PyResult<Option<Selection>> {
        let (py, mut items) = (index.py(), SmallVec::<[Item; 4]>::new());
        match index.cast::<PyTuple>() {
            Ok(tuple) => {
                for item in tuple.iter_borrowed() {
                    items.push(or_decline!(Item::of(&item)?));
                }
            }
            Err(_) => items.push(or_decline!(Item::of(index)?)),
        }
        let mut unused = or_decline!(array.rank().checked_sub(items.iter().map(Item::axes_used).sum()));
        require!(array.rank() + items.len() <= MAX_RANK);
        let arrays = items.iter().filter(|item| matches!(item, Item::Array(_))).count();
        let view = array.with_layout(Sizes::new(), Sizes::new(), array.offset);
        let (mut selection, mut axis) = (Selection { view, offsets: None, destination: 0, has_ellipsis: false }, 0);
        // The number of the last item that was an integer or an array.
        let mut last_advanced = None;
        for (number, item) in items.iter().enumerate() {
            let (view, used): (&mut Layout, _) = (&mut selection.view, item.axes_used());
            if matches!(item, Item::At(_) | Item::Array(_)) {
                match last_advanced.replace(number) {
                    None => selection.destination = view.sizes.len(),
                    Some(last) if last + 1 < number => selection.destination = 0,
                    Some(_) => {}
                }
            }
            match *item {
                Item::At(position) => {
                    view.offset += or_decline!(wrapped(position, array.sizes[axis])) * array.strides[axis]
                }
                Item::Slice([mut start, mut stop, step]) => {
                    // SAFETY: the bounds come from a slice.
                    let len =
                        unsafe { ffi::PySlice_AdjustIndices(array.sizes[axis] as _, &mut start, &mut stop, step) };
                    view.offset += if len > 0 { start as i64 * array.strides[axis] } else { 0 };
                    view.sizes.push(len as i64);
                    view.strides.push(array.strides[axis] * if len > 1 { step as i64 } else { 1 });
                }
                Item::NewAxis => {
                    view.sizes.push(1);
                    view.strides.push(0);
                }
                Item::Ellipsis => {
                    require!(!std::mem::replace(&mut selection.has_ellipsis, true));
                    view.sizes.extend_from_slice(&array.sizes[axis..axis + unused]);
                    view.strides.extend_from_slice(&array.strides[axis..axis + unused]);
                    axis += std::mem::take(&mut unused);
                }
                Item::Array(ref index) => {
                    let index = index.clone();
                    require!(array.is_hosted());
                    let own = or_decline!(match index.dtype {
                        DType::Bool if index.sizes[..] != array.sizes[axis..axis + used] => None,
                        DType::Bool => offsets_of_true(py, index, &array.strides[axis..axis + used])?,
                        _ => {
                            let may_stay = arrays == 1 && !index.shares_store(array) && is_settled();
                            offsets_at(py, index, array.sizes[axis], array.strides[axis], may_stay)?
                        }
                    });
                    selection.offsets = Some(match selection.offsets.take() {
                        Some(earlier) => or_decline!(added(earlier, own)?),
                        None => own,
                    });
                }
            }
            axis += used;
        }
        for axis in axis..array.rank() {
            selection.view.sizes.push(array.sizes[axis]);
            selection.view.strides.push(array.strides[axis]);
        }
        Ok(Some(selection))
    }

    fn sizes(&self, offsets: &Array) -> Sizes {
        let mut sizes = Sizes::from_slice(&self.view.sizes);
        sizes.insert_from_slice(self.destination, &offsets.sizes);
        sizes
    }

    /// Visits the view's parts with the rows of `values` that go with them. That has the selection's shape, and one
    /// stride serves all of its axes that are the offsets'.
    fn pair_with(
        &self,
        view: &Strided,
        values: &Strided,
        listed: &Strided,
        visit: impl Fn(&Strided, &[i64], &Strided),
    ) {
        let (first, after, count) = (self.destination, self.destination + listed.sizes.len(), count_of(listed.sizes));
        let step = (first..after).rev().find(|&axis| values.sizes[axis] != 1).map_or(0, |axis| values.strides[axis]);
        // The axes before the offsets' go in an outer loop, which keeps to nearby memory.
        let outer = if count < 8 { 0 } else { first };
        let (mut sizes, mut strides) = (Sizes::from_slice(&[count]), Sizes::from_slice(&[step]));
        sizes.extend_from_slice(&view.sizes[outer..]);
        strides.extend(values.strides[outer..first].iter().chain(&values.strides[after..]).copied());
        // SAFETY: the offsets are dense.
        let offsets = unsafe { slice_of::<i64>(listed) };
        let moved = |elements: &Strided, by: i64| {
            elements.address.wrapping_add_signed(by as isize * view.dtype.size() as isize)
        };
        let pair = |(own, other): (i64, i64)| {
            let part =
                Strided { address: moved(view, own), sizes: &sizes[1..], strides: &view.strides[outer..], ..*view };
            visit(
                &part,
                offsets,
                &Strided { address: moved(values, other), sizes: &sizes, strides: &strides, ..*values },
            )
        };
        match outer {
            _ if count_of(values.sizes) == 0 => {}
            0 => pair((0, 0)),
            _ => {
                let [own, others] =
                    [view, values].map(|each| all_offsets(&view.sizes[..outer], &each.strides[..outer]));
                own.into_iter().zip(others).for_each(pair)
            }
        }
    }

    fn put(&self, py: Python, offsets: &Array, value: Operand, op: Option<BinaryOp>) -> PyResult<Option<()>> {
        let (view, sizes) = (&self.view, self.sizes(offsets));
        let mut given = or_decline!(value.into_array(Some(view.dtype))?);
        require!(!view.is_read_only && (view.dtype.is_complex() || !given.dtype.is_complex()));
        if given.dtype != view.dtype || given.shares_store(view) {
            given = or_decline!(given.converted(py, view.dtype)?);
        }
        let mut values = or_decline!(given.broadcast_to(&sizes));
        if offsets.rank() > 1 && given.count() != 1 {
            values = or_decline!(values.row_major(py)?);
        }
        values.make_ready(py)?;
        view.make_writable(py, false)?;
        let (to, from) = (or_decline!(view.try_write()), or_decline!(values.try_read()));
        let listed = or_decline!(offsets.try_read());
        // SAFETY: each offset is in range, and the values are in another store.
        self.pair_with(&to.elements, &from.elements, &listed.elements, |part, offsets, rows| unsafe {
            direct::put(part, offsets, rows, op)
        });
        Ok(Some(()))
    }
}

fn is_settled(target: &Array, value: &Operand) -> bool {
    target.try_write().is_some() && !matches!(value, Operand::Array(array) if array.is_pending())
}

/// The offset in bytes of the one element that plain integers pick.
#[inline(always)]
fn element_offset(array: &Array, index: &Object) -> Option<isize> {
    let step = |axis: usize, item: &Object| Some(wrapped(integer(item)?, array.sizes[axis])? * array.strides[axis]);
    let offset = match index.cast_exact::<PyTuple>() {
        Ok(items) if items.len() == array.rank() => {
            items.iter_borrowed().enumerate().try_fold(0, |offset, (axis, item)| Some(offset + step(axis, &item)?))?
        }
        Err(_) if array.rank() == 1 => step(0, index)?,
        _ => return None,
    };
    Some(offset as isize * array.dtype.size() as isize)
}

#[inline]
pub fn get<'py>(this: &ArrayObject, index: &Object<'py>) -> Answer<'py> {
    let py = index.py();
    let element = |array: &Array| {
        let offset = element_offset(array, index)?;
        // SAFETY: the offset is in range.
        Some(unsafe { Element::at(array.try_read()?.elements.address.wrapping_add_signed(offset), array.dtype) })
    };
    let quick = this.array.borrow().as_ref().filter(|_| !scope::is_tracing()).and_then(element);
    if let Some(element) = quick {
        return new_scalar(py, element).map(Some);
    }
    let array = or_decline!(this.array(py));
    if let Some(mask) = masks::whole_mask(&array, index) {
        return masks::get(py, array, mask)?.map(|picked| new_array(py, picked)).transpose();
    }
    let Some(selection) = Selection::of(&array, index, || !array.is_pending())? else {
        // Iteration ends this way.
        return match integer(index).zip(array.sizes.first()).filter(|&(at, &size)| size > 0 && at >= size) {
            Some((at, size)) => {
                Err(PyIndexError::new_err(format!("index {at} is out of bounds for axis 0 with size {size}")))
            }
            None => Ok(None),
        };
    };
    let view = &selection.view;
    let Some(offsets) = &selection.offsets else {
        if view.rank() > 0 || selection.has_ellipsis {
            return view.is_hosted().then(|| new_array(py, selection.view)).transpose();
        }
        // SAFETY: the view is of one element.
        let element = unsafe { Element::at(or_decline!(view.read(py)?).elements.address, view.dtype) };
        return new_scalar(py, element).map(Some);
    };
    let source = or_decline!(view.read(py)?);
    let result = Array::new(view.dtype, selection.sizes(offsets))?;
    let listed = or_decline!(offsets.try_read());
    // SAFETY: each offset is in range, and the result is new.
    selection.pair_with(&source.elements, &result.fresh(), &listed.elements, |part, offsets, rows| unsafe {
        direct::take(rows, part, offsets)
    });
    new_array(py, result).map(Some)
}

#[inline]
pub fn set(this: &ArrayObject, index: &Object, value: &Object) -> PyResult<Option<()>> {
    let py = index.py();
    let put_element = |array: &Array| {
        let offset = element_offset(array, index)?;
        let element = match (Plain::of(value), array.dtype) {
            (Some(Plain::Float(value)), DType::Float64) => Element::of(DType::Float64, value.to_bits()),
            (Some(Plain::Int(value)), DType::Int64) => Element::of(DType::Int64, value as u64),
            _ => Operand::number(value)?.element_as(array.dtype)?,
        };
        // SAFETY: the offset is in range.
        unsafe { element.put(array.try_write()?.elements.address.wrapping_add_signed(offset)) };
        Some(())
    };
    if this.array.borrow().as_ref().filter(|_| !scope::is_tracing()).and_then(put_element).is_some() {
        return Ok(Some(()));
    }
    let array = or_decline!(this.array(py));
    let value = or_decline!(Operand::assigned(value, array.dtype)?);
    // A number goes through a large mask as a selection, which fuses with the mask's own work.
    let is_mask =
        |own: &ArrayObject| own.array(py).is_some_and(|mask| mask.dtype == DType::Bool && mask.count() > MIDDLING);
    require!(!(value.sizes().is_empty() && ArrayObject::of(index).is_some_and(is_mask) && !array.is_pinned()));
    if let Some(mask) = masks::whole_mask(&array, index)
        && masks::set(py, &array, &mask, &value)?.is_some()
    {
        return Ok(Some(()));
    }
    let selection = or_decline!(Selection::of(&array, index, || is_settled(&array, &value))?);
    match (&selection.offsets, value) {
        (Some(offsets), value) => selection.put(py, offsets, value, None),
        (None, Operand::Array(row)) if plain_int(index).is_some() => {
            write(py, &selection.view, Operand::Array(swaps::source_for(py, &selection.view, row)?))
        }
        (None, value) => write(py, &selection.view, value),
    }
}

/// Combines values with an array's elements, counting each repeat of an index. Gives whether it has.
#[pyfunction]
pub fn update_at(target: &Object, index: &Object, value: &Object, op: &str) -> PyResult<bool> {
    let update = || {
        let array = or_decline!(ArrayObject::of(target).and_then(|own| own.array(target.py())));
        let op = or_decline!(op.parse::<BinaryOp>().ok().filter(|op| op.is_reducer()));
        require!(Lane::of(array.dtype).dtype() == array.dtype);
        let value = or_decline!(Operand::of(value)?);
        let selection = or_decline!(Selection::of(&array, index, || is_settled(&array, &value))?);
        selection.put(target.py(), or_decline!(&selection.offsets), value, Some(op))
    };
    Ok(update()?.is_some())
}
