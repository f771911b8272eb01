//! Generates the Fortran interfaces of rmpi from the C function table. It is internal to the build.
//!
//! `rmpi-fortran TABLE ABI OUT` reads every chapter in the folder `TABLE`, for the ABI `standard`, `mpich` or
//! `openmpi`, and writes into `OUT`:
//!
//! - `entries.c` and `table.h`: the procedures that Fortran calls, each of which translates its arguments
//!   with the help of `native/` and calls a C function;
//! - for the standard ABI, `mpif.h`, `mpif-ext.h` and the declarations that the sources in `modules/` include;
//! - for the others, whose programs bring their own declarations, `modules.c`: what those import from the modules.
//!
//! The script `build` compiles them. `README.md` says how a kind of parameter gets its translation.

mod abi;
mod argument;
mod buffers;
mod constants;
mod entries;
mod interfaces;
mod module_symbols;
mod procedure;
#[allow(dead_code, reason = "only the C interface reads a row's body")]
#[path = "../../c/build/table.rs"]
mod table;

use std::error::Error;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use abi::Abi;
use procedure::{Binding, Procedure};
use table::{Function, Scope};

const USAGE: &str = "usage: rmpi-fortran TABLE standard|mpich|openmpi OUT";

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [table, abi, out] => match abi.to_str().and_then(Abi::parse) {
            Some(abi) => generate(Path::new(table), abi, Path::new(out)),
            None => Err(USAGE.into()),
        },
        _ => Err(USAGE.into()),
    };
    result
        .inspect_err(|cause| eprintln!("rmpi-fortran: {cause}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn generate(table: &Path, abi: Abi, out: &Path) -> Result<(), Box<dyn Error>> {
    let mut functions = read(table)?;
    functions.retain(|function| abi == Abi::Mpich || function.scope != Scope::Mpich);
    let procedures = |binding| -> Result<Vec<_>, String> {
        let offered = functions.iter().filter(|function| procedure::exists(function, binding, abi));
        offered.map(|function| Procedure::new(function, binding, abi)).collect()
    };
    let (classic, modern) = (procedures(Binding::Classic)?, procedures(Binding::Modern)?);
    let text = fs::read_to_string(table.join("constants.txt"))?;
    let constants = constants::parse(&text, abi)?;
    let write = |name, text: String| fs::write(out.join(name), text);

    write("table.h", constants::c(&constants) + &entries::prototypes(&modern, &classic))?;
    write("entries.c", entries::definitions(&classic, &modern))?;
    write("modules.c", module_symbols::definitions(abi, &constants))?;
    if abi == Abi::Standard {
        let is_standard = |procedure: &Procedure| procedure.function.scope != Scope::Extension;
        let (classic, classic_extensions): (Vec<_>, Vec<_>) = classic.into_iter().partition(is_standard);
        let (modern, modern_extensions): (Vec<_>, Vec<_>) = modern.into_iter().partition(is_standard);
        let (extensions, constants): (Vec<_>, Vec<_>) =
            constants.into_iter().partition(|constant| constant.name.starts_with("MPIX_"));
        write("mpif-ext.h", constants::extensions(&extensions))?;
        write("mpi_ext.inc", interfaces::classic(&classic_extensions))?;
        write("mpi_f08_ext.inc", interfaces::modern(&modern_extensions))?;
        write("mpif.h", constants::include_file(&constants))?;
        write("shared.inc", constants::shared(&constants))?;
        write("handles.inc", constants::handle_types())?;
        write("comparisons.inc", constants::comparisons())?;
        write("mpi.inc", constants::own(&constants, Binding::Classic) + &interfaces::classic(&classic))?;
        write("mpi_f08.inc", constants::own(&constants, Binding::Modern) + &interfaces::modern(&modern))?;
    }
    Ok(())
}

fn read(table: &Path) -> Result<Vec<Function>, Box<dyn Error>> {
    let mut paths =
        fs::read_dir(table)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "api"));
    paths.sort();
    let mut functions = Vec::new();
    for path in paths {
        let parsed = table::parse(&fs::read_to_string(&path)?);
        functions.extend(parsed.map_err(|cause| format!("{}: {cause}", path.display()))?);
    }
    Ok(functions)
}
