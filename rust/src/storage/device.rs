//! Where values live.

use crate::error::{Error, Result, tuple};
use std::fmt;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString)]
#[strum(serialize_all = "UPPERCASE", ascii_case_insensitive)]
#[non_exhaustive]
pub enum DeviceKind {
    Cpu,
    WebGpu,
    /// Has shapes and plans, and no data.
    Null,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Device {
    pub kind: DeviceKind,
    pub index: u16,
}

impl Device {
    pub const CPU: Device = Device { kind: DeviceKind::Cpu, index: 0 };
    /// The best adapter.
    pub const WEBGPU: Device = Device { kind: DeviceKind::WebGpu, index: 0 };

    /// Reads a name such as `CPU` or `webgpu:1`.
    pub fn parse(name: &str) -> Result<Device> {
        let (kind, index) = name.split_once(':').unwrap_or((name, "0"));
        match (kind.parse(), index.parse()) {
            (Ok(kind), Ok(index)) => Ok(Device { kind, index }),
            _ => Err(Error::Value(format!("unknown device {name:?}: use CPU, WEBGPU or NULL, with an optional :n"))),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.index {
            0 => write!(out, "{}", self.kind),
            index => write!(out, "{}:{index}", self.kind),
        }
    }
}

/// The devices that hold a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Placement {
    /// Made only of constants, so computed on whichever device uses it.
    Anywhere,
    On(Device),
    /// Split along `axis` over two or more devices, or replicated on them.
    Sharded {
        devices: Arc<[Device]>,
        axis: Option<usize>,
    },
}

impl Placement {
    pub fn over(devices: &[Device], axis: Option<usize>) -> Placement {
        match devices {
            [] => Placement::Anywhere,
            [device] => Placement::On(*device),
            _ => Placement::Sharded { devices: devices.into(), axis },
        }
    }

    pub fn devices(&self) -> &[Device] {
        match self {
            Placement::Anywhere => &[],
            Placement::On(device) => std::slice::from_ref(device),
            Placement::Sharded { devices, .. } => devices,
        }
    }

    pub fn axis(&self) -> Option<usize> {
        if let Placement::Sharded { axis, .. } = self { *axis } else { None }
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Placement::Anywhere => out.write_str("no device"),
            Placement::On(device) => device.fmt(out),
            Placement::Sharded { devices, .. } => out.write_str(&tuple(devices)),
        }
    }
}
