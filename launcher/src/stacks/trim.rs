//! Drops the frames that tell a user nothing: those inside an MPI call, and those that start a program or a thread.

use rmpi_control::stacks::{Frame, Origin};

/// How the names of rmpi's libraries start, in every ABI.
const MPI_FILES: [&str; 3] = ["libmpi.so", "libmpi_", "libmpifort"];
/// The same for the system's libraries, the runtimes of languages, and the libraries that rmpi loads.
const SYSTEM_FILES: [&str; 17] = [
    "[vdso]",
    "ld-linux",
    "libc.so",
    "libc-2",
    "libm.so",
    "libm-2",
    "libmvec",
    "libpthread",
    "libgcc_s",
    "libstdc++",
    "libgfortran",
    "libgomp",
    "libomp",
    "libiomp",
    "libfabric",
    "libibverbs",
    "libpmix",
];
/// A Rust program holds rmpi and the standard library itself, so there the crate or the source file has to tell.
const MPI_CRATES: [&str; 7] =
    ["rmpi", "rmpi_dispatch", "rmpi_rt", "rmpi_proto", "rmpi_transport", "rmpi_control", "rmpi_datatype"];
const SYSTEM_CRATES: [&str; 6] = ["std", "core", "alloc", "__rustc", "nix", "mio"];
/// Parts of the paths of the Rust interface's source, in a checkout and as a package.
const INTERFACE_FOLDERS: [&str; 2] =
    ["bindings/rust/src/", concat!("/rmpi-", env!("CARGO_PKG_VERSION"), "/src/")];
/// The same for what the interface calls. A program may have such folders too.
const INNER_FOLDERS: [&str; 7] = [
    "dispatch/src/",
    "rt/src/",
    "proto/src/",
    "transport/src/",
    "control/src/",
    "datatype/src/",
    "/registry/src/",
];
/// Functions that are called by nothing but start-up code.
const FIRST: [&str; 2] = ["main", "MAIN__"];
/// Parts of the names of start-up functions.
const START_UP: [&str; 2] = ["__libc_start_", "__rust_begin_short_backtrace"];

/// A frame, whose origin so far is that of its ELF file.
pub struct Function {
    pub frame: Frame,
    /// The path of its source file.
    pub source: Option<String>,
}

pub fn origin_of_file(name: &str) -> Origin {
    let is_among = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    if is_among(&MPI_FILES) {
        Origin::Mpi
    } else if is_among(&SYSTEM_FILES) {
        Origin::System
    } else {
        Origin::Program
    }
}

impl Function {
    fn origin(&self, is_called_by_mpi: bool) -> Origin {
        let krate = self
            .frame
            .function
            .trim_start_matches(['<', '&'])
            .split_once("::")
            .map_or("", |(first, _)| first);
        let source = self.source.as_deref().unwrap_or_default();
        let lies_in =
            |folders: &[&str]| source.ends_with(".rs") && folders.iter().any(|it| source.contains(it));
        if MPI_CRATES.contains(&krate)
            || lies_in(&INTERFACE_FOLDERS)
            || is_called_by_mpi && lies_in(&INNER_FOLDERS)
        {
            Origin::Mpi
        } else if SYSTEM_CRATES.contains(&krate) || source.starts_with("/rustc/") {
            Origin::System
        } else {
            self.frame.origin
        }
    }
}

/// The name of the C interface's function, if `function` is one.
fn c_name(function: &str) -> Option<&str> {
    Some(function.strip_prefix('P').unwrap_or(function)).filter(|name| name.starts_with("MPI"))
}

/// Rust's standard library has many frames around each closure and below each of its functions. This keeps only the
/// function of it that the thread is in.
fn drop_rust_library(functions: &mut Vec<Function>) {
    let is_library = |it: &Function| it.frame.origin == Origin::Program && it.origin(false) == Origin::System;
    let inner = functions.iter().take_while(|it| it.origin(false) == Origin::System).count();
    let called = inner.checked_sub(1).filter(|&at| is_library(&functions[at]));
    if let Some(at) = called {
        // Its file lies on the machine that built the compiler.
        functions[at].frame.place.clear();
    }
    let mut places = 0..;
    functions.retain(|function| places.next() == called || !is_library(function));
}

/// Takes and returns frames with the innermost first.
pub fn trim(mut functions: Vec<Function>) -> Vec<Frame> {
    let is_start_up = |it: &Function| START_UP.iter().any(|part| it.frame.function.contains(part));
    functions.truncate(functions.iter().position(is_start_up).unwrap_or(usize::MAX));
    if let Some(first) = functions.iter().position(|it| FIRST.contains(&&*it.frame.function)) {
        functions.truncate(first + 1);
    }
    // rmpi's signal handler, which has called the program's, is no MPI call.
    functions.retain(|function| !function.frame.function.starts_with("rmpi_rt::tools::crash::"));
    drop_rust_library(&mut functions);
    let has_program = functions.iter().any(|function| function.origin(false) == Origin::Program);
    let mut frames = Vec::<Frame>::new();
    for function in functions.into_iter().rev() {
        let is_start_up = frames.is_empty() && has_program;
        let call = frames.last_mut().filter(|caller| caller.origin == Origin::Mpi);
        let frame = Frame { origin: function.origin(call.is_some()), ..function.frame };
        match (call, frame.origin) {
            // A callback, such as an operator, is the program's again.
            (_, Origin::Program) => frames.push(frame),
            // Fortran's functions call those of C, whose names the other reports use.
            (Some(call), _) => {
                if let (None, Some(name)) = (c_name(&call.function), c_name(&frame.function)) {
                    call.function = name.into();
                }
            }
            (None, Origin::Mpi) => {
                let name = c_name(&frame.function).unwrap_or(&frame.function);
                // Rust's functions go without their type arguments.
                let function = name.split('<').next().filter(|it| !it.is_empty()).unwrap_or(name);
                let function = function.trim_end_matches(':').into();
                frames.push(Frame { function, place: String::new(), ..frame });
            }
            (None, Origin::System) if is_start_up => {}
            (None, Origin::System) => frames.push(frame),
        }
    }
    frames.reverse();
    frames
}
