//! Eigenvalues and singular values. Each routine says whether it has filled its results.

use super::banded;
use super::workspace::{Item, Number, Workspace};
use crate::error::Result;
use faer::linalg::evd::{self, ComputeEigenvectors, tridiag};
use faer::linalg::svd::{self, ComputeSvdVectors, bidiag};
use faer::reborrow::ReborrowMut;
use faer::{MatMut, MatRef, c64};

/// A power of two that brings the elements that are read near 1, so that their squares neither overflow nor vanish.
/// `None` if one is not finite, for which an iteration might never end.
pub(super) fn scale_of<T: Number>(a: MatRef<T>, is_read: impl Fn(usize, usize) -> bool) -> Option<f64> {
    // As integers, sizes keep their order, and NaN is above them all.
    let mut largest = 0;
    for row in 0..a.nrows() {
        for column in (0..a.ncols()).filter(|&column| is_read(row, column)) {
            let c64 { re, im } = a[(row, column)].complex();
            largest = largest.max(re.abs().to_bits()).max(im.abs().to_bits());
        }
    }
    let largest = f64::from_bits(largest);
    largest.is_finite().then(|| libm::ldexp(1.0, libm::frexp(largest).1.clamp(-1000, 1000)))
}

/// `None` for an element whose square would lose digits.
fn squared<T: Number>(element: T) -> Option<f64> {
    (element.size() == 0.0 || element.size() > 1e-70).then(|| element.complex().norm_sqr())
}

/// In descending order, for a matrix that is no wider than it is high. `None` leaves it to `faer` alone.
fn singular_values<'a, T: Number>(mut a: MatMut<T>, space: &'a Workspace) -> Result<Option<&'a [f64]>> {
    let (rows, size) = a.shape();
    let (left, right) = (space.zeros((1, size))?, space.zeros((1, size - 1))?);
    let stack = space.stack(bidiag::bidiag_in_place_scratch::<T>(rows, size, space.threads, <_>::default()))?;
    bidiag::bidiag_in_place(a.rb_mut(), left, right, space.threads, stack, <_>::default());
    let (band, spare, values) = (space.numbers(size)?, space.numbers(size)?, space.numbers(size)?);
    let mut find = || {
        for (at, pair) in band.iter_mut().enumerate() {
            *pair = [squared(a[(at, at)])?, if at + 1 < size { squared(a[(at, at + 1)])? } else { 0.0 }];
        }
        banded::singular_values(band, spare, values)?;
        values.sort_by(|a, b| b.total_cmp(a));
        Some(())
    };
    Ok(find().map(|()| &*values))
}

/// In ascending order, from the lower triangle. `None` leaves it to `faer` alone.
fn hermitian_values<'a, T: Number>(mut a: MatMut<T>, space: &'a Workspace) -> Result<Option<&'a [f64]>> {
    let size = a.nrows();
    let stack = space.stack(tridiag::tridiag_in_place_scratch::<T>(size, space.threads, <_>::default()))?;
    tridiag::tridiag_in_place(a.rb_mut(), space.zeros((1, size - 1))?, space.threads, stack, <_>::default());
    let (values, beside) = (space.numbers(size)?, space.numbers(size)?);
    let mut find = || {
        for at in 0..size {
            values[at] = a[(at, at)].complex().re;
            beside[at] = if at + 1 < size { squared(a[(at + 1, at)])? } else { 0.0 };
        }
        banded::eigenvalues(values, beside)?;
        values.sort_by(f64::total_cmp);
        Some(())
    };
    Ok(find().map(|()| &*values))
}

pub(super) fn svd<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    let Some(scale) = scale_of(a, |_, _| true) else { return Ok(false) };
    let ((rows, columns), least) = (a.shape(), a.nrows().min(a.ncols()));
    let scaled = space.matrix(a.shape(), |row, column| a[(row, column)].times(1.0 / scale))?;
    // A long matrix is better reduced to a triangle first, which `faer` does.
    if let ([only], true) = (results, rows.max(columns) <= 2 * least && least > 0) {
        let tall = if rows < columns { scaled.as_ref().transpose() } else { scaled.as_ref() };
        if let Some(values) = singular_values(space.copy(tall)?, space)? {
            only.fill(|at, _| values[at] * scale);
            return Ok(true);
        }
    }
    let (mut u, mut v, mut wanted) = (None, None, ComputeSvdVectors::No);
    if let [left, _, right] = results {
        (u, v) = (Some(space.zeros((rows, left.columns))?), Some(space.zeros((columns, right.rows))?));
        wanted = if left.columns + right.rows > 2 * least { ComputeSvdVectors::Full } else { ComputeSvdVectors::Thin };
    }
    let mut values = space.zeros::<T>((least, 1))?.col_mut(0);
    let stack = space.stack(svd::svd_scratch::<T>(rows, columns, wanted, wanted, space.threads, <_>::default()))?;
    let diagonal = values.rb_mut().as_diagonal_mut();
    let outcome = svd::svd(scaled.as_ref(), diagonal, u.rb_mut(), v.rb_mut(), space.threads, stack, <_>::default());
    results[results.len() / 2].fill(|at, _| values[at].complex().re * scale);
    if let Some((u, v)) = u.zip(v) {
        results[0].fill(|row, column| u[(row, column)]);
        results[2].fill(|row, column| v[(column, row)].conjugate());
    }
    Ok(outcome.is_ok())
}

fn vectors_wanted(results: &[Item]) -> ComputeEigenvectors {
    if results.len() > 1 { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No }
}

pub(super) fn eigh<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    let Some(scale) = scale_of(a, |row, column| row >= column) else { return Ok(false) };
    let scaled = space.matrix(a.shape(), |row, column| match row.cmp(&column) {
        std::cmp::Ordering::Greater => a[(row, column)].times(1.0 / scale),
        std::cmp::Ordering::Equal => T::of(a[(row, row)].complex().re / scale),
        std::cmp::Ordering::Less => T::of(0.0),
    })?;
    if let ([only], 1..) = (results, a.nrows())
        && let Some(values) = hermitian_values(space.copy(scaled.as_ref())?, space)?
    {
        only.fill(|at, _| values[at] * scale);
        return Ok(true);
    }
    let mut values = space.zeros::<T>((a.nrows(), 1))?.col_mut(0);
    let mut vectors = results.get(1).map(|_| space.zeros(a.shape())).transpose()?;
    let needed = evd::self_adjoint_evd_scratch::<T>(a.nrows(), vectors_wanted(results), space.threads, <_>::default());
    let (diagonal, stack) = (values.rb_mut().as_diagonal_mut(), space.stack(needed)?);
    let outcome =
        evd::self_adjoint_evd(scaled.as_ref(), diagonal, vectors.rb_mut(), space.threads, stack, <_>::default());
    results[0].fill(|at, _| values[at].complex().re * scale);
    vectors.into_iter().for_each(|vectors| results[1].fill(|row, column| vectors[(row, column)]));
    Ok(outcome.is_ok())
}

/// Evens out the sums of each row and its column, by powers of two, since errors go with the matrix's norm. The diagonal
/// counts: James, Langou and Lowery, "On matrix balancing and eigenvector computation", 2014.
fn balance<T: Number>(mut a: MatMut<T>, scales: &mut [f64]) {
    const MAX_ROUNDS: usize = 100;
    for _ in 0..MAX_ROUNDS {
        let mut has_changed = false;
        for (at, scale) in scales.iter_mut().enumerate() {
            let (row, column) = (a.as_ref().row(at).norm_l1(), a.as_ref().col(at).norm_l1());
            let factor = ((row / column).log2() / 2.0).round().clamp(-200.0, 200.0).exp2();
            if row > 0.0 && column > 0.0 && column * factor + row / factor < 0.95 * (column + row) {
                a.rb_mut().col_mut(at).iter_mut().for_each(|element| *element = element.times(factor));
                a.rb_mut().row_mut(at).iter_mut().for_each(|element| *element = element.over(factor));
                (*scale, has_changed) = (*scale * factor, true);
            }
        }
        if !has_changed {
            break;
        }
    }
}

pub(super) fn eig<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    if scale_of(a, |_, _| true).is_none() {
        return Ok(false);
    }
    // Balancing can shrink an element that matters to nothing. A matrix whose vectors suffer is solved again as it is.
    let (scales, mut balanced) = (space.numbers(a.nrows())?, space.copy(a)?);
    scales.fill(1.0);
    balance(balanced.rb_mut(), scales);
    let has_answer = eig_of_balanced(balanced, scales, results, space)?;
    if scales.iter().all(|&scale| scale == 1.0) || (has_answer && is_sound(a, results, space)?) {
        return Ok(has_answer);
    }
    scales.fill(1.0);
    eig_of_balanced(space.copy(a)?, scales, results, space)
}

/// Whether the vectors, if there are any, have kept half of their digits.
fn is_sound<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    let [values, vectors] = results else { return Ok(true) };
    let (values, vectors) = (values.matrix::<c64>(), vectors.matrix::<c64>());
    let mut residual = space.matrix(a.shape(), |row, column| -vectors[(row, column)] * values[(column, 0)])?;
    let a = space.matrix(a.shape(), |row, column| a[(row, column)].complex())?;
    faer::linalg::matmul::matmul(residual.rb_mut(), faer::Accum::Add, a.as_ref(), vectors, c64::ONE, space.threads);
    Ok(residual.norm_max() <= f64::EPSILON.sqrt() * a.norm_max())
}

fn eig_of_balanced<T: Number>(a: MatMut<T>, scales: &[f64], results: &[Item], space: &Workspace) -> Result<bool> {
    let Some(scale) = scale_of(a.as_ref(), |_, _| true) else { return Ok(false) };
    let (size, wanted, no) = (a.nrows(), vectors_wanted(results), ComputeEigenvectors::No);
    let mut values = space.zeros::<c64>((size, 1))?.col_mut(0);
    let mut vectors = results.get(1).map(|_| space.zeros::<c64>(a.shape())).transpose()?;
    let stack = space.stack(evd::evd_scratch::<T>(size, no, wanted, space.threads, <_>::default()))?;
    let outcome = if T::IS_REAL {
        let scaled = space.matrix(a.shape(), |row, column| a[(row, column)].complex().re / scale)?;
        let (mut re, mut im) = (space.zeros::<f64>((size, 1))?.col_mut(0), space.zeros::<f64>((size, 1))?.col_mut(0));
        let mut parts = results.get(1).map(|_| space.zeros::<f64>(a.shape())).transpose()?;
        let (real, imaginary) = (re.rb_mut().as_diagonal_mut(), im.rb_mut().as_diagonal_mut());
        let outcome =
            evd::evd_real(scaled.as_ref(), real, imaginary, None, parts.rb_mut(), space.threads, stack, <_>::default());
        // A conjugate pair shares two columns, which hold the first one's real and imaginary parts.
        let mut at = 0;
        while at < size {
            let count = if im[at] == 0.0 || at + 1 == size { 1 } else { 2 };
            for (column, sign) in (at..at + count).zip([1.0, -1.0]) {
                values[column] = c64::new(re[at], sign * im[at]);
                if let Some((vectors, parts)) = vectors.as_mut().zip(parts.as_ref()) {
                    let imaginary = |row| if count == 2 { sign * parts[(row, at + 1)] } else { 0.0 };
                    (0..size).for_each(|row| vectors[(row, column)] = c64::new(parts[(row, at)], imaginary(row)));
                }
            }
            at += count;
        }
        outcome
    } else {
        let scaled = space.matrix(a.shape(), |row, column| a[(row, column)].complex() / scale)?;
        let diagonal = values.rb_mut().as_diagonal_mut();
        evd::evd_cplx(scaled.as_ref(), diagonal, None, vectors.rb_mut(), space.threads, stack, <_>::default())
    };
    results[0].fill(|at, _| values[at] * scale);
    if let Some(mut vectors) = vectors {
        // As in LAPACK, each has length 1, and its largest element is real.
        for mut vector in vectors.rb_mut().col_iter_mut() {
            vector.rb_mut().iter_mut().zip(scales).for_each(|(element, scale)| *element *= scale);
            let length = vector.norm_l2();
            vector.rb_mut().iter_mut().for_each(|element| *element /= length);
            let largest = vector.as_ref().iter().copied().max_by(|a, b| a.norm_sqr().total_cmp(&b.norm_sqr()));
            let turn = largest.map_or(c64::ONE, |largest| largest.conj() / largest.norm());
            vector.iter_mut().for_each(|element| *element *= turn);
        }
        results[1].fill(|row, column| vectors[(row, column)]);
    }
    Ok(outcome.is_ok())
}
