//! Profiling tools that are written in C.

use super::compiler::Compiler;
use super::in_every_abi;

in_every_abi!(a_c_tool_sees_each_call_once);

fn a_c_tool_sees_each_call_once(compiler: &Compiler) {
    const COUNTS: &str = "MPI_Send 2, MPI_Comm_size 1\n";
    let Some(tool) = compiler.c("tool.c", &["-shared", "-fPIC"]) else { return };
    let tool = tool.path().display().to_string();
    for binding in compiler.bindings() {
        let program = compiler.fortran("traced.F90", &[binding]);
        assert_eq!(program.job(1).flags(["-x", &format!("LD_PRELOAD={tool}")]).passes().stdout, COUNTS);
        let linked = compiler.fortran("traced.F90", &[binding, "-Wl,--no-as-needed", &tool]);
        assert_eq!(linked.job(1).passes().stdout, COUNTS);
    }
}
