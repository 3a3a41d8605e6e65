//! A few independent floats that go through a calculation in step.
//!
//! A loop over groups is vectorised like a loop over floats, with a vector for each member. A polynomial is one long
//! chain of dependent instructions, and only interleaving several such chains keeps a processor's pipelines full.

use super::isa::mul_add;
use pulp::Simd;
use std::marker::PhantomData;
use std::ops::{Add, Div, Mul, Neg, Sub};

pub(super) const MEMBERS: usize = 4;
/// A batch has a vector's worth of floats for each member of a group.
pub(super) const LANES: usize = 16;
pub(super) const BATCH: usize = MEMBERS * LANES;

#[derive(Clone, Copy)]
pub(super) struct Group<S>(pub [f32; MEMBERS], PhantomData<S>);

/// The group whose members are `$body`, with each `$name` standing for that group's member.
macro_rules! each {
    ($($name:ident),* => $body:expr) => {
        Group::<S>::new(std::array::from_fn(#[inline(always)] |member| {
            $(let $name = $name.0[member];)*
            $body
        }))
    };
}
pub(super) use each;

impl<S: Simd> Group<S> {
    #[inline(always)]
    pub fn new(members: [f32; MEMBERS]) -> Self {
        Group(members, PhantomData)
    }

    #[inline(always)]
    pub fn of_batch(batch: &[f32; BATCH], lane: usize) -> Self {
        Group::new(std::array::from_fn(
            #[inline(always)]
            |member| batch[member * LANES + lane],
        ))
    }

    #[inline(always)]
    pub fn put(self, batch: &mut [f32; BATCH], lane: usize) {
        for member in 0..MEMBERS {
            batch[member * LANES + lane] = self.0[member];
        }
    }

    #[inline(always)]
    pub fn mul_add(self, factor: impl Into<Self>, addend: impl Into<Self>) -> Self {
        let (x, factor, addend) = (self, factor.into(), addend.into());
        each!(x, factor, addend => mul_add::<S>(x, factor, addend))
    }

    #[inline(always)]
    pub fn polynomial<const N: usize>(self, highest_first: [f32; N]) -> Self {
        let mut sum = Self::from(highest_first[0]);
        for &coefficient in &highest_first[1..] {
            sum = sum.mul_add(self, coefficient);
        }
        sum
    }

    /// Unlike `f32::min` this is one instruction. NaN passes through.
    #[inline(always)]
    pub fn at_most(self, limit: f32) -> Self {
        let x = self;
        each!(x => if x > limit { limit } else { x })
    }

    #[inline(always)]
    pub fn at_least(self, limit: f32) -> Self {
        let x = self;
        each!(x => if x < limit { limit } else { x })
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        let x = self;
        each!(x => x.abs())
    }

    #[inline(always)]
    pub fn copysign(self, sign: Self) -> Self {
        let x = self;
        each!(x, sign => x.copysign(sign))
    }
}

impl<S: Simd> From<f32> for Group<S> {
    #[inline(always)]
    fn from(value: f32) -> Self {
        Group::new([value; MEMBERS])
    }
}

impl<S: Simd> Neg for Group<S> {
    type Output = Self;

    #[inline(always)]
    fn neg(self) -> Self {
        let x = self;
        each!(x => -x)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident),*) => {$(
        impl<S: Simd, T: Into<Group<S>>> $trait<T> for Group<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: T) -> Self {
                let (a, b) = (self, other.into());
                each!(a, b => a.$method(b))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);
