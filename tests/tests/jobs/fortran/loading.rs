//! Libraries that have their own copies of the common blocks, and so of `MPI_IN_PLACE` and its relatives.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use rmpi_tests::{Program, repository};

use super::compiler::Compiler;
use super::in_every_abi;

in_every_abi!(every_copy_of_a_sentinel_is_recognised);

fn every_copy_of_a_sentinel_is_recognised(compiler: &Compiler) {
    let host = Program::build_with(Command::new("cc"), &repository("tests/fortran/host.c"), &["-ldl"]);
    let file = |name| host.path().with_file_name(name);
    fs::write(file("exports"), "{ global: start; finish; use_sentinels; local: *; };").unwrap();
    let script = format!("-Wl,--version-script={}", file("exports").display());
    let libraries = compiler.abi.libraries();
    let [.., fortran, c] = &libraries[..] else { unreachable!() };

    for binding in compiler.bindings() {
        let build = |flag| compiler.fortran("extension.F90", &[binding, "-shared", "-fPIC", flag]);
        // A stripped library has only the symbols that the loader uses.
        let programs = ["-s", "-Wl,-Bsymbolic", &script].map(build);
        let [first, symbolic, hiding] = programs.each_ref().map(Program::path);
        let [second, third] = ["second", "third"].map(file);
        for copy in [&second, &third] {
            fs::copy(&first, copy).unwrap();
        }
        let orders: [(&[(&str, &PathBuf)], usize); 4] = [
            (&[("local", &first), ("local", &second), ("close", &third), ("local", &hiding)], 3),
            (
                &[
                    ("preload", c),
                    ("preload", fortran),
                    ("local", &first),
                    ("global", &second),
                    ("local", &third),
                ],
                3,
            ),
            (&[("global", &first), ("local", &symbolic), ("deep", &second), ("local", &hiding)], 4),
            (&[("local", &hiding), ("close", &first), ("close", &symbolic), ("local", &first)], 2),
        ];
        for (steps, left_open) in orders {
            let job = steps.iter().fold(host.job(2), |job, (step, path)| job.arg(step).arg(path));
            assert_eq!(job.passes().stdout, format!("{left_open} extensions\n").repeat(2));
        }
    }
}
