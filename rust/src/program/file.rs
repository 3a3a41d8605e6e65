//! A program in a safetensors file.

use super::format::{self, Stored, VERSION};
use super::running::Program;
use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure};
use crate::files::{self, HostArray, TensorFile};
use crate::storage::Device;
use std::path::Path;

const FORMAT: &str = "rgtensor.program";

impl format::Tensor {
    /// safetensors has no complex128, so that is pairs of float64.
    fn in_file(&self) -> Result<(DType, Vec<usize>)> {
        Ok(match DType::parse(&self.dtype)? {
            DType::Complex128 => (DType::Float64, [&self.shape[..], &[2]].concat()),
            dtype => (dtype, self.shape.clone()),
        })
    }
}

fn checksum_of(text: &str) -> crc32fast::Hasher {
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(text.as_bytes());
    checksum
}

fn written(checksum: crc32fast::Hasher) -> String {
    format!("{:08x}", checksum.finalize())
}

impl Program {
    pub fn save(&self, path: &Path) -> Result<()> {
        let text = serde_json::to_string(&self.stored).expect("it has only strings, integers and lists");
        let (mut checksum, mut arrays) = (crc32fast::Hasher::new(), Vec::new());
        for (tensor, data) in self.stored.tensors.iter().zip(&self.tensors) {
            let (dtype, shape) = tensor.in_file()?;
            let array = HostArray::of(data.result().expect("it is data"), dtype, shape)?;
            checksum.update(array.bytes());
            arrays.push((&*tensor.name, array));
        }
        let metadata = [
            ("format", FORMAT.into()),
            ("version", VERSION.to_string()),
            ("program_crc32", written(checksum_of(&text))),
            ("tensors_crc32", written(checksum)),
            ("program", text),
        ];
        files::write(path, &arrays, Some(metadata.into_iter().map(|(key, value)| (key.into(), value)).collect()))
    }

    pub fn load(path: &Path, device: Device) -> Result<Program> {
        let (mut file, name) = (TensorFile::open(path)?, path.display());
        let damaged = |reason: &dyn std::fmt::Display| Error::Value(format!("{name} is damaged: {reason}"));
        ensure!(
            file.metadata("format") == Some(FORMAT),
            Value,
            "{name} is a safetensors file with no program in it, or is damaged"
        );
        match file.metadata("version").and_then(|version| version.parse().ok()) {
            Some(1..=VERSION) => {}
            Some(version @ 1..) => bail!(
                Value,
                "{name} has version {version} of the format, which is newer than this rgtensor's {VERSION}: upgrade \
                 rgtensor"
            ),
            _ => return Err(damaged(&"it has no version")),
        }
        let is_intact = |text: &&str| file.metadata("program_crc32") == Some(&written(checksum_of(text)));
        let text = file
            .metadata("program")
            .filter(is_intact)
            .ok_or_else(|| damaged(&"its program does not match its checksum"))?;
        let stored: Stored = serde_json::from_str(text).map_err(|error| damaged(&error))?;

        let (mut listed, mut held) =
            (Vec::from_iter(stored.tensors.iter().map(|tensor| tensor.name.clone())), file.names());
        [&mut listed, &mut held].into_iter().for_each(|names| names.sort());
        if listed != held {
            return Err(damaged(&"its tensors are not those of its program"));
        }
        let (mut checksum, mut buffers) = (crc32fast::Hasher::new(), Vec::new());
        for tensor in &stored.tensors {
            let array = file.tensor(&tensor.name)?;
            if tensor.in_file().ok() != Some((array.dtype, array.shape.clone())) {
                return Err(damaged(&format!("the tensor {:?} has the wrong dtype or shape", tensor.name)));
            }
            checksum.update(array.bytes());
            buffers.push(array.on(device)?);
        }
        if file.metadata("tensors_crc32") != Some(&written(checksum)) {
            return Err(damaged(&"its tensors do not match their checksum"));
        }
        Program::new(stored, buffers, device).map_err(|error| match error {
            Error::Unsupported(reason) => Error::Unsupported(format!("{name} cannot run on {device}: {reason}")),
            error => damaged(&error),
        })
    }
}
