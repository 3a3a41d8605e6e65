//! Scan, sort and scatter: the steps that work on whole rows.

use super::threads::share;
use crate::error::Result;
use crate::kernel::{Rows, Step};
use crate::scalar::{Arithmetic, BinaryOp, Lane, with_lane};
use crate::storage::HostMemory;
use parking_lot::Mutex;
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// A scan restarts its running value this often and adds the carry on, so that rounding error grows slowly.
const SCAN_CHUNK: usize = 1024;

/// Evaluates `$body` with `$combine` as a closure that inlines the reducer.
macro_rules! with_reducer {
    ($op:expr, $T:ty, $combine:ident => $body:expr) => {
        with_reducer!(@arms $op, $T, $combine, $body, Mul, Max, Min)
    };
    (@arms $op:expr, $T:ty, $combine:ident, $body:expr, $($variant:ident),*) => {
        match $op {
            $(BinaryOp::$variant => {
                let $combine = |a, b| <$T>::binary(BinaryOp::$variant, a, b);
                $body
            })*
            _ => {
                let $combine = |a, b| <$T>::binary(BinaryOp::Add, a, b);
                $body
            }
        }
    };
}

/// # Safety
///
/// `buffers` must be the addresses of buffers of the planned sizes.
pub(super) unsafe fn run(step: &Step, buffers: &[usize]) -> Result<()> {
    // SAFETY: each slice is a whole buffer or a row of one, and the one written is none of those read.
    unsafe {
        match *step {
            Step::Scan { op, input, output } => with_lane!(input.lane, T => with_reducer!(op, T, combine => {
                each_row(input, buffers[input.buffer], buffers[output], 8, |row, out| {
                    scan::<T>(row, out, combine);
                    Ok(())
                })
            })),
            Step::Argsort { descending, input, output } => with_lane!(input.lane, T => {
                each_row(input, buffers[input.buffer], buffers[output], 256, |row, out| argsort::<T>(row, out, descending))
            }),
            Step::Scatter { op, table, indices, updates } => {
                let addresses = [table.buffer, indices.buffer, updates].map(|id| buffers[id]);
                match (op, table.size) {
                    (None, 1) => scatter::<u8>(table, indices, addresses, |_, new| new),
                    (None, 2) => scatter::<u16>(table, indices, addresses, |_, new| new),
                    (None, 4) => scatter::<u32>(table, indices, addresses, |_, new| new),
                    (None, _) => scatter::<u64>(table, indices, addresses, |_, new| new),
                    (Some(op), _) => {
                        with_lane!(table.lane, T => with_reducer!(op, T, combine => scatter::<T>(table, indices, addresses, combine)))
                    }
                }
                Ok(())
            }
            Step::Fused(_) => unreachable!("fused kernels are compiled"),
        }
    }
}

/// `weight` is the work for each element.
unsafe fn each_row<T, R>(
    rows: Rows,
    input: usize,
    output: usize,
    weight: usize,
    run: impl Fn(&[T], &mut [R]) -> Result<()> + Sync,
) -> Result<()> {
    let outcome = Mutex::new(Ok(()));
    share(rows.count, rows.count * rows.len * weight, |numbers| {
        for start in numbers.map(|row| row * rows.len) {
            // SAFETY: each row goes to one thread.
            let (row, out) = unsafe {
                (
                    from_raw_parts((input as *const T).add(start), rows.len),
                    from_raw_parts_mut((output as *mut R).add(start), rows.len),
                )
            };
            if let Err(error) = run(row, out) {
                *outcome.lock() = Err(error);
            }
        }
    });
    outcome.into_inner()
}

fn scan<T: Copy>(row: &[T], out: &mut [T], combine: impl Fn(T, T) -> T) {
    let mut carry = None;
    for (chunk, out) in row.chunks(SCAN_CHUNK).zip(out.chunks_mut(SCAN_CHUNK)) {
        let mut running = chunk[0];
        out[0] = running;
        for (slot, &element) in out[1..].iter_mut().zip(&chunk[1..]) {
            running = combine(running, element);
            *slot = running;
        }
        if let Some(carry) = carry {
            out.iter_mut().for_each(|slot| *slot = combine(carry, *slot));
        }
        carry = out.last().copied();
    }
}

/// An unsigned number that orders as the value does, with the zeros equal and NaN last.
fn sort_key<T: Arithmetic>(value: T) -> u64 {
    let sign = 1 << (8 * size_of::<T>() - 1);
    let all = sign | (sign - 1);
    match T::LANE {
        Lane::U32 | Lane::U64 => value.to_raw(),
        Lane::I32 | Lane::I64 => value.to_raw() ^ sign,
        _ if value == T::default() => sign,
        _ if value.partial_cmp(&value).is_none() => all,
        _ => value.to_raw() ^ if value < T::default() { all } else { sign },
    }
}

/// Each key has its position in its low bits, which makes the order stable and the positions easy to read off.
fn argsort<T: Arithmetic>(row: &[T], out: &mut [u32], descending: bool) -> Result<()> {
    fn sorted<K: Ord + Copy>(
        keys: impl Iterator<Item = K>,
        out: &mut [u32],
        position: impl Fn(K) -> u32,
    ) -> Result<()> {
        let memory = HostMemory::new(out.len() * size_of::<K>())?;
        let start = memory.as_ptr().cast::<K>();
        // SAFETY: there is aligned room for a key for each position, and each is written before the slice is made.
        let keys = unsafe {
            keys.enumerate().for_each(|(at, key)| start.add(at).write(key));
            from_raw_parts_mut(start, out.len())
        };
        keys.sort_unstable();
        out.iter_mut().zip(keys).for_each(|(slot, key)| *slot = position(*key));
        Ok(())
    }
    let keys = row.iter().map(|&value| if descending { !sort_key(value) } else { sort_key(value) }).zip(0u32..);
    match size_of::<T>() {
        4 => sorted(keys.map(|(key, at)| key << 32 | u64::from(at)), out, |key| key as u32),
        _ => sorted(keys.map(|(key, at)| u128::from(key) << 32 | u128::from(at)), out, |key| key as u32),
    }
}

/// In order and on one thread, so that the result is always the same.
unsafe fn scatter<T: Copy>(
    Rows { count, len, .. }: Rows,
    indices: Rows,
    [table, at, updates]: [usize; 3],
    combine: impl Fn(T, T) -> T,
) {
    // SAFETY: these are whole buffers, and there is an index for each row of updates.
    let (table, updates) = unsafe {
        (from_raw_parts_mut(table as *mut T, count * len), from_raw_parts(updates as *const T, indices.len * len))
    };
    let index = |row: usize| unsafe {
        if indices.lane == Lane::I32 {
            *(at as *const i32).add(row) as usize
        } else {
            *(at as *const i64).add(row) as usize
        }
    };
    if len == 1 {
        for (row, &update) in updates.iter().enumerate() {
            table.get_mut(index(row)).into_iter().for_each(|slot| *slot = combine(*slot, update));
        }
        return;
    }
    for (row, update) in updates.chunks_exact(len).enumerate() {
        if let Some(slots) = table.chunks_exact_mut(len).nth(index(row)) {
            slots.iter_mut().zip(update).for_each(|(slot, &update)| *slot = combine(*slot, update));
        }
    }
}
