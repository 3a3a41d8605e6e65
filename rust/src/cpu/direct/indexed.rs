//! Reads and writes the parts of an array that lie at a list of offsets, which count elements.

use super::Strided;
use super::copy::with_size;
use super::walk::Walk;
use crate::cpu::isa::with_simd;
use crate::cpu::reduce::with_reducer;
use crate::cpu::threads::{Shared, share};
use crate::scalar::{Arithmetic, BinaryOp, Lane, with_lane};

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
    with_simd(
        #[inline(always)]
        || find_true(flags, found, offset),
    )
}

#[inline(always)]
fn find_true(flags: &[u8], found: &mut [i64], offset: impl Fn(usize) -> i64) {
    const GROUP: usize = 16;
    let mut count = 0;
    for (number, group) in flags.chunks(GROUP).enumerate() {
        if group.first_chunk::<GROUP>() == Some(&[0; GROUP]) {
            continue;
        }
        if group == [1; GROUP]
            && let Some(slots) = found.get_mut(count..count + GROUP)
        {
            slots.iter_mut().enumerate().for_each(|(at, slot)| *slot = offset(number * GROUP + at));
            count += GROUP;
            continue;
        }
        // Writing each position, and keeping only some, needs no branch that the flags decide.
        for (at, &flag) in group.iter().enumerate() {
            let Some(slot) = found.get_mut(count) else { return };
            *slot = offset(number * GROUP + at);
            count += usize::from(flag != 0);
        }
    }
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
                if count == 1 { update_each::<T>(part.address, offsets, row.address, step, update) } else { each(&update) }
            }),
            Some(op) => with_lane!(Lane::of(part.dtype), T => with_reducer!(op, T, combine => {
                let update = |[to, from]: [usize; 2]| {
                    let (to, from) = (Shared::<T>::at(to).element(0), Shared::<T>::at(from).element(0));
                    *to = combine(*to, *from)
                };
                if count == 1 { update_each::<T>(part.address, offsets, row.address, step, update) } else { each(&update) }
            })),
        }
    }
}

fn update_each<T>(table: usize, offsets: &[i64], mut value: usize, step: isize, update: impl Fn([usize; 2])) {
    for &offset in offsets {
        update([(table as *mut T).wrapping_offset(offset as isize) as usize, value]);
        value = value.wrapping_add_signed(step);
    }
}
