//! Fault tolerance from Fortran.

use super::compiler::{Abi, Compiler};

fn survivors_recover(compiler: &Compiler) {
    let builds: &[&[&str]] = match compiler.abi {
        Abi::Standard => &[&["-DINCLUDED"], &["-DCLASSIC", "-O2"], &["-DMODERN", "-O2"]],
        // The number is that of `MPIX_ERR_PROC_FAILED`.
        Abi::Mpich => &[&["-DINCLUDED", "-DPEER=101"]],
        Abi::OpenMpi => &[&["-DINCLUDED", "-DPEER=75"]],
    };
    for flags in builds {
        let outcome =
            compiler.fortran("ulfm.F90", flags).job(4).flags(["--with-ft", "ulfm"]).run().succeeded();
        assert_eq!(outcome.stdout, "survived\nsurvived\n", "{outcome}");
        assert_eq!(outcome.stderr.matches("was killed by SIGKILL").count(), 2, "{outcome}");
    }
}

super::in_every_abi!(survivors_recover);
