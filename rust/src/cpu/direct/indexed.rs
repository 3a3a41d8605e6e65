//! Reads and writes the parts of an array that lie at a list of offsets, which count elements.

use super::Strided;
use super::copy::with_size;
use super::walk::Walk;
use crate::cpu::isa::with_simd;
use crate::cpu::reducers::{combiner, with_reducer};
use crate::cpu::threads::{Shared, share};
use crate::scalar::{BinaryOp, Lane};
use std::hint::select_unpredictable;

/// Flags that are tested together.
const GROUP: usize = 16;
const ALL_SET: u128 = u128::from_ne_bytes([1; GROUP]);

pub fn count_true(flags: &[u8]) -> usize {
    with_simd(
        #[inline(always)]
        || {
            flags
                .chunks(u16::MAX.into())
                .map(|part| part.iter().map(|&flag| u16::from(flag != 0)).sum::<u16>() as usize)
                .sum()
        },
    )
}

/// Fills `found`, which has room for just that many, with `offset(position)` for each flag that is set.
#[inline]
pub fn positions_of_true(flags: &[u8], found: &mut [i64], offset: impl Fn(usize) -> i64) {
    let (to, total) = (found.as_mut_ptr(), found.len());
    let put = |place, count| {
        if count < total {
            // SAFETY: it has just been checked to be in range.
            unsafe { *to.add(count) = offset(place) }
        }
    };
    let whole = |place: usize, count: usize| (0..GROUP).for_each(|at| put(place + at, count + at));
    each_flagged(flags, whole, |place, count, _| put(place, count))
}

/// Gives `whole` the start of each group whose flags are all set, and `single` each flag of a mixed group, so that no
/// branch depends on one flag. Both also get the number of flags that are set before that place.
#[inline(always)]
fn each_flagged(flags: &[u8], mut whole: impl FnMut(usize, usize), mut single: impl FnMut(usize, usize, bool)) {
    let mut count = 0;
    for (group, first) in flags.chunks(GROUP).zip((0..).step_by(GROUP)) {
        match group.first_chunk::<GROUP>().map(|group| u128::from_ne_bytes(*group)) {
            Some(0) => {}
            Some(ALL_SET) => {
                whole(first, count);
                count += GROUP;
            }
            _ => group.iter().zip(first..).for_each(|(&flag, place)| {
                single(place, count, flag != 0);
                count += usize::from(flag != 0);
            }),
        }
    }
}

/// # Safety
///
/// Both must be row-major and apart. The source must have an element for each flag, and the target for each that is set.
pub unsafe fn compress(target: &Strided, source: &Strided, flags: &[u8]) {
    let total = target.sizes[0] as usize;
    // SAFETY: the caller's promise. What is written for a flag that is not set is overwritten.
    with_size!(source.dtype.size(), T => unsafe {
        let (to, from) = (target.address as *mut T, source.address as *const T);
        let whole = |place, count| to.add(count).copy_from_nonoverlapping(from.add(place), GROUP);
        each_flagged(flags, whole, |place, count, _| if count < total { *to.add(count) = *from.add(place) })
    })
}

/// The reverse of [`compress`], from a vector or from one element.
///
/// # Safety
///
/// As for [`compress`], but the source may have any stride.
pub unsafe fn expand(target: &Strided, source: &Strided, flags: &[u8]) {
    let step = source.strides.first().map_or(0, |&stride| stride as isize);
    // SAFETY: the caller's promise.
    with_size!(target.dtype.size(), T => unsafe {
        let (to, mut spare) = (target.address as *mut T, T::default());
        let from = |count: usize| (source.address as *const T).wrapping_offset(count as isize * step);
        let whole = |place: usize, count| (0..GROUP).for_each(|at| *to.add(place + at) = *from(count + at));
        // Another thread may be writing the other elements, so they are not even written as they were.
        let spare = &raw mut spare;
        let unused = (spare, spare.cast_const());
        each_flagged(flags, whole, |place, count, is_set| {
            let (to, from) = select_unpredictable(is_set, (to.add(place), from(count)), unused);
            *to = *from
        })
    })
}

pub fn are_below(positions: &[i64], size: i64) -> bool {
    with_simd(
        #[inline(always)]
        || positions.iter().fold(0, |most, &position| most.max(position as u64)) < size as u64,
    )
}

/// The offsets of positions along an axis, which may count from its end. Gives whether all are in range.
pub fn offsets_at(positions: &[i64], offsets: &mut [i64], size: i64, stride: i64) -> bool {
    with_simd(
        #[inline(always)]
        || {
            let mut are_in_range = true;
            for (offset, &position) in offsets.iter_mut().zip(positions) {
                let position = if position < 0 { position + size } else { position };
                are_in_range &= (position as u64) < size as u64;
                *offset = position.wrapping_mul(stride);
            }
            are_in_range
        },
    )
}

fn without_first<'a>(rows: &Strided<'a>) -> (Strided<'a>, isize) {
    (Strided { sizes: &rows.sizes[1..], strides: &rows.strides[1..], ..*rows }, rows.step(0, rows.sizes.len()))
}

/// # Safety
///
/// `rows` must have a row like `part` for each offset, and `part` must be valid when moved by each. They must not overlap.
pub unsafe fn take(rows: &Strided, part: &Strided, offsets: &[i64]) {
    let ((row, step), size) = (without_first(rows), part.dtype.size());
    let (walk, count) = (Walk::<2>::new(part.sizes, [&row, part].into_iter()), part.sizes.iter().product::<i64>());
    let target = |at: usize| row.address.wrapping_add_signed(at as isize * step);
    share(offsets.len(), 4 * offsets.len() * count as usize, |range| {
        // SAFETY: the caller's promise, and each row goes to one thread.
        with_size!(size, T => unsafe {
            let source = |at: usize| (part.address as *const T).wrapping_offset(offsets[at] as isize);
            let move_one = |[to, from]: [usize; 2]| *(to as *mut T) = *(from as *const T);
            match count {
                1 => {
                    let (mut to, from) = (target(range.start) as *mut T, part.address as *const T);
                    for &offset in &offsets[range] {
                        *to = *from.wrapping_offset(offset as isize);
                        to = to.wrapping_byte_offset(step);
                    }
                }
                ..16 => range.for_each(|at| walk.elements([target(at), source(at) as usize], move_one)),
                _ => range.for_each(|at| walk.copy([target(at), source(at) as usize], size)),
            }
        })
    })
}

/// The reverse of [`take`]. With `op`, for a dtype that fills a lane, rows are combined with what is there.
///
/// # Safety
///
/// As for [`take`].
pub unsafe fn put(part: &Strided, offsets: &[i64], rows: &Strided, op: Option<BinaryOp>) {
    let ((row, step), size) = (without_first(rows), part.dtype.size());
    let (walk, count) = (Walk::<2>::new(part.sizes, [part, &row].into_iter()), part.sizes.iter().product::<i64>());
    let starts = offsets.iter().enumerate().map(|(at, &offset)| {
        [
            part.address.wrapping_add_signed(offset as isize * size as isize),
            row.address.wrapping_add_signed(at as isize * step),
        ]
    });
    let each = |update: &dyn Fn([usize; 2])| starts.clone().for_each(|starts| walk.elements(starts, update));
    // SAFETY: the caller's promise.
    unsafe {
        match op {
            None if count >= 16 => starts.for_each(|starts| walk.copy(starts, size)),
            None => with_size!(size, T => {
                let update = |[to, from]: [usize; 2]| *(to as *mut T) = *(from as *const T);
                match count {
                    1 => update_each::<T>(part.address, offsets, row.address, step, update),
                    _ => each(&update),
                }
            }),
            Some(op) => with_reducer!(op, Lane::of(part.dtype), T, OP => {
                let update = |[to, from]: [usize; 2]| {
                    let (to, from) = (Shared::<T>::at(to).element(0), Shared::<T>::at(from).element(0));
                    *to = combiner::<T, OP>()(*to, *from)
                };
                match count {
                    1 => update_each::<T>(part.address, offsets, row.address, step, update),
                    _ => each(&update),
                }
            }),
        }
    }
}

fn update_each<T>(table: usize, offsets: &[i64], mut value: usize, step: isize, update: impl Fn([usize; 2])) {
    for &offset in offsets {
        update([(table as *mut T).wrapping_offset(offset as isize) as usize, value]);
        value = value.wrapping_add_signed(step);
    }
}
