//! What a program takes and gives, and how a call's sizes give its variables their values.

use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure, tuple};
use crate::graph::Shape;
use crate::sym::{Dim, Variable};
use crate::tensor::jit::value_of;

/// One of a program's inputs or outputs.
#[derive(Clone, Debug)]
pub struct Port {
    name: String,
    dtype: Option<DType>,
    sizes: Shape,
}

impl Port {
    pub(super) fn of_array(name: &str, dtype: DType, shape: &[Dim]) -> Port {
        Port { name: name.into(), dtype: Some(dtype), sizes: shape.into() }
    }

    pub(super) fn of_size(name: &str, size: Dim) -> Port {
        Port { name: name.into(), dtype: None, sizes: [size].into_iter().collect() }
    }

    /// That of the function's argument, or the path to the output.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// `None` for an input that is a size. That is given as an integer with no axes.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// An array's shape, or the one size that the input is. Each has `bounds`.
    pub fn sizes(&self) -> &[Dim] {
        &self.sizes
    }
}

/// Where a call shows a variable: this size of this input is `scale * variable + offset`.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Witness {
    input: usize,
    axis: usize,
    scale: i64,
    offset: i64,
}

pub struct Signature {
    pub variables: Vec<Variable>,
    pub witnesses: Vec<Witness>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// None may be negative.
    pub conditions: Vec<Dim>,
}

fn witness(variable: &Variable, inputs: &[Port]) -> Result<Witness> {
    for (input, port) in inputs.iter().enumerate() {
        for (axis, size) in port.sizes.iter().enumerate() {
            let at = |value: i64| size.bounds_given(&|_| (value, value)).0;
            let (offset, scale) = (at(0), at(1).saturating_sub(at(0)));
            if scale != 0 && *size == &(&Dim::from(variable.clone()) * &scale.into()) + &offset.into() {
                return Ok(Witness { input, axis, scale, offset });
            }
        }
    }
    let name = variable.name();
    bail!(Value, "no input's size tells the value of the Variable {name:?}: give it as an argument of its own")
}

impl Signature {
    pub fn new(
        variables: Vec<Variable>,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        mut conditions: Vec<Dim>,
    ) -> Result<Signature> {
        let witnesses = variables.iter().map(|variable| witness(variable, &inputs)).collect::<Result<_>>()?;
        conditions.sort();
        conditions.dedup();
        Ok(Signature { variables, witnesses, inputs, outputs, conditions })
    }

    /// The variables' values. `given` has each input's shape, or for a size, its value.
    pub fn values(&self, given: &[Vec<i64>]) -> Result<Vec<i64>> {
        let mismatch = |input: usize, known: &str| {
            let Port { name, dtype, sizes } = &self.inputs[input];
            let wanted = match dtype {
                Some(_) => format!("have the shape {}{known}, not {}", tuple(sizes), tuple(&given[input])),
                None => format!("be {}{known}, not {}", sizes[0], given[input][0]),
            };
            Error::Value(format!("the input {name} must {wanted}"))
        };
        if let Some(input) = (0..given.len()).find(|&input| given[input].len() != self.inputs[input].sizes.len()) {
            return Err(mismatch(input, ""));
        }
        let mut values = Vec::new();
        for (variable, &Witness { input, axis, scale, offset }) in self.variables.iter().zip(&self.witnesses) {
            let ((min, max), value) =
                (variable.bounds(), given[input][axis].saturating_sub(offset).saturating_div(scale));
            if !(min..=max).contains(&value) {
                let Port { name, dtype, sizes } = &self.inputs[input];
                let ((least, most), size) = (sizes[axis].bounds(), given[input][axis]);
                ensure!(dtype.is_some(), Value, "the input {name} must be from {least} to {most}, not {size}");
                return Err(mismatch(input, &format!(" with {} from {min} to {max}", variable.name())));
            }
            values.push(value);
        }
        let each = self.variables.iter().zip(&values).map(|(variable, value)| format!("{} = {value}", variable.name()));
        let stated = || each.clone().collect::<Vec<_>>().join(" and ");
        for (input, port) in self.inputs.iter().enumerate() {
            if !port.sizes.iter().map(|size| value_of(size, &values)).eq(given[input].iter().copied()) {
                let varies = port.sizes.iter().any(|size| size.fixed().is_none());
                return Err(mismatch(input, &if varies { format!(" with {}", stated()) } else { String::new() }));
            }
        }
        for slack in &self.conditions {
            ensure!(
                value_of(slack, &values) >= 0,
                Value,
                "the program needs {slack} >= 0, and this call has {}",
                stated()
            );
        }
        Ok(values)
    }
}
