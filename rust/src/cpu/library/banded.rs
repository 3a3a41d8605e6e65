//! The eigenvalues of a tridiagonal matrix, and the singular values of a bidiagonal one. `faer` finds them by rotations,
//! whose square roots take most of its time when no vectors are wanted. These iterations work on squares, and need none.

const NEGLIGIBLE: f64 = f64::EPSILON * f64::EPSILON;
const MAX_SWEEPS_PER_VALUE: usize = 40;

/// Turns the diagonal into the eigenvalues, in no order. `None` if they do not settle. The QL steps are those of Pal,
/// Walker and Kahan.
pub(super) fn eigenvalues(diagonal: &mut [f64], squares_beside: &mut [f64]) -> Option<()> {
    let (d, e) = (diagonal, squares_beside);
    let mut sweeps = 0..MAX_SWEEPS_PER_VALUE * d.len();
    for first in 0..d.len() {
        loop {
            let is_cut = |&at: &usize| e[at] <= NEGLIGIBLE * (d[at] * d[at + 1]).abs() + f64::MIN_POSITIVE;
            let last = (first..d.len() - 1).find(is_cut).unwrap_or(d.len() - 1);
            if last == first {
                break;
            }
            sweeps.next()?;
            let half_gap = (d[first + 1] - d[first]) / 2.0;
            let shift = d[first] - e[first] / (half_gap + (half_gap * half_gap + e[first]).sqrt().copysign(half_gap));
            let (mut cosine2, mut sine2, mut pivot) = (1.0, 0.0, d[last] - shift);
            let mut pivot2 = pivot * pivot;
            for at in (first..last).rev() {
                let (length2, cosine2_before, pivot_before) = (pivot2 + e[at], cosine2, pivot);
                e[at + 1] = sine2 * length2;
                (cosine2, sine2) = (pivot2 / length2, e[at] / length2);
                pivot = cosine2 * (d[at] - shift) - sine2 * pivot_before;
                d[at + 1] = pivot_before + (d[at] - pivot);
                pivot2 = if cosine2 == 0.0 { cosine2_before * e[at] } else { pivot * pivot / cosine2 };
            }
            (e[first], d[first]) = (sine2 * pivot2, shift + pivot);
        }
    }
    d.iter().all(|value| value.is_finite()).then_some(())
}

/// The squares of an element of the diagonal, and of the one beside it.
pub(super) type Squares = [f64; 2];

/// Subtracts `shift` from each squared singular value. Gives the least pivot before the last, and the last. If one is
/// negative, the shift was too large.
fn sweep(from: &[Squares], to: &mut [Squares], shift: f64) -> (f64, f64) {
    let (mut pivot, mut least) = (from[0][0] - shift, f64::INFINITY);
    for (pair, made) in from.windows(2).zip(to.iter_mut()) {
        if pivot < 0.0 {
            return (pivot, f64::NEG_INFINITY);
        }
        let sum = pivot + pair[0][1];
        let ratio = pair[1][0] / sum;
        (*made, least, pivot) = ([sum, pair[0][1] * ratio], least.min(pivot), pivot * ratio - shift);
    }
    to[from.len() - 1] = [pivot, 0.0];
    (least, pivot)
}

/// A guess from below at the least squared singular value, which is at most `bound`.
fn shift_for(block: &[Squares], bound: f64) -> f64 {
    let &[ref rest @ .., [a, b], [c, _]] = block else { return 0.0 };
    let mean = (a + b + c) / 2.0;
    let of_corner = a * c / (mean + (mean * mean - a * c).max(0.0).sqrt());
    if bound < 0.999 * of_corner {
        return bound / 2.0;
    }
    let coupling = rest.last().map_or(0.0, |above| above[1] / above[0]) * (b * c / (a - c).powi(2)).min(1.0);
    of_corner * (1.0 - (4.0 * coupling + 16.0 * f64::EPSILON).min(0.75))
}

/// Fills `values`, in no order. `None` if they do not settle. It is the dqds of Fernando and Parlett.
pub(super) fn singular_values(band: &mut [Squares], spare: &mut [Squares], values: &mut [f64]) -> Option<()> {
    let mut sweeps = 0..MAX_SWEEPS_PER_VALUE * band.len();
    // Each with the sum of the shifts that it has had.
    let mut blocks = vec![(0..band.len(), 0.0)];
    while let Some((mut range, mut shifted)) = blocks.pop() {
        // Small values come out at the end, and sooner if they start there.
        if let block @ &mut [[first, _], .., [last, _]] = &mut band[range.clone()]
            && first < last
        {
            block.reverse();
            (1..block.len()).for_each(|at| block[at - 1][1] = block[at][1]);
        }
        let (mut bound, mut next_bound) = (0.0, 0.0);
        while let Some(last) = range.clone().last() {
            let value = shifted + band[last][0];
            if last == range.start || band[last - 1][1] <= NEGLIGIBLE * value {
                (values[last], range.end, bound) = (value.sqrt(), last, next_bound);
                continue;
            }
            if let Some(cut) = (range.start..last).rfind(|&at| band[at][1] <= NEGLIGIBLE * shifted) {
                blocks.extend([(range.start..cut + 1, shifted), (cut + 1..range.end, shifted)]);
                break;
            }
            let (block, made) = (&mut band[range.clone()], &mut spare[range.clone()]);
            let mut shift = shift_for(block, bound);
            for failures in 0.. {
                sweeps.next()?;
                let (least, end) = sweep(block, made, shift);
                if end >= 0.0 {
                    (shifted, bound, next_bound) = (shifted + shift, least.min(end), least);
                    break;
                }
                // A last pivot says by how much, at most, the shift was too large.
                let is_near = shift + end > 0.0;
                let smaller = if is_near { (shift + end) * (1.0 - 4.0 * f64::EPSILON) } else { shift / 4.0 };
                shift = if failures < 2 { smaller } else { 0.0 };
            }
            block.copy_from_slice(made);
        }
    }
    values.iter().all(|value| value.is_finite()).then_some(())
}
