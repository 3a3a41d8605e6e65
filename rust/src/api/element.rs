//! The Rust type of each dtype.

use crate::dtype::DType;
use crate::scalar::Number;
use half::{bf16, f16};
use num_complex::{Complex32, Complex64};

mod sealed {
    pub trait Stored: Sized {
        fn as_bytes(elements: &[Self]) -> &[u8];
        fn from_bytes(bytes: &[u8]) -> Self;
        fn number(self) -> crate::scalar::Number;
    }
}

/// `bool`, the integers of 8 to 64 bits, the floats, `half`'s `f16` and `bf16`, and `num_complex`'s two.
pub trait Element: sealed::Stored + Copy {
    /// The dtype of a tensor of these.
    const DTYPE: DType;
}

macro_rules! elements {
    ($read:expr, $number:expr, $($kind:ident $dtype:ident),*) => {$(
        impl Element for $kind {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Stored for $kind {
            fn as_bytes(elements: &[Self]) -> &[u8] {
                bytemuck::cast_slice(elements)
            }

            fn from_bytes(bytes: &[u8]) -> Self {
                let read: fn(&[u8]) -> Self = $read;
                read(bytes)
            }

            fn number(self) -> Number {
                let number: fn(Self) -> Number = $number;
                number(self)
            }
        }
    )*};
}

elements!(|bytes| bytes[0] != 0, Number::Bool, bool Bool);
elements!(bytemuck::pod_read_unaligned, |x| Number::Int(x.into()), i8 Int8, i16 Int16, i32 Int32, i64 Int64);
elements!(bytemuck::pod_read_unaligned, |x| Number::Int(x.into()), u8 UInt8, u16 UInt16, u32 UInt32, u64 UInt64);
elements!(bytemuck::pod_read_unaligned, |x| Number::Float(x.into()), f16 Float16, bf16 BFloat16, f32 Float32);
elements!(bytemuck::pod_read_unaligned, Number::Float, f64 Float64);
elements!(bytemuck::pod_read_unaligned, |z| Number::Complex(z.re.into(), z.im.into()), Complex32 Complex64);
elements!(bytemuck::pod_read_unaligned, |z| Number::Complex(z.re, z.im), Complex64 Complex128);
