//! Point-to-point messages.

use std::time::Duration;

use rmpi_tests::Program;

#[test]
fn every_mode_carries_every_size() {
    let program = Program::c("p2p/modes");
    program.job(1).passes();
    program.job(3).passes_everywhere();
}

#[test]
fn requests_complete_persist_cancel_and_free() {
    Program::c("p2p/requests").job(2).passes_on_both_transports();
}

#[test]
fn calls_that_return_at_once_advance_other_operations() {
    let (program, counter) = (Program::c("p2p/progress"), tempfile::NamedTempFile::new().unwrap());
    let job = program.job(2).arg(counter.path());
    job.passes_on_both_transports();
    job.arg("threads").passes_on_both_transports();
}

#[test]
fn stale_handles_name_nothing_newer() {
    Program::c("p2p/stale").job(1).passes();
}

#[test]
fn bad_input_is_named_and_overruns_nothing() {
    Program::c("p2p/bad_input").job(2).passes_everywhere();
}

#[test]
fn threads_probe_in_every_way() {
    Program::c("p2p/probes").job(2).passes_everywhere();
}

/// 200 seeds on each transport, spread over shapes of job.
#[test]
fn random_traffic_keeps_order_and_content() {
    let program = Program::c("p2p/random");
    for (shape, (ranks, threads)) in [(2, 1), (3, 1), (5, 1), (2, 3), (3, 2)].into_iter().enumerate() {
        let job = |first: usize, seeds: usize| {
            program
                .job(ranks)
                .arg(threads.to_string())
                .arg((shape * 40 + first).to_string())
                .arg(seeds.to_string())
        };
        job(0, 30).passes_on_both_transports();
        job(30, 10).checksum().passes_on_both_transports();
    }
}

#[test]
fn a_flipped_bit_is_an_error_with_checksums_and_wrong_data_without() {
    let program = Program::c("p2p/damage");
    let cases = [
        ("100", ""),
        ("100", "early"),
        ("5000", "strided"),
        ("100000", ""),
        ("100000", "early"),
        ("900000", ""),
    ];
    for transport in ["auto", "tcp"] {
        let job = |part, (bytes, variant)| {
            program.job(2).flags(["--transport", transport]).arg(part).arg(bytes).arg(variant)
        };
        for case in cases {
            let report = job("data", case).checksum().run().succeeded().stdout;
            for phrase in
                ["checksum mismatch", "from rank 0", "to rank 1", "tag 464374526", "was sent and 0x"]
            {
                assert!(report.contains(phrase), "{transport} {case:?}: {report}");
            }
        }
        let report = job("data", ("100", "collective")).checksum().run().succeeded().stdout;
        assert!(report.contains("checksum mismatch"), "{transport}: {report}");
        job("header", cases[0])
            .checksum()
            .run()
            .failed_with(&["checksum mismatch in the header", "from rank 0"]);
        assert_eq!(job("data", cases[0]).run().succeeded().stdout, "wrong data arrived\n");
    }
}

#[test]
fn a_flood_stays_within_128_mib() {
    let program = Program::c("p2p/limits");
    program.job(2).arg("flood").passes_on_both_transports();
    program.job(2).arg("flood_of_isends").passes();
}

#[test]
fn a_message_behind_100_000_others_is_reached() {
    Program::c("p2p/limits").job(2).arg("behind").passes_on_both_transports();
}

#[test]
fn waiting_ranks_sleep() {
    let program = Program::c("p2p/limits");
    std::thread::scope(|scope| {
        for (ranks, transport) in [(2, "auto"), (4, "auto"), (2, "tcp"), (4, "tcp")] {
            let job = program.job(ranks).flags(["--transport", transport]).arg("idle");
            scope.spawn(move || job.passes());
        }
    });
}

#[test]
fn a_sleeping_rank_interrupts_no_other_and_misses_no_message() {
    Program::c("p2p/big_host").job(2).arg("sleeps").passes();
}

#[test]
fn messages_keep_their_order_while_a_receivers_rings_change_hands() {
    let outcome = Program::c("p2p/big_host").job(31).arg("turns").env("RMPI_LOG", "debug").run().succeeded();
    assert!(outcome.stderr.contains("rank 0 has busier senders"), "{outcome}");
}

#[test]
fn a_large_message_arrives_while_its_sender_computes() {
    let program = Program::c("p2p/limits");
    program.job(2).arg("overlap").passes();
    program.job(2).arg("slow_sender").passes();
}

#[test]
fn a_seccomp_filter_changes_nothing_and_prints_nothing() {
    let outcome = Program::c("p2p/limits").job(2).arg("seccomp").passes();
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("", ""));
}

#[test]
fn a_crowded_alltoall_works_with_and_without_cross_process_reads() {
    let program = Program::c("p2p/limits");
    let ranks = std::thread::available_parallelism().unwrap().get().min(15) + 1;
    program.job(ranks).arg("alltoall").passes();
    program.job(ranks).arg("alltoall").arg("forbidden").passes();
}

#[test]
fn ranks_may_fork_and_take_signals() {
    Program::c("p2p/limits").job(2).arg("disturbed").passes_on_both_transports();
}

#[test]
fn a_message_may_exceed_4_gib() {
    Program::c("p2p/limits")
        .job(2)
        .arg("huge")
        .time_limit(Duration::from_secs(120))
        .passes_on_both_transports();
}

#[test]
fn shared_memory_is_bounded_among_256_ranks() {
    Program::c("p2p/limits").job(256).arg("footprint").time_limit(Duration::from_secs(120)).passes();
}

#[test]
fn stalled_receivers_do_not_hold_up_another() {
    Program::c("p2p/limits").job(12).arg("stalled").passes();
}

#[test]
fn running_out_of_memory_or_descriptors_is_a_clear_error() {
    let program = Program::c("p2p/limits");
    program.job(2).arg("no_file_size").run().failed_with(&["shared memory", "ulimit -f"]);
    program.job(24).arg("no_address_space").run().failed_with(&["shared memory", "Cannot allocate memory"]);
    program.job(2).tcp().arg("no_descriptors").run().failed_with(&["Too many open files"]);
}

#[test]
fn a_bad_setting_is_named() {
    let program = Program::c("p2p/modes");
    let mut alone = std::process::Command::new(program.path());
    rmpi_tests::run(alone.env("RMPI_CHECKSUM", "maybe")).failed_with(&["RMPI_CHECKSUM", "maybe"]);
}
