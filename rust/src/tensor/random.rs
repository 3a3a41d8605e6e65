//! The process's stream of random numbers. The generator is counter-based, so the stream is just a key and a count.

use super::scope;
use crate::dtype::DType;
use crate::error::{Result, ensure};
use crate::graph::UOp;
use crate::scalar::Number;
use crate::storage::Placement;
use crate::sym::Dim;
use parking_lot::Mutex;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

static STREAM: LazyLock<Mutex<[u64; 2]>> = LazyLock::new(|| Mutex::new([RandomState::new().hash_one(0), 0]));

/// What a traced function takes from the stream.
pub struct Draws {
    /// Placeholders for the key and the count at the start of a call.
    pub state: [UOp; 2],
    /// Since the start, or since it seeded the stream.
    pub count: Dim,
    pub seed: Option<u64>,
}

impl Draws {
    pub(super) fn new() -> Result<Draws> {
        let word = || UOp::placeholder(DType::UInt64, &[], Placement::Anywhere);
        Ok(Draws { state: [word()?, word()?], count: Dim::Fixed(0), seed: None })
    }

    /// For the key and for the count: its placeholder, its value now, and its value after a call.
    pub(super) fn as_state(&self) -> Result<[[UOp; 3]; 2]> {
        let ([key, count], now) = (self.state.clone(), *STREAM.lock());
        let [next_key, next_count] = self.position()?;
        Ok([[key, word(now[0])?, next_key], [count, word(now[1])?, next_count]])
    }

    /// The key, and the count at which the next numbers start.
    fn position(&self) -> Result<[UOp; 2]> {
        let [key, start] = match self.seed {
            Some(seed) => [word(seed)?, word(0)?],
            None => self.state.clone(),
        };
        Ok([key, start.add(UOp::from_dim(&self.count)?.cast(DType::UInt64)?)?])
    }

    /// Moves the stream as one call does, given the value of `count`. Returns the values for `state`.
    pub(super) fn replay(&self, count: i64) -> [u64; 2] {
        let mut stream = STREAM.lock();
        let [key, start] = self.seed.map_or(*stream, |seed| [seed, 0]);
        std::mem::replace(&mut *stream, [key, start.wrapping_add(count as u64)])
    }
}

pub(super) fn word(value: u64) -> Result<UOp> {
    UOp::constant(Number::Int(value.into()), DType::UInt64)
}

pub fn seed(seed: u64) -> Result<()> {
    ensure!(!scope::is_pure(), Runtime, "manual_seed: call it outside vmap, scan and fori_loop");
    if scope::with_draws(|draws| (draws.seed, draws.count) = (Some(seed), Dim::Fixed(0))).is_none() {
        *STREAM.lock() = [seed, 0];
    }
    Ok(())
}

/// Takes numbers from the stream. Returns the key, and the count at which they start.
pub fn draw(count: &Dim) -> Result<[UOp; 2]> {
    let traced = scope::with_draws(|draws| {
        let position = draws.position()?;
        draws.count = &draws.count + count;
        Ok(position)
    });
    traced.unwrap_or_else(|| {
        let (count, mut stream) = (count.value()? as u64, STREAM.lock());
        let [key, start] = *stream;
        stream[1] = start.wrapping_add(count);
        Ok([word(key)?, word(start)?])
    })
}
