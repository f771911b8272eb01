//! Loads libfabric, and keeps it from disturbing the program.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::{self, MaybeUninit};
use std::os::unix::ffi::OsStrExt;
use std::{io, ptr};

use nix::sys::prctl;
use rmpi_control::descriptors::above_stdio;
use rmpi_control::signals;

use super::sys::{self, Fabric, FabricAttr, Info};

const OLDEST: u32 = sys::version(1, 17);
/// The latest version whose behaviour rmpi asks for. Before it, `efa` emulates RDMA on some adapters.
const API: u32 = sys::version(1, 18);
/// The name of the threads that libfabric starts, and of the one that flushes its bursts. They act only on packets.
pub const THREAD_NAME: &str = "rmpi-libfabric";

/// The functions that libfabric exports. It is never unloaded.
#[derive(Clone, Copy)]
pub struct Library {
    version: u32,
    pub getinfo:
        unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, *mut *mut Info) -> c_int,
    pub dupinfo: unsafe extern "C" fn(*const Info) -> *mut Info,
    pub freeinfo: unsafe extern "C" fn(*mut Info),
    pub fabric: unsafe extern "C" fn(*mut FabricAttr, *mut *mut Fabric, *mut c_void) -> c_int,
    strerror: unsafe extern "C" fn(c_int) -> *const c_char,
}

/// The text of a C string. A null one is empty.
///
/// # Safety
/// It must be null, or end with a zero byte.
pub unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller passes a terminated string.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

fn loader_error() -> io::Error {
    // SAFETY: `dlerror` returns null, or a string that lasts until this thread's next call of the loader.
    let cause = unsafe { text(libc::dlerror()) };
    io::Error::other(format!(
        "cannot load libfabric: {cause}. Install it, or name its file in RMPI_LIBFABRIC"
    ))
}

/// Runs `load`, and then puts back every signal's action. Debian's libfabric links to a library that takes over
/// SIGSEGV, SIGINT and others as it is loaded.
fn keeping_signal_actions<T>(load: impl FnOnce() -> T) -> T {
    let action = |signal| {
        let mut action = MaybeUninit::<libc::sigaction>::zeroed();
        // SAFETY: the call only fills the structure, of which zeros are a valid value too.
        unsafe {
            libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
            action.assume_init()
        }
    };
    let before = Vec::from_iter((1..=libc::SIGSYS).map(|signal| (signal, action(signal))));
    let loaded = load();
    for (signal, old) in
        before.iter().filter(|(signal, old)| action(*signal).sa_sigaction != old.sa_sigaction)
    {
        // SAFETY: this action was in force a moment ago.
        unsafe { libc::sigaction(*signal, old, ptr::null_mut()) };
    }
    loaded
}

/// Runs `open`, whose threads get [`THREAD_NAME`] and take no signals, since they inherit both from this one.
pub fn isolated<T>(open: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let name = prctl::get_name()?;
    prctl::set_name(&CString::new(THREAD_NAME)?)?;
    let opened = signals::blocked(|| above_stdio(open))?;
    prctl::set_name(&name)?;
    opened
}

impl Library {
    /// Loads a file, which the loader searches for unless its name has a slash.
    pub fn load(file: &OsStr) -> io::Result<Library> {
        let name = CString::new(file.as_bytes())?;
        // Without this, `verbs;ofi_rxm` keeps receive buffers for each peer. It has no hint for the same.
        // SAFETY: both strings are terminated. `setenv` keeps the strings that other threads may have from `getenv`.
        unsafe { libc::setenv(c"FI_OFI_RXM_USE_SRX".as_ptr(), c"1".as_ptr(), 0) };
        // SAFETY: the name is terminated, and the user has chosen the code that this runs.
        let handle = keeping_signal_actions(|| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
        if handle.is_null() {
            return Err(loader_error());
        }
        /// # Safety
        /// `F` must be the type of the library's function of that name.
        unsafe fn function<F>(handle: *mut c_void, name: &CStr) -> io::Result<F> {
            // SAFETY: the handle is open, and the caller names the function's type.
            unsafe {
                let address = libc::dlsym(handle, name.as_ptr());
                if address.is_null() { Err(loader_error()) } else { Ok(mem::transmute_copy(&address)) }
            }
        }
        // SAFETY: each type is the one that libfabric's headers declare.
        let library = unsafe {
            Library {
                version: function::<extern "C" fn() -> u32>(handle, c"fi_version")?(),
                getinfo: function(handle, c"fi_getinfo")?,
                dupinfo: function(handle, c"fi_dupinfo")?,
                freeinfo: function(handle, c"fi_freeinfo")?,
                fabric: function(handle, c"fi_fabric")?,
                strerror: function(handle, c"fi_strerror")?,
            }
        };
        if library.version < OLDEST {
            let (file, found) = (file.display(), library.name());
            return Err(io::Error::other(format!("{file} is {found}, and rmpi needs 1.17 or later")));
        }
        Ok(library)
    }

    /// The version of the interface to ask for.
    pub fn api(&self) -> u32 {
        self.version.min(API)
    }

    /// Such as "libfabric 2.6".
    pub fn name(&self) -> String {
        format!("libfabric {}.{}", self.version >> 16, self.version & 0xffff)
    }

    /// The error of `call`, from its number of either sign.
    #[cold]
    pub fn error(&self, call: &str, number: c_int) -> io::Error {
        // SAFETY: `fi_strerror` returns a static string for any number.
        let cause = unsafe { text((self.strerror)(number.abs())) };
        io::Error::other(format!("libfabric's {call} failed: {cause}"))
    }

    /// Turns what `call` has returned into a result.
    pub fn check(&self, call: &str, returned: c_int) -> io::Result<()> {
        if returned < 0 { Err(self.error(call, returned)) } else { Ok(()) }
    }
}
