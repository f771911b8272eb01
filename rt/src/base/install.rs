//! Where this library is loaded from, and the rmpirun that goes with it.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The loader's name for the file that holds this code.
fn own_file() -> Option<&'static CStr> {
    // SAFETY: the structure is plain data, and `dladdr` fills it with a string that lasts as long as this code.
    unsafe {
        let mut found = std::mem::zeroed::<libc::Dl_info>();
        let is_known = libc::dladdr(own_file as *const libc::c_void, &raw mut found) != 0;
        is_known.then(|| CStr::from_ptr(found.dli_fname))
    }
}

/// Keeps `dlclose` from unloading this code, if it is in a library. The program itself has no such name.
pub fn stay_loaded() {
    if let Some(file) = own_file().filter(|file| file.to_bytes().windows(3).any(|part| part == b".so")) {
        // SAFETY: the name is terminated, and `RTLD_NOLOAD` runs no code.
        unsafe { libc::dlopen(file.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE) };
    }
}

/// The rmpirun that is installed with this library, or else that on `PATH`.
pub(crate) fn launcher() -> PathBuf {
    let installed = || {
        let library = Path::new(OsStr::from_bytes(own_file()?.to_bytes())).canonicalize().ok()?;
        // It lies in PREFIX/lib, or in a folder there.
        let prefixes = library.ancestors().skip(2).take(2);
        prefixes.map(|prefix| prefix.join("bin/rmpirun")).find(|path| path.is_file())
    };
    installed().unwrap_or_else(|| "rmpirun".into())
}
