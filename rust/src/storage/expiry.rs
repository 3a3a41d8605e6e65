//! Gives a pool's unused regions back to the system, from a thread that runs only while there are many.

use super::Pool;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(1);

/// The process in which the thread runs, or 0. A forked child must start its own.
static RUNS_IN: AtomicU32 = AtomicU32::new(0);

/// A fork waits for this, or the child could inherit a locked pool.
fn working() -> MutexGuard<'static, ()> {
    static WORKING: Mutex<()> = Mutex::new(());
    WORKING.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(unix)]
fn hold_back_forks() {
    thread_local! {
        static FORKING: std::cell::Cell<Option<MutexGuard<'static, ()>>> = const { std::cell::Cell::new(None) };
    }
    extern "C" fn before() {
        FORKING.set(Some(working()));
    }
    extern "C" fn after() {
        FORKING.take();
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handlers live as long as the process.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) });
}

pub(super) fn start<T: Send>(pool: &'static Pool<T>) {
    let process = std::process::id();
    if RUNS_IN.swap(process, SeqCst) == process {
        return;
    }
    #[cfg(unix)]
    hold_back_forks();
    let run = move || {
        loop {
            std::thread::sleep(PERIOD);
            let _working = working();
            // Cleared first, so that a region which comes after the look at the pool starts another thread.
            RUNS_IN.store(0, SeqCst);
            if !pool.expire() || RUNS_IN.swap(process, SeqCst) == process {
                break;
            }
        }
    };
    if std::thread::Builder::new().name("rgtensor-pool".into()).stack_size(1 << 17).spawn(run).is_err() {
        RUNS_IN.store(0, SeqCst);
    }
}
