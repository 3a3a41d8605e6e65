//! Tensors in safetensors files.

use super::{Tensor, dims};
use crate::error::Result;
use crate::files::{self, HostArray, TensorFile};
use crate::graph::UOp;
use crate::runtime::{self, Settings};
use crate::storage::Device;
use std::collections::BTreeMap;
use std::path::Path;

/// A file's tensors by name. On Linux's CPU they are mapped, and the file may still change afterwards.
pub fn load_safetensors(path: impl AsRef<Path>, device: Device) -> Result<BTreeMap<String, Tensor>> {
    let mut file = TensorFile::open(path.as_ref())?;
    let names = file.names();
    let load = |name: String| {
        let array = file.tensor(&name)?;
        let (dtype, shape) = (array.dtype, dims(&array.shape)?);
        Ok((name, Tensor(UOp::from_buffer(array.on(device)?, dtype, &shape)?)))
    };
    names.into_iter().map(load).collect()
}

/// Writes named tensors. The path holds either its old file or the whole new one.
///
/// ```
/// use rgtensor::{Device, Tensor, load_safetensors, save_safetensors};
///
/// let path = std::env::temp_dir().join("rgtensor-manual.safetensors");
/// save_safetensors([("bias", &Tensor::full(0.5f32, &[2], Device::CPU)?)], &path)?;
/// assert_eq!(load_safetensors(&path, Device::CPU)?["bias"].to_vec::<f32>()?, [0.5, 0.5]);
/// # Ok::<(), rgtensor::Error>(())
/// ```
pub fn save_safetensors<'a>(
    tensors: impl IntoIterator<Item = (impl AsRef<str>, &'a Tensor)>,
    path: impl AsRef<Path>,
) -> Result<()> {
    let (tensors, mut arrays) = (Vec::from_iter(tensors), Vec::new());
    for (name, tensor) in &tensors {
        let buffer = runtime::evaluate_whole(&tensor.0, Settings::on(tensor.device()))?;
        arrays.push((name.as_ref(), HostArray::of(&buffer, tensor.dtype(), tensor.shape())?));
    }
    files::write(path.as_ref(), &arrays, None)
}
