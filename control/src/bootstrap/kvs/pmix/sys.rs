//! The little of libpmix's binary interface that rmpi calls. It is the same in versions 3 to 6, so no header is needed.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::{io, mem};

pub type Status = c_int;

pub const SUCCESS: Status = 0;
/// A call that takes a callback has finished at once, and will not call it.
pub const OPERATION_SUCCEEDED: Status = -157;
/// What the loss of the server is called since version 4, and before.
pub static LOST_CONNECTION: [Status; 2] = [-61, -101];

/// The rank that stands for the whole job.
pub const RANK_WILDCARD: u32 = u32::MAX - 1;
/// The scope of a value that every process may get.
pub const GLOBAL: u8 = 3;

/// The types of values.
pub const BOOL: u16 = 1;
pub const STRING: u16 = 3;
pub const UINT32: u16 = 14;
pub const BYTE_OBJECT: u16 = 27;

/// `pmix_proc_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub namespace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Data {
    pub flag: bool,
    pub uint32: u32,
    pub string: *mut c_char,
    pub bytes: ByteObject,
    /// The size of the largest member.
    pub whole: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub start: *mut u8,
    pub len: usize,
}

/// `pmix_value_t`.
#[repr(C)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

/// `pmix_info_t`.
#[repr(C)]
pub struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

// SAFETY: the only ones that rmpi makes are flags, which hold no pointer.
unsafe impl Sync for Info {}

impl Info {
    /// A directive that is turned on.
    pub const fn flag(name: &str) -> Info {
        let (mut key, mut data) = ([0; 512], Data { whole: [0; 3] });
        key.split_at_mut(name.len()).0.copy_from_slice(name.as_bytes());
        data.flag = true;
        Info { key, flags: 0, value: Value { kind: BOOL, data } }
    }
}

pub type Callback = extern "C" fn(Status, *mut c_void);
/// What a handler of events calls when it is done.
pub type HandlerDone =
    unsafe extern "C" fn(Status, *mut Info, usize, Option<Callback>, *mut c_void, *mut c_void);
pub type Handler = extern "C" fn(
    usize,
    Status,
    *const Proc,
    *mut Info,
    usize,
    *mut Info,
    usize,
    Option<HandlerDone>,
    *mut c_void,
);
pub type Registered = extern "C" fn(Status, usize, *mut c_void);

/// The functions that libpmix exports. It is never unloaded.
pub struct Library {
    /// The file and its version, in words.
    pub description: String,
    pub init: unsafe extern "C" fn(*mut Proc, *const Info, usize) -> Status,
    pub finalize: unsafe extern "C" fn(*const Info, usize) -> Status,
    pub abort: unsafe extern "C" fn(c_int, *const c_char, *const Proc, usize) -> Status,
    pub put: unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status,
    pub commit: unsafe extern "C" fn() -> Status,
    pub get: unsafe extern "C" fn(*const Proc, *const c_char, *const Info, usize, *mut *mut Value) -> Status,
    pub fence_nb:
        unsafe extern "C" fn(*const Proc, usize, *const Info, usize, Callback, *mut c_void) -> Status,
    pub resolve_nodes: unsafe extern "C" fn(*const c_char, *mut *mut c_char) -> Status,
    pub resolve_peers:
        unsafe extern "C" fn(*const c_char, *const c_char, *mut *mut Proc, *mut usize) -> Status,
    /// Version 3 returns nothing.
    pub register_event_handler:
        unsafe extern "C" fn(*const Status, usize, *const Info, usize, Handler, Registered, *mut c_void),
    error_string: extern "C" fn(Status) -> *const c_char,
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
    io::Error::other(unsafe { text(libc::dlerror()) })
}

/// # Safety
/// The handle must be open, and `F` the type of the library's function of that name.
unsafe fn function<F>(handle: *mut c_void, name: &CStr) -> io::Result<F> {
    // SAFETY: the caller keeps the contract.
    unsafe {
        let address = libc::dlsym(handle, name.as_ptr());
        if address.is_null() { Err(loader_error()) } else { Ok(mem::transmute_copy(&address)) }
    }
}

impl Library {
    /// Loads a file, which the loader searches for unless its name has a slash.
    pub fn load(file: &OsStr) -> io::Result<Library> {
        let name = CString::new(file.as_bytes())?;
        // The plugins of version 3 take their symbols from the global scope.
        // SAFETY: the name is terminated, and the user has chosen the code that this runs.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
        if handle.is_null() {
            return Err(loader_error());
        }
        // SAFETY: each type is the one that libpmix's headers declare, and the version is a static string.
        unsafe {
            let version = text(function::<extern "C" fn() -> *const c_char>(handle, c"PMIx_Get_version")?());
            Ok(Library {
                description: format!(
                    "{} ({})",
                    file.display(),
                    version.split(" (").next().unwrap_or_default()
                ),
                init: function(handle, c"PMIx_Init")?,
                finalize: function(handle, c"PMIx_Finalize")?,
                abort: function(handle, c"PMIx_Abort")?,
                put: function(handle, c"PMIx_Put")?,
                commit: function(handle, c"PMIx_Commit")?,
                get: function(handle, c"PMIx_Get")?,
                fence_nb: function(handle, c"PMIx_Fence_nb")?,
                resolve_nodes: function(handle, c"PMIx_Resolve_nodes")?,
                resolve_peers: function(handle, c"PMIx_Resolve_peers")?,
                register_event_handler: function(handle, c"PMIx_Register_event_handler")?,
                error_string: function(handle, c"PMIx_Error_string")?,
            })
        }
    }

    /// Turns what `call` has returned into a result.
    pub fn check(&self, call: &str, status: Status) -> io::Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: `PMIx_Error_string` returns a static string for any number.
        Err(io::Error::other(format!("{call} failed with {}", unsafe { text((self.error_string)(status)) })))
    }
}
