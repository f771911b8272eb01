//! The generator, on tables of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

fn generate(name: &str, row: &str) -> (PathBuf, Output) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("constants.txt"), "").unwrap();
    fs::write(folder.join("novel.api"), row).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_rmpi-fortran"));
    let output = command.arg(&folder).arg("standard").arg(&folder).output().unwrap();
    (folder, output)
}

#[test]
fn a_new_chapter_needs_no_mention() {
    let (folder, output) = generate("new-chapter", "Novel +c (buf count datatype: send, comm) = novel");
    assert!(output.status.success(), "{output:?}");
    let module = fs::read_to_string(folder.join("mpi_f08.inc")).unwrap();
    assert!(module.contains("subroutine PMPI_Novel_c_f08ts(buf, count, datatype, comm, ierror)"), "{module}");
}

#[test]
fn an_unknown_kind_is_named() {
    let (_, output) = generate("unknown-kind", "Novel(comm, thing: gadget) = novel");
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && message.contains("MPI_Novel") && message.contains("`gadget`"),
        "{message}"
    );
}
