//! The CPUs that ranks really get on this host.

use std::fs;

use rmpi_tests::run;

use super::{assert_failed, rmpirun, shell, sorted_lines};

const PRINT_CPUS: &str = "echo $RMPI_RANK $(grep Cpus_allowed_list /proc/self/status | cut -f 2)";

/// The lowest and the highest CPU that this test may use, and all of them as the kernel lists them.
fn own_cpus() -> (usize, usize, String) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let list = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).unwrap();
    let numbers = Vec::from_iter(list.split([',', '-']).map(|number| number.parse().unwrap()));
    (numbers[0], numbers[numbers.len() - 1], list.into())
}

#[test]
fn each_program_is_bound_as_its_own_options_say() {
    let (first, last, all) = own_cpus();
    let mut command = shell(&format!("-n 2 -bind-to user:{last},{first}"), PRINT_CPUS);
    for options in ["-n 1 --bind-to none", "-n 1"] {
        command.arg(":").args(options.split(' ')).args(["sh", "-c", PRINT_CPUS]);
    }
    let expected = [format!("0 {last}"), format!("1 {first}"), format!("2 {all}"), format!("3 {last}")];
    assert_eq!(sorted_lines(&run(&mut command).succeeded().stdout), expected);
}

#[test]
fn a_rank_file_and_a_cpu_set_bind_ranks() {
    let (first, _, all) = own_cpus();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "\u{feff}RANK 1=LocalHost slot=*\r\nrank 0=+n0 slot=0:0:0\r\n").unwrap();
    let outcome = run(rmpirun("-rf").arg(file.path()).args(["sh", "-c", PRINT_CPUS])).succeeded();
    assert_eq!(sorted_lines(&outcome.stdout), [format!("0 {first}"), format!("1 {all}")]);
    let outcome = run(&mut shell("--cpu-set 0 --use-hwthread-cpus", PRINT_CPUS)).succeeded();
    assert_eq!(outcome.stdout, format!("0 {first}\n"));
}

#[test]
fn intels_domain_follows_the_programs_threads() {
    let outcome = run(&mut shell("-n 1 -genv OMP_NUM_THREADS 1 -binding domain=omp", PRINT_CPUS)).succeeded();
    assert_eq!(outcome.stdout, format!("0 {}\n", own_cpus().0));
}

#[test]
fn a_missing_core_ends_the_job_before_it_starts() {
    let outcome = run(&mut shell("-n 1 --cpu-set 60000", "echo started"));
    assert_failed(&outcome, 1, "cannot bind rank 0 on ");
    assert!(outcome.stderr.contains("there is no core 60000") && outcome.stdout.is_empty(), "{outcome}");
}

#[test]
fn the_placement_is_displayed_with_or_without_a_launch() {
    let first = own_cpus().0;
    let flags = format!("-H localhost:3 -n 1 --bind-to user:{first} --display allocation,map,topo");
    let (launched, dry) = (
        run(&mut shell(&flags, "echo ran")),
        run(&mut shell(&format!("{flags} -do-not-launch"), "echo ran")),
    );
    let (launched, dry) = (launched.succeeded(), dry.succeeded());
    let lines = Vec::from_iter(launched.stdout.lines());
    assert!(lines.len() == 3 && lines[0].ends_with(": slots=3 ranks=1"), "{launched}");
    assert!(lines[1].starts_with("rank 0 on ") && lines[2] == "ran", "{launched}");
    assert!(launched.stderr.ends_with(&format!(" is bound to CPU {first}\n")), "{launched}");
    assert!(launched.stderr.starts_with("rmpirun: the CPUs of each socket of "), "{launched}");
    assert_eq!(
        dry.stdout,
        format!("{}\n{}\n{}", lines[0], lines[1], launched.stderr.replace("rmpirun: ", ""))
    );
}
