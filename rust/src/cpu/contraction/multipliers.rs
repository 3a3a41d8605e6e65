//! The instructions that multiply a contraction's elements. Some take narrow ones, several to a word of 4 bytes, and
//! add the products of each word's parts.

use super::tiles::{Multiply, Product, ROWS, Term};
use crate::cpu::isa::{Entry, Isa, entry};
use crate::cpu::vector::{Element, Float};
use crate::dtype::DType::{self, *};
use crate::scalar::{BinaryOp, Lane};
use pulp::Simd;
use std::marker::PhantomData;

#[derive(Clone, Copy)]
pub struct Multiplier {
    pub run: Entry<Product>,
    /// The dtypes in which it takes the direct operand and the packed one.
    pub dtypes: [DType; 2],
    /// The rows, and the vectors, whose sums it keeps in registers.
    pub tile: (usize, usize),
}

#[cfg(all(target_arch = "x86_64", target_os = "linux"))]
use super::amx;

#[cfg(not(all(target_arch = "x86_64", target_os = "linux")))]
mod amx {
    pub const TILE: (usize, usize) = (0, 0);

    pub fn is_present() -> bool {
        false
    }

    pub fn multiplier(_: [super::DType; 2]) -> Option<super::Entry<super::Product>> {
        None
    }
}

impl Multiplier {
    /// The fastest for operands of these dtypes.
    pub fn new(dtypes: [DType; 2], lane: Lane) -> Multiplier {
        Multiplier::of_matrices(dtypes)
            .or_else(|| native::multiplier(dtypes))
            .unwrap_or_else(|| Multiplier::of_lanes(lane))
    }

    pub fn of_matrices(dtypes: [DType; 2]) -> Option<Multiplier> {
        let run = (Isa::current() == Isa::Avx512).then(|| amx::multiplier(dtypes))??;
        Some(Multiplier { run, dtypes, tile: amx::TILE })
    }

    fn of_vectors(run: Entry<Product>, dtypes: [DType; 2]) -> Multiplier {
        Multiplier { run, dtypes, tile: (ROWS, Isa::current().registers().1) }
    }

    /// Whether it is a matrix unit, whose direct operand must have evenly spaced, contiguous rows.
    pub fn takes_matrices(self) -> bool {
        self.tile == amx::TILE
    }

    pub fn of_lanes(lane: Lane) -> Multiplier {
        let run = match lane {
            Lane::F32 => entry::<Multiply<Floats<f32>>>(),
            Lane::F64 => entry::<Multiply<Floats<f64>>>(),
            Lane::I32 | Lane::U32 => entry::<Multiply<Integers<u32>>>(),
            Lane::I64 | Lane::U64 => entry::<Multiply<Integers<u64>>>(),
        };
        Multiplier::of_vectors(run, [lane.dtype(); 2])
    }

    /// The elements in a word.
    pub fn per_word(self) -> i64 {
        (4 / self.dtypes[0].size()).max(1) as i64
    }
}

/// Whether a product of bfloat16 is faster than one of float32.
pub fn multiplies_bfloat16() -> bool {
    (Isa::current() == Isa::Avx512 && amx::is_present()) || native::multiplier([BFloat16; 2]).is_some()
}

struct Floats<T>(PhantomData<T>);

impl<T: Float> Term for Floats<T> {
    type Word = T;
    const TAKES_EDGE: bool = true;

    #[inline(always)]
    unsafe fn add_to<S: Simd>(simd: S, sum: T::Vector<S>, direct: T::Vector<S>, packed: T::Vector<S>) -> T::Vector<S> {
        T::mul_add(simd, direct, packed, sum)
    }
}

struct Integers<T>(PhantomData<T>);

impl<T: Element> Term for Integers<T> {
    type Word = T;

    #[inline(always)]
    unsafe fn add_to<S: Simd>(simd: S, sum: T::Vector<S>, direct: T::Vector<S>, packed: T::Vector<S>) -> T::Vector<S> {
        T::combine(simd, BinaryOp::Add, sum, T::combine(simd, BinaryOp::Mul, direct, packed))
    }
}

/// Calls an intrinsic on vectors that have its size.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! call {
    ($intrinsic:ident($($vector:expr),*)) => {
        std::mem::transmute_copy(&$intrinsic($(std::mem::transmute_copy(&$vector)),*))
    };
}

/// A routine as compiled with these features, for these vectors.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! with_features {
    ($features:literal, $simd:ty, $term:ty) => {{
        #[target_feature(enable = $features)]
        unsafe fn run(product: &Product) {
            // SAFETY: chosen only where these features were detected.
            unsafe { <Multiply<$term> as crate::cpu::isa::Routine>::run(<$simd>::new_unchecked(), product) }
        }
        run as Entry<Product>
    }};
}

#[cfg(target_arch = "x86_64")]
mod native {
    use super::*;
    use pulp::x86::{V3, V4};
    use std::arch::x86_64::*;

    pub fn multiplier(dtypes: [DType; 2]) -> Option<Multiplier> {
        let (is_avx512, is_avx2) = (Isa::current() == Isa::Avx512, Isa::current() == Isa::Avx2);
        macro_rules! bytes {
            ($term:ty) => {
                if is_avx512 && is_x86_feature_detected!("avx512vnni") {
                    Some(with_features!("avx2,avx512f,avx512bw,avx512vnni", V4, $term))
                } else {
                    (is_avx2 && is_x86_feature_detected!("avxvnni")).then_some(with_features!(
                        "avx2,avxvnni",
                        V3,
                        $term
                    ))
                }
            };
        }
        let exact = match dtypes {
            [UInt8, Int8] => bytes!(Bytes<false, false>),
            [Int8, UInt8] => bytes!(Bytes<true, false>),
            [Int8, Int8] => bytes!(Bytes<false, true>),
            // Intel's processors take longer over this instruction than over two multiply-adds.
            [BFloat16, BFloat16] if is_avx512 && is_x86_feature_detected!("avx512bf16") && is_from_amd() => {
                Some(with_features!("avx2,avx512f,avx512bf16", V4, BFloats))
            }
            _ => None,
        };
        let fits_pairs = dtypes.iter().all(|dtype| matches!(dtype, Int8 | UInt8 | Int16));
        let pairs = || fits_pairs.then(|| Multiplier::of_vectors(entry::<Multiply<Pairs>>(), [Int16; 2]));
        exact.map(|run| Multiplier::of_vectors(run, dtypes)).or_else(pairs)
    }

    fn is_from_amd() -> bool {
        static IS_AMD: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            raw_cpuid::CpuId::new().get_vendor_info().is_some_and(|vendor| vendor.as_str() == "AuthenticAMD")
        });
        *IS_AMD
    }

    struct Pairs;

    impl Term for Pairs {
        type Word = u32;

        #[inline(always)]
        unsafe fn add_to<S: Simd>(simd: S, sum: S::u32s, direct: S::u32s, packed: S::u32s) -> S::u32s {
            // SAFETY: vectors of each width mean that its instruction is enabled.
            let products = unsafe {
                match S::U32_LANES {
                    16 => call!(_mm512_madd_epi16(direct, packed)),
                    8 => call!(_mm256_madd_epi16(direct, packed)),
                    _ => call!(_mm_madd_epi16(direct, packed)),
                }
            };
            simd.add_u32s(sum, products)
        }
    }

    /// The instruction multiplies unsigned bytes by signed ones. A second signed operand is first raised by 128.
    struct Bytes<const PACKED_IS_UNSIGNED: bool, const RAISES: bool>;

    impl<const PACKED_IS_UNSIGNED: bool, const RAISES: bool> Term for Bytes<PACKED_IS_UNSIGNED, RAISES> {
        type Word = u32;
        const IS_BIASED: bool = RAISES;

        #[inline(always)]
        unsafe fn add_to<S: Simd>(simd: S, sum: S::u32s, direct: S::u32s, packed: S::u32s) -> S::u32s {
            let direct = if RAISES { simd.xor_u32s(direct, simd.splat_u32s(0x8080_8080)) } else { direct };
            let (unsigned, signed) = if PACKED_IS_UNSIGNED { (packed, direct) } else { (direct, packed) };
            // SAFETY: the caller vouches for the instruction.
            unsafe {
                match S::U32_LANES {
                    16 => call!(_mm512_dpbusd_epi32(sum, unsigned, signed)),
                    _ => call!(_mm256_dpbusd_avx_epi32(sum, unsigned, signed)),
                }
            }
        }
    }

    /// The instruction takes subnormal numbers as 0.
    struct BFloats;

    impl Term for BFloats {
        type Word = f32;

        #[inline(always)]
        unsafe fn add_to<S: Simd>(_: S, sum: S::f32s, direct: S::f32s, packed: S::f32s) -> S::f32s {
            // SAFETY: as above.
            unsafe { call!(_mm512_dpbf16_ps(sum, direct, packed)) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod native {
    use super::*;
    use pulp::aarch64::Neon;
    use std::arch::aarch64::uint32x4_t;

    pub fn multiplier(dtypes: [DType; 2]) -> Option<Multiplier> {
        let run = match dtypes {
            _ if !std::arch::is_aarch64_feature_detected!("dotprod") => return None,
            [Int8, Int8] => with_features!("dotprod", Neon, Bytes<true>),
            [UInt8, UInt8] => with_features!("dotprod", Neon, Bytes<false>),
            _ => return None,
        };
        Some(Multiplier::of_vectors(run, dtypes))
    }

    /// These have no stable intrinsics.
    macro_rules! dot_products {
        ($($name:ident),*) => {$(
            #[inline]
            #[target_feature(enable = "dotprod")]
            unsafe fn $name(mut sum: uint32x4_t, a: uint32x4_t, b: uint32x4_t) -> uint32x4_t {
                // SAFETY: it changes one register.
                unsafe {
                    std::arch::asm!(
                        concat!(stringify!($name), " {0:v}.4s, {1:v}.16b, {2:v}.16b"),
                        inout(vreg) sum, in(vreg) a, in(vreg) b, options(pure, nomem, nostack, preserves_flags)
                    )
                };
                sum
            }
        )*};
    }
    dot_products!(sdot, udot);

    struct Bytes<const IS_SIGNED: bool>;

    impl<const IS_SIGNED: bool> Term for Bytes<IS_SIGNED> {
        type Word = u32;

        #[inline(always)]
        unsafe fn add_to<S: Simd>(_: S, sum: S::u32s, direct: S::u32s, packed: S::u32s) -> S::u32s {
            // SAFETY: the caller vouches for the instruction.
            unsafe { if IS_SIGNED { call!(sdot(sum, direct, packed)) } else { call!(udot(sum, direct, packed)) } }
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod native {
    pub fn multiplier(_: [super::DType; 2]) -> Option<super::Multiplier> {
        None
    }
}
