//! Compiles each inner loop once for each instruction set, and picks among them when the program runs.

use crate::error::{Result, ensure};
use pulp::Simd;
use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::LazyLock;

const VARIABLE: &str = "RGTENSOR_SIMD";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Isa {
    /// What every processor of the target has: SSE2 on x86-64, NEON on AArch64.
    Portable,
    Avx2,
    Avx512,
}

impl Isa {
    fn best() -> Isa {
        #[cfg(target_arch = "x86_64")]
        if !is_x86_feature_detected!("f16c") {
            return Isa::Portable;
        } else if pulp::x86::V4::is_available() {
            return Isa::Avx512;
        } else if pulp::x86::V3::is_available() {
            return Isa::Avx2;
        }
        Isa::Portable
    }

    fn requested() -> Option<String> {
        std::env::var(VARIABLE).ok()
    }

    /// The best that the processor has, unless the environment asks for a lesser one.
    pub fn current() -> Isa {
        static CURRENT: LazyLock<Isa> = LazyLock::new(|| {
            Isa::requested().and_then(|name| name.parse().ok()).map_or(Isa::best(), |isa: Isa| isa.min(Isa::best()))
        });
        *CURRENT
    }

    pub(super) fn check_environment() -> Result<()> {
        if let Some(name) = Isa::requested() {
            ensure!(
                name.parse() == Ok(Isa::current()),
                Value,
                "{VARIABLE}={name}: use portable, avx2 or avx512, up to this processor's {}",
                Isa::best()
            );
        }
        Ok(())
    }

    /// Bytes in a vector, and how many vectors wide a GEMM tile is.
    pub(super) fn registers(self) -> (usize, usize) {
        match self {
            Isa::Avx512 => (64, 4),
            Isa::Avx2 => (32, 2),
            Isa::Portable => (16, if cfg!(target_arch = "aarch64") { 4 } else { 2 }),
        }
    }
}

/// The size of a core's second-level cache, or a common one where the processor does not say.
pub(super) fn second_cache_bytes() -> i64 {
    static BYTES: LazyLock<i64> = LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if let Some(caches) = raw_cpuid::CpuId::new().get_l2_l3_cache_and_tlb_info() {
            return i64::from(caches.l2cache_size()).max(256) << 10;
        }
        1 << 20
    });
    *BYTES
}

/// An inner loop. `run` must be `#[inline(always)]`, as must all it calls, to be compiled for each instruction set.
pub(super) trait Routine {
    type Args;
    /// # Safety
    ///
    /// The addresses in `args` must be valid for the lengths in it.
    unsafe fn run<S: Simd>(simd: S, args: &Self::Args);
}

pub(super) type Entry<A> = unsafe fn(&A);

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c,avx512f,avx512bw,avx512dq,avx512vl")]
unsafe fn avx512<R: Routine>(args: &R::Args) {
    // SAFETY: chosen only where these features were detected.
    unsafe { R::run(pulp::x86::V4::new_unchecked(), args) }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma,f16c")]
unsafe fn avx2<R: Routine>(args: &R::Args) {
    // SAFETY: as above.
    unsafe { R::run(pulp::x86::V3::new_unchecked(), args) }
}

unsafe fn portable<R: Routine>(args: &R::Args) {
    // SAFETY: every AArch64 processor has NEON.
    #[cfg(target_arch = "aarch64")]
    let simd = unsafe { pulp::aarch64::Neon::new_unchecked() };
    #[cfg(not(target_arch = "aarch64"))]
    let simd = pulp::Scalar128b;
    // SAFETY: the caller's promise is the routine's.
    unsafe { R::run(simd, args) }
}

/// The routine as compiled for the current instruction set.
pub(super) fn entry<R: Routine>() -> Entry<R::Args> {
    match Isa::current() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx512 => avx512::<R>,
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => avx2::<R>,
        _ => portable::<R>,
    }
}

/// As [`entry`], for a routine that needs AVX2 at least, and so is not compiled without.
#[cfg(target_arch = "x86_64")]
pub(super) fn wide_entry<R: Routine>() -> Entry<R::Args> {
    match Isa::current() {
        Isa::Avx512 => avx512::<R>,
        Isa::Avx2 => avx2::<R>,
        Isa::Portable => unreachable!("the routine needs AVX2"),
    }
}

/// Whether a multiply-add is one instruction. Without, `mul_add` would be a slow library call.
#[inline(always)]
pub(super) const fn fuses<S: Simd>() -> bool {
    S::F32_LANES > 4 || cfg!(target_arch = "aarch64")
}

/// Whether there are 32 vector registers, rather than 16.
pub(super) const fn has_many_registers<S: Simd>() -> bool {
    S::F32_LANES == 16 || cfg!(target_arch = "aarch64")
}

/// Stops the compiler from vectorising the enclosing loop again, or from making it a call to `memcpy`. It costs nothing.
#[inline(always)]
pub(super) fn keep_loop_as_written() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// Asks for the cache line at an address, which need not be valid.
#[inline(always)]
pub(super) fn prefetch(address: usize) {
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address as *const i8)
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], into the second-level cache alone. More of these can be on their way at once.
#[inline(always)]
pub(super) fn prefetch_far(address: usize) {
    // SAFETY: as above.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address as *const i8)
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Runs a closure, which must be `#[inline(always)]`, as compiled for the current instruction set.
pub(super) fn with_simd<R, F: FnOnce() -> R>(closure: F) -> R {
    struct Call<F, R>(PhantomData<(F, R)>);

    impl<R, F: FnOnce() -> R> Routine for Call<F, R> {
        type Args = (Cell<Option<F>>, Cell<Option<R>>);

        #[inline(always)]
        unsafe fn run<S: Simd>(_: S, (closure, result): &Self::Args) {
            if let Some(closure) = closure.take() {
                result.set(Some(closure()));
            }
        }
    }
    let args = (Cell::new(Some(closure)), Cell::new(None));
    // SAFETY: the arguments hold no addresses.
    unsafe { entry::<Call<F, R>>()(&args) };
    args.1.into_inner().expect("the closure has run")
}
