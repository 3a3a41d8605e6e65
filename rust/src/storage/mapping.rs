//! Parts of files as memory, which keeps its bytes whatever happens to the file.
//!
//! A plain mapping follows the file's changes, and kills the process that reads it once the file is shorter. So a file
//! is mapped only under a lease (see `man 2 fcntl`): Linux then holds back whoever opens it for writing, and signals a
//! thread of ours, which puts a copy in the place of each mapping before it lets them go on.

use super::HostMemory;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::null_mut;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

/// A process has few descriptors and mappings, and most of them are for others.
const MAX_FILES: usize = 128;
const MAX_PARTS: usize = 1 << 14;
/// It does nothing to a process that is not waiting for it.
const SIGNAL: i32 = libc::SIGURG;
// The libc crate lacks these.
const F_SETSIG: i32 = 10;
const F_SETOWN_EX: i32 = 15;
const F_OWNER_TID: i32 = 0;

struct Leased {
    lease: File,
    /// During a fork, the lease that the child will have.
    for_child: Option<File>,
    /// The length of each mapping, by its address.
    parts: BTreeMap<usize, usize>,
}

struct Watch {
    thread: Option<libc::pid_t>,
    files: BTreeMap<u64, Leased>,
    opened: u64,
}

/// The standard library's lock, since a forked child may release it though it had waiters.
static WATCH: Mutex<Watch> = Mutex::new(Watch { thread: None, files: BTreeMap::new(), opened: 0 });

fn watch() -> MutexGuard<'static, Watch> {
    WATCH.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A mapping holds on to the open file that it was made from, so a lease is taken on another.
fn reopened(descriptor: RawFd) -> Option<File> {
    File::open(format!("/proc/self/fd/{descriptor}")).ok()
}

fn signals(lease: &File, thread: libc::pid_t) -> bool {
    // SAFETY: the array has the layout of `f_owner_ex`.
    unsafe {
        libc::fcntl(lease.as_raw_fd(), F_SETSIG, SIGNAL) == 0
            && libc::fcntl(lease.as_raw_fd(), F_SETOWN_EX, &[F_OWNER_TID, thread]) == 0
    }
}

/// It is refused for a file that is another user's, or open for writing, or on a file system without leases.
fn new_lease(file: &File, thread: libc::pid_t) -> Option<File> {
    let lease = reopened(file.as_raw_fd()).filter(|lease| signals(lease, thread))?;
    // SAFETY: the call takes no pointer.
    (unsafe { libc::fcntl(lease.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) } == 0).then_some(lease)
}

impl Leased {
    fn has_a_writer(&self) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::fcntl(self.lease.as_raw_fd(), libc::F_GETLEASE) != libc::F_RDLCK }
    }

    /// Whether there was memory for all of it.
    fn copy_parts(&mut self) -> bool {
        self.parts.retain(|&address, &mut length| {
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            // SAFETY: the part is mapped, and never written. Its readers see the same bytes before and after the move.
            unsafe {
                let copy = libc::mmap(null_mut(), length, access, kind, -1, 0);
                copy == libc::MAP_FAILED || {
                    copy.copy_from_nonoverlapping(address as _, length);
                    let moves = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
                    libc::mremap(copy, length, length, moves, address) == libc::MAP_FAILED
                }
            }
        });
        self.parts.is_empty()
    }
}

impl Watch {
    fn make_way_for_writers(&mut self) {
        self.files.retain(|_, file| !(file.has_a_writer() && file.copy_parts()));
    }

    fn thread(&mut self) -> Option<libc::pid_t> {
        if self.thread.is_none() {
            let (sender, started) = std::sync::mpsc::channel();
            // SAFETY: the set is initialised before it is used, and the mask is this thread's own.
            let wait = move || unsafe {
                let mut awaited = std::mem::zeroed();
                libc::sigemptyset(&mut awaited);
                libc::sigaddset(&mut awaited, SIGNAL);
                libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, null_mut());
                let _ = sender.send(libc::syscall(libc::SYS_gettid) as libc::pid_t);
                loop {
                    libc::sigwaitinfo(&awaited, null_mut());
                    watch().make_way_for_writers();
                }
            };
            std::thread::Builder::new().name("rgtensor-files".into()).stack_size(1 << 17).spawn(wait).ok()?;
            self.thread = started.recv().ok();
        }
        self.thread
    }
}

thread_local! {
    static FORKING: Cell<Option<MutexGuard<'static, Watch>>> = const { Cell::new(None) };
}

/// The child's leases are taken now, since the parent might write a file before the child has run.
extern "C" fn before_fork() {
    let mut watch = watch();
    if let Some(thread) = watch.thread {
        watch.files.retain(|_, file| {
            file.for_child = new_lease(&file.lease, thread);
            file.for_child.is_some() || !file.copy_parts()
        });
    }
    FORKING.set(Some(watch));
}

extern "C" fn in_parent() {
    let Some(mut watch) = FORKING.take() else { return };
    watch.files.values_mut().for_each(|file| file.for_child = None);
}

extern "C" fn in_child() {
    let Some(mut watch) = FORKING.take() else { return };
    watch.thread = None;
    let thread = if watch.files.is_empty() { None } else { watch.thread() };
    watch.files.retain(|_, file| {
        let Some(own) = file.for_child.take() else { return false };
        file.lease = own;
        thread.is_some_and(|thread| signals(&file.lease, thread)) || !file.copy_parts()
    });
    watch.make_way_for_writers();
}

/// A file's place in the watch, which it has for as long as any of it is mapped.
struct Ticket(u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        watch().files.remove(&self.0);
    }
}

struct Part {
    address: usize,
    length: usize,
    ticket: Arc<Ticket>,
}

impl Drop for Part {
    fn drop(&mut self) {
        if let Some(file) = watch().files.get_mut(&self.ticket.0) {
            file.parts.remove(&self.address);
        }
        // SAFETY: the range was mapped for this part, and nothing refers to it now.
        unsafe { libc::munmap(self.address as _, self.length) };
    }
}

pub struct MappedFile {
    file: File,
    ticket: Arc<Ticket>,
}

impl MappedFile {
    /// For a regular file that is open for reading. `None` if no lease can be had.
    pub fn new(descriptor: RawFd) -> Option<MappedFile> {
        static FOLLOWS_FORKS: Once = Once::new();
        FOLLOWS_FORKS.call_once(|| {
            // SAFETY: the handlers live as long as the process.
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        });
        let mut watch = watch();
        let file = reopened(descriptor).filter(|_| watch.files.len() < MAX_FILES)?;
        let (lease, number) = (new_lease(&file, watch.thread()?)?, watch.opened);
        watch.opened += 1;
        watch.files.insert(number, Leased { lease, for_child: None, parts: BTreeMap::new() });
        Some(MappedFile { file, ticket: Ticket(number).into() })
    }

    /// These bytes, in a mapping that goes when they do. `None` if they must be read instead.
    pub fn part(&self, offset: u64, bytes: usize) -> Option<HostMemory> {
        let mut watch = watch();
        let has_room = watch.files.values().map(|file| file.parts.len()).sum::<usize>() < MAX_PARTS;
        let is_within = offset.checked_add(bytes as u64)? <= self.file.metadata().ok()?.len();
        let leased = watch.files.get_mut(&self.ticket.0).filter(|_| has_room && is_within)?;
        // SAFETY: the mapping is new and lies within the file, and the part keeps it for as long as the memory lives.
        unsafe {
            let lead = offset % libc::sysconf(libc::_SC_PAGESIZE) as u64;
            let (start, length) = ((offset - lead).try_into().ok()?, lead as usize + bytes);
            let base = libc::mmap(null_mut(), length, libc::PROT_READ, libc::MAP_PRIVATE, self.file.as_raw_fd(), start);
            (base != libc::MAP_FAILED).then(|| {
                leased.parts.insert(base as usize, length);
                let part = Part { address: base as usize, length, ticket: self.ticket.clone() };
                HostMemory::borrowed(base.cast::<u8>().add(lead as usize), true, part)
            })
        }
    }
}
