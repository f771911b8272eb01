//! What the lanes of a process share with its host: the segment, and the means to sleep and wake.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence, fence};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::time::TimeSpec;

use crate::Peer;
use crate::doorbell::{Cause, Doorbell};
use crate::remote_memory::RemoteMemory;
use crate::shm::segment::Segment;

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: `membarrier` takes only integers, and touches no memory of this process.
    unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
}

/// Lets other processes' sleepers run a barrier in this one. Returns whether the kernel allows it.
pub(crate) fn accept_barriers() -> bool {
    membarrier(libc::MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)
}

fn futex(doorbell: &Doorbell, operation: libc::c_int, value: u32, timeout: Option<&libc::timespec>) {
    // SAFETY: the word and the timeout outlive the call. Every failure is just an early return.
    unsafe { libc::syscall(libc::SYS_futex, &raw const doorbell.0, operation, value, timeout) };
}

pub(crate) struct Host {
    pub segment: Segment,
    /// This process's index on the host.
    pub me: usize,
    /// The host's processes, by that index.
    pub peers: Vec<Peer>,
    /// They outnumber the job's cores.
    pub crowded: bool,
    /// Their memory, by the same index.
    pub memories: Box<[RemoteMemory]>,
    /// A socket that ends a `poll`. The segment has the name of each process's.
    wakeup_socket: UnixDatagram,
    /// This process calls `membarrier` before it sleeps, so its wakers need no fence. That suits one that seldom
    /// sleeps.
    uses_membarrier: bool,
    /// So does every process of the host whose business card has come, so this one wakes them with no fence.
    pub all_use_membarrier: AtomicBool,
    /// Each lane's epoll descriptor, once it has sockets.
    pub sockets: Vec<OnceLock<OwnedFd>>,
    /// The descriptor of each lane's completion queue, if it uses a provider of libfabric that has one.
    pub completions: Vec<OnceLock<OwnedFd>>,
    /// Held by the one sleeping thread that watches the sockets.
    watcher: Mutex<()>,
}

/// A sleep that has been announced. Whatever happens from now on ends it.
#[must_use]
pub struct Sleep<'a> {
    host: &'a Host,
    word: u32,
    watches_sockets: bool,
}

impl Host {
    pub fn new(
        segment: Segment,
        me: usize,
        peers: Vec<Peer>,
        crowded: bool,
        wakeup_socket: UnixDatagram,
        uses_membarrier: bool,
    ) -> io::Result<Host> {
        wakeup_socket.set_nonblocking(true)?;
        let [sockets, completions] =
            [(); 2].map(|()| (0..segment.shape.lanes).map(|_| OnceLock::new()).collect());
        Ok(Host {
            segment,
            me,
            memories: peers.iter().map(|_| RemoteMemory::default()).collect(),
            peers,
            crowded,
            wakeup_socket,
            uses_membarrier,
            all_use_membarrier: uses_membarrier.into(),
            sockets,
            completions,
            watcher: Mutex::new(()),
        })
    }

    /// Wakes the process with this doorbell and index, if it sleeps. Call it after publishing the cause.
    #[inline(always)]
    pub fn wake(&self, doorbell: &Doorbell, local: usize, cause: Cause) {
        // Pairs with the barrier in `prepare_to_sleep`.
        if self.all_use_membarrier.load(Relaxed) {
            compiler_fence(SeqCst)
        } else {
            fence(SeqCst)
        }
        if doorbell.is_armed_for(cause) {
            self.ring(local, true);
        }
    }

    #[cold]
    fn ring(&self, local: usize, use_socket: bool) {
        if let Some(watches_sockets) = self.segment.doorbell(local).ring() {
            self.wake_sleepers(local, watches_sockets && use_socket);
        }
    }

    /// Wakes this process's threads, whatever its doorbell says. A process that has died may have rung that and not
    /// woken them, and then no later waker would.
    pub fn wake_after_death(&self) {
        fence(SeqCst);
        self.segment.doorbell(self.me).ring();
        self.wake_sleepers(self.me, self.has_sockets());
    }

    fn has_sockets(&self) -> bool {
        self.sockets.iter().any(|lane| lane.get().is_some())
    }

    fn wake_sleepers(&self, local: usize, use_socket: bool) {
        futex(self.segment.doorbell(local), libc::FUTEX_WAKE, i32::MAX as u32, None);
        if use_socket {
            // If the socket is full, its owner is being woken already. If it is closed, its owner has exited.
            let _ = self
                .segment
                .wakeup_socket(local)
                .address()
                .and_then(|to| self.wakeup_socket.send_to_addr(&[0], &to));
        }
    }

    pub fn prepare_to_sleep(&self, wants_room: bool) -> Sleep<'_> {
        let watches_sockets = self.has_sockets();
        let word = self.segment.doorbell(self.me).arm(wants_room, watches_sockets);
        fence(SeqCst);
        if self.uses_membarrier {
            membarrier(libc::MEMBARRIER_CMD_GLOBAL_EXPEDITED);
        }
        Sleep { host: self, word, watches_sockets }
    }
}

impl Sleep<'_> {
    /// Sleeps until something happens, a signal arrives, or `limit` passes.
    pub fn begin(self, limit: Duration) {
        let (host, limit) = (self.host, TimeSpec::from_duration(limit));
        let doorbell = host.segment.doorbell(host.me);
        let Some(watcher) = self.watches_sockets.then(|| host.watcher.try_lock().ok()).flatten() else {
            return futex(doorbell, libc::FUTEX_WAIT, self.word, Some(limit.as_ref()));
        };
        // An earlier watcher may have read a wakeup datagram that was meant for us too.
        if doorbell.0.load(SeqCst) == self.word {
            let lanes =
                host.sockets.iter().chain(&host.completions).filter_map(OnceLock::get).map(AsFd::as_fd);
            let all = lanes.chain([host.wakeup_socket.as_fd()]);
            let mut watched: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
            // Every failure is just an early return.
            let _ = ppoll(&mut watched, Some(limit), None);
            if watched.last().and_then(PollFd::any) == Some(true) {
                let _ = host.wakeup_socket.recv(&mut [0]);
            }
        }
        // This thread may leave MPI now, so another sleeper must take over the watch.
        host.ring(host.me, false);
        drop(watcher);
        host.ring(host.me, true);
    }
}
