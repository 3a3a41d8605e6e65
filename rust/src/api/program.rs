//! Programs that Python has exported.

use super::Tensor;
use crate::error::Result;
use crate::program::{self, Given, Port};
use crate::runtime::Settings;
use crate::storage::Device;
use std::collections::BTreeMap;
use std::path::Path;

/// A function with its weights and state, from the file that Python's `Program.save` writes.
///
/// ```no_run
/// use rgtensor::{Device, Program, Tensor};
///
/// let mut program = Program::load("digits.safetensors", Device::CPU)?;
/// let pixels = Tensor::full(0u8, &[1, 1, 28, 28], Device::CPU)?;
/// let scores = program.run(&[&pixels])?[0].to_vec::<f32>()?;
/// # Ok::<(), rgtensor::Error>(())
/// ```
pub struct Program(program::Program);

impl Program {
    /// It checks the whole file, and runs no code from it.
    pub fn load(path: impl AsRef<Path>, device: Device) -> Result<Program> {
        program::Program::load(path.as_ref(), device).map(Program)
    }

    /// With the state that it has now. The path holds either its old file or the whole new one.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.0.save(path.as_ref())
    }

    /// Takes a tensor for each of its [`inputs`](Program::inputs), on any device. An error changes no state.
    pub fn run(&mut self, inputs: &[&Tensor]) -> Result<Vec<Tensor>> {
        let given: Vec<_> = inputs.iter().map(|input| Given::Array(input.0.clone())).collect();
        Ok(self.0.run(&given, Settings::on(self.device()))?.into_iter().map(Tensor).collect())
    }

    /// What it takes, in order.
    pub fn inputs(&self) -> &[Port] {
        self.0.inputs()
    }

    /// What it gives, in order.
    pub fn outputs(&self) -> &[Port] {
        self.0.outputs()
    }

    /// Its weights and state by name, as they are now. Quantised weights are their bytes.
    pub fn state(&self) -> Result<BTreeMap<String, Tensor>> {
        Ok(self.0.tensors()?.into_iter().map(|(name, data)| (name.into(), Tensor(data))).collect())
    }

    /// Where it runs.
    pub fn device(&self) -> Device {
        self.0.device()
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let names = |ports: &[Port]| ports.iter().map(Port::name).collect::<Vec<_>>().join(", ");
        write!(out, "<Program ({}) -> ({}) on {}>", names(self.inputs()), names(self.outputs()), self.device())
    }
}
