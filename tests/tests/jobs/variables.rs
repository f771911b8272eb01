//! The table in `docs/variables.md` has exactly the `RMPI_*` variables that the source names.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rmpi_tests::repository;

/// How the macros of `mpi.h` start, which only look like variables.
const MACROS: [&str; 3] = ["RMPI_MPI_H", "RMPI_MPI_EXT_H", "RMPI_VERSION"];

fn names_in(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.strip_prefix("RMPI_").is_some_and(|rest| !rest.is_empty())).map(String::from)
}

/// Adds the names in every file under `path`, except in docs and in what git and the build write.
fn collect(path: &Path, names: &mut BTreeSet<String>) {
    if path.ends_with("target") || path.ends_with(".git") || path.extension().is_some_and(|it| it == "md") {
        return;
    }
    if path.is_dir() {
        fs::read_dir(path).unwrap().for_each(|entry| collect(&entry.unwrap().path(), names));
    } else {
        names.extend(names_in(&String::from_utf8_lossy(&fs::read(path).unwrap())));
    }
}

#[test]
fn the_table_has_every_variable_and_no_other() {
    let page = fs::read_to_string(repository("docs/variables.md")).unwrap();
    let first_cells = page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    let listed: BTreeSet<_> = first_cells.flat_map(names_in).collect();

    let mut named = BTreeSet::new();
    collect(repository("docs").parent().unwrap(), &mut named);
    named.retain(|name| !MACROS.iter().any(|start| name.starts_with(start)));

    let missing: Vec<_> = named.difference(&listed).collect();
    assert!(missing.is_empty(), "add {missing:?} to the table in docs/variables.md");
    let unused: Vec<_> = listed.difference(&named).collect();
    assert!(unused.is_empty(), "docs/variables.md lists {unused:?}, which no source file names");
}
