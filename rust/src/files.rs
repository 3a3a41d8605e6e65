//! safetensors files: reads their tensors as buffers, and writes buffers to one atomically.

use crate::dtype::DType;
use crate::error::{Error, Result, bail, ensure};
use crate::runtime::{self, backend};
use crate::storage::{Buffer, Device, DeviceKind, HostMemory, MappedFile};
use safetensors::tensor::{Dtype, Metadata, SafeTensorError, TensorView};
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;
/// A smaller tensor is not worth a mapping of its own.
const MIN_MAPPED_BYTES: usize = 1 << 16;

const DTYPES: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::Int8, Dtype::I8),
    (DType::UInt8, Dtype::U8),
    (DType::Int16, Dtype::I16),
    (DType::UInt16, Dtype::U16),
    (DType::Int32, Dtype::I32),
    (DType::UInt32, Dtype::U32),
    (DType::Int64, Dtype::I64),
    (DType::UInt64, Dtype::U64),
    (DType::Float16, Dtype::F16),
    (DType::BFloat16, Dtype::BF16),
    (DType::Float32, Dtype::F32),
    (DType::Float64, Dtype::F64),
    (DType::Complex64, Dtype::C64),
];

/// Row-major elements on the CPU.
pub struct HostArray {
    pub dtype: DType,
    pub shape: Vec<usize>,
    buffer: Buffer,
}

impl HostArray {
    pub fn of(buffer: &Buffer, dtype: DType, shape: Vec<usize>) -> Result<HostArray> {
        let is_here = buffer.device().kind == DeviceKind::Cpu;
        Ok(HostArray {
            dtype,
            shape,
            buffer: if is_here { buffer.clone() } else { runtime::transfer(buffer, Device::CPU)? },
        })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the buffer has these bytes, and nothing overwrites one that has another handle.
        unsafe { std::slice::from_raw_parts(self.buffer.memory::<HostMemory>().as_ptr(), self.buffer.bytes()) }
    }

    pub fn on(self, device: Device) -> Result<Buffer> {
        if self.buffer.device() == device { Ok(self.buffer) } else { runtime::upload(self.bytes(), device) }
    }
}

pub struct TensorFile {
    path: PathBuf,
    file: File,
    mapped: Option<MappedFile>,
    header: Metadata,
    /// The byte at which the tensors start.
    start: u64,
}

impl TensorFile {
    pub fn open(path: &Path) -> Result<TensorFile> {
        let (name, failed) = (path.display(), Error::of_file(path));
        let mut file = File::open(path).map_err(failed)?;
        #[cfg(unix)]
        let mapped = MappedFile::new(std::os::fd::AsRawFd::as_raw_fd(&file));
        #[cfg(not(unix))]
        let mapped = None;
        let (size, mut lead) = (file.metadata().map_err(failed)?.len(), Vec::new());
        (&file).take(9).read_to_end(&mut lead).map_err(failed)?;
        let Some((length, [first])) =
            lead.split_first_chunk().map(|(length, rest)| (u64::from_le_bytes(*length), rest))
        else {
            bail!(Value, "{name} is truncated, or is not a safetensors file: it has {size} bytes")
        };
        let is_header = (2..=MAX_HEADER_BYTES).contains(&length) && (*first == b'{' || first.is_ascii_whitespace());
        ensure!(is_header, Value, "{name} is damaged, or is not a safetensors file");
        let start = 8 + length;
        ensure!(start <= size, Value, "{name} is truncated or damaged: it ends within its header");
        let mut text = vec![*first; length as usize];
        file.read_exact(&mut text[1..]).map_err(failed)?;
        let header: Metadata = serde_json::from_slice(&text)
            .map_err(|error| Error::Value(format!("{name} is damaged: its header is not valid: {error}")))?;
        let end = start.saturating_add(header.data_len() as u64);
        ensure!(end <= size, Value, "{name} is truncated: it has {size} of its {end} bytes");
        ensure!(end == size, Value, "{name} is damaged: {} bytes follow its last tensor", size - end);
        Ok(TensorFile { path: path.into(), file, mapped, header, start })
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    pub fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    /// It is mapped if it can be, and otherwise read now.
    pub fn tensor(&mut self, name: &str) -> Result<HostArray> {
        let path = self.path.display();
        let Some(info) = self.header.info(name) else {
            bail!(Value, "{path} is damaged: it lacks the tensor {name:?}")
        };
        let Some(&(dtype, _)) = DTYPES.iter().find(|pair| pair.1 == info.dtype) else {
            bail!(Type, "{path}: the tensor {name:?} has the unsupported dtype {}", info.dtype)
        };
        let (offset, bytes) = (self.start + info.data_offsets.0 as u64, info.data_offsets.1 - info.data_offsets.0);
        let can_map = bytes >= MIN_MAPPED_BYTES && offset.is_multiple_of(dtype.size() as u64);
        let buffer = match self.mapped.as_ref().filter(|_| can_map).and_then(|file| file.part(offset, bytes)) {
            Some(memory) => Buffer::mapped(Device::CPU, bytes, memory),
            None => {
                let buffer = backend(Device::CPU)?.allocate(bytes)?;
                let start = buffer.memory::<HostMemory>().as_ptr();
                // SAFETY: the buffer is new, and has these bytes.
                let into = unsafe {
                    start.write_bytes(0, bytes);
                    std::slice::from_raw_parts_mut(start, bytes)
                };
                let read = self.file.seek(SeekFrom::Start(offset)).and_then(|_| self.file.read_exact(into));
                read.map(|()| buffer).map_err(Error::of_file(&self.path))?
            }
        };
        let array = HostArray { dtype, shape: info.shape.clone(), buffer };
        // Kernels count on a bool's being 0 or 1.
        let is_valid = dtype != DType::Bool || array.bytes().iter().all(|&byte| byte <= 1);
        ensure!(is_valid, Value, "{path} is damaged: the tensor {name:?} has bools that are neither 0 nor 1");
        Ok(array)
    }
}

/// Whatever happens, the path holds either its old file or the whole new one.
pub fn write(path: &Path, tensors: &[(&str, HostArray)], metadata: Option<HashMap<String, String>>) -> Result<()> {
    let (shown, failed) = (path.display(), Error::of_file(path));
    let refused = |error| match error {
        SafeTensorError::IoError(error) => failed(error),
        error => Error::Value(format!("cannot save {shown}: {error}")),
    };
    let mut views = HashMap::new();
    for (name, array) in tensors {
        let Some(&(_, dtype)) = DTYPES.iter().find(|pair| pair.0 == array.dtype) else {
            bail!(Type, "{shown} cannot hold {name:?}, since the format has no {}", array.dtype)
        };
        let view = TensorView::new(dtype, array.shape.clone(), array.bytes()).map_err(refused)?;
        let is_new = *name != "__metadata__" && views.insert(*name, view).is_none();
        ensure!(is_new, Value, "{shown} cannot hold a tensor named {name:?}: the name is taken");
    }

    // A link is followed, and the old file's permissions are kept.
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let folder = target.parent().unwrap_or(&target);
    let draft = tempfile::Builder::new().suffix(".partial").make_in(folder, |path| File::create_new(path));
    let draft = draft.map_err(failed)?.into_temp_path();
    let permissions = fs::metadata(&target).or_else(|_| fs::metadata(&draft)).map_err(failed)?.permissions();
    safetensors::serialize_to_file(views, metadata, &draft).map_err(refused)?;
    File::options().write(true).open(&draft).and_then(|file| file.sync_all()).map_err(failed)?;
    fs::set_permissions(&draft, permissions).map_err(failed)?;
    draft.persist(target).map_err(|error| failed(error.error))
}
