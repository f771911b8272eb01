//! What a program must compile to use rmpi.

use std::collections::BTreeSet;
use std::process::Command;

/// What a program compiled with the first release, itself included.
const FIRST_RELEASE: usize = 82;

#[test]
fn a_program_compiles_fewer_crates_than_with_the_first_release() {
    for target in ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"] {
        let arguments = "tree --locked --package rmpi --edges normal,build --prefix none --target";
        let output = Command::new(env!("CARGO")).args(arguments.split(' ')).arg(target).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let tree = String::from_utf8(output.stdout).unwrap();
        let names = tree.lines().filter_map(|line| line.split(' ').next());
        let crates = BTreeSet::from_iter(names.chain(["the program"]));
        assert!(crates.contains("rmpi") && !crates.contains("clap"), "{crates:?}");
        assert!(crates.len() < FIRST_RELEASE, "{} crates on {target}: {crates:?}", crates.len());
    }
}
