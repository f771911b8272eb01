//! Starting, watching and ending child processes.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, rlim_t, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, kill, killpg, signal};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::{self, Pid};

use rmpi_control::agent_protocol::Termination;

use super::pinning::Pinning;

/// The child's stack until it execs, less the copy of the arguments that `execvpe` may make on it.
const STACK: usize = 64 << 10;
/// How long killed processes get to disappear. One that is stuck in the kernel is then left behind.
const DEATH_WAIT: Duration = Duration::from_millis(500);

/// The limits on descriptors that children get, once ours are raised.
static FILE_LIMITS: OnceLock<(rlim_t, rlim_t)> = OnceLock::new();

/// Lets this process open as many descriptors as the hard limit allows: it needs four for each rank.
pub fn raise_file_limit() -> io::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    FILE_LIMITS.get_or_init(|| (soft, hard));
    Ok(setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?)
}

pub fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_bytes())?)
}

/// `NAME=VALUE`, as `execve` takes it.
pub fn c_variable(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new([name.as_ref().as_bytes(), b"=", value.as_ref().as_bytes()].concat())?)
}

/// Makes our end of a pipe non-blocking.
pub fn set_nonblocking(end: impl AsFd) -> io::Result<()> {
    fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(())
}

/// A process to start. It leads a process group of its own, and dies with the thread that starts it.
pub struct Spawn<'a> {
    /// Looked up on our `PATH` if it has no slash.
    pub path: &'a CStr,
    pub argv: &'a [CString],
    pub environment: Vec<&'a CStr>,
    pub stdio: [BorrowedFd<'a>; 3],
    pub directory: Option<&'a CStr>,
    /// Its CPUs, and the NUMA nodes of its memory.
    pub cpus: Option<Pinning>,
    /// Whether it loses the terminal, so that it fails where it would prompt.
    pub detached: bool,
}

struct ExecArgs<'a> {
    spawn: &'a Spawn<'a>,
    argv: Vec<*const c_char>,
    environment: Vec<*const c_char>,
    parent: Pid,
    error: Option<Errno>,
}

impl ExecArgs<'_> {
    /// Runs in the child, on the parent's memory: it only makes system calls.
    fn exec(&self) -> nix::Result<()> {
        let (spawn, own) = (self.spawn, Pid::from_raw(0));
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if unistd::getppid() != self.parent {
            return Err(Errno::ESRCH);
        }
        if spawn.detached { unistd::setsid().map(drop) } else { unistd::setpgid(own, own) }?;
        unistd::dup2_stdin(spawn.stdio[0])?;
        unistd::dup2_stdout(spawn.stdio[1])?;
        unistd::dup2_stderr(spawn.stdio[2])?;
        spawn.directory.map_or(Ok(()), unistd::chdir)?;
        spawn.cpus.as_ref().map_or(Ok(()), Pinning::apply)?;
        FILE_LIMITS.get().map_or(Ok(()), |&(soft, hard)| setrlimit(Resource::RLIMIT_NOFILE, soft, hard))?;
        // Rust ignores SIGPIPE, which the program must not inherit.
        // SAFETY: `SigDfl` installs no handler, and without `CLONE_SIGHAND` it changes only this child.
        unsafe { signal(Signal::SIGPIPE, SigHandler::SigDfl) }?;
        SigSet::empty().thread_set_mask()?;
        // SAFETY: `pointers` ended both arrays with a null pointer, and the others point to C strings that `spawn`
        // borrows for longer than this call.
        unsafe { libc::execvpe(spawn.path.as_ptr(), self.argv.as_ptr(), self.environment.as_ptr()) };
        Err(Errno::last())
    }
}

extern "C" fn child_main(args: *mut c_void) -> c_int {
    // SAFETY: `Spawn::start` passes its `ExecArgs`, and is suspended until this process execs or exits, so this is
    // the only reference to it.
    let args = unsafe { &mut *args.cast::<ExecArgs>() };
    args.error = args.exec().err();
    1
}

fn pointers<'a>(strings: impl Iterator<Item = &'a CStr>) -> Vec<*const c_char> {
    strings.map(CStr::as_ptr).chain([ptr::null()]).collect()
}

impl Spawn<'_> {
    /// Starts it as `vfork` would: `std::process` must copy our page tables to run any set-up.
    pub fn start(&self) -> io::Result<Child> {
        let argv = pointers(self.argv.iter().map(CString::as_c_str));
        let environment = pointers(self.environment.iter().copied());
        let mut stack = Vec::<u128>::with_capacity(STACK / size_of::<u128>() + argv.len());
        let top = stack.spare_capacity_mut().as_mut_ptr_range().end.cast();
        let mut args = ExecArgs { spawn: self, argv, environment, parent: Pid::this(), error: None };
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_PIDFD | libc::SIGCHLD;
        let mut pidfd: c_int = -1;
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: `top` is the aligned end of `stack`, which only the child uses. `CLONE_VFORK` suspends this thread
        // until the child execs or exits, so `stack` and `args` outlive its use of them. All signals are blocked, so
        // the child runs no handler on our memory.
        let pid = Errno::result(unsafe {
            libc::clone(child_main, top, flags, (&raw mut args).cast(), &raw mut pidfd)
        });
        mask.thread_set_mask()?;
        let child = Child::new(Pid::from_raw(pid?), pidfd)?;
        args.error.map_or(Ok(child), |error| Err(error.into()))
    }
}

/// A child that is not yet reaped, so its id is still its own. Dropping it kills its process group.
/// Its descriptor becomes readable when it ends.
pub struct Child {
    pid: Pid,
    pidfd: OwnedFd,
    reaped: bool,
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

impl Child {
    fn new(pid: Pid, pidfd: c_int) -> io::Result<Child> {
        if pidfd < 0 {
            let _ = kill(pid, Signal::SIGKILL);
            return Err(io::Error::other("rmpirun needs Linux 5.3 or later"));
        }
        // SAFETY: both callers pass a pidfd that `clone` or `pidfd_open` has just returned, and keep no copy. It is
        // not negative, so it is open.
        Ok(Child { pid, pidfd: unsafe { OwnedFd::from_raw_fd(pidfd) }, reaped: false })
    }

    fn adopt(pid: Pid) -> io::Result<Child> {
        // SAFETY: `pidfd_open` takes two integers, and touches no memory of ours.
        Child::new(pid, unsafe { libc::syscall(libc::SYS_pidfd_open, pid.as_raw(), 0) } as c_int)
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Signals its process group, or itself if it leads none.
    pub fn signal(&self, signal: Signal) {
        if unistd::getpgid(Some(self.pid)) != Ok(self.pid) {
            let _ = kill(self.pid, signal);
        }
        let _ = killpg(self.pid, signal);
    }

    /// Waits until it has ended or `deadline` has passed, and reaps it in the first case.
    pub fn reap(&mut self, deadline: Instant) -> Option<Termination> {
        let wait = deadline.saturating_duration_since(Instant::now());
        let mut fds = [PollFd::new(self.pidfd.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut fds, PollTimeout::try_from(wait).unwrap_or(PollTimeout::MAX));
        let termination = reap(self.pid)?.1;
        self.reaped = true;
        Some(termination)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            self.signal(Signal::SIGKILL);
            self.reap(Instant::now() + DEATH_WAIT);
        }
    }
}

/// Reaps the child `pid`, or any for -1, if it has ended.
pub fn reap(pid: Pid) -> Option<(Pid, Termination)> {
    let mut status = 0;
    // nix's wrapper would lose a death by a real-time signal.
    // SAFETY: `waitpid` writes one int, to the local `status`.
    let pid = unsafe { libc::waitpid(pid.as_raw(), &mut status, libc::WNOHANG) };
    let termination = match libc::WIFEXITED(status) {
        true => Termination::Code(libc::WEXITSTATUS(status) as u8),
        false => Termination::Signal(libc::WTERMSIG(status)),
    };
    (pid > 0).then_some((Pid::from_raw(pid), termination))
}

/// Reaps ended orphans that were handed to this process, up to the first child that is `known`.
pub fn reap_orphans(known: impl Fn(Pid) -> bool) {
    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    while let Some(pid) =
        waitid(Id::All, peek).ok().as_ref().and_then(WaitStatus::pid).filter(|pid| !known(*pid))
    {
        reap(pid);
    }
}

/// Kills every descendant of this subreaper, except the children that are `spared` and their own.
pub fn kill_descendants(spared: impl Fn(Pid) -> bool) {
    let deadline = Instant::now() + DEATH_WAIT;
    let list = format!("/proc/self/task/{}/children", Pid::this());
    // The children of each one killed become ours, for the next round.
    while Instant::now() < deadline {
        let pids = fs::read_to_string(&list).unwrap_or_default();
        let pids = pids.split_whitespace().filter_map(|pid| pid.parse().ok().map(Pid::from_raw));
        let killed: Vec<_> =
            pids.filter(|pid| !spared(*pid) && kill(*pid, Signal::SIGKILL).is_ok()).collect();
        if killed.is_empty() {
            return;
        }
        for mut child in killed.into_iter().filter_map(|pid| Child::adopt(pid).ok()) {
            child.signal(Signal::SIGKILL);
            child.reap(deadline);
            child.reaped = true;
        }
    }
}

/// Asks for `fd`'s events under `token`, until it is closed.
pub fn watch(registry: &mio::Registry, fd: impl AsFd, token: impl Into<mio::Token>) -> io::Result<()> {
    let interest = mio::Interest::READABLE | mio::Interest::WRITABLE;
    registry.register(&mut mio::unix::SourceFd(&fd.as_fd().as_raw_fd()), token.into(), interest)
}
