//! Composition: one view that reads what a view of a view reads.
//!
//! The outer view gives a row-major position in the inner view's shape, an affine function of the index. Its digits
//! in that shape's mixed radix are affine too, unless a digit carries somewhere in the index box. So the digits are
//! peeled off one at a time, each checked for carries. The inner mask then bounds each digit, and bounds propagation
//! finds the box of indices, if there is one, that meets all of those bounds.

use super::{Ints, Ranges, View};
use smallvec::{SmallVec, smallvec};

/// Why two views do not compose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// A digit carries once every `period` steps along this outer axis. Splitting the axis there removes the carry.
    Carry {
        axis: usize,
        period: i64,
    },
    Irregular,
}

#[derive(Clone)]
struct Affine {
    slopes: Ints,
    constant: i64,
}

/// One axis of the inner view, after merging.
struct Digit {
    radix: i64,
    stride: i64,
    valid: (i64, i64),
}

/// The least and greatest value of an affine function over a box that is not empty.
pub(super) fn range_over(indices: &[(i64, i64)], slopes: &[i64], constant: i64) -> (i64, i64) {
    indices.iter().zip(slopes).fold((constant, constant), |(low, high), (&(start, end), slope)| {
        let (first, last) = (start * slope, (end - 1) * slope);
        (low + first.min(last), high + first.max(last))
    })
}

impl View {
    /// The view that reads `self` as `outer` reads a row-major array of `self`'s shape.
    pub fn compose(&self, outer: &View) -> Result<View, Obstacle> {
        let nothing = || match outer.rank() {
            0 => Err(Obstacle::Irregular),
            rank => Ok(View::new(outer.shape.clone(), smallvec![0; rank], 0, Some(smallvec![(0, 0); rank]))),
        };
        if outer.valid_count() == 0 || self.valid_count() == 0 {
            return nothing();
        }
        let mut indices = outer.valid_box();
        let (digits, offset) = self.digits();
        let mut rest = Affine { slopes: outer.strides.clone(), constant: outer.offset };
        let mut values: SmallVec<[Affine; 6]> = SmallVec::new();
        for (place, digit) in digits.iter().enumerate() {
            let is_last = place + 1 == digits.len();
            values.push(if is_last { rest.clone() } else { rest.peel(digit.radix, &indices, &outer.shape)? });
        }

        let masked = || digits.iter().zip(&values).filter(|(digit, _)| digit.valid != (0, digit.radix));
        loop {
            let before = indices.clone();
            if !masked().all(|(digit, value)| value.tighten(digit.valid, &mut indices)) {
                return nothing();
            }
            if indices == before {
                break;
            }
        }
        for (digit, value) in masked() {
            let (low, high) = range_over(&indices, &value.slopes, value.constant);
            if low < digit.valid.0 || high >= digit.valid.1 {
                return Err(Obstacle::Irregular);
            }
        }

        let (mut strides, mut offset): (Ints, _) = (smallvec![0; outer.rank()], offset);
        for (digit, value) in digits.iter().zip(&values) {
            offset += digit.stride * value.constant;
            for (stride, slope) in strides.iter_mut().zip(&value.slopes) {
                *stride += digit.stride * slope;
            }
        }
        Ok(View::new(outer.shape.clone(), strides, offset, Some(indices)))
    }

    /// The axes, innermost first, merged wherever a carry between them changes nothing; and the offset to go with them.
    fn digits(&self) -> (SmallVec<[Digit; 6]>, i64) {
        let (mut digits, mut offset) = (SmallVec::<[Digit; 6]>::new(), self.offset);
        for axis in (0..self.rank()).rev().filter(|&axis| self.shape[axis] != 1) {
            let (radix, stride, (start, end)) = (self.shape[axis], self.strides[axis], self.valid(axis));
            match digits.last_mut() {
                Some(inner) if inner.valid == (0, inner.radix) && stride == inner.radix * inner.stride => {
                    inner.valid = (start * inner.radix, end * inner.radix);
                    inner.radix *= radix;
                }
                Some(inner) if end - start == 1 => {
                    let skipped = start * inner.radix;
                    offset -= skipped * inner.stride;
                    inner.valid = (skipped + inner.valid.0, skipped + inner.valid.1);
                    inner.radix *= radix;
                }
                _ => digits.push(Digit { radix, stride, valid: (start, end) }),
            }
        }
        (digits, offset)
    }
}

impl Affine {
    /// Returns `self % radix` and leaves `self / radix`, if both are affine over the box.
    fn peel(&mut self, radix: i64, indices: &[(i64, i64)], shape: &[i64]) -> Result<Affine, Obstacle> {
        let at_corner = |slopes: &[i64]| indices.iter().zip(slopes).map(|(range, slope)| range.0 * slope).sum::<i64>();
        let first = (self.constant + at_corner(&self.slopes)).rem_euclid(radix);
        let slopes: Ints = self.slopes.iter().map(|slope| (first + slope).rem_euclid(radix) - first).collect();
        let digit = Affine { constant: first - at_corner(&slopes), slopes };
        let (low, high) = range_over(indices, &digit.slopes, digit.constant);
        if low < 0 || high >= radix {
            let periodic = self.slopes.iter().zip(indices).enumerate().find_map(|(axis, (slope, &(start, end)))| {
                let period = radix.checked_div(slope.abs()).filter(|period| period * slope.abs() == radix)?;
                (period > 1 && end - start > period && [start, end, shape[axis]].iter().all(|edge| edge % period == 0))
                    .then_some(Obstacle::Carry { axis, period })
            });
            return Err(periodic.unwrap_or(Obstacle::Irregular));
        }
        self.constant = (self.constant - digit.constant) / radix;
        for (slope, low_part) in self.slopes.iter_mut().zip(&digit.slopes) {
            *slope = (*slope - low_part) / radix;
        }
        Ok(digit)
    }

    /// Drops the indices at which no choice of the others puts the value in `start..end`. False if none are left.
    fn tighten(&self, (start, end): (i64, i64), indices: &mut Ranges) -> bool {
        for axis in 0..indices.len() {
            let (low, high) = range_over(indices, &self.slopes, self.constant);
            if high < start || low >= end {
                return false;
            }
            let slope = self.slopes[axis];
            if slope != 0 {
                // How many steps from each extreme the value can still reach the range.
                let (from_high, from_low) = ((high - start) / slope.abs(), (end - 1 - low) / slope.abs());
                let (from_first, from_last) = if slope > 0 { (from_low, from_high) } else { (from_high, from_low) };
                let (first, past) = indices[axis];
                indices[axis] = (first.max(past - 1 - from_last), past.min(first + from_first + 1));
                if indices[axis].0 >= indices[axis].1 {
                    return false;
                }
            }
        }
        true
    }
}
