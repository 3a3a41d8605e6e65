//! What the present thread is in the middle of: the function calls being traced.

use super::Tensor;
use super::random::Draws;
use crate::error::{Result, ensure};
use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

struct Scope {
    /// Greater than that of any scope opened before it.
    id: u64,
    /// Whether its body stands for many calls, so that it cannot write what was made outside it.
    is_pure: bool,
    draws: Draws,
}

thread_local! {
    static SCOPES: RefCell<Vec<Scope>> = const { RefCell::new(Vec::new()) };
    /// The last one's id, which every operation asks for.
    static CURRENT: Cell<u64> = const { Cell::new(0) };
}

/// Traces a function that `vmap` or a loop will apply many times, and tells what random numbers it drew.
pub fn pure<T>(body: impl FnOnce() -> T) -> Result<(T, Draws)> {
    open_as(true)?;
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let draws = close().expect("the scope was opened above");
    Ok((outcome.unwrap_or_else(|panic| resume_unwind(panic)), draws))
}

pub(super) fn open_as(is_pure: bool) -> Result<u64> {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let (id, draws) = (NEXT_ID.fetch_add(1, Relaxed), Draws::new()?);
    SCOPES.with_borrow_mut(|scopes| scopes.push(Scope { id, is_pure, draws }));
    CURRENT.set(id);
    Ok(id)
}

/// Ends the last scope, and tells what random numbers were drawn in it.
pub(super) fn close() -> Option<Draws> {
    SCOPES.with_borrow_mut(|scopes| {
        let closed = scopes.pop();
        CURRENT.set(scopes.last().map_or(0, |scope| scope.id));
        closed.map(|scope| scope.draws)
    })
}

#[inline]
pub(super) fn current() -> u64 {
    CURRENT.get()
}

#[inline]
pub fn is_tracing() -> bool {
    current() != 0
}

pub fn is_pure() -> bool {
    is_tracing() && SCOPES.with_borrow(|scopes| scopes.last().is_some_and(|scope| scope.is_pure))
}

pub(super) fn with_draws<T>(act: impl FnOnce(&mut Draws) -> T) -> Option<T> {
    SCOPES.with_borrow_mut(|scopes| scopes.last_mut().map(|scope| act(&mut scope.draws)))
}

pub(super) fn check_writable(tensor: &Tensor) -> Result<()> {
    ensure!(
        !is_pure() || tensor.owner()?.0.lock().scope >= current(),
        Runtime,
        "the function given to vmap, scan or fori_loop cannot write a tensor, or a grad, from outside it: pass the \
         tensor in, and return its new value"
    );
    Ok(())
}
