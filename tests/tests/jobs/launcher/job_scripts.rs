//! What other launchers' options do to a rank: its variables, its directory and its files.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rmpi_tests::{Hosts, Program, installed, run};

use super::{assert_clean, assert_failed, rmpirun, shell, sorted_lines};

#[track_caller]
fn printed(command: &mut Command) -> String {
    let outcome = run(command).succeeded();
    assert!(outcome.stderr.is_empty(), "{outcome}");
    sorted_lines(&outcome.stdout).join("|")
}

#[test]
fn variables_are_passed_on_and_withheld_as_asked() {
    let Some(hosts) = Hosts::start(2) else { return };
    for (flags, expected) in [
        ("", "1 2 3"),
        ("-genvnone", "- - -"),
        ("-genvnone -genvall", "1 2 3"),
        ("-genvlist A,B2", "1 - 3"),
        ("-genvnone -envall", "1 2 3"),
        ("-genvlist A -envlist B1", "- 2 -"),
        ("-envnone -genv A 7 -x B*", "7 2 3"),
        ("-genvexcl A -envexcl B2", "- 2 -"),
        ("--unset-env B* --set-env A=8", "8 - -"),
        ("--prepend-env A[;] 0 --append-env B1 9", "0;1 2:9 3"),
        ("-genvnone --mca mca_base_env_list A;B1=x=y", "1 x=y -"),
        ("-mca mca_base_env_list A=a;b+B1=c -mca mca_base_env_list_delimiter + -x B1=d", "a;b d 3"),
    ] {
        let mut command = shell(&format!("-H node2 {flags}"), "echo ${A--} ${B1--} ${B2--}");
        command.envs([("A", "1"), ("B1", "2"), ("B2", "3")]);
        assert_eq!(printed(&mut hosts.enter(1, &command)), expected, "{flags}");
    }
    let mut command = shell("-n 1", "echo $A $B");
    command.envs([("OMPI_MCA_mca_base_env_list", "A=1,B=2"), ("OMPI_MCA_mca_base_env_list_delimiter", ",")]);
    assert_eq!(printed(command.env("OMPI_MCA_pml", "ucx")), "1 2");
    Program::c("launcher/ring").job(2).flags(["-genvnone"]).passes();
}

#[test]
fn a_directory_keeps_whichever_of_its_names_a_host_has() {
    let Some(hosts) = Hosts::start(3) else { return };
    hosts.shell(1, "mkdir -p /run/disk/sub; ln -s disk /run/work");
    hosts.shell(2, "mkdir -p /run/work/sub");
    hosts.shell(3, "mkdir -p /run/disk/sub");
    for (flags, end) in [("", ""), ("-wdir sub", "/sub")] {
        let mut command = Command::new("sh");
        let script = format!("cd /run/work && \"$0\" -l -H node1,node2,node3 {flags} printenv PWD");
        command.args(["-c", &script]).arg(installed("bin/rmpirun"));
        let expected = format!("[0] /run/work{end}|[1] /run/work{end}|[2] /run/disk{end}");
        assert_eq!(printed(&mut hosts.enter(1, &command)), expected);
    }
    // A parent that changes directory leaves a stale PWD.
    assert_eq!(printed(rmpirun("-n 1 pwd").current_dir("/usr").env("PWD", "/")), "/usr");
}

#[test]
fn an_app_file_reads_the_same_however_it_was_saved() {
    let folder = tempfile::tempdir().unwrap();
    let clean = "# two programs\n-genv G g\n\n-np 1 -x A=a -wdir /usr sh -c 'echo $G $A$X $PWD' # first\n\
        -n 2 \\\n  sh -c \"echo \\$G \\$A\\$X : $0\"\n";
    let texts = [
        clean.into(),
        clean.trim_end().into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.replace('\n', " \t\n\t").replace("-np 1", "-np\t1"),
    ];
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let launch = |flags: &str, bytes: &[u8]| {
        fs::write(folder.path().join("app"), bytes).unwrap();
        run(rmpirun(flags).current_dir(&folder))
    };
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        for flags in ["-l -x X=x --app app", "-configfile app -l -x X=x"] {
            let outcome = launch(flags, &bytes).succeeded();
            assert_eq!(sorted_lines(&outcome.stdout), ["[0] g ax /usr", "[1] g x : sh", "[2] g x : sh"]);
        }
    }
    for (bytes, phrase) in [
        (&b"-n 1 true\r\n-n 1 echo 'a\r\n"[..], "app:2: a quote is not closed"),
        (b"-n 2\n", "app:1: the line has a number of ranks, but no program"),
        (b"--app app\n", "app:1: an app file cannot name another"),
        (b"# caf\xe9\necho caf\xe9\n", "app:2: this is not text"),
        (b"# nothing\n", "app names no program"),
    ] {
        assert_failed(&launch("--app app", bytes), 2, phrase);
    }
    assert_failed(&launch("--app app true", b"true\n"), 2, "the programs are in app");
    assert_failed(&launch("--app missing", b""), 2, "cannot read the app file missing");
}

#[test]
fn parameters_and_tune_files_stand_for_options_or_get_one_notice() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("a"), "# site\r\n-x A=1 -x B=1 --mca pml ucx\r\n").unwrap();
    fs::write(folder.path().join("b"), "orte_tag_output = 1\nmca_base_env_list = \"C=3 4\"\n").unwrap();
    let launch = |flags| run(shell(flags, "echo $A $B $C").current_dir(&folder)).succeeded();
    let outcome = launch("-n 2 --tune a,b -x B=2 -mca pml ob1 -demux poll -tune intel.dat");
    assert_eq!(sorted_lines(&outcome.stdout), ["[0] 1 2 3 4", "[1] 1 2 3 4"]);
    let notice =
        "rmpirun: ignoring what only tunes another MPI: --mca pml, -demux, -tune intel.dat (-q hides this)\n";
    assert_eq!(outcome.stderr, notice);
    assert_eq!(launch("-n 2 -am a -q -demux poll --map-by :INHERIT").stderr, "");

    let hosts = |flags: &str, policy| {
        let mut command = rmpirun(&format!("--dry-run -H a:2,b:2 -n 2 {flags} x"));
        printed(command.env("OMPI_MCA_rmaps_base_mapping_policy", policy))
    };
    let (spread, packed) = ("rank 0 on a: x|rank 1 on b: x", "rank 0 on a: x|rank 1 on a: x");
    assert_eq!(hosts("", "node"), spread);
    assert_eq!(hosts("--mca rmaps_base_mapping_policy slot", "node"), packed);
    assert_eq!(hosts("--map-by node --mca rmaps_base_mapping_policy slot", "slot"), spread);
}

#[test]
fn a_program_is_found_and_started_as_asked() {
    let folder = tempfile::tempdir().unwrap();
    symlink("/bin/pwd", folder.path().join("true")).unwrap();
    let here = folder.path().to_str().unwrap();
    assert_eq!(
        printed(&mut rmpirun(&format!("-n 1 -gwdir /usr --path /none:{here} true : -n 1 -wdir / true"))),
        "/|/usr"
    );
    let masks = "-l -gumask 027 -n 1 sh -c umask : -n 1 -umask 077 sh -c umask";
    assert_eq!(printed(&mut rmpirun(masks)), "[0] 0027|[1] 0077");
    assert_eq!(printed(&mut shell("-n 2 --index-argv-by-rank", "echo $0")), "sh-0|sh-1");
    assert_eq!(printed(rmpirun("-n 1 --exec-agent").args(["env A='1 2'", "printenv", "A"])), "1 2");
    for (flags, size) in [("-n 7 -soft 2:10:2", 6), ("-soft 1,3", 3), ("-n 4 -soft 9:1:-3,2", 3)] {
        assert_eq!(printed(&mut rmpirun(&format!("{flags} echo x"))), vec!["x"; size].join("|"), "{flags}");
    }
    assert_failed(&run(&mut rmpirun("-n 1 -soft 2:4 true")), 2, "allows no number of ranks");
}

#[test]
fn ranks_get_their_own_gpus() {
    let launch =
        |flags: &str| rmpirun(&format!("-l -n 2 -gpus-per-proc {flags} printenv CUDA_VISIBLE_DEVICES"));
    assert_eq!(printed(launch("2").env_remove("CUDA_VISIBLE_DEVICES")), "[0] 0,1|[1] 2,3");
    assert_eq!(printed(&mut launch("1 -x CUDA_VISIBLE_DEVICES=5,3")), "[0] 5|[1] 3");
    assert_eq!(printed(&mut launch("auto -x CUDA_VISIBLE_DEVICES=5,3")), "[0] 5,3|[1] 5,3");
    assert_failed(&run(&mut launch("2 -x CUDA_VISIBLE_DEVICES=5,3")), 1, "has too few");
}

#[test]
fn chosen_ranks_run_in_xterm() {
    let folder = tempfile::tempdir().unwrap();
    symlink("/bin/echo", folder.path().join("xterm")).unwrap();
    let outcome = printed(rmpirun("-n 2 --xterm 1! /bin/echo word").env("PATH", folder.path()));
    assert!(
        outcome.starts_with("-T rank 1 on ") && outcome.ends_with(" -hold -e /bin/echo word|word"),
        "{outcome}"
    );
}

#[test]
fn preloaded_files_reach_a_host_and_its_session_directory_is_removed() {
    let Some(hosts) = Hosts::start(2) else { return };
    hosts.shell(1, "cd /run; echo 'cat data; pwd' >prog; chmod +x prog; echo here >data");
    let launch = |flags| {
        run(&mut hosts.enter(1, &rmpirun(&format!("-H node2 --preload-files /run/data {flags} /run/prog"))))
    };
    let outcome = launch("-s --set-cwd-to-session-dir").succeeded();
    let ("here", directory) = outcome.stdout.trim_end().split_once('\n').unwrap() else {
        panic!("{outcome}")
    };
    assert_clean(&hosts);
    hosts.shell(2, &format!("! test -e {directory} && echo other >/run/data"));
    assert_failed(
        &launch("--preload-binary -wdir /run"),
        1,
        "cannot preload /run/data: a different file has that name",
    );
    assert_failed(&run(&mut rmpirun("--preload-files /dev/zero true")), 2, "exceed 48 MiB");
}

#[test]
fn the_launcher_reports_its_id_and_every_exit_code() {
    let mut job = super::Running::start(&mut rmpirun("--report-pid - -n 1 cat"));
    assert_eq!(job.line(), job.pid().to_string());
    job.finish().succeeded();

    let Some(hosts) = Hosts::start(2) else { return };
    let launch = |flags, script| {
        run(&mut hosts.enter(1, &shell(&format!("-H node1:2,node2 -print-all-exitcodes {flags}"), script)))
    };
    let outcome = launch("", "[ $RMPI_RANK = 1 ] && exit 3; exec sleep 600");
    assert_failed(&outcome, 3, "rank 1 on node1 exited with code 3");
    assert_eq!(outcome.stdout, "rmpirun: Exit codes: [node1] 143,3 [node2] 143\n");
    for flags in ["-disable-auto-cleanup", "--runtime-options error-nonzero-status=false"] {
        let outcome = launch(flags, "[ $RMPI_RANK = 1 ] && exit 3; sleep 1");
        assert_failed(&outcome, 3, "rank 1 on node1 exited with code 3");
        assert_eq!(outcome.stdout, "rmpirun: Exit codes: [node1] 0,3 [node2] 0\n");
    }
}

#[test]
fn an_abort_can_be_silent() {
    let outcome =
        Program::c("launcher/fault").job(2).flags(["-silent-abort"]).arg("abort").arg("1").arg("42").run();
    assert!(outcome.status.code() == Some(42) && outcome.stderr.is_empty(), "{outcome}");
}
