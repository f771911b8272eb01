//! The handlers of fatal signals.
//!
//! [`on_fatal`] stands in for the default action. [`on_handled`] runs a handler of the program's, and matters only if
//! that restores the default action, as the runtimes of gfortran and Rust do: it then puts `on_fatal` in its place.
//! So no report rests on a guess of whether the process will survive.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{mem, ptr};

use libc::{
    SA_NODEFER, SA_ONSTACK, SA_SIGINFO, SIG_DFL, SIG_IGN, SIGABRT, SIGBUS, SIGSEGV, sigaction, siginfo_t,
};
use nix::errno::Errno;

use super::notice;

const SIGNALS: [c_int; 5] = [SIGSEGV, SIGBUS, libc::SIGFPE, libc::SIGILL, SIGABRT];
/// The size of the alternate stack. The program's handlers may run there too, and only pages that are used cost memory.
const STACK: usize = 1 << 20;
/// The unmapped room below it, which is a whole number of pages everywhere.
const GUARD: usize = 64 << 10;
/// An alternate stack below this size may have no room for a second signal. Rust's threads have 8 KiB.
const SMALL_STACK: usize = 32 << 10;

type Handler = extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What [`on_handled`] runs for each of [`SIGNALS`].
static PROGRAM_HANDLERS: [OnceLock<Handler>; SIGNALS.len()] = [const { OnceLock::new() }; SIGNALS.len()];

fn default_action() -> sigaction {
    // SAFETY: the structure is plain data, and zeros mean `SIG_DFL`.
    unsafe { mem::zeroed() }
}

fn action(signal: c_int) -> sigaction {
    let mut action = default_action();
    // SAFETY: the call only fills the structure.
    unsafe { libc::sigaction(signal, ptr::null(), &mut action) };
    action
}

fn set_action(signal: c_int, action: &sigaction) {
    // SAFETY: every action in this file is the default, one that was in force, or has a handler of this file.
    unsafe { libc::sigaction(signal, action, ptr::null_mut()) };
}

fn is_ours(action: &sigaction) -> bool {
    action.sa_sigaction == on_fatal as Handler as usize
}

/// Installs [`on_fatal`] if the signal has its default action. Returns the action that it found.
fn take_default(signal: c_int) -> sigaction {
    let found = action(signal);
    if found.sa_sigaction == SIG_DFL {
        let mut fatal = default_action();
        (fatal.sa_sigaction, fatal.sa_flags) = (on_fatal as Handler as usize, SA_SIGINFO | SA_ONSTACK);
        // SAFETY: the call only fills the set.
        unsafe { libc::sigfillset(&mut fatal.sa_mask) };
        set_action(signal, &fatal);
    }
    found
}

/// Takes the signals that have their default action.
pub fn take_defaults() {
    give_thread_a_stack();
    SIGNALS.into_iter().for_each(|signal| _ = take_default(signal));
}

/// Gives the signals of a stack overflow their default action back.
pub fn release_faults() {
    for signal in [SIGSEGV, SIGBUS].into_iter().filter(|&signal| is_ours(&action(signal))) {
        set_action(signal, &default_action());
    }
}

/// Takes those too that the program handles.
pub fn take_all() {
    give_thread_a_stack();
    for (signal, slot) in SIGNALS.into_iter().zip(&PROGRAM_HANDLERS) {
        let mut theirs = take_default(signal);
        if [SIG_DFL, SIG_IGN].contains(&theirs.sa_sigaction) || is_ours(&theirs) {
            continue;
        }
        // SAFETY: the kernel would call this address. A handler with one parameter ignores the other two registers.
        if slot.set(unsafe { mem::transmute::<usize, Handler>(theirs.sa_sigaction) }).is_err() {
            continue;
        }
        if is_faulthandler(&theirs) {
            // It raises the signal again, which must wait until it has returned to us.
            theirs.sa_flags &= !SA_NODEFER;
        }
        if signal == SIGSEGV && theirs.sa_flags & SA_SIGINFO == 0 {
            // Else a stack overflow would reach no handler. One that reads the context may care which stack it is on.
            theirs.sa_flags |= SA_ONSTACK;
        }
        theirs.sa_flags |= SA_SIGINFO;
        theirs.sa_sigaction = on_handled as Handler as usize;
        set_action(signal, &theirs);
    }
}

/// Whether this is the action of Python's `faulthandler`.
fn is_faulthandler(action: &sigaction) -> bool {
    action.sa_flags & (SA_NODEFER | SA_ONSTACK | SA_SIGINFO) == SA_NODEFER | SA_ONSTACK
        // SAFETY: the name is terminated.
        && !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"Py_IsInitialized".as_ptr()) }.is_null()
}

fn alternate_stack() -> libc::stack_t {
    let mut stack = libc::stack_t { ss_sp: ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: the call only fills the structure.
    unsafe { libc::sigaltstack(ptr::null(), &mut stack) };
    stack
}

/// Gives the calling thread a stack on which to handle the overflow of its own, unless it has a good one.
fn give_thread_a_stack() {
    if alternate_stack().ss_size >= SMALL_STACK {
        return;
    }
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // SAFETY: the mapping is new, and is never unmapped or used for anything else.
    unsafe {
        let guard = libc::mmap(ptr::null_mut(), GUARD + STACK, libc::PROT_NONE, flags, -1, 0);
        let stack = libc::stack_t { ss_sp: guard.wrapping_byte_add(GUARD), ss_flags: 0, ss_size: STACK };
        if guard != libc::MAP_FAILED
            && libc::mprotect(stack.ss_sp, STACK, libc::PROT_READ | libc::PROT_WRITE) == 0
        {
            libc::sigaltstack(&stack, ptr::null_mut());
        }
    }
}

extern "C" fn on_handled(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let slot = SIGNALS.iter().position(|&known| known == signal).and_then(|at| PROGRAM_HANDLERS[at].get());
    let Some(handler) = slot else { return };
    // If the handler aborts on a small stack, a frame for `on_fatal` could overflow it, and SIGABRT become SIGSEGV.
    let stack = alternate_stack();
    let is_cramped = stack.ss_flags & libc::SS_ONSTACK != 0 && stack.ss_size < SMALL_STACK;
    let spares_abort = is_cramped && signal != SIGABRT && is_ours(&action(SIGABRT));
    if spares_abort {
        set_action(SIGABRT, &default_action());
    }
    handler(signal, info, context);
    if spares_abort {
        take_default(SIGABRT);
    }
    take_default(signal);
}

/// Reports, and returns to where the signal came, so that the process dies there and its core dump shows that place.
extern "C" fn on_fatal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let errno = Errno::last_raw();
    // A handler that has replaced this one may call it, or put it back, as if it had one parameter.
    let installed = action(signal);
    let has_info = is_ours(&installed) && installed.sa_flags & SA_SIGINFO != 0 && !info.is_null();
    notice::send(signal, info.addr(), context.addr());
    set_action(signal, &default_action());
    // SAFETY: the kernel has passed `info`, since this handler is installed with `SA_SIGINFO`.
    let code = if has_info { unsafe { (*info).si_code } } else { libc::SI_USER };
    // A fault comes again by itself. A signal that was sent, or that tells of memory which has gone bad, does not.
    if code <= libc::SI_USER || (signal, code) == (SIGBUS, libc::BUS_MCEERR_AO) || signal == SIGABRT {
        // SAFETY: `raise` has no precondition.
        unsafe { libc::raise(signal) };
    }
    Errno::set_raw(errno);
}
