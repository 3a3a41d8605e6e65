//! Products of small matrices.

use super::Strided;
use super::walk::Walk;
use crate::cpu::isa::with_simd;
use crate::cpu::threads::{Shared, share};
use crate::dtype::DType;
use faer::traits::ComplexField;
use faer::{Accum, MatMut, MatRef, Par, c64};
use std::ops::{Add, Mul};

/// Up to this many multiply-adds, plain loops end before the library has chosen its kernel.
const MAX_PLAIN_WORK: i64 = 64;

pub fn can_multiply(dtype: DType) -> bool {
    matches!(dtype, DType::Float32 | DType::Float64 | DType::Complex128 | DType::Int64)
}

/// The sizes of an array's last two axes, and their strides.
#[derive(Clone, Copy)]
struct Matrix {
    rows: usize,
    columns: usize,
    down: isize,
    across: isize,
}

impl Matrix {
    #[inline]
    fn of(array: &Strided) -> Matrix {
        let at = array.sizes.len() - 2;
        let (rows, columns) = (array.sizes[at] as usize, array.sizes[at + 1] as usize);
        Matrix { rows, columns, down: array.strides[at] as isize, across: array.strides[at + 1] as isize }
    }

    #[inline]
    fn transposed(self) -> Matrix {
        Matrix { rows: self.columns, columns: self.rows, down: self.across, across: self.down }
    }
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

fn each_matrix(arrays: [&Strided; 3], mut visit: impl FnMut([usize; 3])) {
    if arrays[0].sizes.len() == 2 {
        return visit(arrays.map(|array| array.address));
    }
    let batches = arrays.map(|array| {
        let rank = array.sizes.len() - 2;
        Strided { sizes: &array.sizes[..rank], strides: &array.strides[..rank], ..*array }
    });
    Walk::<3>::new(batches[0].sizes, batches.iter()).elements(arrays.map(|array| array.address), visit)
}

unsafe fn plainly<T: Copy + Default>(arrays: [&Strided; 3], add_product: impl Fn(T, T, T) -> T) {
    let [result, a, b] = arrays.map(Matrix::of);
    each_matrix(arrays, |[to, left, right]| {
        for row in 0..result.rows as isize {
            for column in 0..result.columns as isize {
                // SAFETY: the caller's promise.
                unsafe {
                    let (left, right) =
                        ((left as *const T).offset(row * a.down), (right as *const T).offset(column * b.across));
                    let terms =
                        (0..a.columns as isize).map(|at| (*left.offset(at * a.across), *right.offset(at * b.down)));
                    *(to as *mut T).offset(row * result.down + column * result.across) =
                        terms.fold(T::default(), |total, (a, b)| add_product(total, a, b));
                }
            }
        }
    })
}

trait Number: ComplexField<Canonical = Self> + Copy + Default + Add<Output = Self> + Mul<Output = Self> {}

impl Number for f32 {}
impl Number for f64 {}
impl Number for c64 {}

/// With several running totals, so that no addition waits for the one before.
#[inline(always)]
fn dot<T: Number, const TOTALS: usize>(len: usize, term: impl Fn(usize) -> T) -> T {
    let mut totals = [T::default(); TOTALS];
    for group in 0..len / TOTALS {
        totals.iter_mut().enumerate().for_each(|(at, total)| *total += term(group * TOTALS + at));
    }
    for half in [16, 8, 4, 2, 1].into_iter().filter(|&half| half < TOTALS) {
        (0..half).for_each(|at| totals[at] += totals[at + half]);
    }
    (len / TOTALS * TOTALS..len).fold(totals[0], |total, at| total + term(at))
}

/// A matrix times a vector with this stride, into a dense result.
unsafe fn by_vector<T: Number>(to: usize, (matrix, layout): (usize, Matrix), (vector, stride): (usize, isize)) {
    let Matrix { rows, columns: len, down, across } = layout;
    share(rows.div_ceil(8), rows * len, |groups| {
        let (rows, vector) = (8 * groups.start..rows.min(8 * groups.end), vector as *const T);
        // SAFETY: the caller's promise, and each row goes to one thread.
        with_simd(
            #[inline(always)]
            || unsafe {
                let totals = Shared::<T>::at(to).part_mut(rows.clone());
                let first = (matrix as *const T).offset(rows.start as isize * down);
                if down == 1 && across != 1 && totals.len() > 1 {
                    totals.fill(T::default());
                    for at in 0..len as isize {
                        let (column, factor) = (
                            std::slice::from_raw_parts(first.offset(at * across), totals.len()),
                            *vector.offset(at * stride),
                        );
                        totals.iter_mut().zip(column).for_each(|(total, &element)| *total += element * factor);
                    }
                    return;
                }
                for (row, total) in totals.iter_mut().enumerate() {
                    let row = first.offset(row as isize * down);
                    *total = match (across, stride, len) {
                        (1, 1, 128..) => dot::<T, 32>(len, |at| *row.add(at) * *vector.add(at)),
                        (1, 1, _) => dot::<T, 8>(len, |at| *row.add(at) * *vector.add(at)),
                        _ => dot::<T, 4>(len, |at| {
                            *row.offset(at as isize * across) * *vector.offset(at as isize * stride)
                        }),
                    };
                }
            },
        )
    })
}

unsafe fn floats<T: Number>(arrays: [&Strided; 3], one: T) {
    let [result, a, b] = arrays.map(Matrix::of);
    if (result.rows * result.columns * a.columns) as i64 <= MAX_PLAIN_WORK && a.columns <= 8 {
        // SAFETY: the caller's promise.
        return unsafe { plainly(arrays, |total: T, a, b| total + a * b) };
    }
    each_matrix(arrays, |[to, left, right]| {
        // SAFETY: the caller's promise.
        unsafe {
            if result.columns == 1 {
                return by_vector::<T>(to, (left, a), (right, b.down));
            } else if result.rows == 1 {
                return by_vector::<T>(to, (right, b.transposed()), (left, a.across));
            }
            let to = MatMut::from_raw_parts_mut(to as *mut T, result.rows, result.columns, result.down, result.across);
            let left = MatRef::from_raw_parts(left as *const T, a.rows, a.columns, a.down, a.across);
            let right = MatRef::from_raw_parts(right as *const T, b.rows, b.columns, b.down, b.across);
            faer::linalg::matmul::matmul(to, Accum::Replace, left, right, one, Par::Seq)
        }
    })
}
