//! Measures the most that this machine's threads can do together: bytes read from memory, and multiply-adds.

use pulp::{Arch, Simd, WithSimd};
use rgtensor::{Isa, thread_count};
use std::hint::black_box;
use std::time::Instant;

/// Several times any cache.
const FLOATS: usize = 1 << 27;
const TRIPS: usize = 10_000_000;
/// Enough independent sums to hide a multiply-add's latency, and few enough for 16 registers.
const SUMS: usize = 12;

/// Reads several streams at once, which keeps more loads in flight than one does.
struct Read<'a>(&'a [f32]);

impl WithSimd for Read<'_> {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let (vectors, mut sums) = (S::as_simd_f32s(self.0).0, [simd.splat_f32s(0.0); 4]);
        let streams: [_; 4] = std::array::from_fn(|at| &vectors[at * (vectors.len() / 4)..][..vectors.len() / 4]);
        for at in 0..vectors.len() / 4 {
            for (sum, stream) in sums.iter_mut().zip(streams) {
                *sum = simd.add_f32s(*sum, stream[at]);
            }
        }
        black_box(sums);
        size_of_val(vectors)
    }
}

struct MultiplyAdd;

impl WithSimd for MultiplyAdd {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let (factor, mut sums) = black_box((simd.splat_f32s(0.5), [simd.splat_f32s(1.0); SUMS]));
        for _ in 0..TRIPS {
            for sum in &mut sums {
                *sum = simd.mul_add_e_f32s(*sum, factor, factor);
            }
        }
        black_box(sums.iter().fold(factor, |total, &sum| simd.add_f32s(total, sum)));
        2 * TRIPS * SUMS * S::F32_LANES
    }
}

fn dispatch(job: impl WithSimd<Output = usize>) -> usize {
    match Isa::current() {
        #[cfg(target_arch = "x86_64")]
        Isa::Avx2 => Simd::vectorize(pulp::x86::V3::try_new().expect("the processor has AVX2"), job),
        #[cfg(target_arch = "x86_64")]
        Isa::Portable => job.with_simd(pulp::Scalar128b),
        _ => Arch::new().dispatch(job),
    }
}

/// The best of several tries, in units a second. `job` takes a thread's number, and returns the units that it did.
fn best_rate(job: impl Fn(usize) -> usize + Sync) -> f64 {
    let attempt = |_| {
        let (began, job) = (Instant::now(), &job);
        let done: usize = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..thread_count()).map(|thread| scope.spawn(move || job(thread))).collect();
            threads.into_iter().map(|thread| thread.join().expect("the job does not panic")).sum()
        });
        done as f64 / began.elapsed().as_secs_f64()
    };
    (0..20).map(attempt).fold(0.0, f64::max)
}

fn main() {
    let (data, share) = (vec![1.0; FLOATS], FLOATS / thread_count());
    let bytes = best_rate(|thread| dispatch(Read(&data[thread * share..][..share])));
    let operations = best_rate(|_| dispatch(MultiplyAdd));
    println!(r#"{{"bytes_per_second": {bytes}, "operations_per_second": {operations}}}"#);
}
