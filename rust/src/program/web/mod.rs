//! What a browser needs to run a program: shaders, buffers and lists of steps, within WebGPU's default limits.

mod memory;
mod steps;

use super::format::Size;
use super::reading::Built;
use super::running::Program;
use super::signature::{Port, Witness};
use crate::dtype::DType;
use crate::error::Result;
use crate::graph::{NodeMap, UOp, substitute};
use crate::kernel::Interrupt;
use crate::runtime::{Capture, InputSource, Request};
use crate::storage::Placement;
use crate::sym::Variable;
use crate::tensor::jit::{Plans, Variables, range};
use crate::transform::Capacity;
use memory::Array;
use serde::Serialize;
use steps::{Lister, Step};

/// Each has shaders of its own, to be sent to the browser.
const MAX_VARIANTS: usize = 16;
const MAX_SAMPLES: usize = 1 << 10;

#[derive(Serialize)]
struct WebPort {
    name: String,
    dtype: Option<String>,
    sizes: Vec<Size>,
    /// The same, as text.
    shown: Vec<String>,
}

#[derive(Serialize)]
struct WebVariable {
    name: String,
    min: i64,
    max: i64,
    #[serde(flatten)]
    witness: Witness,
}

/// An array's buffers, and the shape that they have room for.
#[derive(Serialize)]
struct Room {
    buffers: Vec<usize>,
    shape: Vec<i64>,
}

/// The program for variables up to some limits.
#[derive(Serialize)]
struct Variant {
    limits: Vec<i64>,
    /// `None` for a size.
    inputs: Vec<Option<Room>>,
    outputs: Vec<Room>,
    check: Option<Room>,
    steps: Vec<Step>,
}

/// `rgtensor.js` reads this, and is saved with it, so it may change from one release to the next.
#[derive(Serialize)]
pub struct WebPlan {
    variables: Vec<WebVariable>,
    inputs: Vec<WebPort>,
    outputs: Vec<WebPort>,
    conditions: Vec<(Size, String)>,
    failures: Vec<String>,
    /// The bytes in each.
    buffers: Vec<usize>,
    /// An array lies in several buffers, each but the last with this many of its bytes.
    pub page: usize,
    shaders: Vec<steps::Shader>,
    /// The least work first.
    variants: Vec<Variant>,
    /// The buffers of each of the program's tensors.
    #[serde(skip)]
    pub tensors: Vec<Vec<usize>>,
}

/// JavaScript has no arrays of these everywhere.
fn crossing(dtype: DType) -> DType {
    if dtype.is_float() && dtype.size() == 2 { DType::Float32 } else { dtype }
}

fn cross_halves_as_floats(built: &mut Built) -> Result<()> {
    let (mut narrowed, inputs) = (NodeMap::default(), built.first_tensor());
    for param in built.params[..inputs].iter_mut().filter(|param| crossing(param.dtype()) != param.dtype()) {
        let wide = UOp::placeholder(DType::Float32, param.shape(), Placement::Anywhere)?;
        narrowed.insert(param.clone(), wide.cast(param.dtype())?);
        *param = wide;
    }
    built.roots = substitute(&built.roots, &narrowed)?;
    for output in &mut built.roots[..built.signature.outputs.len()] {
        *output = output.cast(crossing(output.dtype()))?;
    }
    Ok(())
}

/// The limits that a replay would choose, for sizes at even ratios between each variable's bounds.
fn limits(plans: &Plans, variables: &[Variable]) -> Vec<Vec<i64>> {
    let (all, greatest) = (Variables(variables.into()), Vec::from_iter(variables.iter().map(|own| own.bounds().1)));
    let at_ratio = |halvings: usize| {
        let mut samples = vec![Vec::new()];
        for (min, max) in variables.iter().map(Variable::bounds) {
            let mut values: Vec<_> =
                std::iter::successors(Some(max), |&last| (last > min).then(|| min + (last.abs_diff(min) / 2) as i64))
                    .step_by(halvings)
                    .chain([min])
                    .collect();
            values.dedup();
            samples = samples
                .iter()
                .flat_map(|before| values.iter().map(move |&own| [&before[..], &[own]].concat()))
                .collect();
            if samples.len() > MAX_SAMPLES {
                return None;
            }
        }
        let mut found: Vec<_> =
            samples.iter().map(|values| plans.limits(&all, values)).chain([greatest.clone()]).collect();
        found.sort_by_cached_key(|limits| (plans.work_within(&all, limits), limits.clone()));
        found.dedup();
        (found.len() <= MAX_VARIANTS).then_some(found)
    };
    [1, 2, 3, 4, 64].into_iter().find_map(at_ratio).unwrap_or_else(|| vec![greatest.clone()])
}

impl Variant {
    /// `homes` has each tensor's buffers.
    fn of(built: &Built, limits: Vec<i64>, homes: &[Array], lister: &mut Lister) -> Result<Variant> {
        let variables = &built.signature.variables;
        let range_of = |variable: &Variable| range(variable, |slot| (variables[slot].bounds().0, limits[slot]));
        let (capacity, first) = (Capacity::new(&range_of), built.first_tensor());
        let (roots, params) = (capacity.pad(&built.roots)?, capacity.pad(&built.params)?);
        let bytes = |node: &UOp| node.numel().value().map(|count| count as usize * node.dtype().size());
        let arrays =
            params[..first].iter().map(|param| lister.memory.take(bytes(param)?)).collect::<Result<Vec<_>>>()?;

        let mut capture = Capture::of(&Vec::from_iter(&roots), Request::without_data())?;
        let (position, mut inputs): (NodeMap<usize>, _) = (params.iter().cloned().zip(0..).collect(), Vec::new());
        for (number, source) in capture.inputs.iter().enumerate() {
            let InputSource::Param(param) = source else { unreachable!("a stored graph holds no data") };
            let tensor = position[*param].checked_sub(first);
            capture.function.donated.extend(tensor.filter(|tensor| built.updated.contains(tensor)).map(|_| number));
            inputs.push(tensor.map_or_else(|| arrays[position[*param]].clone(), |tensor| homes[tensor].lent()));
        }
        let mut steps = Vec::new();
        let mut results = lister.function(&capture.finish(), inputs, &capture.scalars, &mut steps)?;
        let outputs = built.signature.outputs.len();
        let updates = built
            .updated
            .iter()
            .map(|&tensor| &homes[tensor])
            .zip(results.drain(outputs..outputs + built.updated.len()));
        let updates = updates.collect();
        lister.settle(updates, &mut results, &mut steps)?;

        let room =
            |(value, node): (&Array, &UOp)| Ok(Room { buffers: value.pages().into(), shape: node.sizes()?.to_vec() });
        let mut arrays = arrays.iter().zip(&params).map(room);
        let inputs = built.signature.inputs.iter().map(|port| port.dtype().and_then(|_| arrays.next()).transpose());
        Ok(Variant {
            inputs: inputs.collect::<Result<_>>()?,
            outputs: results.iter().zip(&roots[..outputs]).map(room).collect::<Result<_>>()?,
            check: results.get(outputs).zip(roots.last()).map(room).transpose()?,
            steps,
            limits: limits.clone(),
        })
    }
}

impl Program {
    pub fn for_web(&self, interrupt: Interrupt) -> Result<WebPlan> {
        let mut built = Built::of(&self.stored, self.stored.graph_for(true)?)?;
        cross_halves_as_floats(&mut built)?;
        let (signature, mut lister) = (&built.signature, Lister::new(interrupt));
        // These are taken first, and so are new buffers, which start as zeros.
        let home = |data: &UOp| lister.memory.take(data.result().expect("it is data").bytes());
        let homes = self.tensors.iter().map(home).collect::<Result<Vec<_>>>()?;
        let variant = |limits| Variant::of(&built, limits, &homes, &mut lister);
        let variants = limits(&built.plans(), &signature.variables).into_iter().map(variant).collect::<Result<_>>()?;

        let port = |port: &Port| {
            Ok(WebPort {
                name: port.name().into(),
                dtype: port.dtype().map(|dtype| dtype.to_string()),
                sizes: Size::all_of(port.sizes())?,
                shown: port.sizes().iter().map(ToString::to_string).collect(),
            })
        };
        let variable = |(own, &witness): (&Variable, &Witness)| WebVariable {
            name: own.name().into(),
            min: own.bounds().0,
            max: own.bounds().1,
            witness,
        };
        Ok(WebPlan {
            variables: signature.variables.iter().zip(&signature.witnesses).map(variable).collect(),
            inputs: signature.inputs.iter().map(port).collect::<Result<_>>()?,
            outputs: signature.outputs.iter().map(port).collect::<Result<_>>()?,
            conditions: signature
                .conditions
                .iter()
                .map(|slack| Ok((Size::of(slack)?, slack.to_string())))
                .collect::<Result<_>>()?,
            failures: built.failures.clone().unwrap_or_default(),
            buffers: lister.memory.capacities(),
            page: memory::PAGE,
            shaders: lister.shaders(),
            variants,
            tensors: homes.iter().map(|home| home.pages().into()).collect(),
        })
    }
}
