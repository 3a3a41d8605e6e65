//! Calls a program, and keeps its state from one call to the next.

use super::format::Stored;
use super::reading::Built;
use super::signature::Port;
use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure};
use crate::graph::{Op, UOp, fixed_shape};
use crate::runtime::{self, Settings};
use crate::storage::{Buffer, Device, DeviceKind};
use crate::sym::Variable;
use crate::tensor::jit::{Call, Plans, Variables};

pub enum Given {
    Array(UOp),
    Size(i64),
}

pub struct Program {
    pub(super) stored: Stored,
    built: Built,
    plans: Plans,
    /// The data that each of the stored tensors has now.
    pub(super) tensors: Vec<UOp>,
    device: Device,
}

impl Built {
    /// The position among the parameters of the first tensor.
    pub(super) fn first_tensor(&self) -> usize {
        self.signature.inputs.iter().filter(|port| port.dtype().is_some()).count()
    }

    pub(super) fn plans(&self) -> Plans {
        let (mut is_written, first) = (vec![false; self.params.len()], self.first_tensor());
        self.updated.iter().for_each(|&tensor| is_written[first + tensor] = true);
        Plans::new(self.roots.clone(), Vec::new(), self.params.clone(), is_written)
    }
}

/// Its elements now, as data of fixed sizes.
fn data_on(device: Device, node: &UOp, settings: Settings) -> Result<UOp> {
    let buffer = runtime::transfer(&runtime::evaluate_whole(node, settings)?, device)?;
    UOp::from_buffer(buffer, node.dtype(), &fixed_shape(&node.sizes()?))
}

fn integer(node: &UOp, settings: Settings) -> Result<i64> {
    let bytes = runtime::download(&runtime::evaluate_whole(&node.cast(DType::Int64)?, settings)?)?;
    Ok(bytemuck::pod_read_unaligned(&bytes))
}

impl Program {
    /// `buffers` has each tensor's, on the device.
    pub(super) fn new(stored: Stored, buffers: Vec<Buffer>, device: Device) -> Result<Program> {
        let built = Built::of(&stored, stored.graph_for(device.kind == DeviceKind::WebGpu)?)?;
        let data = |(buffer, like): (Buffer, &UOp)| UOp::from_buffer(buffer, like.dtype(), like.shape());
        let tensors =
            buffers.into_iter().zip(&built.params[built.first_tensor()..]).map(data).collect::<Result<_>>()?;
        Ok(Program { stored, plans: built.plans(), built, tensors, device })
    }

    pub fn device(&self) -> Device {
        self.device
    }

    pub fn inputs(&self) -> &[Port] {
        &self.built.signature.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.built.signature.outputs
    }

    pub fn python(&self) -> &str {
        &self.stored.python
    }

    /// The weights and the state, as they are now.
    pub fn tensors(&self) -> Result<Vec<(&str, UOp)>> {
        let own = |data: &UOp| data_on(self.device, data, Settings::on(self.device));
        self.stored.tensors.iter().zip(&self.tensors).map(|(tensor, data)| Ok((&*tensor.name, own(data)?))).collect()
    }

    fn sizes_of(port: &Port, given: &Given, settings: Settings) -> Result<Vec<i64>> {
        match (port.dtype(), given) {
            (Some(dtype), Given::Array(node)) if node.dtype() == dtype => Ok(node.sizes()?.to_vec()),
            (Some(dtype), Given::Array(node)) => {
                bail!(Type, "the input {} must have the dtype {dtype}, not {}", port.name(), node.dtype())
            }
            (Some(dtype), Given::Size(_)) => bail!(Type, "the input {} must be an array of {dtype}", port.name()),
            (None, Given::Size(size)) => Ok(vec![*size]),
            (None, Given::Array(node)) if node.dtype().is_int() && node.rank() == 0 => {
                Ok(vec![integer(node, settings)?])
            }
            (None, Given::Array(_)) => bail!(Type, "the input {} is a size, and must be one integer", port.name()),
        }
    }

    /// An error leaves the state as it was.
    pub fn run(&mut self, given: &[Given], settings: Settings) -> Result<Vec<UOp>> {
        let (signature, settings) = (&self.built.signature, Settings { device: self.device, ..settings });
        let names = || signature.inputs.iter().map(Port::name).collect::<Vec<_>>().join(", ");
        let count = signature.inputs.len();
        ensure!(given.len() == count, Type, "the program takes {count} inputs ({}), not {}", names(), given.len());
        let ports = || signature.inputs.iter().zip(given);
        let sizes =
            ports().map(|(port, given)| Program::sizes_of(port, given, settings)).collect::<Result<Vec<_>>>()?;
        let values = signature.values(&sizes)?;
        // Two variables may have one name, and must not be taken for each other.
        let bound = |(slot, own): (usize, &Variable)| {
            Variable::new(&slot.to_string(), own.bounds().0, own.bounds().1, Some(values[slot]))
        };
        let variables = Variables(signature.variables.iter().enumerate().map(bound).collect::<Result<_>>()?);

        let mut inputs = Vec::with_capacity(self.built.params.len());
        for (port, given) in ports() {
            if let (Some(_), Given::Array(node)) = (port.dtype(), given) {
                let ranges = port.sizes().iter().map(|size| (0.into(), variables.actual(size))).collect();
                inputs.push(data_on(self.device, node, settings)?.apply(Op::Shrink(ranges))?);
            }
        }
        inputs.extend_from_slice(&self.tensors);
        let is_own = vec![true; inputs.len()];
        let call = Call { inputs: &inputs, is_own: &is_own, random: [0; 2], variables: &variables, values: &values };
        let mut outputs = self.plans.compute(&call, settings)?;

        let check = outputs.pop_if(|_| self.built.failures.is_some());
        for (&tensor, next) in self.built.updated.iter().zip(outputs.split_off(signature.outputs.len())) {
            self.tensors[tensor] = next;
        }
        if let (Some(check), Some(failures)) = (check, &self.built.failures)
            && let number @ 1.. = integer(&check, settings)?
        {
            return Err(Error::Index(
                failures.get(number as usize - 1).cloned().unwrap_or("a check has failed".into()),
            ));
        }
        // One whose sizes vary is a part of data that has room for the largest.
        let fixed = |node: UOp| if node.has_variable() { node.src()[0].apply(node.op().bound()?) } else { Ok(node) };
        outputs.into_iter().map(fixed).collect()
    }
}
