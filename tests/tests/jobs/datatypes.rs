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
fn derived_types_in_messages() {
    Program::c("datatypes/messages").job(2).passes_everywhere();
}
