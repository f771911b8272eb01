//! Splits rmpirun into two processes, so that whichever is killed, the other cleans up.
//!
//! The *front* is the process that the user started. It passes on signals and typed input. Its child, the
//! *worker*, runs the job in a process group of its own. Both are subreapers, so no descendant of a rank
//! gets out of their reach.

use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::{process, thread, time::Duration};

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, raise, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, ForkResult, Pid};
use rmpi_control::agent_protocol::Termination;

use super::process::{kill_descendants, raise_file_limit, reap};

/// What the worker gets when the front dies.
const FRONT_DIED: Signal = Signal::SIGPWR;
/// What the launcher of a spawned job gets when the process that the job depends on dies.
pub const PARENT_DIED: Signal = Signal::SIGVTALRM;
const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGQUIT, Signal::SIGHUP];
/// The signals that are meant for the ranks. Schedulers warn of a time limit with these.
pub const PASSED: [Signal; 8] = [
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
    Signal::SIGABRT,
    Signal::SIGURG,
    Signal::SIGXCPU,
    Signal::SIGTSTP,
    Signal::SIGCONT,
];
/// How often a job in the background tries the terminal: nothing signals a return to the foreground.
const TERMINAL_RETRY: Duration = Duration::from_millis(250);

/// The way by which a signal has reached a worker.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Front,
    Direct,
    /// As a message from the launcher.
    Message,
    /// It has killed a process that only a signal to the whole job would reach.
    Witness,
}

/// What a signal asks of the worker.
pub enum Request {
    /// End the job, starting with this signal. It is SIGKILL if the front was killed.
    End(Signal),
    /// Pass this signal to the ranks.
    Pass(Signal, Route),
    /// The job has lost the process that spawned it.
    Orphan,
    /// Some child has ended.
    Reap,
}

/// The worker's signals.
pub struct Signals(pub SignalFd);

impl Signals {
    pub fn next(&self) -> Option<Request> {
        let info = self.0.read_signal().ok()??;
        Some(match Signal::try_from(info.ssi_signo as i32).ok()? {
            Signal::SIGCHLD => Request::Reap,
            FRONT_DIED => Request::End(Signal::SIGKILL),
            signal if ENDING.contains(&signal) => Request::End(signal),
            PARENT_DIED => Request::Orphan,
            signal if info.ssi_pid as i32 == unistd::getppid().as_raw() => {
                Request::Pass(signal, Route::Front)
            }
            signal => Request::Pass(signal, Route::Direct),
        })
    }
}

/// Forks, and returns in the worker only. The process must have one thread.
pub fn split() -> io::Result<Signals> {
    let mut handled: SigSet =
        ENDING.into_iter().chain(PASSED).chain([Signal::SIGCHLD, FRONT_DIED, PARENT_DIED]).collect();
    // An ignored SIGCHLD would discard exit statuses, so it is reset. An ignored SIGHUP comes from nohup, and stays.
    // SAFETY: these calls set only `SigDfl` and `SigIgn`, so no handler is installed, and the old one is not called.
    unsafe {
        signal(Signal::SIGCHLD, SigHandler::SigDfl)?;
        if matches!(signal(Signal::SIGHUP, SigHandler::SigIgn)?, SigHandler::SigIgn) {
            handled.remove(Signal::SIGHUP);
        } else {
            signal(Signal::SIGHUP, SigHandler::SigDfl)?;
        }
    }
    (handled | Signal::SIGTTIN | Signal::SIGTTOU).thread_block()?;
    prctl::set_child_subreaper(true)?;
    let typed = io::stdin().is_terminal().then(io::pipe).transpose()?;
    let front = Pid::this();
    // SAFETY: rmpirun starts no thread before this, so the child inherits no held lock and may
    // call any function.
    if let ForkResult::Parent { child } = unsafe { unistd::fork() }? {
        if let Some((_, pipe)) = typed {
            thread::spawn(move || pass_typed_input(pipe));
        }
        process::exit(supervise(child, &handled).into());
    }
    prctl::set_pdeathsig(FRONT_DIED)?;
    if unistd::getppid() != front {
        process::exit(1);
    }
    prctl::set_child_subreaper(true)?;
    unistd::setpgid(Pid::this(), Pid::this())?;
    if let Some((pipe, _)) = typed {
        unistd::dup2_stdin(pipe)?;
    }
    raise_file_limit()?;
    Ok(Signals(SignalFd::with_flags(&handled, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?))
}

fn supervise(worker: Pid, handled: &SigSet) -> u8 {
    let termination = loop {
        match handled.wait() {
            Ok(Signal::SIGCHLD) | Err(_) => {
                let mut ended = std::iter::from_fn(|| reap(Pid::from_raw(-1)));
                if let Some((_, termination)) = ended.find(|(pid, _)| *pid == worker) {
                    break termination;
                }
            }
            Ok(signal) => {
                let _ = kill(worker, signal);
                // The worker runs on, so that other hosts keep getting its heartbeats.
                if signal == Signal::SIGTSTP {
                    let _ = raise(Signal::SIGSTOP);
                }
            }
        }
    };
    if let Termination::Signal(_) = termination {
        kill_descendants(|_| false);
        let _ = writeln!(
            io::stderr(),
            "rmpirun: the agent on {} {termination}",
            rmpi_control::bootstrap::host_name()
        );
    }
    termination.code()
}

/// Only the foreground process group may read the terminal, and the ranks are not in it.
fn pass_typed_input(mut pipe: PipeWriter) {
    let mut line = [0; 4096];
    loop {
        match io::stdin().read(&mut line) {
            Ok(size) if size > 0 && pipe.write_all(&line[..size]).is_ok() => {}
            Err(error) if error.raw_os_error() == Some(libc::EIO) => thread::sleep(TERMINAL_RETRY),
            _ => return,
        }
    }
}
