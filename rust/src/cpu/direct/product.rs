//! Products of small matrices.

use super::Strided;
use super::walk::Walk;
use crate::dtype::DType;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par, c64};

/// Up to this many multiply-adds, plain loops end before the library has chosen its kernel.
const MAX_PLAIN_WORK: i64 = 64;

pub fn can_multiply(dtype: DType) -> bool {
    matches!(dtype, DType::Float32 | DType::Float64 | DType::Complex128 | DType::Int64)
}

/// The sizes and strides of the last two axes.
fn matrix(array: &Strided) -> (usize, usize, isize, isize) {
    let at = array.sizes.len() - 2;
    (array.sizes[at] as usize, array.sizes[at + 1] as usize, array.strides[at] as isize, array.strides[at + 1] as isize)
}

/// # Safety
///
/// All three must be stacks of matrices that suit each other, of a dtype that it can multiply, and the result new.
pub unsafe fn multiply(result: &Strided, a: &Strided, b: &Strided) {
    // SAFETY: the caller's promise.
    unsafe {
        match result.dtype {
            DType::Float64 => floats([result, a, b], 1.0f64),
            DType::Float32 => floats([result, a, b], 1.0f32),
            DType::Complex128 => floats([result, a, b], c64::ONE),
            _ => plainly([result, a, b], |total: i64, a, b| total.wrapping_add(a.wrapping_mul(b))),
        }
    }
}

fn each_matrix(arrays: [&Strided; 3], visit: impl FnMut([usize; 3])) {
    let batches = arrays.map(|array| {
        let rank = array.sizes.len() - 2;
        Strided { sizes: &array.sizes[..rank], strides: &array.strides[..rank], ..*array }
    });
    Walk::<3>::new(batches[0].sizes, batches.iter()).elements(arrays.map(|array| array.address), visit)
}

unsafe fn plainly<T: Copy + Default>(arrays: [&Strided; 3], add_product: impl Fn(T, T, T) -> T) {
    let [result, a, b] = arrays.map(matrix);
    each_matrix(arrays, |[to, left, right]| {
        for row in 0..result.0 as isize {
            for column in 0..result.1 as isize {
                // SAFETY: the caller's promise.
                unsafe {
                    let (left, right) =
                        ((left as *const T).offset(row * a.2), (right as *const T).offset(column * b.3));
                    let terms = (0..a.1 as isize).map(|at| (*left.offset(at * a.3), *right.offset(at * b.2)));
                    *(to as *mut T).offset(row * result.2 + column * result.3) =
                        terms.fold(T::default(), |total, (a, b)| add_product(total, a, b));
                }
            }
        }
    })
}

unsafe fn floats<T>(arrays: [&Strided; 3], one: T)
where
    T: ComplexField<Canonical = T> + Copy + Default + std::ops::Add<Output = T> + std::ops::Mul<Output = T>,
{
    let [result, a, b] = arrays.map(matrix);
    if (result.0 * result.1 * a.1) as i64 <= MAX_PLAIN_WORK {
        // SAFETY: the caller's promise.
        return unsafe { plainly(arrays, |total: T, a, b| total + a * b) };
    }
    each_matrix(arrays, |[to, left, right]| {
        // SAFETY: the caller's promise.
        unsafe {
            let to = MatMut::from_raw_parts_mut(to as *mut T, result.0, result.1, result.2, result.3);
            let left = MatRef::from_raw_parts(left as *const T, a.0, a.1, a.2, a.3);
            let right = MatRef::from_raw_parts(right as *const T, b.0, b.1, b.2, b.3);
            faer::linalg::matmul::matmul(to, Accum::Replace, left, right, one, Par::Seq)
        }
    })
}
