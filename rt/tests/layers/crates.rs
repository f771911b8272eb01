//! The arrows between crates. A crate is known by its folder at the top of the repository.

use std::path::Path;

use serde_json::Value;

/// Each folder, and the folders that its crates may depend on, for their tests and build scripts too.
const ARROWS: &[(&str, &[&str])] = &[
    ("datatype", &[]),
    ("control", &[]),
    ("transport", &["control"]),
    ("launcher", &["control"]),
    ("proto", &["datatype", "transport", "control"]),
    ("rt", &["proto", "datatype", "transport", "control"]),
    ("bindings", &["bindings", "rt", "datatype", "launcher"]),
    ("examples", &["bindings", "datatype", "launcher"]),
    ("tests", &["bindings", "launcher", "control"]),
];

/// The dependencies that go against an arrow, in the output of `cargo metadata`.
pub fn violations(metadata: &Value) -> Vec<String> {
    let root = Path::new(metadata["workspace_root"].as_str().unwrap());
    let folder = |path: &Value| {
        let first = Path::new(path.as_str()?).strip_prefix(root).ok()?.iter().next()?;
        first.to_str().map(str::to_owned)
    };
    let mut found = Vec::new();
    for package in metadata["packages"].as_array().unwrap() {
        let from = folder(&package["manifest_path"]).unwrap();
        let Some((_, allowed)) = ARROWS.iter().find(|row| row.0 == from) else {
            found.push(format!("{from} has no place among the crates"));
            continue;
        };
        // A dependency from a registry has no path.
        let used =
            package["dependencies"].as_array().unwrap().iter().filter_map(|used| folder(&used["path"]));
        let wrong = used.filter(|to| *to != from && !allowed.contains(&to.as_str()));
        found.extend(wrong.map(|to| format!("{from} must not depend on {to}")));
    }
    found
}

fn check_one(from: &str, to: &str) -> Vec<String> {
    violations(&serde_json::json!({
        "workspace_root": "/w",
        "packages": [{
            "manifest_path": format!("/w/{from}/Cargo.toml"),
            "dependencies": [{ "name": "libc" }, { "name": "renamed", "path": format!("/w/{to}") }],
        }],
    }))
}

#[test]
fn a_dependency_along_an_arrow_passes() {
    for (from, to) in [("rt", "proto"), ("launcher", "control"), ("bindings/fortran", "bindings/c")] {
        assert_eq!(check_one(from, to), [""; 0]);
    }
}

#[test]
fn a_dependency_against_or_beside_the_arrows_is_caught() {
    for (from, to) in [
        ("proto", "rt"),
        ("control", "transport"),
        ("transport", "datatype"),
        ("launcher", "transport"),
        ("rt", "launcher"),
    ] {
        assert_eq!(check_one(from, to), [format!("{from} must not depend on {to}")]);
    }
    assert_eq!(check_one("bindings/c", "transport"), ["bindings must not depend on transport"]);
}

#[test]
fn a_crate_with_no_place_is_caught() {
    assert_eq!(check_one("util", "control"), ["util has no place among the crates"]);
}
