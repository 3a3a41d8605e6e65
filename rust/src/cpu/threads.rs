//! Threads for kernels that last microseconds.
//!
//! The caller starts on its own job at once and never waits for a helper to wake, only for tasks that one has begun.
//! Helpers spin briefly between jobs, since a plan's kernels come back to back. Each thread prefers the same share of
//! every job, so that it finds the last kernel's output in its own cache. One that has finished takes tasks from the
//! others, so a slow core does less. A job wakes only as many threads as it can occupy, and they pass it down a tree.

use crate::error::{Result, ensure};
use crate::kernel::{Interrupt, UNINTERRUPTED};
use parking_lot::Mutex;
use std::any::Any;
use std::marker::PhantomData;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

const VARIABLE: &str = "RGTENSOR_THREADS";
const SPIN: Duration = Duration::from_micros(200);
/// Work is counted in simple operations on one element. Less than this is over before a helper could join in.
pub(super) const MIN_SHARED_WORK: usize = 1 << 17;
/// More tasks than threads, so that a slow thread's share can be taken over.
const TASKS_PER_THREAD: usize = 8;
/// Work can be stopped only between tasks, and this much takes a tenth of a second at the worst.
const MAX_TASK_WORK: usize = 1 << 22;

/// The threads that each one wakes. A wake-up is a system call, and 63 in a row would outlast most kernels.
const FAN_OUT: usize = 4;

/// The standard library's count heeds the affinity mask and a container's quota.
pub fn thread_count() -> usize {
    static COUNT: LazyLock<usize> = LazyLock::new(|| {
        let requested = std::env::var(VARIABLE).ok().and_then(|count| count.parse().ok());
        requested.or(std::thread::available_parallelism().ok()).map_or(1, std::num::NonZero::get)
    });
    *COUNT
}

pub(super) fn check_environment() -> Result<()> {
    if let Ok(count) = std::env::var(VARIABLE) {
        ensure!(count.parse() == Ok(thread_count()), Value, "{VARIABLE}={count}: use a positive whole number");
    }
    Ok(())
}

/// One thread's next task and the end of its tasks, in cache lines of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job {
    /// Not really static: see `run_job`.
    task: &'static (dyn Fn(usize) + Sync),
    /// One for each thread that takes part.
    shares: Vec<Share>,
    unfinished: AtomicUsize,
    /// What the first task that panicked gave, for the caller to pass on.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A thread's finished tasks. It reports them all at once, however it leaves.
struct Finished<'a>(&'a Job, usize);

impl Drop for Finished<'_> {
    fn drop(&mut self) {
        self.0.unfinished.fetch_sub(self.1, AcqRel);
    }
}

impl Job {
    fn work(&self, thread: usize, interrupt: Interrupt) -> Result<()> {
        let mut finished = Finished(self, 0);
        for Share { next, end } in self.shares[thread..].iter().chain(&self.shares[..thread]) {
            // Every thread looks at every share, and a mere look leaves its line in the others' caches.
            while next.load(Relaxed) < *end
                && let task = next.fetch_add(1, Relaxed)
                && task < *end
            {
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| (self.task)(task))) {
                    self.panic.lock().get_or_insert(panic);
                    self.cancel();
                }
                finished.1 += 1;
                interrupt()?;
            }
        }
        Ok(())
    }

    /// Claims all the tasks that are left, and does none of them.
    fn cancel(&self) {
        for Share { next, end } in self.shares.iter().filter(|share| share.next.load(Relaxed) < share.end) {
            self.unfinished.fetch_sub(end.saturating_sub(next.swap(*end, Relaxed)), AcqRel);
        }
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Helper {
    mail: Mutex<Option<Arc<Job>>>,
    has_mail: AtomicBool,
    /// Started with its first job. If the system refuses, others do its share.
    thread: OnceLock<Option<Thread>>,
}

/// By the numbers of their threads. Number 0 stands for the caller.
type Team = &'static [Helper];

fn team() -> Team {
    static TEAM: Mutex<(u32, Team)> = Mutex::new((0, &[]));
    let (mut team, process) = (TEAM.lock(), std::process::id());
    // A forked child has none of its parent's threads.
    if team.0 != process {
        *team = (process, Vec::from_iter((0..thread_count()).map(|_| Helper::default())).leak());
    }
    team.1
}

fn pass_on(team: Team, from: usize, job: &Arc<Job>) {
    for number in (FAN_OUT * from + 1..job.shares.len()).take(FAN_OUT) {
        let helper = &team[number];
        *helper.mail.lock() = Some(job.clone());
        helper.has_mail.store(true, Release);
        let start = || std::thread::Builder::new().name("rgtensor".into()).spawn(move || help(team, number)).ok();
        helper.thread.get_or_init(|| start().map(|handle| handle.thread().clone())).iter().for_each(Thread::unpark);
    }
}

fn help(team: Team, number: usize) {
    let helper = &team[number];
    loop {
        let idle_since = Instant::now();
        while !helper.has_mail.load(Acquire) {
            if idle_since.elapsed() < SPIN { std::hint::spin_loop() } else { std::thread::park() }
        }
        helper.has_mail.store(false, Relaxed);
        let Some(job) = helper.mail.lock().take() else { continue };
        pass_on(team, number, &job);
        let _never_fails = job.work(number, UNINTERRUPTED);
    }
}

/// Calls `run` on ranges that together make `0..count`, on several threads if `work` is worth it.
pub(super) fn share(count: usize, work: usize, run: impl Fn(Range<usize>) + Sync) {
    let _never_fails = share_until(UNINTERRUPTED, count, work, run);
}

/// As [`share`]. After an error, some of the ranges may not have been run.
pub(super) fn share_until(
    interrupt: Interrupt,
    count: usize,
    work: usize,
    run: impl Fn(Range<usize>) + Sync,
) -> Result<()> {
    if count < 2 || work < MIN_SHARED_WORK {
        run(0..count);
        return Ok(());
    }
    run_job(interrupt, count, work, &run)
}

/// As [`share_until`], for work that can fail. It gives the first error.
pub(super) fn share_fallibly(
    interrupt: Interrupt,
    count: usize,
    work: usize,
    run: impl Fn(Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let failure = Mutex::new(None);
    share_until(interrupt, count, work, |range| {
        run(range).unwrap_or_else(|error| _ = failure.lock().get_or_insert(error))
    })?;
    failure.into_inner().map_or(Ok(()), Err)
}

/// It is not generic, so that it is compiled once and not for each of its hundreds of callers.
#[inline(never)]
fn run_job(interrupt: Interrupt, count: usize, work: usize, run: &(dyn Fn(Range<usize>) + Sync)) -> Result<()> {
    let threads = thread_count().min(count).min(work / (MIN_SHARED_WORK / 2));
    let to_balance = if threads == 1 { 1 } else { threads * (work / MIN_SHARED_WORK).min(TASKS_PER_THREAD) };
    let tasks = count.min(to_balance.max(work / MAX_TASK_WORK));
    let edge = |task: usize| (task as u128 * count as u128 / tasks as u128) as usize;
    let task: &(dyn Fn(usize) + Sync) = &|task| run(edge(task)..edge(task + 1));
    // SAFETY: a helper calls this only for a task that it has claimed, and this function outlasts every such call.
    let task = unsafe { std::mem::transmute::<&(dyn Fn(usize) + Sync), &'static (dyn Fn(usize) + Sync)>(task) };
    let shares = (0..threads)
        .map(|thread| Share { next: (thread * tasks / threads).into(), end: (thread + 1) * tasks / threads })
        .collect();
    let job = Arc::new(Job { task, shares, unfinished: tasks.into(), panic: None.into() });
    pass_on(team(), 0, &job);
    // However this ends, helpers must be done with the task before it goes out of scope.
    let outcome = catch_unwind(AssertUnwindSafe(|| job.work(0, interrupt)));
    job.cancel();
    let waiting_since = Instant::now();
    while job.unfinished.load(Acquire) > 0 {
        if waiting_since.elapsed() < SPIN { std::hint::spin_loop() } else { std::thread::yield_now() }
    }
    let panic = job.panic.lock().take();
    panic.map_or(outcome, Err).unwrap_or_else(|panic| resume_unwind(panic))
}

/// An array of which threads take different parts.
#[derive(Clone, Copy)]
pub(super) struct Shared<T>(usize, PhantomData<T>);

impl<T> Shared<T> {
    pub fn at(address: usize) -> Self {
        Shared(address, PhantomData)
    }

    #[inline(always)]
    pub fn element(self, index: usize) -> *mut T {
        (self.0 as *mut T).wrapping_add(index)
    }

    pub fn skip(self, count: usize) -> Self {
        Shared::at(self.element(count) as usize)
    }

    /// # Safety
    ///
    /// The part must lie in the array, and nothing may write it meanwhile.
    #[inline(always)]
    pub unsafe fn part<'a>(self, range: Range<usize>) -> &'a [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.element(range.start), range.len()) }
    }

    /// # Safety
    ///
    /// The part must lie in the array, and nothing else may use it meanwhile.
    #[inline(always)]
    pub unsafe fn part_mut<'a>(self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.element(range.start), range.len()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_reaches_the_caller_and_leaves_the_pool_working() {
        for failing in [0, 31, 63] {
            let task = |range: Range<usize>| assert!(!range.contains(&failing), "planted");
            let panic = catch_unwind(|| share(64, usize::MAX, task)).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"planted"));
        }
        // Helpers wait for the caller, which is interrupted only after a task of its own.
        let (caller, has_begun) = (std::thread::current().id(), std::sync::Once::new());
        let task =
            |_| if std::thread::current().id() == caller { has_begun.call_once(|| ()) } else { has_begun.wait() };
        assert!(catch_unwind(|| share_until(&|| panic!("planted"), 64, usize::MAX, task)).is_err());
        let done = AtomicUsize::new(0);
        share(64, usize::MAX, |range| _ = done.fetch_add(range.len(), Relaxed));
        assert_eq!(done.into_inner(), 64);
    }

    #[test]
    fn concurrent_callers_each_cover_their_range_once() {
        let caller = || {
            for count in 0..200 {
                let visits: Vec<_> = (0..count).map(|_| AtomicUsize::new(0)).collect();
                share(count, usize::MAX, |range| {
                    visits[range].iter().for_each(|visit| _ = visit.fetch_add(1, Relaxed))
                });
                assert!(visits.iter().all(|visit| visit.load(Relaxed) == 1));
            }
        };
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(caller)));
    }
}
