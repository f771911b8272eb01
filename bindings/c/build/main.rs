//! Generates the C interface from the tables in `api/`.
//!
//! It writes into `OUT_DIR` the entry points of each chapter and the constants, which the crate includes,
//! and `mpi.h` and the linker script `aliases.ld`, which `scripts/install` takes from there.

mod constants;
mod entries;
mod kinds;
mod table;

use std::path::{Path, PathBuf};
use std::{env, fs};

use table::Scope;

type Error = Box<dyn std::error::Error>;

/// Generated code is uniform, not tidy.
const PRELUDE: &str = "#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
const _: () = { use crate::kind as k;\n";

fn main() -> Result<(), Error> {
    println!("cargo::rerun-if-changed=api\ncargo::rerun-if-changed=mpi.h.in\ncargo::rerun-if-changed=native");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mpich = env::var_os("CARGO_FEATURE_MPICH_ABI").is_some();

    let (mut standard, mut extra, mut aliases) = (String::new(), String::new(), String::new());
    for path in files("api", "api")? {
        let located = |cause| format!("{}: {cause}", path.display());
        let mut code = String::from(PRELUDE);
        for function in table::parse(&fs::read_to_string(&path)?).map_err(located)? {
            let name = &function.name;
            let located = |cause| located(format!("{name}: {cause}"));
            let prototypes = match function.scope {
                Scope::Standard => &mut standard,
                Scope::Extra => &mut extra,
                Scope::Mpich if mpich => &mut extra,
                Scope::Mpich => continue,
            };
            for prefix in ["MPI_", "PMPI_"] {
                *prototypes += &entries::prototype(&function, prefix).map_err(located)?;
            }
            code += &entries::entry(&function).map_err(located)?;
            aliases += &format!("EXTERN(PMPI_{name}) MPI_{name} = PMPI_{name};\n");
        }
        fs::write(out.join(path.with_extension("rs").file_name().ok_or("no file name")?), code + "};\n")?;
    }

    let constants = fs::read_to_string("api/constants.txt")?;
    let header = fs::read_to_string("mpi.h.in")?
        .replace("@CONSTANTS@\n", &constants::header(&constants))
        .replace("@FUNCTIONS@\n", &standard)
        .replace("@EXTRA@\n", &extra);
    fs::write(out.join("mpi.h"), header)?;
    fs::write(out.join("constants.rs"), constants::rust(&constants, mpich))?;
    fs::write(out.join("aliases.ld"), aliases)?;

    let native = files("native", "c")?;
    if !native.is_empty() {
        cc::Build::new().files(native).warnings_into_errors(true).compile("rmpi_native");
    }
    Ok(())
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
