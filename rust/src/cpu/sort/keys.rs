//! Turns a sort of any lane type into a sort of unsigned numbers.

use crate::scalar::Arithmetic;
use std::marker::PhantomData;

/// What is sorted: a key, perhaps with a position in its low bits.
pub(super) trait Item: Copy + Ord + Default + Send + Sync + Into<u128> + 'static {
    fn truncated(bits: u128) -> Self;
}

/// Takes sorted items, with their first place in the row.
pub(super) type Finish<'a, I> = &'a (dyn Fn(usize, &[I]) + Sync);

macro_rules! items {
    ($($type:ty),*) => {$(
        impl Item for $type {
            #[inline(always)]
            fn truncated(bits: u128) -> Self {
                bits as Self
            }
        }
    )*};
}
items!(u32, u64, u128);

pub(super) trait Sortable: Arithmetic {
    type Key: Item + std::ops::Not<Output = Self::Key>;
    type Pair: Item;
    /// Orders as the value does, with the zeros equal, and all NaNs equal and last.
    fn key(self) -> Self::Key;
    fn from_key(key: Self::Key) -> Self;
    /// Whether `from_key` would not give these bits back.
    fn is_lost_in_key(self) -> bool;
}

macro_rules! integers {
    ($($type:ty: $key:ty, $pair:ty);*) => {$(
        impl Sortable for $type {
            type Key = $key;
            type Pair = $pair;

            #[inline(always)]
            fn key(self) -> $key {
                (self ^ Self::MIN) as $key
            }

            #[inline(always)]
            fn from_key(key: $key) -> Self {
                key as Self ^ Self::MIN
            }

            #[inline(always)]
            fn is_lost_in_key(self) -> bool {
                false
            }
        }
    )*};
}
integers!(i32: u32, u64; u32: u32, u64; i64: u64, u128; u64: u64, u128);

macro_rules! floats {
    ($($type:ty: $key:ty, $pair:ty);*) => {$(
        impl Sortable for $type {
            type Key = $key;
            type Pair = $pair;

            #[inline(always)]
            fn key(self) -> $key {
                let flipped = if self < 0.0 { !self.to_bits() } else { self.to_bits() | (-0.0 as Self).to_bits() };
                if self.is_nan() { !0 } else { flipped }
            }

            #[inline(always)]
            fn from_key(key: $key) -> Self {
                let sign = (-0.0 as Self).to_bits();
                Self::from_bits(if key >= sign { key ^ sign } else { !key })
            }

            #[inline(always)]
            fn is_lost_in_key(self) -> bool {
                self.is_nan() | (self.to_bits() == (-0.0 as Self).to_bits())
            }
        }
    )*};
}
floats!(f32: u32, u64; f64: u64, u128);

/// One kind of result, in one direction.
pub(super) trait Order: Copy + Sync {
    type Value: Sortable;
    type Item: Item;
    type Result: Copy + Sync;
    /// Low bits of an item that already rise along a row.
    const POSITION_BITS: u32;

    fn is_descending(self) -> bool;
    fn item(self, value: Self::Value, position: u32) -> Self::Item;
    fn result(self, item: Self::Item) -> Self::Result;
    /// Puts back whatever the keys lost, into the places of a sorted row from `first` on.
    fn restore(self, _row: &[Self::Value], _first: usize, _sorted: &mut [Self::Result]) {}

    #[inline(always)]
    fn key(self, value: Self::Value) -> <Self::Value as Sortable>::Key {
        directed(value.key(), self.is_descending())
    }
}

#[inline(always)]
fn directed<K: std::ops::Not<Output = K>>(key: K, descending: bool) -> K {
    if descending { !key } else { key }
}

/// Gives the sorted values.
#[derive(Clone, Copy)]
pub(super) struct Values<T> {
    pub descending: bool,
    pub of: PhantomData<T>,
}

impl<T: Sortable> Order for Values<T> {
    type Value = T;
    type Item = T::Key;
    type Result = T;
    const POSITION_BITS: u32 = 0;

    #[inline(always)]
    fn is_descending(self) -> bool {
        self.descending
    }

    #[inline(always)]
    fn item(self, value: T, _: u32) -> T::Key {
        self.key(value)
    }

    #[inline(always)]
    fn result(self, item: T::Key) -> T {
        T::from_key(directed(item, self.descending))
    }

    /// The sort is stable, so the zeros and the NaNs each come in the row's own order.
    fn restore(self, row: &[T], first: usize, sorted: &mut [T]) {
        for key in [T::default().key(), !T::Key::default()].map(|key| directed(key, self.descending)) {
            let start = sorted.partition_point(|&value| self.key(value) < key);
            if sorted.get(start).is_none_or(|&value| self.key(value) != key) {
                continue;
            }
            let earlier =
                if first == 0 { 0 } else { first + start - row.iter().filter(|&&value| self.key(value) < key).count() };
            let originals = row.iter().filter(|&&value| self.key(value) == key).skip(earlier);
            sorted[start..].iter_mut().zip(originals).for_each(|(slot, &value)| *slot = value);
        }
    }
}

/// Gives where in the row each of those was.
#[derive(Clone, Copy)]
pub(super) struct Positions<T> {
    pub descending: bool,
    pub of: PhantomData<T>,
}

impl<T: Sortable> Order for Positions<T> {
    type Value = T;
    type Item = T::Pair;
    type Result = u32;
    const POSITION_BITS: u32 = 32;

    #[inline(always)]
    fn is_descending(self) -> bool {
        self.descending
    }

    #[inline(always)]
    fn item(self, value: T, position: u32) -> T::Pair {
        T::Pair::truncated(self.key(value).into() << 32 | u128::from(position))
    }

    #[inline(always)]
    fn result(self, item: T::Pair) -> u32 {
        item.into() as u32
    }
}
