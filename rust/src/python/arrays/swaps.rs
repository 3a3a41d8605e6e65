//! Lets compiled code exchange two rows as it would the items of a list.
//!
//! NumPy's `shuffle` takes any other library's array for a sequence, and runs `x[i], x[j] = x[j], x[i]`. Rows are
//! views, so that would leave two copies of one row. Python's own statement still does, as it does in NumPy.

use super::array::Array;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::{ffi, intern};
use std::cell::RefCell;

/// A row that has just been overwritten with another of its array.
struct Displaced {
    store: usize,
    /// The offsets of the two.
    target: i64,
    source: i64,
    elements: Array,
}

struct Latest(RefCell<Option<Displaced>>);

// SAFETY: the interpreter's lock guards it.
unsafe impl Sync for Latest {}

static LATEST: Latest = Latest(RefCell::new(None));

/// Whether Python is running a statement such as `x[i] = v`, rather than a call.
fn is_in_statement(py: Python) -> PyResult<bool> {
    static STORE_SUBSCR: PyOnceLock<u8> = PyOnceLock::new();
    let wanted = STORE_SUBSCR
        .get_or_try_init(py, || py.import("opcode")?.getattr("opmap")?.get_item("STORE_SUBSCR")?.extract())?;
    // SAFETY: it gives a borrowed reference, or null.
    let Some(frame) = (unsafe { Borrowed::from_ptr_or_opt(py, ffi::PyEval_GetFrame().cast()) }) else {
        return Ok(false);
    };
    let code = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_code"))?;
    Ok(code.get_item(frame.getattr(intern!(py, "f_lasti"))?)?.extract::<u8>()? == *wanted)
}

/// What to write, where one row of an array is assigned to another.
pub fn source_for(py: Python, target: &Array, source: Array) -> PyResult<Array> {
    let is_alike = target.shares_store(&source) && (&target.sizes, &target.strides) == (&source.sizes, &source.strides);
    if !is_alike || target.offset == source.offset || is_in_statement(py)? {
        return Ok(source);
    }
    let undone = (target.store_id(), source.offset, target.offset, &target.sizes);
    if let Some(latest) =
        LATEST.0.take().filter(|own| (own.store, own.target, own.source, &own.elements.sizes) == undone)
    {
        return Ok(latest.elements);
    }
    let displaced =
        |elements| Displaced { store: target.store_id(), target: target.offset, source: source.offset, elements };
    LATEST.0.replace(target.converted(py, target.dtype)?.map(displaced));
    Ok(source)
}
