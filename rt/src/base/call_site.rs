//! Finds on the stack which MPI function is running, and from where the program called it.
//!
//! Reading the stack when a report needs it spares every call the cost of recording itself.

use std::ffi::{CStr, c_void};
use std::fmt;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use crate::base::hash::{FastMap, fast_map};
use crate::base::lock::hold;

/// An MPI call in the program.
#[derive(Clone, Default)]
pub struct CallSite {
    function: Option<Arc<str>>,
    /// The caller's file and line, if it has debug information.
    place: Option<Arc<str>>,
}

/// What one function on the stack is. An address has several if some were inlined.
enum Frame {
    /// A function of the C or the Rust interface.
    Entry(Arc<str>),
    /// rmpi's own, or the standard library's.
    Inner,
    Program(Option<Arc<str>>),
}

static FRAMES: Mutex<FastMap<usize, Vec<Frame>>> = Mutex::new(fast_map());

/// The folder of the Rust interface's source.
static INTERFACE: OnceLock<&Path> = OnceLock::new();

/// Says where the Rust interface's source was. Line tables alone give a function's file, and not its crate.
pub fn locate_interface(folder: &'static str) {
    let _ = INTERFACE.set(Path::new(folder));
}

fn module_of(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: the structure is plain data, and `dladdr` only writes to it.
    unsafe {
        let mut info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

/// Where this code is loaded, if it is a shared library. Its debug information need not be read then.
static LIBRARY: LazyLock<Option<usize>> = LazyLock::new(|| {
    let base = |address| module_of(address).map(|info| info.dli_fbase.addr());
    // SAFETY: the call has no precondition.
    let program = base(unsafe { libc::getauxval(libc::AT_PHDR) } as *const c_void);
    base(module_of as *const c_void).filter(|&ours| Some(ours) != program)
});

fn classify(name: &str, file: Option<&Path>, place: Option<Arc<str>>) -> Frame {
    const INNER: [&str; 8] =
        ["rmpi_", "core::", "std::", "alloc::", "backtrace::", "mpi_", "pmpi_", "__mpi_"];
    let path = name.trim_start_matches(['<', '&']);
    let lies_in = |folder: &Path| file.is_some_and(|file| file.starts_with(folder));
    let in_interface = INTERFACE.get().is_some_and(|folder| lies_in(folder));
    if let Some(function) = name.strip_prefix("PMPI_").or(name.strip_prefix("MPI_")) {
        Frame::Entry(format!("MPI_{function}").into())
    } else if path.starts_with("rmpi::") && !path.ends_with('}') {
        Frame::Entry(path.rsplit("::").next().unwrap_or(path).into())
    } else if path.starts_with("rmpi::") || INNER.iter().any(|prefix| path.starts_with(prefix)) {
        Frame::Inner
    } else if in_interface && !name.starts_with('{') {
        Frame::Entry(name.split('<').next().unwrap_or(name).into())
    } else if in_interface || lies_in(Path::new("/rustc")) {
        Frame::Inner
    } else {
        Frame::Program(place)
    }
}

fn resolve(address: *mut c_void) -> Vec<Frame> {
    // A return address may be the first byte of the next function.
    let module = module_of(address.wrapping_byte_sub(1));
    if let Some(module) = module.filter(|module| Some(module.dli_fbase.addr()) == *LIBRARY) {
        // SAFETY: the loader's names end in a null byte, and last as long as their library.
        let name = (!module.dli_sname.is_null()).then(|| unsafe { CStr::from_ptr(module.dli_sname) });
        return vec![name.map_or(Frame::Inner, |name| classify(&name.to_string_lossy(), None, None))];
    }
    let mut frames = Vec::new();
    backtrace::resolve(address, |symbol| {
        let place = symbol.filename().zip(symbol.lineno()).map(|(file, line)| {
            let here = std::env::current_dir().unwrap_or_default();
            format!("{}:{line}", file.strip_prefix(here).unwrap_or(file).display()).into()
        });
        let name = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
        frames.push(classify(&name, symbol.filename(), place));
    });
    if frames.is_empty() { vec![Frame::Program(None)] } else { frames }
}

impl CallSite {
    /// The call that this thread is in.
    #[inline(never)]
    pub fn here() -> CallSite {
        let (mut site, mut known) = (CallSite::default(), hold(&FRAMES));
        backtrace::trace(|frame| {
            for frame in known.entry(frame.ip().addr()).or_insert_with(|| resolve(frame.ip())).iter() {
                match frame {
                    // A C function is the whole call. Rust's call one another, and the outermost counts.
                    Frame::Entry(_)
                        if site.function.as_ref().is_some_and(|name| name.starts_with("MPI_")) => {}
                    Frame::Entry(name) => site.function = Some(name.clone()),
                    Frame::Program(place) if site.function.is_some() => {
                        site.place = place.clone();
                        return false;
                    }
                    Frame::Inner | Frame::Program(_) => {}
                }
            }
            true
        });
        site
    }

    /// The caller's file and line, if they are known.
    pub fn place(&self) -> Option<&str> {
        self.place.as_deref()
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.function.as_deref().unwrap_or("an MPI call"))?;
        self.place.iter().try_for_each(|place| write!(f, " at {place}"))
    }
}
