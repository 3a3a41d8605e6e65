//! The back end behind each device name, opened on first use, and the movement of bytes between them and the host.

use super::counters::Counters;
use crate::cpu::Cpu;
use crate::error::{Error, Result, bail};
use crate::gpu::{Driver, Gpu};
use crate::graph::UserShader;
use crate::kernel::{Arguments, Backend, Executable, Plan, Target};
use crate::storage::{Buffer, Device, DeviceKind};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

static OPEN: Mutex<Vec<(Device, Arc<dyn Backend>)>> = Mutex::new(Vec::new());

static GPU_OPENER: OnceLock<GpuOpener> = OnceLock::new();

/// Opens the adapter with this index.
pub type GpuOpener = fn(u16) -> Result<Arc<dyn Driver>>;

/// Says how to reach a GPU. Only the first call counts.
pub fn set_gpu_opener(opener: GpuOpener) {
    let _ = GPU_OPENER.set(opener);
}

/// Numbers from here up are for devices that an application has made, and those below for adapters.
const FIRST_ADOPTED: u16 = 1000;

/// Gives a name to a GPU that has been opened already.
pub fn adopt_gpu(driver: Arc<dyn Driver>) -> Result<Device> {
    static NEXT: AtomicU16 = AtomicU16::new(FIRST_ADOPTED);
    let Ok(index) = NEXT.fetch_update(Relaxed, Relaxed, |index| index.checked_add(1)) else {
        bail!(Runtime, "no number is left for another WEBGPU device")
    };
    let device = Device { index, ..Device::WEBGPU };
    let gpu = Arc::new(Gpu::open(device, driver)?);
    OPEN.lock().push((device, gpu));
    Ok(device)
}

pub fn backend(device: Device) -> Result<Arc<dyn Backend>> {
    let find =
        |open: &[(Device, Arc<dyn Backend>)]| open.iter().find(|entry| entry.0 == device).map(|entry| entry.1.clone());
    if let Some(backend) = find(&OPEN.lock()) {
        return Ok(backend);
    }
    // Opening may call a driver, so it is not done under the lock. If two threads race, the first one's stays.
    let opened: Arc<dyn Backend> = match device.kind {
        DeviceKind::Cpu => Arc::new(Cpu::new(device)?),
        DeviceKind::WebGpu => match GPU_OPENER.get() {
            Some(open) => Arc::new(Gpu::open(device, open(device.index)?)?),
            #[cfg(feature = "wgpu")]
            None => Arc::new(Gpu::open(device, Arc::new(crate::gpu::WgpuDriver::open(device.index)?))?),
            #[cfg(not(feature = "wgpu"))]
            None => bail!(Unsupported, "{device}: build rgtensor with its wgpu feature"),
        },
        DeviceKind::Null => Arc::new(Null(device)),
    };
    let mut open = OPEN.lock();
    Ok(find(&open).unwrap_or_else(|| {
        open.push((device, opened.clone()));
        opened.clone()
    }))
}

pub fn upload(data: &[u8], device: Device) -> Result<Buffer> {
    backend(device)?.upload(data)
}

pub fn download(buffer: &Buffer) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    data.try_reserve_exact(buffer.bytes())
        .map_err(|_| Error::OutOfMemory { bytes: buffer.bytes() as u128, device: "CPU".into() })?;
    data.resize(buffer.bytes(), 0);
    backend(buffer.device())?.download(buffer, &mut data)?;
    Ok(data)
}

pub fn transfer(buffer: &Buffer, to: Device) -> Result<Buffer> {
    if buffer.device() == to {
        return Ok(buffer.clone());
    }
    Counters { transfers: 1, transferred_bytes: buffer.bytes() as u64, ..Counters::default() }.record();
    if to.kind == DeviceKind::Null { backend(to)?.allocate(buffer.bytes()) } else { upload(&download(buffer)?, to) }
}

/// Plans as the CPU does, and runs nothing.
struct Null(Device);

impl Backend for Null {
    fn target(&self) -> Target {
        Cpu::TARGET
    }

    fn allocate(&self, bytes: usize) -> Result<Buffer> {
        Ok(Buffer::new(self.0, bytes, ()))
    }

    fn upload(&self, data: &[u8]) -> Result<Buffer> {
        self.allocate(data.len())
    }

    fn download(&self, _: &Buffer, _: &mut [u8]) -> Result<()> {
        bail!(Runtime, "{} holds no data to read", self.0)
    }

    fn compile_shader(&self, _: &UserShader, _: &[usize]) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Null(self.0)))
    }

    fn compile(&self, _: &Plan) -> Result<Box<dyn Executable>> {
        Ok(Box::new(Null(self.0)))
    }
}

impl Executable for Null {
    unsafe fn run(&self, _: &Arguments) -> Result<()> {
        Ok(())
    }
}

/// The same bytes in memory of their own.
pub fn duplicate(buffer: &Buffer) -> Result<Buffer> {
    match backend(buffer.device())? {
        backend if backend.resizes() => backend.resized(buffer, 0..buffer.bytes(), buffer.bytes()),
        backend => backend.upload(&download(buffer)?),
    }
}
