//! Reference arithmetic: what each primitive means on one element.

mod lane;
mod ops;
mod value;

pub(crate) use lane::with_lane;
pub use lane::{Arithmetic, Lane, pack, threefry, unpack};
pub use ops::{BinaryOp, UnaryOp};
pub use value::{Number, Scalar};
