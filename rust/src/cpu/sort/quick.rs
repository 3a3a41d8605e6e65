//! Quicksort on whole vectors, down to parts that a bitonic network sorts in registers. It is not stable, but items
//! that compare equal are the same.

use super::keys::{Finish, Item};
use crate::cpu::isa::{Isa, prefetch};
use crate::cpu::threads::{Shared, share_until, thread_count};
use crate::error::Result;
use crate::kernel::Interrupt;
use parking_lot::Mutex;
use std::arch::x86_64::*;
use std::ops::Range;

/// Parts shorter than this are not worth sharing out.
const MIN_SHARED: usize = 1 << 14;

/// The bytes by which a split asks for memory ahead.
const AHEAD: usize = 2048;

/// Vectors of unsigned items. The methods may be called only where the processor has their instructions.
trait Vector: Copy {
    type Item: Item;
    const LANES: usize;

    unsafe fn splat(item: Self::Item) -> Self;
    /// Lanes past `count` are the greatest item.
    unsafe fn load_first(from: *const Self::Item, count: usize) -> Self;
    unsafe fn store_first(self, to: *mut Self::Item, count: usize);
    unsafe fn ordered(self, other: Self) -> (Self, Self);
    /// Each lane changes places with the one whose number differs in these bits.
    unsafe fn exchanged(self, bits: usize) -> Self;
    /// From `other` in the lanes whose numbers have this bit.
    unsafe fn blend(self, other: Self, bit: usize) -> Self;
    /// Writes the lanes below the pivot from `low` up, and the others from `high` down, and counts the former. It may write
    /// a vector's worth at each.
    unsafe fn split(self, pivot: Self, low: *mut Self::Item, high: *mut Self::Item) -> usize;

    /// As `split`, of fewer items than two vectors hold. It writes nothing else.
    #[inline(always)]
    unsafe fn split_few(items: &[Self::Item], pivot: Self::Item, to: *mut Self::Item) -> usize {
        let (mut low, mut high) = (0, items.len());
        for &item in items {
            // SAFETY: the caller vouches for as much room as there are items.
            unsafe { (*to.add(low), *to.add(high - 1)) = (item, item) };
            (low, high) = (low + usize::from(item < pivot), high - usize::from(item >= pivot));
        }
        low
    }
}

/// The lanes whose numbers have a bit.
const fn lanes_with(bit: usize) -> u16 {
    [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bit.trailing_zeros() as usize]
}

macro_rules! avx512 {
    ($name:ident, $item:ty, $splat:ident, $load:ident, $store:ident, $min:ident, $max:ident,
        $permute:ident, $blend:ident, $less:ident, $compress:ident) => {
        #[derive(Clone, Copy)]
        struct $name(__m512i);

        #[expect(unsafe_op_in_unsafe_fn, reason = "each is a few intrinsics")]
        impl Vector for $name {
            type Item = $item;
            const LANES: usize = 64 / size_of::<$item>();

            #[inline(always)]
            unsafe fn splat(item: $item) -> Self {
                Self($splat(item as _))
            }

            #[inline(always)]
            unsafe fn load_first(from: *const $item, count: usize) -> Self {
                Self($load($splat(-1), ((1u32 << count) - 1) as _, from.cast()))
            }

            #[inline(always)]
            unsafe fn store_first(self, to: *mut $item, count: usize) {
                $store(to.cast(), ((1u32 << count) - 1) as _, self.0)
            }

            #[inline(always)]
            unsafe fn ordered(self, other: Self) -> (Self, Self) {
                (Self($min(self.0, other.0)), Self($max(self.0, other.0)))
            }

            #[inline(always)]
            unsafe fn exchanged(self, bits: usize) -> Self {
                let partners: [$item; Self::LANES] = std::array::from_fn(
                    #[inline(always)]
                    |lane| (lane ^ bits) as $item,
                );
                Self($permute(pulp::cast(partners), self.0))
            }

            #[inline(always)]
            unsafe fn blend(self, other: Self, bit: usize) -> Self {
                Self($blend(lanes_with(bit) as _, self.0, other.0))
            }

            #[inline(always)]
            unsafe fn split(self, pivot: Self, low: *mut $item, high: *mut $item) -> usize {
                let is_low = $less(self.0, pivot.0);
                let lows = is_low.count_ones() as usize;
                low.cast::<__m512i>().write_unaligned($compress(is_low, self.0));
                let highs = Self($compress(!is_low, self.0)).exchanged(Self::LANES - 1);
                high.sub(Self::LANES).cast::<Self>().write_unaligned(highs);
                lows
            }

            #[inline(always)]
            unsafe fn split_few(items: &[$item], pivot: $item, to: *mut $item) -> usize {
                let (mut low, mut high) = (0, items.len());
                for first in [0, Self::LANES] {
                    // The lanes past the items are high, and come last.
                    let count = items.len().saturating_sub(first).min(Self::LANES);
                    let vector = Self::load_first(items.as_ptr().wrapping_add(first), count).0;
                    let is_low = $less(vector, Self::splat(pivot).0);
                    let lows = is_low.count_ones() as usize;
                    Self($compress(is_low, vector)).store_first(to.add(low), lows);
                    (low, high) = (low + lows, high - (count - lows));
                    Self($compress(!is_low, vector)).store_first(to.add(high), count - lows);
                }
                low
            }
        }
    };
}

avx512!(
    Words,
    u32,
    _mm512_set1_epi32,
    _mm512_mask_loadu_epi32,
    _mm512_mask_storeu_epi32,
    _mm512_min_epu32,
    _mm512_max_epu32,
    _mm512_permutexvar_epi32,
    _mm512_mask_blend_epi32,
    _mm512_cmplt_epu32_mask,
    _mm512_maskz_compress_epi32
);
avx512!(
    Longs,
    u64,
    _mm512_set1_epi64,
    _mm512_mask_loadu_epi64,
    _mm512_mask_storeu_epi64,
    _mm512_min_epu64,
    _mm512_max_epu64,
    _mm512_permutexvar_epi64,
    _mm512_mask_blend_epi64,
    _mm512_cmplt_epu64_mask,
    _mm512_maskz_compress_epi64
);

#[derive(Clone, Copy)]
struct Avx2Words(__m256i);

/// For each set of lanes, the order that puts those last.
static SPLITS: [[u8; 8]; 256] = {
    let (mut orders, mut at) = ([[0; 8]; 256], 0);
    while at < 256 * 8 {
        let (set, lane) = (at / 8, at % 8);
        let earlier = (set & ((1 << lane) - 1) as usize).count_ones() as usize;
        orders[set][if set >> lane & 1 == 1 { 8 - set.count_ones() as usize + earlier } else { lane - earlier }] =
            lane as u8;
        at += 1;
    }
    orders
};

#[expect(unsafe_op_in_unsafe_fn, reason = "each is a few intrinsics")]
impl Vector for Avx2Words {
    type Item = u32;
    const LANES: usize = 8;

    #[inline(always)]
    unsafe fn splat(item: u32) -> Self {
        Self(_mm256_set1_epi32(item as i32))
    }

    #[inline(always)]
    unsafe fn load_first(from: *const u32, count: usize) -> Self {
        let is_real = _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), pulp::cast([0, 1, 2, 3, 4, 5, 6, 7]));
        Self(_mm256_blendv_epi8(_mm256_set1_epi32(-1), _mm256_maskload_epi32(from.cast(), is_real), is_real))
    }

    #[inline(always)]
    unsafe fn store_first(self, to: *mut u32, count: usize) {
        match count {
            0 => {}
            8 => to.cast::<__m256i>().write_unaligned(self.0),
            _ => _mm256_maskstore_epi32(
                to.cast(),
                _mm256_cmpgt_epi32(Self::splat(count as u32).0, pulp::cast([0, 1, 2, 3, 4, 5, 6, 7])),
                self.0,
            ),
        }
    }

    #[inline(always)]
    unsafe fn ordered(self, other: Self) -> (Self, Self) {
        (Self(_mm256_min_epu32(self.0, other.0)), Self(_mm256_max_epu32(self.0, other.0)))
    }

    #[inline(always)]
    unsafe fn exchanged(self, bits: usize) -> Self {
        let partners: [u32; 8] = std::array::from_fn(
            #[inline(always)]
            |lane| (lane ^ bits) as u32,
        );
        Self(_mm256_permutevar8x32_epi32(self.0, pulp::cast(partners)))
    }

    #[inline(always)]
    unsafe fn blend(self, other: Self, bit: usize) -> Self {
        Self(match bit {
            1 => _mm256_blend_epi32::<0xaa>(self.0, other.0),
            2 => _mm256_blend_epi32::<0xcc>(self.0, other.0),
            _ => _mm256_blend_epi32::<0xf0>(self.0, other.0),
        })
    }

    #[inline(always)]
    unsafe fn split(self, pivot: Self, low: *mut u32, high: *mut u32) -> usize {
        let is_high = _mm256_movemask_ps(pulp::cast(_mm256_cmpeq_epi32(_mm256_max_epu32(self.0, pivot.0), self.0)));
        let order = _mm256_cvtepu8_epi32(_mm_loadl_epi64(SPLITS[is_high as usize & 255].as_ptr().cast()));
        let arranged = _mm256_permutevar8x32_epi32(self.0, order);
        low.cast::<__m256i>().write_unaligned(arranged);
        high.sub(8).cast::<__m256i>().write_unaligned(arranged);
        8 - is_high.count_ones() as usize
    }
}

/// Orders each item with the one whose place differs in the bits `PARTNER`, which are one bit or all up to one.
#[inline(always)]
unsafe fn stage<V: Vector, const N: usize, const PARTNER: usize>(vectors: &mut [V; N]) {
    let (among_lanes, among_vectors) = (PARTNER % V::LANES, PARTNER / V::LANES);
    for at in 0..N {
        // SAFETY: the caller vouches for the instructions.
        unsafe {
            if among_vectors == 0 {
                let (lesser, greater) = vectors[at].ordered(vectors[at].exchanged(among_lanes));
                vectors[at] = lesser.blend(greater, 1 << PARTNER.ilog2());
            } else if at < at ^ among_vectors && at ^ among_vectors < N {
                let (lesser, greater) = vectors[at].ordered(vectors[at ^ among_vectors].exchanged(among_lanes));
                (vectors[at], vectors[at ^ among_vectors]) = (lesser, greater.exchanged(among_lanes));
            }
        }
    }
}

/// Sorts up to `N` vectors' worth of items.
#[inline(always)]
#[expect(clippy::needless_range_loop, reason = "constant indices are what keeps the vectors in registers")]
unsafe fn network<V: Vector, const N: usize>(items: *mut V::Item, len: usize) {
    // SAFETY: only the items that there are are read and written.
    unsafe {
        let (count, mut vectors) =
            (|at: usize| len.saturating_sub(at * V::LANES).min(V::LANES), [V::splat(Default::default()); N]);
        for at in 0..N {
            vectors[at] = V::load_first(items.wrapping_add(at * V::LANES), count(at));
        }
        macro_rules! merges {
            ($($mirror:literal $($later:literal)*;)*) => {$(
                if $mirror < N.next_power_of_two() * V::LANES {
                    stage::<V, N, $mirror>(&mut vectors);
                    $(stage::<V, N, $later>(&mut vectors);)*
                }
            )*};
        }
        merges!(1; 3 1; 7 2 1; 15 4 2 1; 31 8 4 2 1; 63 16 8 4 2 1; 127 32 16 8 4 2 1;);
        for at in 0..N {
            vectors[at].store_first(items.wrapping_add(at * V::LANES), count(at));
        }
    }
}

/// Moves items to another array, those below the pivot first, and counts those.
#[inline(always)]
unsafe fn partition<V: Vector>(from: *const V::Item, to: *mut V::Item, len: usize, pivot: V::Item) -> usize {
    // SAFETY: while two vectors' worth are left, a split's spare lanes fall in the gap between the ends.
    unsafe {
        let (mut low, mut high, mut at, pivots) = (0, len, 0, V::splat(pivot));
        while at + 2 * V::LANES <= len {
            if len * size_of::<V::Item>() > 8 * AHEAD {
                prefetch(from.add(at) as usize + AHEAD);
                prefetch(to.add(low) as usize + AHEAD / 2);
                prefetch((to.add(high) as usize).wrapping_sub(AHEAD / 2));
            }
            let lows = from.add(at).cast::<V>().read_unaligned().split(pivots, to.add(low), to.add(high));
            (low, high, at) = (low + lows, high - (V::LANES - lows), at + V::LANES);
        }
        low + V::split_few(std::slice::from_raw_parts(from.add(at), len - at), pivot, to.add(low))
    }
}

/// Items that have yet to be sorted, in the first of two arrays.
struct Part<I> {
    arrays: [Shared<I>; 2],
    range: Range<usize>,
    /// The splits that may yet be made. Bad pivots use them up.
    patience: u32,
}

/// Sorts a short part, or else splits it and lists the parts.
#[inline(always)]
unsafe fn advance<V: Vector>(
    Part { arrays: [items, spare], range, patience }: Part<V::Item>,
    finish: Finish<V::Item>,
    later: &mut Vec<Part<V::Item>>,
) {
    let (len, from, to) = (range.len(), items.element(range.start), spare.element(range.start));
    // SAFETY: the range is this part's in both arrays.
    unsafe {
        if len <= 8 * V::LANES || patience == 0 {
            match len.div_ceil(V::LANES) {
                ..=2 => network::<V, 2>(from, len),
                3..=4 => network::<V, 4>(from, len),
                5..=6 => network::<V, 6>(from, len),
                7..=8 => network::<V, 8>(from, len),
                _ => items.part_mut(range.clone()).sort_unstable(),
            }
            return finish(range.start, items.part(range));
        }
        let mut sample = [V::Item::default(); 16];
        (0..16).for_each(|at| sample[at] = *from.add((2 * at + 1) * len / 32));
        if V::LANES == 16 {
            network::<V, 1>(sample.as_mut_ptr(), 16)
        } else {
            network::<V, 2>(sample.as_mut_ptr(), 16)
        }
        let part = |range| Part { arrays: [spare, items], range, patience: patience - 1 };
        let lows = partition::<V>(from, to, len, sample[8]);
        if lows > 0 {
            return later.extend([part(range.start + lows..range.end), part(range.start..range.start + lows)]);
        }
        // The pivot is the least item, so all that equal it are in order.
        let next = V::Item::truncated(sample[8].into() + 1);
        let equal = if next < sample[8] { len } else { partition::<V>(from, to, len, next) };
        finish(range.start, spare.part(range.start..range.start + equal));
        later.push(part(range.start + equal..range.end));
    }
}

type Advance<I> = unsafe fn(Part<I>, Finish<I>, &mut Vec<Part<I>>);

fn advancer<I: Item>() -> Option<Advance<I>> {
    #[target_feature(enable = "avx512f,popcnt")]
    unsafe fn avx512<V: Vector>(part: Part<V::Item>, finish: Finish<V::Item>, later: &mut Vec<Part<V::Item>>) {
        // SAFETY: chosen only where these features were detected.
        unsafe { advance::<V>(part, finish, later) }
    }

    #[target_feature(enable = "avx2,popcnt")]
    unsafe fn avx2(part: Part<u32>, finish: Finish<u32>, later: &mut Vec<Part<u32>>) {
        // SAFETY: as above.
        unsafe { advance::<Avx2Words>(part, finish, later) }
    }

    let words: Advance<u32> = if Isa::current() == Isa::Avx512 { avx512::<Words> } else { avx2 };
    let longs: Advance<u64> = avx512::<Longs>;
    let known: &[&dyn std::any::Any] = match Isa::current() {
        Isa::Avx512 => &[&words, &longs],
        Isa::Avx2 => &[&words],
        Isa::Portable => &[],
    };
    known.iter().find_map(|advance| advance.downcast_ref().copied())
}

/// As [`radix::sort`](super::radix::sort), of the first `len` items. `None` if there are no vectors for such items.
///
/// # Safety
///
/// Nothing else may use that many items of either array.
pub(super) unsafe fn sort<I: Item>(
    arrays: [Shared<I>; 2],
    len: usize,
    work: usize,
    finish: Finish<I>,
    interrupt: Interrupt,
) -> Option<Result<()>> {
    let advance = advancer::<I>()?;
    let longest = if work > 0 { (len / (8 * thread_count())).clamp(MIN_SHARED, 1 << 20) } else { len };
    let mut parts = vec![Part { arrays, range: 0..len, patience: 3 * len.max(2).ilog2() }];
    // In each round, threads split the long parts once, and sort the others.
    while !parts.is_empty() {
        let (count, waiting, long) = (parts.len(), Mutex::new(parts), Mutex::new(Vec::new()));
        let round = share_until(interrupt, count, work, |own| {
            for _ in own {
                let (mut stack, mut is_long) = (Vec::from_iter(waiting.lock().pop()), false);
                while let Some(part) = stack.pop_if(|_| !is_long) {
                    is_long = part.range.len() > longest;
                    // SAFETY: the caller's promise, and parts are apart.
                    unsafe { advance(part, finish, &mut stack) };
                }
                long.lock().append(&mut stack);
            }
        });
        if round.is_err() {
            return Some(round);
        }
        parts = long.into_inner();
        parts.sort_unstable_by_key(|part| part.range.len());
    }
    Some(Ok(()))
}
