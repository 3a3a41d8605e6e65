//! A closed graph with a signature. It is all that the scheduler, the caches, loops and jit know of a graph.

mod cutting;
mod family;
mod form;
mod stages;

pub use family::{MAX_FAMILY_NUMBER, SizePattern, Skeleton};
pub use form::{Builder, Ending, Entry, EntryId, Function, Input, Loop, Place};
pub use stages::{Stage, Stages, Work};
