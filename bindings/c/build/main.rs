//! Generates the C interface from the tables in `api/`.
//!
//! It writes into `OUT_DIR` the entry points of each chapter and the constants, which the crate includes,
//! and `mpi.h`, `mpi-ext.h` and the linker script `aliases.ld`, which `scripts/install` takes from there.

mod constants;
mod entries;
mod kinds;
mod openmpi;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs};

use table::{Abi, Scope};

type Error = Box<dyn std::error::Error>;

/// Generated code is uniform, not tidy.
const PRELUDE: &str = "#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
const _: () = { use crate::kind as k;\n";

fn main() -> Result<(), Error> {
    for input in ["api", "mpi.h.in", "mpi-ext.h.in", "native"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let features = [("CARGO_FEATURE_MPICH_ABI", Abi::Mpich), ("CARGO_FEATURE_OPENMPI_ABI", Abi::OpenMpi)];
    let abi = features.iter().find(|row| env::var_os(row.0).is_some()).map_or(Abi::Standard, |row| row.1);

    let (mut standard, mut extra, mut aliases) = (String::new(), String::new(), String::new());
    let mut extensions = String::new();
    for path in files("api", "api")? {
        let located = |cause| format!("{}: {cause}", path.display());
        let mut code = String::from(PRELUDE);
        for function in table::parse(&fs::read_to_string(&path)?).map_err(located)? {
            let name = &function.name;
            let located = |cause| located(format!("{name}: {cause}"));
            let prototypes = match function.scope {
                Scope::Standard => &mut standard,
                Scope::Extra => &mut extra,
                Scope::Extension => &mut extensions,
                Scope::Mpich if abi == Abi::Mpich => &mut extra,
                Scope::Mpich => continue,
            };
            let (own, profiling) = (function.prefix(), format!("P{}", function.prefix()));
            for prefix in [own, &profiling] {
                *prototypes += &entries::prototype(&function, prefix).map_err(located)?;
            }
            code += &entries::entry(&function).map_err(located)?;
            aliases += &format!("EXTERN({profiling}{name})\n");
            let is_renamed = abi == Abi::OpenMpi && function.scope != Scope::Extension;
            for prefix in if is_renamed { openmpi::prefixes(&function) } else { std::slice::from_ref(&own) } {
                aliases += &format!("{prefix}{name} = {profiling}{name};\n");
            }
        }
        fs::write(out.join(path.with_extension("rs").file_name().ok_or("no file name")?), code + "};\n")?;
    }

    let constants = fs::read_to_string("api/constants.txt")?;
    let header = fs::read_to_string("mpi.h.in")?
        .replace("@VERSION@\n", &version_macros())
        .replace("@CONSTANTS@\n", &constants::header(&constants, "MPI_"))
        .replace("@FUNCTIONS@\n", &standard)
        .replace("@EXTRA@\n", &extra);
    fs::write(out.join("mpi.h"), header)?;
    let header = fs::read_to_string("mpi-ext.h.in")?
        .replace("@CONSTANTS@\n", &constants::header(&constants, "MPIX_"))
        .replace("@FUNCTIONS@\n", &extensions);
    fs::write(out.join("mpi-ext.h"), header)?;
    fs::write(out.join("aliases.ld"), aliases)?;

    let (mut rust, mut native) = (constants::rust(&constants, abi), files("native", "c")?);
    if abi == Abi::OpenMpi {
        rust += &openmpi::numbering();
        let variables = out.join("variables.c");
        fs::write(&variables, openmpi::variables(&constants))?;
        native.push(variables);
    }
    fs::write(out.join("constants.rs"), rust)?;
    cc::Build::new().files(native).warnings_into_errors(true).compile("rmpi_native");
    Ok(())
}

fn version_macros() -> String {
    let macros = [
        ("", concat!('"', env!("CARGO_PKG_VERSION"), '"')),
        ("_MAJOR", env!("CARGO_PKG_VERSION_MAJOR")),
        ("_MINOR", env!("CARGO_PKG_VERSION_MINOR")),
        ("_PATCH", env!("CARGO_PKG_VERSION_PATCH")),
    ];
    macros.map(|(suffix, value)| format!("#define RMPI_VERSION{suffix} {value}\n")).concat()
}

fn files(directory: &str, extension: &str) -> Result<Vec<PathBuf>, Error> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(Path::new(directory))? {
        paths.push(entry?.path());
    }
    paths.retain(|path| path.extension().is_some_and(|found| found == extension));
    paths.sort();
    Ok(paths)
}
