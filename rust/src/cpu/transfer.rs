//! Copies a box of elements between two strided layouts. Loads, stores, broadcasts and GEMM packing all use it.
//! A source need not be aligned, since its elements may be words of narrower ones.

use super::isa::{Entry, Routine, entry, keep_loop_as_written, prefetch};
use pulp::Simd;
use smallvec::SmallVec;
use std::marker::PhantomData;

/// One axis of the box, with its strides in elements.
#[derive(Clone, Copy, Debug)]
pub(super) struct Axis {
    pub len: isize,
    pub from: isize,
    pub to: isize,
}

pub(super) type Axes = SmallVec<[Axis; 6]>;

/// What happens to each element on the way.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    /// From one size in bytes to another, by zero extension or truncation.
    Copy(usize, usize),
    /// Floats or integers of this size are added to what is there.
    Add { size: usize, float: bool },
}

#[derive(Clone, Copy, PartialEq)]
enum Walk {
    /// The destination is contiguous along the innermost axis, and the source steps by 0, 1 or 2.
    Run(isize),
    /// The source is contiguous along the next axis out.
    Transpose,
    Scalar,
}

pub(super) struct Transfer {
    outer: Axes,
    /// The three innermost axes, the innermost last.
    core: [Axis; 3],
    sizes: (isize, isize),
    run: Entry<Core>,
}

struct Core {
    axes: [Axis; 3],
    from: usize,
    to: usize,
}

pub(super) fn axes(lens: &[i64], from: &[i64], to: &[i64]) -> Axes {
    (0..lens.len()).map(|at| Axis { len: lens[at] as isize, from: from[at] as isize, to: to[at] as isize }).collect()
}

/// Merges the axes, and orders them for the fastest walk, the innermost last.
fn arrange(mut axes: Axes, can_transpose: bool) -> (Axes, Walk) {
    axes.retain(|axis| axis.len != 1);
    // Where a store overlaps itself, its longer axis goes inside.
    axes.sort_by_key(|axis| (-axis.to.abs(), axis.len));
    axes.dedup_by(|inner, outer| {
        let merges = outer.from == inner.from * inner.len && outer.to == inner.to * inner.len;
        if merges {
            *outer = Axis { len: outer.len * inner.len, ..*inner };
        }
        merges
    });
    let move_inside = |axes: &mut Axes, at: usize, depth: usize| {
        let axis = axes.remove(at);
        axes.insert(axes.len() - depth, axis);
    };
    let Some(&last) = axes.last() else { return (axes, Walk::Scalar) };
    let contiguous_source = axes[..axes.len() - 1].iter().position(|axis| axis.from == 1 && axis.len >= 8);
    let walk = match contiguous_source {
        _ if last.to == 1 && (0..=2).contains(&last.from) && last.len >= 4 => Walk::Run(last.from),
        Some(at) if can_transpose && last.to == 1 && last.len >= 8 => {
            move_inside(&mut axes, at, 1);
            Walk::Transpose
        }
        _ => {
            let longest = (0..axes.len()).max_by_key(|&at| axes[at].len.min(12)).unwrap_or(0);
            move_inside(&mut axes, longest, 0);
            Walk::Scalar
        }
    };
    (axes, walk)
}

/// Roughly the cycles for each 4-byte element.
pub(super) fn cost(axes: Axes) -> f64 {
    let (axes, walk) = arrange(axes, true);
    let per_row = 3.0 / axes.last().map_or(1.0, |axis| axis.len as f64);
    match walk {
        Walk::Run(_) => 0.1 + per_row,
        Walk::Transpose => 0.4,
        Walk::Scalar => 1.0 + per_row,
    }
}

/// Copies a box of floats between two addresses, each with its strides.
///
/// # Safety
///
/// As for [`Transfer::run`].
pub(super) unsafe fn copy(extents: [usize; 2], from: (usize, [usize; 2]), to: (usize, [usize; 2])) {
    let [extents, from_strides, to_strides] = [extents, from.1, to.1].map(|pair| pair.map(|number| number as i64));
    // SAFETY: the caller's promise.
    unsafe { Transfer::new(axes(&extents, &from_strides, &to_strides), Mode::Copy(4, 4)).run(from.0, to.0) }
}

impl Transfer {
    pub fn new(axes: Axes, mode: Mode) -> Transfer {
        let (axes, walk) = arrange(axes, mode == Mode::Copy(4, 4));
        Transfer::of(axes, walk, mode)
    }

    /// For a source that may be far from the cache. Where it is read in runs, they are taken in its own order.
    pub fn in_source_order(axes: Axes, mode: Mode) -> Transfer {
        let (mut axes, walk) = arrange(axes, mode == Mode::Copy(4, 4));
        if let (Walk::Run(_), [outer @ .., _]) = (walk, &mut axes[..]) {
            outer.sort_by_key(|axis| -axis.from.abs());
        }
        Transfer::of(axes, walk, mode)
    }

    fn of(mut outer: Axes, walk: Walk, mode: Mode) -> Transfer {
        let mut core = [Axis { len: 1, from: 0, to: 0 }; 3];
        for slot in core.iter_mut().rev() {
            *slot = outer.pop().unwrap_or(*slot);
        }
        let (run, sizes) = match mode {
            _ if walk == Walk::Transpose => (entry::<Transpose>(), (4, 4)),
            Mode::Copy(1, _) => routine::<Copied<u8, u32>>(walk),
            Mode::Copy(2, _) => routine::<Copied<u16, u32>>(walk),
            Mode::Copy(_, 1) => routine::<Copied<u32, u8>>(walk),
            Mode::Copy(_, 2) => routine::<Copied<u32, u16>>(walk),
            Mode::Copy(4, _) => routine::<Copied<u32, u32>>(walk),
            Mode::Copy(..) => routine::<Copied<u64, u64>>(walk),
            Mode::Add { size: 4, float: true } => routine::<Added<f32>>(walk),
            Mode::Add { size: 4, .. } => routine::<Added<std::num::Wrapping<u32>>>(walk),
            Mode::Add { float: true, .. } => routine::<Added<f64>>(walk),
            Mode::Add { .. } => routine::<Added<std::num::Wrapping<u64>>>(walk),
        };
        Transfer { outer, core, sizes, run }
    }

    /// # Safety
    ///
    /// Both boxes must lie in live memory, apart from each other.
    #[inline]
    pub unsafe fn run(&self, from: usize, to: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.run_from(&self.outer, from, to) }
    }

    unsafe fn run_from(&self, outer: &[Axis], from: usize, to: usize) {
        // SAFETY: each part of the box is in the box.
        unsafe {
            let Some((axis, rest)) = outer.split_first() else {
                return (self.run)(&Core { axes: self.core, from, to });
            };
            for at in 0..axis.len {
                self.run_from(
                    rest,
                    from.wrapping_add_signed(at * axis.from * self.sizes.0),
                    to.wrapping_add_signed(at * axis.to * self.sizes.1),
                );
            }
        }
    }
}

trait Mover {
    type From: Copy;
    type To: Copy;
    /// `old` reads what the destination holds.
    fn moved(value: Self::From, old: impl FnOnce() -> Self::To) -> Self::To;
}

struct Copied<A, B>(PhantomData<(A, B)>);

macro_rules! copies {
    ($($from:ty => $to:ty),*) => {$(
        impl Mover for Copied<$from, $to> {
            type From = $from;
            type To = $to;

            #[inline(always)]
            fn moved(value: $from, _: impl FnOnce() -> $to) -> $to {
                value as $to
            }
        }
    )*};
}
copies!(u8 => u32, u16 => u32, u32 => u8, u32 => u16, u32 => u32, u64 => u64);

struct Added<T>(PhantomData<T>);

impl<T: Copy + std::ops::Add<Output = T>> Mover for Added<T> {
    type From = T;
    type To = T;

    #[inline(always)]
    fn moved(value: T, old: impl FnOnce() -> T) -> T {
        old() + value
    }
}

fn routine<M: Mover>(walk: Walk) -> (Entry<Core>, (isize, isize)) {
    let run = match walk {
        Walk::Run(0) => entry::<Runs<M, 0>>(),
        Walk::Run(1) => entry::<Runs<M, 1>>(),
        Walk::Run(_) => entry::<Runs<M, 2>>(),
        _ => entry::<Scalars<M>>(),
    };
    (run, (size_of::<M::From>() as isize, size_of::<M::To>() as isize))
}

/// Calls `row` with the start of each innermost row.
#[inline(always)]
unsafe fn for_each_row<M: Mover>(core: &Core, row: impl Fn(*const M::From, *mut M::To)) {
    let [planes, rows, _] = core.axes;
    for plane in 0..planes.len {
        for at in 0..rows.len {
            let from = (core.from as *const M::From).wrapping_offset(plane * planes.from + at * rows.from);
            row(from, (core.to as *mut M::To).wrapping_offset(plane * planes.to + at * rows.to));
        }
    }
}

struct Runs<M, const STEP: usize>(PhantomData<M>);

impl<M: Mover, const STEP: usize> Runs<M, STEP> {
    /// Moves `N` elements starting at `at`, as one vector.
    #[inline(always)]
    unsafe fn piece<const N: usize>(from: *const M::From, to: *mut M::To, at: usize) {
        // SAFETY: the piece lies in its row. With a step of 2 the second read ends on the last element wanted.
        unsafe {
            let (from, to) = (from.add(at * STEP), to.add(at));
            let values: [M::From; N] = match STEP {
                0 => [from.read_unaligned(); N],
                1 => from.cast::<[M::From; N]>().read_unaligned(),
                _ => {
                    let (low, high) = (
                        from.cast::<[M::From; N]>().read_unaligned(),
                        from.add(N - 1).cast::<[M::From; N]>().read_unaligned(),
                    );
                    std::array::from_fn(
                        #[inline(always)]
                        |i| if 2 * i < N { low[2 * i] } else { high[2 * i + 1 - N] },
                    )
                }
            };
            to.cast::<[M::To; N]>().write(std::array::from_fn(
                #[inline(always)]
                |i| M::moved(values[i], || *to.add(i)),
            ));
        }
    }
}

impl<M: Mover, const STEP: usize> Routine for Runs<M, STEP> {
    type Args = Core;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, core: &Core) {
        let ([planes, rows, _], len) = (core.axes, core.axes[2].len as usize);
        // The processor does not look ahead across long strides.
        let ahead = 8 * if rows.from.abs() >= 128 { rows.from } else { planes.from };
        // SAFETY: the pieces partition the row, by the bits of its length.
        unsafe {
            for_each_row::<M>(
                core,
                #[inline(always)]
                |from, to| {
                    for at in (0..len & !15).step_by(16) {
                        prefetch(from.wrapping_offset(ahead + (at * STEP) as isize) as usize);
                        Self::piece::<16>(from, to, at);
                        // A call to `memcpy` costs more than a short row.
                        keep_loop_as_written();
                    }
                    if len & 8 != 0 {
                        Self::piece::<8>(from, to, len & !15);
                    }
                    if len & 4 != 0 {
                        Self::piece::<4>(from, to, len & !7);
                    }
                    if len & 2 != 0 {
                        Self::piece::<2>(from, to, len & !3);
                    }
                    if len & 1 != 0 {
                        Self::piece::<1>(from, to, len & !1);
                    }
                },
            )
        }
    }
}

struct Scalars<M>(PhantomData<M>);

impl<M: Mover> Routine for Scalars<M> {
    type Args = Core;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, core: &Core) {
        let axis = core.axes[2];
        // SAFETY: every element is in the box.
        unsafe {
            for_each_row::<M>(
                core,
                #[inline(always)]
                |from, to| {
                    for at in 0..axis.len {
                        let to = to.offset(at * axis.to);
                        *to = M::moved(from.offset(at * axis.from).read_unaligned(), || *to);
                        // Vector gathers and scatters are slower than this loop on most processors.
                        keep_loop_as_written();
                    }
                },
            )
        }
    }
}

struct Transpose;

impl Routine for Transpose {
    type Args = Core;

    #[inline(always)]
    unsafe fn run<S: Simd>(_: S, core: &Core) {
        let [planes, rows, columns] = core.axes;
        // A last square that would overhang is moved back, and copies some elements twice.
        let squares = |len: isize| (0..len).step_by(8).map(move |start| start.min(len - 8));
        for plane in 0..planes.len {
            for column in squares(columns.len) {
                for row in squares(rows.len) {
                    // SAFETY: both axes are at least 8 long, so the square is in the box.
                    unsafe {
                        let from = (core.from as *const f32).offset(plane * planes.from + column * columns.from + row);
                        let to = (core.to as *mut f32).offset(plane * planes.to + row * rows.to + column);
                        transpose_square::<S>(from, columns.from, to, rows.to);
                    }
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn transpose_square<S: Simd>(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
    #[cfg(target_arch = "x86_64")]
    if S::F32_LANES >= 8 {
        use std::arch::x86_64::*;
        // SAFETY: vectors this wide mean that AVX is enabled, and the caller vouches for the square.
        unsafe {
            for half in [0, 4] {
                // Rows `i` and `i + 4` share a register, which leaves a 4×4 transpose within each 128-bit half.
                let [a, b, c, d] = [0, 1, 2, 3].map(
                    #[inline(always)]
                    |i| {
                        _mm256_loadu2_m128(
                            from.offset((i + 4) * from_stride + half),
                            from.offset(i * from_stride + half),
                        )
                    },
                );
                let (ab_low, ab_high) = (_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
                let (cd_low, cd_high) = (_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
                _mm256_storeu_ps(to.offset(half * to_stride), _mm256_shuffle_ps::<0x44>(ab_low, cd_low));
                _mm256_storeu_ps(to.offset((half + 1) * to_stride), _mm256_shuffle_ps::<0xee>(ab_low, cd_low));
                _mm256_storeu_ps(to.offset((half + 2) * to_stride), _mm256_shuffle_ps::<0x44>(ab_high, cd_high));
                _mm256_storeu_ps(to.offset((half + 3) * to_stride), _mm256_shuffle_ps::<0xee>(ab_high, cd_high));
            }
        }
        return;
    }
    for row in 0..8 {
        for column in 0..8 {
            // SAFETY: the caller vouches for the square.
            unsafe { *to.offset(row * to_stride + column) = from.offset(column * from_stride + row).read_unaligned() };
        }
    }
}
