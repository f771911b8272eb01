//! Sessions, and the processes of other jobs.

use rmpi_tests::{Fabric, Program};

use crate::processes::{leaves, serve};

on_both_versions!(
    sessions_come_before_beside_and_after_the_world,
    spawned_jobs_talk,
    another_job_is_reached_by_rdma_if_it_has_the_same_provider,
    separate_jobs_connect_whatever_their_transports,
);

fn sessions_come_before_beside_and_after_the_world(fabric: Fabric) {
    let program = Program::c("processes/sessions");
    for order in ["alone", "around", "after", "threads"] {
        program.job(3).ofi(fabric).arg(order).passes();
    }
}

fn spawned_jobs_talk(fabric: Fabric) {
    let program = Program::c("processes/spawn");
    assert_eq!(leaves(&program.job(2).ofi(fabric).arg("family").passes()).len(), 1);
    for role in ["siblings", "share"] {
        program.job(2).ofi(fabric).arg(role).passes();
    }
}

fn another_job_is_reached_by_rdma_if_it_has_the_same_provider(fabric: Fabric) {
    let program = Program::c("ofi/parent");
    program.job(1).ofi(fabric).arg("rdma").passes();
    program.job(1).ofi(fabric).arg("copied").arg("FI_PROVIDER=sockets").passes();
}

fn separate_jobs_connect_whatever_their_transports(fabric: Fabric) {
    // The second client does not use libfabric.
    serve(&["client", "client"], |number, job| if number < 2 { job.ofi(fabric) } else { job }.command())
        .succeeded();
}
