//! Finds out which runtime the process uses: that of rmpi's C library if that is loaded, and else this copy.
//!
//! The choice is final once either runtime can have made an object.

use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rmpi_rt::init::abi::Abi;
use rmpi_rt::runtime::job;

use crate::functions;
use crate::table::Function;

/// What the C library exports. It is [`export`], with a signature as a pointer and a length.
const SYMBOL: &CStr = c"rmpi_rust_function";
type Lookup = unsafe extern "C" fn(*const u8, usize) -> Option<Function>;

/// rmpi's C library, as a Rust program sees it.
pub(crate) struct Library {
    path: CString,
    lookup: Lookup,
}

/// What the functions need of the C interface, in the C library.
pub struct CInterface {
    /// Its tables of handles.
    pub abi: &'static Abi,
    /// The bytes of a handle in C.
    pub handle_size: usize,
    /// The number of `MPI_INFO_NULL`.
    pub info_null: u32,
    /// The handle for one of the runtime's numbers.
    pub handle: fn(u32) -> usize,
    /// The reverse.
    pub number: fn(usize) -> u64,
    /// `MPI_Comm_c2f`.
    pub to_fortran: fn(usize) -> i32,
    /// `MPI_Comm_f2c`.
    pub from_fortran: fn(i32) -> usize,
}

static CHOICE: OnceLock<Option<Library>> = OnceLock::new();
/// Whether the choice is `None`, in one load.
static RULED_OUT: AtomicBool = AtomicBool::new(false);
/// Set only in the C library's own copy, once Rust code has found it.
static C_INTERFACE: OnceLock<&CInterface> = OnceLock::new();

impl Library {
    /// The twin of a function. No call can go on without it.
    pub fn function(&self, signature: &str) -> Function {
        // SAFETY: `SYMBOL` takes the pointer and the length of a string.
        unsafe { (self.lookup)(signature.as_ptr(), signature.len()) }.unwrap_or_else(|| {
            job::fail(format_args!(
                "{} is from an older rmpi than this program's rmpi crate, and lacks {signature}. Install rmpi {} or later",
                self.path.to_string_lossy(),
                env!("CARGO_PKG_VERSION")
            ))
        })
    }
}

/// The paths of the loaded libraries that may be an MPI, in the order of loading. Packagers rename them.
fn candidates() -> Vec<CString> {
    unsafe extern "C" fn note(object: *mut libc::dl_phdr_info, _: usize, paths: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object with a terminated name, and `candidates` passes its vector.
        let (path, paths) =
            unsafe { (CStr::from_ptr((*object).dlpi_name), &mut *paths.cast::<Vec<CString>>()) };
        if path.to_string_lossy().rsplit('/').next().is_some_and(|name| name.contains("mpi")) {
            paths.push(path.into());
        }
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` takes this vector, and keeps no pointer.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

/// Each library is asked by itself, because Python loads them with symbols that no other library sees.
fn search() -> Option<Library> {
    candidates().into_iter().find_map(|path| {
        // SAFETY: both strings are terminated, and `RTLD_NOLOAD` runs no code. Only rmpi defines `SYMBOL`, as a `Lookup`.
        // The handle of the library that has it is never closed, so that stays loaded.
        unsafe {
            let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD).as_mut()?;
            let lookup =
                std::mem::transmute::<*mut c_void, Option<Lookup>>(libc::dlsym(library, SYMBOL.as_ptr()));
            if lookup.is_none() {
                libc::dlclose(library);
            }
            Some(Library { path, lookup: lookup? })
        }
    })
}

/// Whether this copy of the runtime is the process's for good.
#[inline(always)]
pub(crate) fn is_ruled_out() -> bool {
    RULED_OUT.load(Relaxed)
}

/// The C library, if the process uses its runtime. One that is not loaded yet may still be chosen later.
pub(crate) fn get() -> Option<&'static Library> {
    if CHOICE.get().is_none() {
        let _ = CHOICE.set(Some(search()?));
    }
    CHOICE.get()?.as_ref()
}

/// Makes the choice final. It comes before every call that may start a runtime.
pub(crate) fn choose() {
    RULED_OUT.store(CHOICE.get_or_init(search).is_none(), Relaxed);
}

/// In the C library: gives Rust code the function with this signature.
pub fn export(interface: &'static CInterface, signature: &str) -> Option<Function> {
    C_INTERFACE.get_or_init(|| interface);
    RULED_OUT.store(true, Relaxed);
    functions::find(signature)
}

/// The C interface, if this is the C library's copy.
pub(crate) fn c_interface() -> Option<&'static CInterface> {
    C_INTERFACE.get().copied()
}

/// Why there is no C interface, and what to do.
pub(crate) fn why_no_c_interface() -> String {
    if let Some(Library { path, .. }) = search() {
        let path = path.to_string_lossy();
        return format!(
            "{path} was loaded after MPI had started in Rust. Link it, or load it before rmpi::init"
        );
    }
    "rmpi's C library is not loaded. Link a library that uses MPI, and run the program with this release's rmpirun, which \
     also puts rmpi in place of MPICH and Open MPI"
        .into()
}
