//! The Fortran libraries of MPICH's and Open MPI's ABIs. `scripts/full/fortran` tests them with the peers' own modules.

use std::fs;
use std::process::Command;

use rmpi_tests::{installed, run};

use super::compiler::{Abi, Compiler};

fn programs_run(abi: Abi, define: &str) {
    let Some(compiler) = Compiler::new(abi) else { return };
    compiler.fortran("classic.F90", &["-DINCLUDED", "-no-pie"]).job(3).passes();
    compiler.fortran("unused.F90", &["-DINCLUDED"]).job(3).passes();
    compiler.fortran("foreign_f08.F90", &[define]).job(2).passes();
}

#[test]
fn programs_run_on_mpich_abi() {
    programs_run(Abi::Mpich, "-DMPICH");
}

#[test]
fn programs_run_on_openmpi_abi() {
    programs_run(Abi::OpenMpi, "-DOPENMPI");
}

#[test]
fn openmpi_abi_refuses_more_operators_than_it_has_trampolines() {
    let Some(compiler) = Compiler::new(Abi::OpenMpi) else { return };
    let each = |text: &str| (1..=513).map(|index| text.replace('@', &index.to_string())).collect::<String>();
    let source = format!(
        "include 'mpif.h'\ninteger :: op, e\n{}call MPI_Init(e)\n{}end\n{}",
        each("external :: operator@\n"),
        each("call MPI_Op_create(operator@, .true., op, e)\nprint '(i0)', @\nflush(6)\n"),
        each("subroutine operator@\nend\n"),
    );
    let file = tempfile::Builder::new().suffix(".f90").tempfile().unwrap();
    fs::write(&file, source).unwrap();
    let outcome = compiler.fortran(file.path().to_str().unwrap(), &[]).job(1).run();
    assert_eq!(outcome.stdout.lines().last(), Some("512"));
    outcome.failed_with(&["MPI_Op_create: user_fn is one procedure too many"]);
}

/// They must not bring a libgfortran that shadows the program's own.
#[test]
fn the_libraries_of_mpich_abi_and_openmpi_abi_need_no_libgfortran() {
    for (library, c_library) in [
        ("mpich-abi/libmpichfort.so.12", "mpich-abi/libmpi.so.12"),
        ("openmpi-abi/libmpi_usempif08.so.40", "openmpi-abi/libmpi.so.40"),
        ("openmpi-abi/libmpi_usempi_ignore_tkr.so.40", "openmpi-abi/libmpi.so.40"),
    ] {
        let needs = run(Command::new("ldd").arg(installed("lib").join(library))).succeeded().stdout;
        assert!(needs.contains(c_library) && !needs.contains("gfortran"), "{needs}");
    }
}
