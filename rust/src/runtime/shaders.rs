//! A user's shader, compiled for one device.

use super::counters::Counters;
use super::devices::backend;
use super::profile::{self, Report};
use super::settings::Settings;
use crate::error::Result;
use crate::graph::UserShader;
use crate::kernel::{Arguments, Executable, UNINTERRUPTED};
use crate::storage::{Buffer, Device};
use std::sync::Arc;
use std::time::Instant;

pub struct CompiledShader {
    shader: Arc<UserShader>,
    executable: Box<dyn Executable>,
    report: Report,
}

impl CompiledShader {
    /// `source_bytes` has the size of each source.
    pub fn new(shader: &Arc<UserShader>, source_bytes: &[usize], device: Device) -> Result<CompiledShader> {
        let bytes: Vec<_> = source_bytes.iter().copied().chain(shader.result_bytes()).collect();
        let executable = backend(device)?.compile_shader(shader, &bytes)?;
        Ok(CompiledShader {
            shader: shader.clone(),
            executable,
            report: Report::of_shader(shader, source_bytes, device),
        })
    }

    pub(super) fn run(&self, sources: impl Iterator<Item = Buffer>, settings: Settings) -> Result<Vec<Buffer>> {
        let backend = backend(self.report.device)?;
        let results = self.shader.result_bytes().map(|bytes| backend.allocate(bytes)).collect::<Result<Vec<_>>>()?;
        let buffers: Vec<_> = sources.chain(results.clone()).map(|buffer| (buffer, 0)).collect();
        let began = settings.times_kernels().then(|| backend.wait().map(|()| Instant::now())).transpose()?;
        let arguments = Arguments { buffers: &buffers, scalars: &[], overwrites: false, interrupt: UNINTERRUPTED };
        // SAFETY: the sources are whole buffers of the sizes that were given, and the results are new.
        unsafe { self.executable.run(&arguments)? };
        Counters { kernels: 1, bytes: self.report.bytes, ..Counters::default() }.record();
        if let Some(began) = began {
            backend.wait()?;
            profile::record(
                Report { code: String::new(), ..self.report.clone() },
                began,
                Instant::now(),
                settings.observer,
            );
        }
        Ok(results)
    }
}
