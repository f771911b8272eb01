//! Datatypes and operators through the C interface.

use rmpi_tests::Program;

#[test]
fn constructors_and_queries() {
    Program::c("datatypes/constructors").job(1).passes();
}

#[test]
fn packing() {
    Program::c("datatypes/packing").job(1).passes();
}

#[test]
fn local_reductions() {
    Program::c("datatypes/operators").job(1).passes();
}

#[test]
fn every_instruction_level_gives_the_same_results() {
    let [packing, operators, messages] =
        ["packing", "operators", "messages"].map(|name| Program::c(&format!("datatypes/{name}")));
    for level in ["baseline", "neon", "AVX2 ", "avx512"] {
        packing.job(1).env("RMPI_SIMD", level).passes();
        operators.job(1).env("RMPI_SIMD", level).passes();
        messages.job(2).checksum().env("RMPI_SIMD", level).passes();
    }
}

#[test]
fn the_instruction_level_is_logged_and_a_wrong_one_is_named() {
    let program = Program::c("datatypes/packing");
    let logged = program.job(1).env("RMPI_SIMD", "baseline").env("RMPI_LOG", "debug").run();
    assert!(logged.stderr.contains("kernels use the instruction level baseline"), "{}", logged.stderr);
    program.job(1).env("RMPI_SIMD", "avx3").run().failed_with(&["RMPI_SIMD", "avx3", "must be auto"]);
}

#[test]
fn derived_types_in_messages() {
    Program::c("datatypes/messages").job(2).passes_everywhere();
}
