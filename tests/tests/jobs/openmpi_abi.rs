//! Holds Open MPI's ABI against PyPI's package of Open MPI and Debian's header, which `scripts/test` fetches.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rmpi_tests::{Hosts, Program, installed, peer_package, repository, run, skip};

use crate::abi::{compiler, exports, missing_functions, verify};

const OURS: &str = "lib/openmpi-abi/libmpi.so.40";

/// The name, C type and value of each constant that Open MPI 5.0 has.
fn constants() -> Vec<[String; 3]> {
    let table = fs::read_to_string(repository("bindings/c/api/constants.txt")).unwrap();
    let row = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, c, _, _, value] if name != "#" && value != "-" && !value.starts_with('(') => {
            Some([name, c, value].map(String::from))
        }
        _ => None,
    };
    table.lines().filter_map(row).collect()
}

/// Builds a C file that binds at load, and carries the path of Open MPI's own library.
pub fn built_for_openmpi(package: &Path, source: &Path, flags: &[&str]) -> Program {
    let library = package.join("lib/libmpi.so.40");
    let linking = format!("-Wl,-z,now,--disable-new-dtags,-rpath,{}/lib", package.display());
    let all = [&[library.to_str().unwrap(), &linking, "-Wno-deprecated-declarations"], flags].concat();
    Program::build_with(compiler(package), source, &all)
}

fn test_program(package: &Path, name: &str, flags: &[&str]) -> Program {
    built_for_openmpi(package, &repository(&format!("tests/c/{name}.c")), flags)
}

#[test]
fn constants_are_those_of_both_headers() {
    let (mut declarations, mut checks) = (String::new(), String::new());
    for [name, c, value] in constants() {
        let value = value.split_once('=').map_or(value.clone(), |(symbol, _)| format!("&{symbol}"));
        if ["MPI_LB", "MPI_UB"].contains(&name.as_str()) {
            // The headers refuse these removed names.
        } else if value.starts_with('&') {
            // Handles compare without being linked. Each header lacks some.
            writeln!(declarations, "#ifdef {name}\n_Static_assert({name} == ({c}){value}, \"\");\n#endif")
                .unwrap();
        } else {
            writeln!(checks, "assert({name} == ({c}){value});").unwrap();
        }
    }
    assert!(declarations.contains("MPI_COMM_WORLD") && checks.contains("MPI_ANY_SOURCE"));
    checks += "assert(sizeof(MPI_Status) == 24 && offsetof(MPI_Status, MPI_ERROR) == 8);\n";
    let Some(newer) = peer_package("openmpi") else { return };
    verify(&newer, "mpi.h", &declarations, &checks);

    let Some(older) = peer_package("openmpi-debian") else { return };
    let header = fs::read_to_string(older.join("include/mpi.h")).unwrap();
    let words = Vec::from_iter(header.split(|c: char| c != '_' && !c.is_alphanumeric()));
    let is_known = |check: &&str| check.split(['(', ' ']).nth(1).is_some_and(|name| words.contains(&name));
    verify(&older, "mpi.h", &declarations, &Vec::from_iter(checks.lines().filter(is_known)).join("\n"));
}

#[test]
fn every_function_of_both_headers_is_exported() {
    let (Some(newer), Some(older)) = (peer_package("openmpi"), peer_package("openmpi-debian")) else {
        return;
    };
    for package in [newer, older] {
        let mut missing = missing_functions(&package, "mpi.h", 400, OURS);
        // The standard has no such function.
        missing.retain(|name| !name.ends_with("MPI_Session_set_info"));
        assert_eq!(missing, [""; 0]);
    }
    let exported = exports(OURS);
    assert!(exported.contains("MPIX_Bcast_init") && !exported.contains("MPI_Send_c"));
}

#[test]
fn each_predefined_handle_has_the_size_that_executables_copy() {
    let Some(package) = peer_package("openmpi") else { return };
    let sizes = |library: PathBuf| -> BTreeMap<String, String> {
        let listing = run(Command::new("nm").args(["-D", "-P", "--defined-only"]).arg(library)).succeeded();
        let size =
            |line: &str| Some((line.split(' ').next()?.into(), line.split_whitespace().nth(3)?.into()));
        listing.stdout.lines().filter_map(size).collect()
    };
    let (theirs, ours) = (sizes(package.join("lib/libmpi.so.40")), sizes(installed(OURS)));
    let symbols = Vec::from_iter(
        constants().into_iter().filter_map(|[.., value]| Some(value.split_once('=')?.0.to_string())),
    );
    assert!(symbols.len() > 100);
    for symbol in symbols {
        assert_eq!(ours[&symbol], theirs[&symbol], "{symbol}");
    }
}

/// The same program checks the table's numbers against Open MPI itself, and then our conversions against the table.
#[test]
fn each_predefined_handle_has_its_number_in_fortran() {
    let Some(package) = peer_package("openmpi") else { return };
    let (mut declarations, mut checks) = (String::new(), String::new());
    for [_, c, value] in constants() {
        let Some((symbol, number)) = value.split_once('=') else { continue };
        let kind = c.replace("Datatype", "Type");
        writeln!(declarations, "extern char {symbol}_[] __asm__(\"{symbol}\");").unwrap();
        writeln!(checks, "CHECK_EQ({kind}_c2f(({c}){symbol}_), {number});").unwrap();
        writeln!(checks, "CHECK({kind}_f2c({number}) == ({c}){symbol}_);").unwrap();
    }
    let directory = tempfile::tempdir().unwrap();
    let source = directory.path().join("numbers.c");
    let main = format!("int main(void) {{\nMPI_Init(NULL, NULL);\n{checks}return MPI_Finalize();\n}}");
    fs::write(&source, format!("#include \"check.h\"\n{declarations}{main}\n")).unwrap();
    let program = built_for_openmpi(&package, &source, &[]);
    run(Command::new(program.path()).env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_btl", "self")).succeeded();
    program.job(1).passes();
}

/// An executable copies the predefined handles that it names. Those of one that is not position-independent lie
/// at addresses as small as rt's numbers.
#[test]
fn handles_work_wherever_the_loader_puts_them() {
    let Some(package) = peer_package("openmpi") else { return };
    for flags in [["-fPIC", "-pie"], ["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"]] {
        test_program(&package, "environment/openmpi", &flags).job(3).passes_on_both_transports();
    }
}

#[test]
fn programs_built_for_open_mpi_run() {
    let Some(package) = peer_package("openmpi") else { return };
    for name in ["environment/lifecycle", "environment/attributes", "environment/profiling"] {
        test_program(&package, name, &[]).job(2).passes();
    }
    built_for_openmpi(&package, &repository("examples/heat.c"), &[]).job(4).arg("40").arg("10").passes();
}

#[test]
fn every_host_is_served() {
    let (Some(package), Some(hosts)) = (peer_package("openmpi"), Hosts::start(3)) else { return };
    hosts.passes(&test_program(&package, "environment/openmpi", &[]).job(4), &[1, 2, 1]);
}

#[test]
fn cxx_programs_that_keep_to_the_c_interface_run() {
    let Some(package) = peer_package("openmpi-debian") else { return };
    if !package.join("include/openmpi/ompi/mpi/cxx").exists() {
        return skip("this system's Open MPI has no C++ classes");
    }
    let mut compiler = Command::new("c++");
    compiler.arg("-isystem").arg(package.join("include"));
    compiler.arg("-isystem").arg(package.join("include/openmpi"));
    let [cxx, c] =
        ["lib/openmpi-abi/libmpi_cxx.so.40", OURS].map(|name| installed(name).display().to_string());
    let source = repository("tests/c/environment/openmpi_classes.cpp");
    let program = Program::build_with(compiler, &source, &[&cxx, &c, "-Wl,-z,now"]);
    program.job(2).passes();
    program.job(2).arg("operator").run().failed_with(&["C++ classes", "MPI_Op_create"]);
}
