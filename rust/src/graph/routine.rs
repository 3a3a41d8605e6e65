//! Work that the CPU hands to a library.

use super::{Shape, UOp};
use crate::dtype::DType;
use crate::error::{Result, bail, tuple};
use crate::sym::Dim;

/// Each is batched over leading axes. Factorisations take `float64` or `complex128`, and fill a result with NaN where
/// there is none. Transforms run along the last axis, and are not scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum Routine {
    /// Sources: a matrix, and the right sides as columns.
    Solve,
    /// As `Solve`, reading only the lower triangle.
    SolveLower,
    Inverse,
    /// Gives the determinant, its sign, and the logarithm of its size.
    Determinant,
    Cholesky,
    Qr,
    FullQr,
    /// Gives only the `R` of `Qr`.
    Triangle,
    /// Gives `U`, the singular values and `Vᴴ`.
    Svd,
    FullSvd,
    SingularValues,
    /// Gives the values and the vectors of the Hermitian matrix that the lower triangle stands for.
    Eigh,
    EighValues,
    Eig,
    EigValues,
    Fft,
    InverseFft,
    /// Leaves out the negative frequencies.
    RealFft,
    /// The inverses of `RealFft`, for the two lengths that give a spectrum of this size.
    InverseRealFft,
    InverseOddRealFft,
}

impl Routine {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub(crate) fn is_transform(self) -> bool {
        use Routine::*;
        matches!(self, Fft | InverseFft | RealFft | InverseRealFft | InverseOddRealFft)
    }

    pub(crate) fn result_count(self) -> usize {
        use Routine::*;
        match self {
            Determinant | Svd | FullSvd => 3,
            Qr | FullQr | Eigh | Eig => 2,
            _ => 1,
        }
    }

    pub(crate) fn results_for(self, sources: &[UOp]) -> Result<Vec<(DType, Shape)>> {
        self.results(&Vec::from_iter(sources.iter().map(|source| (source.dtype(), source.shape()))))
    }

    /// The dtype and shape of each, or an error if it cannot take sources like these.
    pub(crate) fn results(self, sources: &[(DType, &[Dim])]) -> Result<Vec<(DType, Shape)>> {
        match self.forms(sources) {
            Some(results) => Ok(results),
            None => {
                let given: Vec<_> = sources.iter().map(|(dtype, shape)| format!("{dtype} {}", tuple(shape))).collect();
                bail!(Value, "{}: cannot take {}", self.name(), given.join(" and "))
            }
        }
    }

    fn forms(self, sources: &[(DType, &[Dim])]) -> Option<Vec<(DType, Shape)>> {
        use Routine::*;
        let &(dtype, shape) = sources.first()?;
        let (batch, own) =
            shape.split_at_checked(shape.len().checked_sub(if self.is_transform() { 1 } else { 2 })?)?;
        let (rows, columns) = (own[0].fixed()?, own[own.len() - 1].fixed()?);
        let (least, real) = (rows.min(columns), dtype.real());
        let is_typed = match self {
            RealFft => matches!(dtype, DType::Float32 | DType::Float64),
            _ if self.is_transform() => dtype.is_complex(),
            _ => real == DType::Float64,
        };
        let needs_square = !matches!(self, Qr | FullQr | Triangle | Svd | FullSvd | SingularValues);
        let takes_two = matches!(self, Solve | SolveLower);
        if !is_typed || least < 1 || (needs_square && rows != columns) || sources.len() != 1 + usize::from(takes_two) {
            return None;
        }
        let form = |dtype, sizes: &[i64]| -> (DType, Shape) {
            (dtype, batch.iter().cloned().chain(sizes.iter().map(|&size| size.into())).collect())
        };
        Some(match self {
            Solve | SolveLower => {
                let mut sides = form(dtype, &[rows]);
                sides.1.push(sources[1].1.last().filter(|count| !count.is(0))?.clone());
                vec![Some(sides).filter(|sides| (sides.0, &sides.1[..]) == sources[1])?]
            }
            Inverse | Cholesky | Fft | InverseFft => vec![(dtype, shape.into())],
            Determinant => vec![form(dtype, &[]), form(dtype, &[]), form(real, &[])],
            Qr => vec![form(dtype, &[rows, least]), form(dtype, &[least, columns])],
            Triangle => vec![form(dtype, &[least, columns])],
            FullQr => vec![form(dtype, &[rows, rows]), form(dtype, &[rows, columns])],
            Svd => vec![form(dtype, &[rows, least]), form(real, &[least]), form(dtype, &[least, columns])],
            FullSvd => vec![form(dtype, &[rows, rows]), form(real, &[least]), form(dtype, &[columns, columns])],
            SingularValues | EighValues => vec![form(real, &[least])],
            Eigh => vec![form(real, &[rows]), form(dtype, &[rows, rows])],
            Eig => vec![form(dtype.complex(), &[rows]), form(dtype.complex(), &[rows, rows])],
            EigValues => vec![form(dtype.complex(), &[rows])],
            RealFft => vec![form(dtype.complex(), &[columns / 2 + 1])],
            InverseRealFft => vec![form(real, &[Some(2 * columns - 2).filter(|&length| length > 0)?])],
            InverseOddRealFft => vec![form(real, &[2 * columns - 1])],
        })
    }
}
