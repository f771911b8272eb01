//! The other chapters' programs, on each software provider of each copy of libfabric.

use rmpi_tests::{Fabric, Program, repository};

use crate::windows::transfers;

macro_rules! on_every_provider {
    ($($test:ident),+ $(,)?) => {
        on_provider!(system_tcp, System, "tcp": $($test),+);
        on_provider!(system_rxm, System, "tcp;ofi_rxm": $($test),+);
        on_provider!(system_shm, System, "shm": $($test),+);
        on_provider!(system_sockets, System, "sockets": $($test),+);
        on_provider!(conda_forge_tcp, CondaForge, "tcp": $($test),+);
        on_provider!(conda_forge_rxm, CondaForge, "tcp;ofi_rxm": $($test),+);
        on_provider!(conda_forge_shm, CondaForge, "shm": $($test),+);
        on_provider!(conda_forge_sockets, CondaForge, "sockets": $($test),+);
    };
}

on_every_provider!(
    random_traffic,
    send_modes,
    derived_types,
    collective_moves,
    reductions,
    one_sided_transfers,
    atomics,
    epochs,
    computing_target,
);

/// Optimised, since filling and comparing would take most of the time, and with its longest loops cut short.
fn brief(name: &str) -> Program {
    Program::build(&repository(&format!("tests/c/{name}.c")), &["-O1", "-DSLOWDOWN=10"])
}

fn random_traffic(fabric: Fabric) {
    let program = brief("p2p/random");
    let job =
        |ranks, threads, first_seed| program.job(ranks).ofi(fabric).arg(threads).arg(first_seed).arg("4");
    job(3, "1", "0").passes();
    job(2, "3", "4").passes();
    job(3, "2", "8").checksum().passes();
}

fn send_modes(fabric: Fabric) {
    brief("p2p/modes").job(3).ofi(fabric).passes();
}

fn derived_types(fabric: Fabric) {
    let program = Program::c("datatypes/messages");
    program.job(2).ofi(fabric).passes();
    program.job(2).ofi(fabric).checksum().passes();
}

fn collective_moves(fabric: Fabric) {
    brief("coll/moves").job(3).ofi(fabric).passes();
}

fn reductions(fabric: Fabric) {
    brief("coll/reductions").job(3).ofi(fabric).passes();
}

fn one_sided_transfers(fabric: Fabric) {
    let program = transfers();
    program.job(2).ofi(fabric).passes();
    program.job(2).ofi(fabric).checksum().arg("unshared").passes();
}

fn atomics(fabric: Fabric) {
    let program = brief("rma/atomics");
    program.job(3).ofi(fabric).arg("1").arg("40").passes();
    program.job(2).ofi(fabric).arg("3").arg("20").passes();
}

fn epochs(fabric: Fabric) {
    brief("rma/epochs").job(3).ofi(fabric).passes();
}

fn computing_target(fabric: Fabric) {
    let program = Program::c("rma/computing");
    let job = program.job(2).ofi(fabric).arg("far");
    // Only some providers can wake a thread that sleeps.
    if fabric.provider.starts_with("tcp") { job } else { job.arg("naps") }.passes();
}
