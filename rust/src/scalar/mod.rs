//! Reference arithmetic: what each primitive means on one element.

mod lane;
mod narrow;
mod ops;
mod value;

pub(crate) use lane::with_lane;
pub use lane::{Arithmetic, Lane, threefry};
pub use narrow::{pack, unpack};
pub use ops::{BinaryOp, UnaryOp};
pub use value::{Number, Scalar};
