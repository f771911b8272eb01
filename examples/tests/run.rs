//! Runs the Rust examples.

use std::time::Duration;

use rmpi_launcher::{Captured, capture};

fn run(ranks: u32, command: &[&str]) -> Captured {
    capture(ranks, command.iter().map(Into::into).collect(), Vec::new(), Duration::from_secs(60))
}

/// What rank 0 prints in a job that succeeds.
fn output(ranks: u32, command: &[&str]) -> String {
    let job = run(ranks, command);
    let output = Vec::from_iter(job.output.iter().map(|output| String::from_utf8_lossy(output)));
    assert_eq!(job.failure, None, "{output:?}");
    output[0].to_string()
}

#[test]
fn heat_gives_the_same_on_any_grid() {
    let heat = |ranks| output(ranks, &[env!("CARGO_BIN_EXE_heat"), "25", "40"]);
    let alone = heat(1);
    assert!(alone.starts_with("The hottest cell is at "), "{alone}");
    assert_eq!([heat(3), heat(4)], [alone.clone(), alone]);
}

/// Some blocks have one row or column, and on the smallest plates some ranks have none.
#[test]
fn heat_gives_the_same_when_blocks_are_thin() {
    for (side, ranks) in [("5", 3), ("3", 4), ("2", 3), ("2", 6), ("1", 4)] {
        let heat = |ranks| output(ranks, &[env!("CARGO_BIN_EXE_heat"), side, "10"]);
        assert_eq!(heat(ranks), heat(1), "{side} cells per side on {ranks} ranks");
    }
}

#[test]
fn a_run_that_restores_its_checkpoints_gives_the_result_of_an_undisturbed_one() {
    let program = env!("CARGO_BIN_EXE_checkpoint");
    let undisturbed = output(1, &[program]);
    assert!(undisturbed.starts_with("After 1000 steps"), "{undisturbed}");
    let tolerant = |kills: &[&str]| {
        let command = [program].iter().chain(kills).map(Into::into).collect();
        capture(4, command, vec![("RMPI_WITH_FT".into(), "ulfm".into())], Duration::from_secs(60))
    };
    for (kills, last_recovery) in [
        (&["2@450", "0@720"][..], "step 700, on 2 of"),
        (&["1@0"], "step 0, on 3 of"),
        (&["0@999", "2@999"], "step 900, on 2 of"),
        (&["0@100", "1@200", "2@300"], "step 300, on 1 of"),
    ] {
        let job = tolerant(kills);
        let output = String::from_utf8(job.output.concat()).unwrap();
        assert_eq!(job.failure, None, "{output}");
        assert!(output.contains(last_recovery) && output.contains(&undisturbed), "{kills:?}: {output}");
    }
    assert!(tolerant(&["1@450", "2@450"]).failure.unwrap().message.contains("both copies"));
}

#[test]
fn sort_sorts() {
    for (ranks, each) in [(1, 100), (3, 0), (3, 1), (4, 20_000)] {
        let output = output(ranks, &[env!("CARGO_BIN_EXE_sort"), &each.to_string()]);
        assert!(output.starts_with(&format!("{} numbers are in order", ranks * each)), "{output}");
    }
}

#[test]
fn the_work_queue_finds_every_prime() {
    for ranks in [1, 4] {
        let output = output(ranks, &[env!("CARGO_BIN_EXE_work_queue"), "10000"]);
        assert_eq!(output, "There are 1229 primes below 10000, and their sum is 5736396.\n");
    }
}

#[test]
fn the_tokio_example_counts_every_prime() {
    for ranks in [1, 3] {
        let output = output(ranks, &[env!("CARGO_BIN_EXE_tokio_heartbeat"), "1000000"]);
        assert_eq!(output, "There are 78498 primes below 1000000.\n");
    }
}

/// Each rank takes its number as the side of the plate, which only rank 0 refuses. The others wait for it.
#[test]
fn an_error_from_main_on_one_rank_is_shown_and_ends_the_job() {
    let job = run(3, &["sh", "-c", r#"exec "$0" "$RMPI_RANK""#, env!("CARGO_BIN_EXE_heat")]);
    let failure = job.failure.unwrap();
    assert!(failure.code == 1 && failure.message.contains("rank 0"), "{failure:?}");
    assert!(String::from_utf8_lossy(&job.output[0]).contains("at least one cell"));
}
