//! Exported programs.

use super::convert;
use super::detached::detached;
use super::jit::{PyRecording, arguments};
use super::tensors::{Handle, tensor};
use super::value::{Object, PyValue};
use crate::error::{Error, Result};
use crate::graph::UOp;
use crate::program::{Exporter, Given, Names, Port, Program};
use crate::runtime::Settings;
use crate::tensor::Tensor;
use parking_lot::{Mutex, ReentrantMutex};
use pyo3::prelude::*;
use pyo3::types::PyType;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::path::PathBuf;

#[pyclass(name = "Exporter", frozen, module = "rgtensor._native")]
#[derive(Default)]
pub(super) struct PyExporter(Mutex<Exporter>);

#[pymethods]
impl PyExporter {
    #[new]
    fn new() -> PyExporter {
        PyExporter::default()
    }

    /// `names` has those of the inputs, the outputs and the failures, and then how Python nests them.
    fn add(
        &self,
        recording: &Bound<PyRecording>,
        values: Vec<Handle>,
        names: (Vec<String>, Vec<String>, Vec<String>, String),
        paths: Vec<(String, Handle)>,
        device: &str,
    ) -> PyResult<()> {
        let (inputs, outputs, failures, python) = names;
        let paths = paths.iter().rev().map(|(path, value)| Ok((tensor(value)?.id(), path)));
        let paths = paths.collect::<PyResult<FxHashMap<_, _>>>()?;
        let name_of = |tensor: &Tensor| paths.get(&tensor.id()).map(|path| path.to_string());
        let closed = recording.get().0.closed(&arguments(&values)?, &inputs, name_of)?;
        let names = Names { inputs, outputs, failures, python };
        Ok(detached(recording.py(), device, |settings| self.0.lock().add(closed, names, settings))?)
    }

    fn needs_the_cpu(&self) -> bool {
        self.0.lock().needs_the_cpu()
    }

    fn finish(&self, py: Python, device: &str) -> Result<PyProgram> {
        detached(py, device, |settings| std::mem::take(&mut *self.0.lock()).finish(settings.device)).map(PyProgram::of)
    }
}

/// A name, a dtype unless it is a size, and sizes as text.
type PortFields<'py> = (String, Option<Object<'py>>, Vec<String>);

#[pyclass(name = "Program", frozen, module = "rgtensor._native")]
pub(super) struct PyProgram(ReentrantMutex<RefCell<Program>>);

impl PyProgram {
    fn of(program: Program) -> PyProgram {
        PyProgram(ReentrantMutex::new(program.into()))
    }

    /// Other threads wait their turn. A signal handler may come back on this one, and cannot.
    fn with<T: Send>(&self, py: Python, work: impl FnOnce(&mut Program, Settings) -> Result<T> + Send) -> Result<T> {
        detached(py, "CPU", |settings| {
            let turn = self.0.lock();
            let mut program =
                turn.try_borrow_mut().map_err(|_| Error::Runtime("the program is in the middle of a call".into()))?;
            work(&mut program, settings)
        })
    }
}

fn tensors<'py>(kind: &Bound<'py, PyType>, nodes: impl IntoIterator<Item = UOp>) -> PyResult<Vec<Object<'py>>> {
    nodes.into_iter().map(|node| PyValue::of_class(kind, node, Tensor::leaf)).collect()
}

#[pymethods]
impl PyProgram {
    #[staticmethod]
    fn load(py: Python, path: PathBuf, device: &str) -> Result<PyProgram> {
        detached(py, device, |settings| Program::load(&path, settings.device)).map(PyProgram::of)
    }

    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        self.with(py, |program, _| program.save(&path))
    }

    /// Its device, how Python nests its inputs and outputs, and those.
    fn describe<'py>(&self, py: Python<'py>) -> PyResult<(String, String, [Vec<PortFields<'py>>; 2])> {
        let (device, python, [inputs, outputs]) = self.with(py, |program, _| {
            Ok((
                program.device().to_string(),
                program.python().into(),
                [program.inputs(), program.outputs()].map(Vec::from),
            ))
        })?;
        let fields = |port: &Port| {
            let dtype = port.dtype().map(|dtype| convert::from_dtype(py, dtype)).transpose()?;
            Ok((port.name().into(), dtype, port.sizes().iter().map(ToString::to_string).collect()))
        };
        let all = |ports: Vec<Port>| ports.iter().map(fields).collect::<PyResult<_>>();
        Ok((device, python, [all(inputs)?, all(outputs)?]))
    }

    fn run<'py>(&self, values: Vec<Object<'py>>, kind: &Bound<'py, PyType>) -> PyResult<Vec<Object<'py>>> {
        let given = |value: &Object| match value.cast::<PyValue>() {
            Ok(value) => Ok(Given::Array(value.get().node()?)),
            Err(_) => value.extract().map(Given::Size),
        };
        let given = values.iter().map(given).collect::<PyResult<Vec<_>>>()?;
        // An output whose sizes vary is still to be cut out, so it is given an identity as any computed value is.
        let own = |node: UOp| {
            if node.has_buffer_identity() { Ok(node) } else { node.with_identity(node.placement().clone()) }
        };
        let outputs = self.with(kind.py(), |program, settings| {
            program.run(&given, settings)?.into_iter().map(own).collect::<Result<Vec<_>>>()
        })?;
        tensors(kind, outputs)
    }

    fn state<'py>(&self, kind: &Bound<'py, PyType>) -> PyResult<(Vec<String>, Vec<Object<'py>>)> {
        let (names, nodes): (_, Vec<_>) = self.with(kind.py(), |program, _| {
            Ok(program.tensors()?.into_iter().map(|(name, data)| (name.to_string(), data)).unzip())
        })?;
        Ok((names, tensors(kind, nodes)?))
    }

    /// The plan as JSON, the bytes in a whole buffer, and the buffers of each tensor of the state.
    fn for_web(&self, py: Python) -> Result<(String, usize, Vec<Vec<usize>>)> {
        let plan = self.with(py, |program, settings| program.for_web(settings.interrupt))?;
        Ok((serde_json::to_string(&plan).expect("it has only strings, numbers and lists"), plan.page, plan.tensors))
    }
}
