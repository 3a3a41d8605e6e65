//! The one error type. Each variant is one kind of mistake, and maps to one Python exception.

use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A shape, axis or other argument that the operation cannot take.
    #[error("{0}")]
    Value(String),
    /// A dtype that the operation is not defined on.
    #[error("{0}")]
    Type(String),
    #[error("{0}")]
    Index(String),
    /// A number that its dtype cannot hold.
    #[error("{0}")]
    Overflow(String),
    #[error("cannot allocate {bytes} bytes on {device}")]
    OutOfMemory { bytes: u128, device: String },
    /// A well-formed request that this device cannot carry out.
    #[error("{0}")]
    Unsupported(String),
    #[error("{0}")]
    Runtime(String),
    /// A file that the system cannot read or write.
    #[error("{}: {source}", path.display())]
    File { path: PathBuf, source: Arc<std::io::Error> },
    /// An error from a caller's callback, passed through intact.
    #[error("{0}")]
    External(Arc<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn of_file(path: &Path) -> impl Fn(std::io::Error) -> Error + Copy {
        |source| Error::File { path: path.into(), source: source.into() }
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns early with an error of the named kind.
macro_rules! bail {
    ($kind:ident, $($message:tt)+) => {
        return Err($crate::error::Error::$kind(format!($($message)+)))
    };
}

/// Returns early with an error of the named kind unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        if !$condition {
            $crate::error::bail!($kind, $($message)+);
        }
    };
}

pub(crate) use {bail, ensure};

/// Writes a sequence as Python writes a tuple, which is how messages show shapes.
pub(crate) fn tuple<T: std::fmt::Display>(items: &[T]) -> String {
    let items: Vec<_> = items.iter().map(T::to_string).collect();
    format!("({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
}
