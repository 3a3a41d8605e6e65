//! Factorisations that take a fixed number of steps. Each says whether it has filled its results.

use super::workspace::{Item, Number, Workspace};
use crate::error::Result;
use faer::linalg::lu::partial_pivoting as lu;
use faer::linalg::{cholesky::llt, householder, qr::no_pivoting, triangular_solve};
use faer::perm::PermRef;
use faer::reborrow::{IntoConst, Reborrow, ReborrowMut};
use faer::{Conj, MatRef};

struct Lu<'a, T> {
    /// L below U.
    packed: MatRef<'a, T>,
    order: PermRef<'a, usize>,
    is_odd: bool,
}

impl<'a, T: Number> Lu<'a, T> {
    fn of(a: MatRef<T>, space: &'a Workspace) -> Result<Self> {
        let (size, mut packed) = (a.nrows(), space.copy(a)?);
        let stack =
            space.stack(lu::factor::lu_in_place_scratch::<usize, T>(size, size, space.threads, <_>::default()))?;
        let (forward, backward) = (space.numbers(size)?, space.numbers(size)?);
        let (info, order) =
            lu::factor::lu_in_place(packed.rb_mut(), forward, backward, space.threads, stack, <_>::default());
        Ok(Lu { packed: packed.into_const(), order, is_odd: info.transposition_count % 2 == 1 })
    }
}

pub(super) fn solve<T: Number>(a: MatRef<T>, sides: MatRef<T>, result: &Item, space: &Workspace) -> Result<bool> {
    let Lu { packed, order, .. } = Lu::of(a, space)?;
    let mut x = space.matrix(sides.shape(), |row, column| sides[(order.arrays().0[row], column)])?;
    triangular_solve::solve_unit_lower_triangular_in_place(packed, x.rb_mut(), space.threads);
    triangular_solve::solve_upper_triangular_in_place(packed, x.rb_mut(), space.threads);
    result.fill(|row, column| x[(row, column)]);
    Ok(true)
}

pub(super) fn solve_lower<T: Number>(lower: MatRef<T>, sides: MatRef<T>, result: &Item, space: &Workspace) -> bool {
    result.fill(|row, column| sides[(row, column)]);
    triangular_solve::solve_lower_triangular_in_place(lower, result.matrix_mut::<T>(), space.threads);
    true
}

pub(super) fn inverse<T: Number>(a: MatRef<T>, result: &Item, space: &Workspace) -> Result<bool> {
    let Lu { packed, order, .. } = Lu::of(a, space)?;
    let (order, mut x) = (order.arrays().0, space.matrix(a.shape(), |row, column| T::of(f64::from(row == column)))?);
    // L's inverse is zero above its diagonal, so a later group of its columns needs less of L.
    let group = a.nrows().div_ceil(4).max(64);
    for first in (0..a.nrows()).step_by(group) {
        let part = x.rb_mut().get_mut(first.., first..a.nrows().min(first + group));
        triangular_solve::solve_unit_lower_triangular_in_place(packed.get(first.., first..), part, space.threads);
    }
    triangular_solve::solve_upper_triangular_in_place(packed, x.rb_mut(), space.threads);
    let source = space.numbers::<usize>(order.len())?;
    order.iter().enumerate().for_each(|(from, &to)| source[to] = from);
    result.fill(|row, column| x[(row, source[column])]);
    Ok(true)
}

pub(super) fn determinant<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    let Lu { packed, is_odd, .. } = Lu::of(a, space)?;
    // The powers of two are kept apart, so that no partial product overflows.
    let (mut sign, mut fraction, mut exponent) = (T::of(if is_odd { -1.0 } else { 1.0 }), 1.0, 0);
    for pivot in (0..a.nrows()).map(|at| packed[(at, at)]) {
        // The pivots after a zero are NaN.
        if pivot.size() == 0.0 {
            (sign, fraction) = (T::of(0.0), 0.0);
            break;
        }
        sign *= if T::IS_REAL { T::of(pivot.complex().re.signum()) } else { pivot.over(pivot.size()) };
        let (own, own_exponent) = libm::frexp(pivot.size());
        let (product, carried) = libm::frexp(fraction * own);
        (fraction, exponent) = (product, exponent + own_exponent + carried);
    }
    results[0].fill(|_, _| sign.times(libm::ldexp(fraction, exponent)));
    results[1].fill(|_, _| sign);
    results[2].fill(|_, _| (2.0 * fraction).ln() + f64::from(exponent - 1) * std::f64::consts::LN_2);
    Ok(true)
}

pub(super) fn cholesky<T: Number>(a: MatRef<T>, result: &Item, space: &Workspace) -> Result<bool> {
    let zero = T::of(0.0);
    let mut lower = space.matrix(a.shape(), |row, column| if row >= column { a[(row, column)] } else { zero })?;
    let stack = space.stack(llt::factor::cholesky_in_place_scratch::<T>(a.nrows(), space.threads, <_>::default()))?;
    let outcome = llt::factor::cholesky_in_place(lower.rb_mut(), <_>::default(), space.threads, stack, <_>::default());
    (0..a.nrows()).for_each(|at| lower[(at, at)] = T::of(lower[(at, at)].complex().re));
    result.fill(|row, column| if row >= column { lower[(row, column)] } else { zero });
    Ok(outcome.is_ok())
}

pub(super) fn qr<T: Number>(a: MatRef<T>, results: &[Item], space: &Workspace) -> Result<bool> {
    let (r, (rows, columns)) = (&results[results.len() - 1], a.shape());
    let width = if let [q, _] = results { q.columns } else { 0 };
    let Some(scale) = super::spectra::scale_of(a, |_, _| true) else { return Ok(false) };
    let (least, block) = (rows.min(columns), no_pivoting::factor::recommended_block_size::<T>(rows, columns));
    let mut packed = space.matrix(a.shape(), |row, column| a[(row, column)].times(1.0 / scale))?;
    let mut factors = space.zeros((block, least))?;
    let needed = no_pivoting::factor::qr_in_place_scratch::<T>(rows, columns, block, space.threads, <_>::default());
    let stack = space.stack(needed)?;
    no_pivoting::factor::qr_in_place(packed.rb_mut(), factors.rb_mut(), space.threads, stack, <_>::default());

    let mut basis = space.matrix((rows, width), |row, column| T::of(f64::from(row == column)))?;
    let needed = householder::apply_block_householder_on_the_left_in_place_scratch::<T>(rows, block, width);
    let stack = space.stack(needed)?;
    // From the last block of reflections to the first, each leaves the identity's earlier columns as they are.
    for first in (0..least.min(width)).step_by(block).rev() {
        let end = least.min(first + block);
        householder::apply_block_householder_on_the_left_in_place_with_conj(
            packed.rb().get(first.., first..end),
            factors.rb().get(..end - first, first..end),
            Conj::No,
            basis.rb_mut().get_mut(first.., first..),
            space.threads,
            stack,
        );
    }
    // These turns make R's diagonal real.
    let turn = |at: usize| match (!T::IS_REAL && at < least).then(|| packed[(at, at)]) {
        Some(pivot) if pivot.size() > 0.0 => pivot.over(pivot.size()),
        _ => T::of(1.0),
    };
    let turns = space.matrix((r.rows, 1), |at, _| turn(at))?;
    if let [q, _] = results {
        q.fill(|row, column| basis[(row, column)] * turns[(column, 0)]);
    }
    r.fill(|row, column| match row <= column {
        true => (packed[(row, column)] * turns[(row, 0)].conjugate()).times(scale),
        false => T::of(0.0),
    });
    let mut r = r.matrix_mut::<T>();
    (0..least).for_each(|at| r[(at, at)] = T::of(r[(at, at)].complex().re));
    Ok(true)
}
