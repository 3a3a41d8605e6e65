//! A compiled function with those of its arguments that never change, to be run on other values for its `Param` leaves.

use super::capture::{Capture, InputSource, Request, ScalarSource};
use super::compiled::{Compiled, Given};
use super::plans::Argument;
use super::settings::Settings;
use super::stored::intact;
use crate::error::{Result, bail};
use crate::graph::{HostCall, NodeMap, UOp};
use crate::storage::Buffer;
use std::sync::Arc;

enum Source {
    Data(Argument),
    Param(usize),
}

pub struct Closure {
    pub(super) compiled: Compiled,
    inputs: Vec<Source>,
    scalars: Vec<ScalarSource>,
    calls: Vec<Arc<HostCall>>,
}

impl Closure {
    /// Parameters and roots without a device are on that of the settings.
    pub fn new(roots: &[UOp], params: &[UOp], settings: Settings) -> Result<Closure> {
        Closure::as_requested(roots, params, Request::on(settings.device), |_| false, settings)
    }

    /// `may_be_spare` tells the parameters that a run might be allowed to overwrite.
    pub(crate) fn as_requested(
        roots: &[UOp],
        params: &[UOp],
        request: Request,
        may_be_spare: impl Fn(usize) -> bool,
        settings: Settings,
    ) -> Result<Closure> {
        let mut capture = Capture::of(&Vec::from_iter(roots), request)?;
        let position: NodeMap<_> = params.iter().cloned().zip(0..).collect();
        let source = |input: &InputSource| match input {
            InputSource::Data(buffer, start) => Ok(Source::Data(Argument { start: *start, ..intact(buffer)?.into() })),
            InputSource::Param(node) => match position.get(*node) {
                Some(&at) => Ok(Source::Param(at)),
                None => bail!(Runtime, "a value that was traced in one call has been used in another"),
            },
        };
        let inputs = capture.inputs.iter().map(source).collect::<Result<Vec<_>>>()?;
        capture.function.donated =
            (0..inputs.len()).filter(|&at| matches!(inputs[at], Source::Param(at) if may_be_spare(at))).collect();
        Ok(Closure {
            compiled: Compiled::of(&capture.finish(), settings)?,
            inputs,
            scalars: capture.scalars,
            calls: capture.calls,
        })
    }

    /// The roots' buffers. `param` is not asked for those that go unread. `variables` has the traced variables' values.
    pub fn run(
        &self,
        param: impl FnMut(usize) -> Argument,
        variables: &[i64],
        settings: Settings,
    ) -> Result<Vec<Buffer>> {
        self.run_with_scalars(param, variables, &[], settings)
    }

    pub(super) fn run_with_scalars(
        &self,
        mut param: impl FnMut(usize) -> Argument,
        variables: &[i64],
        scalar_params: &[u64],
        settings: Settings,
    ) -> Result<Vec<Buffer>> {
        let input = |source: &Source| match source {
            Source::Data(data) => data.clone(),
            Source::Param(at) => param(*at),
        };
        let scalars =
            self.scalars.iter().map(|scalar| scalar.bits(variables, scalar_params)).collect::<Result<Vec<_>>>()?;
        let given = Given { scalars: &scalars, calls: &self.calls };
        Ok(self.compiled.run(self.inputs.iter().map(input).collect(), given, settings)?.results)
    }

    /// The parameters that a run reads.
    pub fn params(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().filter_map(|source| if let Source::Param(at) = source { Some(*at) } else { None })
    }
}
