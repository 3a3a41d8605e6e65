//! `rgtensor.shape.view`.

use crate::error::Result;
use crate::view::View;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

type Pairs = Vec<(i64, i64)>;
type Tuple<'py> = PyResult<Bound<'py, PyTuple>>;

/// Maps an index to `offset + sum(index * strides)`, or to a zero outside the mask. Views are immutable and kept in one
/// canonical form, so two that map alike are equal.
#[pyclass(name = "View", frozen, eq, hash, module = "rgtensor.shape.view")]
#[derive(PartialEq, Hash)]
pub(super) struct PyView(pub View);

#[pymethods]
impl PyView {
    /// `contiguous` follows from the rest, and is accepted so that a view's repr can be evaluated.
    #[new]
    #[pyo3(signature = (shape, strides=None, offset=0, mask=None, contiguous=None))]
    fn new(
        shape: Vec<i64>,
        strides: Option<Vec<i64>>,
        offset: i64,
        mask: Option<Pairs>,
        contiguous: Option<bool>,
    ) -> Result<Self> {
        let _ = contiguous;
        Self::create(shape, strides, offset, mask)
    }

    /// Strides default to row-major.
    #[staticmethod]
    #[pyo3(signature = (shape, strides=None, offset=0, mask=None))]
    fn create(shape: Vec<i64>, strides: Option<Vec<i64>>, offset: i64, mask: Option<Pairs>) -> Result<Self> {
        View::create(&shape, strides.as_deref(), offset, mask.as_deref()).map(PyView)
    }

    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, self.0.shape())
    }

    #[getter]
    fn strides<'py>(&self, py: Python<'py>) -> Tuple<'py> {
        PyTuple::new(py, self.0.strides())
    }

    #[getter]
    fn offset(&self) -> i64 {
        self.0.offset()
    }

    #[getter]
    fn mask<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyTuple>>> {
        self.0.mask().map(|mask| PyTuple::new(py, mask)).transpose()
    }

    #[getter]
    fn contiguous(&self) -> bool {
        self.0.is_contiguous()
    }

    /// The number of indices.
    fn size(&self) -> i64 {
        self.0.size()
    }

    /// The same view with as many neighbouring axes merged as can be.
    fn minify(&self) -> Self {
        PyView(self.0.minify())
    }

    /// The same elements under another shape, or `None` if no single view reads them so.
    fn reshape(&self, shape: Vec<i64>) -> Result<Option<Self>> {
        Ok(self.0.reshape(&shape)?.map(PyView))
    }

    /// Reorders the axes.
    fn permute(&self, order: Vec<i64>) -> Result<Self> {
        self.0.permute(&order.iter().map(|&axis| axis as usize).collect::<Vec<_>>()).map(PyView)
    }

    /// Repeats axes of size 1.
    fn expand(&self, shape: Vec<i64>) -> Result<Self> {
        self.0.expand(&shape).map(PyView)
    }

    /// Adds masked indices before and after each axis.
    fn pad(&self, widths: Pairs) -> Result<Self> {
        self.0.pad(&widths).map(PyView)
    }

    /// Keeps a start-to-end range of each axis.
    fn shrink(&self, ranges: Pairs) -> Result<Self> {
        self.0.shrink(&ranges).map(PyView)
    }

    /// Reverses each axis whose flag is true.
    fn flip(&self, flags: Vec<bool>) -> PyResult<Self> {
        if flags.len() != self.0.rank() {
            return Err(PyValueError::new_err(format!("flip: {} flags for {} axes", flags.len(), self.0.rank())));
        }
        Ok(PyView(self.0.flip(&(0..flags.len()).filter(|&axis| flags[axis]).collect::<Vec<_>>())?))
    }

    /// The one view that reads as `outer` does when applied to this view's elements, or `None` if there is none.
    fn __add__(&self, outer: &Self) -> PyResult<Option<Self>> {
        if outer.0.span().is_some_and(|(low, high)| low < 0 || high >= self.0.size()) {
            return Err(PyValueError::new_err(format!(
                "the second view reads outside the first's {} elements",
                self.0.size()
            )));
        }
        Ok(self.0.compose(&outer.0).ok().map(PyView))
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let field = |name| Ok(format!("{name}={:?}", this.getattr(name)?));
        Ok(format!(
            "View({})",
            ["shape", "strides", "offset", "mask", "contiguous"]
                .map(field)
                .into_iter()
                .collect::<PyResult<Vec<_>>>()?
                .join(", ")
        ))
    }
}

/// Groups neighbouring axes that one stride can walk, as `(size, stride, size without broadcast)`.
#[pyfunction]
#[pyo3(signature = (shape, strides, mask=None))]
pub(super) fn merge_dims(py: Python<'_>, shape: Vec<i64>, strides: Vec<i64>, mask: Option<Pairs>) -> Tuple<'_> {
    View::create(&shape, Some(&strides), 0, mask.as_deref())?;
    PyTuple::new(
        py,
        crate::view::merge_dims(&shape, &strides, mask.as_deref()).iter().map(|run| (run.size, run.stride, run.walked)),
    )
}
