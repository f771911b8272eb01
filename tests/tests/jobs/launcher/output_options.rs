//! The options for the ranks' input, and for the files and labels of their output.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use rmpi_tests::{Hosts, installed, run};

use super::{Running, assert_failed, rmpirun, shell, sorted_lines};

const BOTH: &str = "echo out; echo err >&2";

/// Each file under `folder` with its sorted lines. The name of the job, which holds a process id, becomes JOB.
fn files(folder: &Path) -> Vec<String> {
    let found = run(Command::new("find").args([".", "-type", "f"]).current_dir(folder)).succeeded().stdout;
    let describe = |path: &str| {
        let job =
            path.find("rmpirun-").zip(path.find("@1")).map_or("JOB", |(start, end)| &path[start..end + 2]);
        let text = fs::read_to_string(folder.join(path)).unwrap();
        format!("{}={}", path[2..].replace(job, "JOB"), sorted_lines(&text).join(","))
    };
    sorted_lines(&found).into_iter().map(describe).collect()
}

#[test]
fn output_goes_to_the_files_that_other_launchers_write() {
    let Some(hosts) = Hosts::start(2) else { return };
    for (flags, expected, shown) in [
        (
            "--output-filename d",
            "d/1/rank.0/stderr=err d/1/rank.0/stdout=out d/1/rank.1/stderr=err d/1/rank.1/stdout=out",
            (2, 2),
        ),
        (
            "--output-filename a:b:nojobid,nocopy --merge-stderr-to-stdout",
            "a:b/rank.0/stdout=err,out a:b/rank.1/stdout=err,out",
            (0, 0),
        ),
        (
            "--output file=d/f:nocopy",
            "d/f.JOB.0.err=err d/f.JOB.0.out=out d/f.JOB.1.err=err d/f.JOB.1.out=out",
            (0, 0),
        ),
        ("--output merge,DIR=d", "d/JOB/rank.0/stdout=err,out d/JOB/rank.1/stdout=err,out", (4, 0)),
        ("-outfile-pattern o.%r.%h.%p.%g%%", "o.0.node1.0.0%=out o.1.node2.1.0%=out", (0, 2)),
        ("-outfile all -errfile ./all -l", "all=[0] err,[0] out,[1] err,[1] out", (0, 0)),
        ("-errfile-pattern e%r -output-from 1", "e1=err", (1, 0)),
    ] {
        let folder = tempfile::tempdir_in(hosts.home()).unwrap();
        let mut command = Command::new("env");
        command.arg("--chdir").arg(folder.path()).arg(installed("bin/rmpirun"));
        command.args(["-H", "node1,node2"]).args(flags.split(' ')).args(["sh", "-c", BOTH]);
        let outcome = run(&mut hosts.enter(1, &command)).succeeded();
        assert_eq!(files(folder.path()).join(" "), expected, "{flags}");
        assert_eq!((outcome.stdout.lines().count(), outcome.stderr.lines().count()), shown, "{outcome}");
    }
}

#[test]
fn more_files_than_stay_open_get_all_their_output() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("rank.007")).unwrap();
    fs::write(folder.path().join("rank.007/stdout"), "an earlier job's\n").unwrap();
    let mut command = shell("-n 140 --output-filename .:nojobid", "seq 9000; seq 9000 >&2");
    let outcome = run(command.current_dir(&folder)).succeeded();
    assert_eq!(outcome.stdout.lines().count(), 140 * 9000);
    let expected = String::from_iter((1..=9000).map(|number| format!("{number}\n")));
    for name in
        (0..140).flat_map(|rank| ["stdout", "stderr"].map(|stream| format!("rank.{rank:03}/{stream}")))
    {
        assert!(fs::read_to_string(folder.path().join(&name)).unwrap() == expected, "{name}");
    }
}

#[test]
fn a_file_that_cannot_be_written_is_an_error() {
    assert_failed(&run(&mut rmpirun("-outfile /dev/null/x sleep 600")), 1, "cannot create /dev/null/x");
    assert_failed(&run(&mut rmpirun("-outfile /dev/full yes")), 1, "/dev/full: No space left");
    assert_failed(&run(&mut rmpirun("-outfile-pattern %x true")), 2, "may follow a %");
    assert_failed(&run(&mut rmpirun("--output tog true")), 2, "expected tag");
}

#[test]
fn lines_get_the_labels_of_other_launchers() {
    // Digits become 9, and letters of the date A.
    let shape = |text: &str| {
        let end = if text.starts_with('[') && text.as_bytes()[1].is_ascii_uppercase() { 8 } else { 0 };
        let letter = |(place, letter): (usize, char)| match letter {
            '0'..='9' => '9',
            ' ' if place == 9 && end > 0 => '9',
            _ if place < end && letter.is_alphabetic() => 'A',
            _ => letter,
        };
        String::from_iter(text.char_indices().map(letter))
    };
    for (flags, expected) in [
        ("--timestamp-output", "[AAA AAA 99 99:99:99 9999] out\n"),
        ("--output tag,timestamp", "[AAA AAA 99 99:99:99 9999][9,9]<stdout>: out\n"),
        ("-prepend-timestamp -prepend-rank", "[9999-99-99 99:99:99] [9] out\n"),
        ("-prepend-pattern %r/%t>", "9/9999-99-99 99:99:99>out\n"),
    ] {
        assert_eq!(shape(&run(&mut shell(&format!("-n 1 {flags}"), BOTH)).succeeded().stdout), expected);
    }
    let merged =
        run(&mut shell("-n 1 --merge-stderr-to-stdout", "echo 1 >&2; echo 2; echo 3 >&2")).succeeded();
    assert_eq!(merged.stdout, "1\n2\n3\n");
    let xml = run(&mut shell("-n 1 --xml", "echo 'a<é' >&2")).succeeded();
    assert_eq!(xml.stdout, "<mpirun>\n<stderr rank=\"0\">a&#060;é&#010;</stderr>\n</mpirun>\n");
}

#[test]
fn the_input_goes_to_the_chosen_ranks() {
    let Some(hosts) = Hosts::start(3) else { return };
    let count = "wc -c";
    // Rank 0 stops reading, rank 1 never starts, and neither holds up rank 3.
    let uneven = "case $RMPI_RANK in 0) head -c 1 | wc -c;; 1) until [ -e done ]; do sleep 0.1; done; echo 0;; \
        2) wc -c;; 3) wc -c; touch done;; esac";
    for (flags, script, expected) in [
        ("--stdin 1", count, [0, 3_000_000, 0, 0]),
        ("--stdin 3", count, [0, 0, 0, 3_000_000]),
        ("-s 0-1,3", count, [3_000_000, 3_000_000, 0, 3_000_000]),
        ("-s all", uneven, [1, 0, 3_000_000, 3_000_000]),
        ("-stdin none", count, [0; 4]),
    ] {
        let command = shell(&format!("-l -H node1:2,node2,node3 --fanout 1 {flags}"), script);
        let mut job = Running::start(&mut hosts.enter(1, &command));
        let _ = job.input.as_ref().unwrap().write_all(&vec![b'x'; 3_000_000]);
        let expected = Vec::from_iter((0..).zip(expected).map(|(rank, size)| format!("[{rank}] {size}")));
        assert_eq!(sorted_lines(&job.finish().succeeded().stdout), expected, "{flags}");
    }
    assert_failed(&run(&mut rmpirun("-n 2 --stdin 2 true")), 2, "ranks from 0 to 1");
}

#[test]
fn a_python_program_that_crashes_loses_no_line() {
    let folder = tempfile::tempdir().unwrap();
    let python = |flags: &str| {
        let mut command = rmpirun(&format!("-n 1 {flags} python3 -c"));
        command.arg("import os; print('last'); print('words', end=''); os.kill(os.getpid(), 9)");
        run(command.env_remove("PYTHONUNBUFFERED").current_dir(&folder)).failed_with(&["SIGKILL"]).stdout
    };
    assert_eq!(python(""), "last\nwords");
    assert_eq!(python("-outfile log"), "");
    assert_eq!(fs::read_to_string(folder.path().join("log")).unwrap(), "last\nwords");
    assert_eq!(python("-x PYTHONUNBUFFERED="), "");
}
