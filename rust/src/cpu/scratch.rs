//! Memory that a step works in, which is kept from one step to the next.

use super::threads::Shared;
use std::cell::Cell;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct CacheLine(#[allow(dead_code, reason = "reached through pointers")] pub [u8; 64]);

/// Says what scratch memory was last filled with.
pub(super) type Label = Option<[usize; 4]>;

/// Lends this thread's scratch memory, by its aligned address.
pub(super) fn with_scratch(bytes: usize, run: impl FnOnce(usize)) {
    with_labelled_scratch(bytes, |address, label| {
        *label = None;
        run(address)
    })
}

/// As [`with_scratch`], with the label that the last user left. A signal handler may run any kernel between two tasks.
pub(super) fn with_labelled_scratch(bytes: usize, run: impl FnOnce(usize, &mut Label)) {
    thread_local!(static SCRATCH: Cell<(Vec<CacheLine>, Label)> = const { Cell::new((Vec::new(), None)) });
    let (mut scratch, mut label) = SCRATCH.take();
    scratch.resize(scratch.len().max(bytes.div_ceil(64)), CacheLine([0; 64]));
    run(scratch.as_mut_ptr() as usize, &mut label);
    SCRATCH.set((scratch, label));
}

/// Lends memory that a job's threads share, apart from the scratch memory of each.
pub(super) fn with_common_scratch<R>(bytes: usize, run: impl FnOnce(usize) -> R) -> R {
    const MAX_KEPT_BYTES: usize = 16 << 20;
    thread_local!(static COMMON: Cell<Vec<CacheLine>> = const { Cell::new(Vec::new()) });
    let mut scratch = COMMON.take();
    scratch.resize(scratch.len().max(bytes.div_ceil(64)), CacheLine([0; 64]));
    let result = run(scratch.as_mut_ptr() as usize);
    if bytes <= MAX_KEPT_BYTES {
        COMMON.set(scratch);
    }
    result
}

/// Cuts scratch memory into arrays of floats, each of which starts a cache line if those before fill whole ones.
#[inline(always)]
pub(super) fn carved<const N: usize>(scratch: usize, lens: [usize; N]) -> [Shared<f32>; N] {
    let mut next = Shared::at(scratch);
    lens.map(|len| {
        let own = next;
        next = own.skip(len);
        own
    })
}
