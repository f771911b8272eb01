//! Checks the layers of `rt`, and the arrows between the workspace's crates. There are no exceptions.

mod crates;
mod modules;

use std::fs;
use std::path::Path;
use std::process::Command;

/// Adds every Rust file under `folder`, with its path from `root` and its text.
fn read_sources(root: &Path, folder: &Path, sources: &mut Vec<(String, String)>) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            read_sources(root, &path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let name = path.strip_prefix(root).unwrap().to_str().unwrap();
            sources.push((name.to_owned(), fs::read_to_string(&path).unwrap()));
        }
    }
}

#[test]
fn each_module_uses_only_lower_layers() {
    let (root, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    read_sources(&root, &root, &mut sources);
    assert!(sources.iter().any(|(name, _)| name == "lib.rs"));
    let violations = modules::violations(&sources);
    assert!(
        violations.is_empty(),
        "in rt/src:\n{}\nMove the code down, pass a value, or declare a hook that init/hooks.rs fills",
        violations.join("\n")
    );
}

#[test]
fn each_crate_depends_only_along_the_arrows() {
    let output = Command::new(env!("CARGO"))
        .args(["metadata", "--format-version=1", "--no-deps", "--offline"])
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let violations = crates::violations(&serde_json::from_slice(&output.stdout).unwrap());
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}
