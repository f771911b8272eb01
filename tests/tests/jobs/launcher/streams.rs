//! Standard input, output and error.

use std::io::{Read, Write};
use std::process::Command;
use std::{fs, thread, time::Duration};

use rmpi_tests::{Hosts, installed, run};

use super::{Running, assert_clean, assert_failed, rmpirun, shell, sorted_lines};

/// Each rank prints lines of its own digit, short and long, in pieces that end anywhere.
const LINES: &str = r#"for size in 7 3000 100000; do
    line=$(head -c $size /dev/zero | tr '\0' $RMPI_RANK)
    for i in 1 2 3 4 5 6 7 8 9 10; do echo $line; done
done | dd bs=1021 status=none"#;

#[track_caller]
fn assert_whole_lines(output: &str, ranks: usize) {
    for digit in (0..ranks).map(|rank| rank.to_string()) {
        let own: Vec<_> = output.lines().filter(|line| line.starts_with(&digit)).collect();
        let expected: Vec<_> =
            [7, 3000, 100_000].iter().flat_map(|size| vec![digit.repeat(*size); 10]).collect();
        assert!(
            own == expected,
            "rank {digit} has lines of {:?}",
            own.iter().map(|line| line.len()).collect::<Vec<_>>()
        );
    }
}

#[test]
fn lines_never_mix() {
    assert_whole_lines(&run(&mut shell("-n 4", LINES)).succeeded().stdout, 4);
    let Some(hosts) = Hosts::start(3) else { return };
    let chained = shell("-H node1,node2:2,node3:2 --fanout 1", LINES);
    assert_whole_lines(&run(&mut hosts.enter(1, &chained)).succeeded().stdout, 5);
}

#[test]
fn tags_and_streams_are_kept() {
    let outcome = run(&mut shell("-n 2 -l", "echo out; echo err >&2; printf end")).succeeded();
    assert_eq!(sorted_lines(&outcome.stdout), ["[0] end", "[0] out", "[1] end", "[1] out"]);
    assert_eq!(sorted_lines(&outcome.stderr), ["[0] err", "[1] err"]);
}

#[test]
fn a_prompt_shows_before_its_answer_and_only_rank_0_gets_input() {
    let script = "if [ $RMPI_RANK = 0 ]; then printf 'name? '; read name; echo hello $name; else cat; fi";
    let mut job = Running::start(&mut shell("-n 3", script));
    let mut prompt = [0; 6];
    job.output().read_exact(&mut prompt).unwrap();
    assert_eq!(&prompt, b"name? ");
    writeln!(job.input.as_ref().unwrap(), "Ada").unwrap();
    assert_eq!(job.finish().succeeded().stdout, "hello Ada\n");
}

#[test]
fn typed_input_reaches_rank_0() {
    let mut terminal = Command::new("script");
    terminal.args(["-qec", r#""$RMPIRUN" -n 1 sh -c 'read word; echo got $word'"#, "/dev/null"]);
    let mut job = Running::start(terminal.env("RMPIRUN", installed("bin/rmpirun")));
    writeln!(job.input.as_ref().unwrap(), "typed").unwrap();
    assert_eq!([job.line(), job.line()], ["typed", "got typed"]);
    job.finish().succeeded();
}

#[test]
fn large_binary_input_comes_back_intact_from_a_slow_rank_0() {
    let Some(hosts) = Hosts::start(3) else { return };
    let data: Vec<u8> = (0..6_000_000u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    for flags in ["-H node1,node2", "-H node3,node2,node1"] {
        let mut job = Running::start(&mut hosts.enter(1, &shell(flags, "sleep 0.2; cat")));
        let (mut input, mut echoed, data) = (job.input.take().unwrap(), vec![], &data);
        thread::scope(|scope| {
            scope.spawn(move || input.write_all(data).unwrap());
            job.output().read_to_end(&mut echoed).unwrap();
        });
        job.finish().succeeded();
        assert!(echoed == *data, "{flags}: {} of {} bytes came back", echoed.len(), data.len());
    }
    // Input that rank 0 never reads does not hold the job open.
    let mut job = Running::start(&mut hosts.enter(1, &rmpirun("-H node2 echo done")));
    let _ = job.input.as_ref().unwrap().write_all(&data);
    assert_eq!(job.finish().succeeded().stdout, "done\n");
}

#[test]
fn a_slow_reader_holds_the_ranks_back_and_a_closed_one_ends_them_quietly() {
    let Some(hosts) = Hosts::start(2) else { return };
    let mut job = Running::start(&mut hosts.enter(1, &rmpirun("-H node1:2,node2:2 yes")));
    assert_eq!(job.line(), "y");
    thread::sleep(Duration::from_millis(500));
    let writers: Vec<_> = [1, 2]
        .iter()
        .flat_map(|host| hosts.processes(*host))
        .filter(|process| process.command == "yes")
        .collect();
    assert!(!writers.is_empty());
    for writer in writers {
        let counts = fs::read_to_string(format!("/proc/{}/io", writer.pid)).unwrap();
        let written: usize =
            counts.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap().parse().unwrap();
        assert!(written < 2 << 20, "a rank wrote {written} bytes that nobody read");
    }
    job.output = None;
    let outcome = job.finish();
    assert!(outcome.status.code() == Some(141) && outcome.stderr.is_empty(), "{outcome}");
    assert_clean(&hosts);
}

#[test]
fn output_that_cannot_be_written_is_an_error() {
    let outcome =
        run(Command::new("sh").args(["-c", r#""$0" -n 1 echo a >/dev/full"#]).arg(installed("bin/rmpirun")));
    assert_failed(&outcome, 1, "No space left");
}

#[test]
fn a_background_child_does_not_keep_the_job_open() {
    let Some(hosts) = Hosts::start(2) else { return };
    let outcome = run(&mut hosts.enter(1, &shell("-H node1,node2", "sleep 600 & echo done"))).succeeded();
    assert_eq!(outcome.stdout, "done\ndone\n");
    assert_clean(&hosts);
}
