//! Reference arithmetic: what each primitive means on one element.

mod lane;
mod narrow;
mod ops;
mod quantized;
mod value;

pub(crate) use lane::{Arithmetic, Lane, with_lane};
pub(crate) use narrow::{LOST_BITS, pack, rounded_to_odd, unpack};
pub use ops::{BinaryOp, UnaryOp};
pub use quantized::{Encoding, Format};
pub(crate) use quantized::{Layout, Plane, Scales, UNIT};
pub use value::{Number, Scalar};
