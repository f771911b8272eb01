//! What the lanes of a process share with its host: the segment, and the means to sleep and wake.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, compiler_fence, fence};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::time::TimeSpec;

use crate::Peer;
use crate::doorbell::{Cause, Doorbell};
use crate::remote_memory::RemoteMemory;
use crate::shm::segment::Segment;

/// Fences that find nobody asleep, after which a waker waives them. Fewer would make a frequent sleeper ask again
/// more often, and more would slow a stream for longer after its receiver has slept.
const VAIN_FENCES: u32 = 256;
/// A sleep lasts at most so many times as long as wakers have been asked to fence. So a waker that has just missed the
/// request is late by no more than this multiple of the time that its stores took to arrive.
const SLEEP_GROWTH: u32 = 32;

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
    /// When this process last had to ask its wakers to fence, if it has since its start.
    asked_for_fences: Mutex<Option<Instant>>,
    /// The fences that it has run as a waker with nobody to wake. Races between threads only blur the count.
    vain_fences: AtomicU32,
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
    /// When it must look for work again, though nobody has woken it.
    longest: Duration,
}

impl Host {
    pub fn new(
        segment: Segment,
        me: usize,
        peers: Vec<Peer>,
        crowded: bool,
        wakeup_socket: UnixDatagram,
    ) -> io::Result<Host> {
        wakeup_socket.set_nonblocking(true)?;
        segment.doorbell(me).ask_for_fences();
        let [sockets, completions] =
            [(); 2].map(|()| (0..segment.shape.lanes).map(|_| OnceLock::new()).collect());
        Ok(Host {
            segment,
            me,
            memories: peers.iter().map(|_| RemoteMemory::default()).collect(),
            peers,
            crowded,
            wakeup_socket,
            asked_for_fences: Mutex::new(None),
            vain_fences: AtomicU32::new(0),
            sockets,
            completions,
            watcher: Mutex::new(()),
        })
    }

    /// Wakes the process with this doorbell and index, if it sleeps. Call it after publishing the cause.
    #[inline(always)]
    pub fn wake(&self, doorbell: &Doorbell, local: usize, cause: Cause) {
        compiler_fence(SeqCst);
        if doorbell.wants_fences() {
            self.fence_and_wake(doorbell, local, cause);
        }
    }

    #[cold]
    fn fence_and_wake(&self, doorbell: &Doorbell, local: usize, cause: Cause) {
        // Pairs with the fence in `prepare_to_sleep`.
        fence(SeqCst);
        if doorbell.is_armed_for(cause) {
            return self.ring(local, true);
        }
        let vain_fences = self.vain_fences.load(Relaxed).wrapping_add(1);
        self.vain_fences.store(vain_fences, Relaxed);
        // Ranks that outnumber their cores sleep all the time.
        if !self.crowded && vain_fences.is_multiple_of(VAIN_FENCES) {
            doorbell.waive_fences();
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
        // The lock keeps a second sleeper from seeing the request for fences before its time.
        let mut asked = self.asked_for_fences.lock().unwrap_or_else(PoisonError::into_inner);
        let armed = self.segment.doorbell(self.me).arm(wants_room, watches_sockets);
        fence(SeqCst);
        if armed.has_asked_for_fences {
            *asked = Some(Instant::now());
        }
        let longest = asked.map_or(Duration::MAX, |asked| asked.elapsed() * SLEEP_GROWTH);
        Sleep { host: self, word: armed.word, watches_sockets, longest }
    }
}

impl Sleep<'_> {
    /// Sleeps until something happens, a signal arrives, or `limit` passes. It may return sooner, for no reason.
    pub fn begin(self, limit: Duration) {
        let (host, limit) = (self.host, TimeSpec::from_duration(limit.min(self.longest)));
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

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;
    use crate::shm::test_ranks::ranks;

    const TIME_LIMIT: Duration = Duration::from_secs(60);

    #[test]
    fn fences_end_once_they_are_in_vain_and_the_sleep_that_asks_for_them_again_is_short() {
        let [sleeper, waker] = ranks(false, |_| ()).map(|shm| shm.host);
        let doorbell = waker.segment.doorbell(0);
        assert_eq!(sleeper.prepare_to_sleep(false).longest, Duration::MAX);
        // Nobody waits for room, but the sleeper still needs its fences.
        (0..VAIN_FENCES).for_each(|_| waker.wake(doorbell, 0, Cause::Room));
        assert!(doorbell.wants_fences() && doorbell.is_armed_for(Cause::Data));
        (0..=VAIN_FENCES).for_each(|_| waker.wake(doorbell, 0, Cause::Data));
        assert!(!doorbell.wants_fences());

        // Nobody rings, as if the waker had looked too early.
        let began = Instant::now();
        sleeper.prepare_to_sleep(false).begin(TIME_LIMIT);
        assert!(doorbell.wants_fences() && began.elapsed() < TIME_LIMIT);
    }
}
