//! Holds the standard ABI and MPICH's against the headers of the MPICH package, which `scripts/test` fetches.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use rmpi_tests::{Hosts, Program, installed, peer_package, repository, run};

pub fn compiler(package: &Path) -> Command {
    let mut compiler = Command::new("cc");
    compiler.arg("-isystem").arg(package.join("include"));
    compiler
}

fn header() -> String {
    fs::read_to_string(installed("include/mpi.h")).unwrap()
}

/// The lines of our header that the standard ABI has too.
fn standard_lines(header: &str) -> impl Iterator<Item = &str> {
    header.lines().take_while(|line| !line.contains("Beyond the standard ABI"))
}

/// The name of the function that `line` declares.
fn declared(line: &str) -> Option<&str> {
    let is_prototype = line.ends_with(");") && !line.starts_with("typedef");
    line.split_once('(')?.0.split(' ').next_back().filter(|_| is_prototype)
}

/// C that compiles only if the header before it declares each of our functions, and with the same type.
fn redeclarations(header: &str) -> String {
    let check = |line| Some(format!("_Static_assert(sizeof &{}, \"\");\n{line}\n", declared(line)?));
    standard_lines(header).filter_map(check).collect()
}

/// Builds and runs `declarations` and the statements `checks` against one of the package's headers.
pub fn verify(package: &Path, header: &str, declarations: &str, checks: &str) {
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("abi.c");
    let includes = format!("#include <assert.h>\n#include <stddef.h>\n#include <{header}>");
    fs::write(&source, format!("{includes}\n{declarations}\nint main(void) {{\n{checks}}}\n")).unwrap();
    run(&mut Command::new(Program::build_with(compiler(package), &source, &[]).path())).succeeded();
}

#[test]
fn our_header_is_the_standard_abi() {
    let Some(package) = peer_package("mpich") else { return };
    let header = header();
    let (mut declarations, mut checks) = (redeclarations(&header), String::new());
    let status = header.split_once("typedef struct {").unwrap().1.split_once('}').unwrap().0;
    writeln!(declarations, "typedef struct {{{status}}} Ours;").unwrap();
    checks += "assert(sizeof(Ours) == sizeof(MPI_Status));\n";
    for field in ["MPI_SOURCE", "MPI_TAG", "MPI_ERROR"] {
        writeln!(checks, "assert(offsetof(Ours, {field}) == offsetof(MPI_Status, {field}));").unwrap();
    }
    for line in standard_lines(&header) {
        if line.starts_with("typedef") && line.ends_with(';') {
            writeln!(declarations, "{line}").unwrap();
        } else if let Some((name, value)) =
            line.strip_prefix("#define ").and_then(|rest| rest.split_once(' '))
        {
            writeln!(checks, "assert({name} == {value} && _Generic({name}, __typeof__({value}): 1));")
                .unwrap();
        }
    }
    assert!(checks.contains("MPI_COMM_WORLD") && declarations.contains("&PMPI_Init,"));
    verify(&package, "mpi_abi.h", &declarations, &checks);
}

#[test]
fn our_header_is_clean_in_old_and_new_dialects() {
    for (language, standard) in [("c", "c89"), ("c", "c17"), ("c++", "c++98"), ("c++", "c++20")] {
        let mut command = Command::new(installed("bin/mpicc"));
        command.args(["-fsyntax-only", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-x", language]);
        run(command.arg(format!("-std={standard}")).arg(installed("include/mpi-ext.h"))).succeeded();
    }
}

#[test]
fn our_header_tells_rmpis_version() {
    let parts = env!("CARGO_PKG_VERSION").split('.');
    let tests = ["MAJOR", "MINOR", "PATCH"].iter().zip(parts).map(|(name, part)| {
        format!("#if !defined RMPI_VERSION_{name} || RMPI_VERSION_{name} != {part}\n#error {name}\n#endif\n")
    });
    let check = format!("assert(__builtin_strcmp(RMPI_VERSION, {:?}) == 0);", env!("CARGO_PKG_VERSION"));
    verify(&installed(""), "mpi.h", &String::from_iter(tests), &check);
}

pub fn exports(library: &str) -> BTreeSet<String> {
    let listing = run(Command::new("nm").args(["-D", "--defined-only"]).arg(installed(library))).succeeded();
    listing.stdout.lines().filter_map(|line| line.split(' ').next_back()).map(String::from).collect()
}

#[test]
fn the_library_exports_what_the_header_declares_and_the_entry_for_rust() {
    let headers = header() + &fs::read_to_string(installed("include/mpi-ext.h")).unwrap();
    let mut declared: BTreeSet<_> = headers.lines().filter_map(declared).map(String::from).collect();
    assert!(declared.contains("MPI_Init") && declared.contains("PMPI_Init"));
    // The rmpi crate reaches the library through this one.
    declared.insert("rmpi_rust_function".into());
    assert_eq!(exports("lib/libmpi_abi.so.1"), declared);
}

/// The `MPI_` functions of one of the package's headers that `library` does not export under both their names.
/// The header must declare `at_least` that many.
pub fn missing_functions(package: &Path, header: &str, at_least: usize, library: &str) -> Vec<String> {
    let text =
        run(compiler(package).args(["-E", "-P"]).arg(package.join("include").join(header))).succeeded();
    // Open MPI puts an attribute before each prototype.
    let text = text.stdout.replace("__attribute__((visibility(\"default\")))", "");
    let statements = text.split(';').filter(|statement| !statement.contains("typedef"));
    let names =
        statements.filter_map(|statement| statement.split_once('(')?.0.split_whitespace().next_back());
    let functions = BTreeSet::from_iter(names.filter(|name| name.starts_with("MPI_")));
    assert!(functions.len() >= at_least, "{header} has only {} functions", functions.len());
    let exported = exports(library);
    let wanted = functions.iter().flat_map(|name| [name.to_string(), format!("P{name}")]);
    wanted.filter(|name| !exported.contains(name)).collect()
}

#[test]
fn every_function_of_the_standard_abi_is_exported() {
    let Some(package) = peer_package("mpich") else { return };
    assert_eq!(missing_functions(&package, "mpi_abi.h", 651, "lib/libmpi_abi.so.1"), [""; 0]);
}

#[test]
fn mpich_abi_exports_every_function_of_mpichs_header() {
    let Some(package) = peer_package("mpich") else { return };
    assert_eq!(missing_functions(&package, "mpi.h", 651, "lib/mpich-abi/libmpi.so.12"), [""; 0]);
}

#[test]
fn mpich_abi_has_mpichs_constants_and_prototypes() {
    let Some(package) = peer_package("mpich") else { return };
    let mut checks = String::new();
    for line in fs::read_to_string(repository("bindings/c/api/constants.txt")).unwrap().lines() {
        if let [name, kind, _, value, _] = line.split_whitespace().collect::<Vec<_>>()[..]
            && value != "-"
        {
            writeln!(checks, "assert({name} == ({kind}){value});").unwrap();
        }
    }
    assert!(checks.contains("MPI_COMM_WORLD"));
    verify(&package, "mpi.h", &redeclarations(&header()), &checks);
    assert!(exports("lib/mpich-abi/libmpich.so.12").is_superset(&exports("lib/libmpi_abi.so.1")));
}

/// Builds a file of the repository as conda's programs are built: it binds at load, and carries the path of
/// MPICH's own library.
pub fn built_for_mpich(package: &Path, source: &str) -> Program {
    let library = package.join("lib/libmpi.so.12");
    let linking = format!("-Wl,-z,now,--disable-new-dtags,-rpath,{}/lib", package.display());
    let flags =
        [library.to_str().unwrap(), &linking, "-Wno-pointer-to-int-cast", "-Wno-stringop-overflow", "-ldl"];
    Program::build_with(compiler(package), &repository(source), &flags)
}

#[test]
fn mpich_abi_runs_programs_built_for_mpich() {
    let Some(package) = peer_package("mpich") else { return };
    for name in [
        "environment/lifecycle",
        "environment/errors",
        "environment/info",
        "environment/attributes",
        "environment/mpich",
    ] {
        built_for_mpich(&package, &format!("tests/c/{name}.c")).job(4).passes();
    }
    built_for_mpich(&package, "examples/heat.c").job(4).arg("40").arg("10").passes();
}

/// The handles of files and of the tool interface are pointers there, and all others are 32-bit integers.
#[test]
fn mpich_abi_has_handles_of_both_widths() {
    let Some(package) = peer_package("mpich") else { return };
    let directory = tempfile::tempdir().unwrap();
    let build = |name| built_for_mpich(&package, &format!("tests/c/{name}.c"));
    build("rma/objects").job(3).passes();
    build("io/basics").job(3).arg(directory.path()).passes();
    build("io/tools").job(2).arg(directory.path()).arg("auto").passes();
}

#[test]
fn mpich_abi_runs_programs_that_link_the_cxx_library() {
    let Some(package) = peer_package("mpich") else { return };
    let folder = installed("lib/mpich-abi");
    let [cxx, c] = ["libmpicxx.so.12", "libmpi.so.12"].map(|name| folder.join(name).display().to_string());
    let source = repository("tests/c/environment/mpich.c");
    Program::build_with(compiler(&package), &source, &["-Wl,--no-as-needed", &cxx, &c]).job(2).passes();
}

#[test]
fn mpich_abi_serves_every_host() {
    let (Some(package), Some(hosts)) = (peer_package("mpich"), Hosts::start(3)) else { return };
    let program = built_for_mpich(&package, "tests/c/environment/mpich.c");
    hosts.passes(&program.job(4), &[1, 2, 1]);
}
