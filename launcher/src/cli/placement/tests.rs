use std::fs;
use std::path::Path;

use clap::{CommandFactory, Parser};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

use super::*;
use crate::cli::allocation;
use crate::cli::options::Options;
use crate::host::binding::{divide, list};

/// A host that a folder describes as sysfs would.
struct Machine {
    sysfs: TempDir,
    allowed: Vec<usize>,
    /// The CPUs that its quota allows.
    usable: usize,
}

impl Machine {
    /// It has so many `cpus`. `position` gives each one's socket, NUMA node and core, all counted across the host.
    fn new(cpus: usize, position: impl Fn(usize) -> [usize; 3]) -> Machine {
        let machine = Machine { sysfs: TempDir::new().unwrap(), allowed: (0..cpus).collect(), usable: cpus };
        for cpu in 0..cpus {
            let siblings = |level: usize| {
                list(&Vec::from_iter(
                    (0..cpus).filter(|other| position(*other)[level] == position(cpu)[level]),
                ))
            };
            let (folder, node) = (format!("devices/system/cpu/cpu{cpu}"), position(cpu)[1]);
            machine.write(&format!("{folder}/topology/core_siblings_list"), &siblings(0));
            machine.write(&format!("{folder}/node{node}/cpulist"), &siblings(1));
            machine.write(&format!("{folder}/topology/thread_siblings_list"), &siblings(2));
        }
        machine
    }

    /// Two sockets of two NUMA nodes of two cores. Core N has the hardware threads N and N + 8.
    fn with_threads() -> Machine {
        Machine::new(16, |cpu| [cpu % 8 / 4, cpu % 8 / 2, cpu % 8])
    }

    /// The guest of `scripts/full/placement`.
    fn guest() -> Machine {
        Machine::new(16, |cpu| [cpu / 8, cpu / 8, cpu])
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = self.sysfs.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("{text}\n")).unwrap();
        path.display().to_string()
    }

    /// Each rank's host, unless that is this one, and its CPUs. `line` has the options of each program.
    fn run(&self, line: &str) -> Result<Vec<(String, String)>, String> {
        let parse =
            |part: &str| Options::try_parse_from(["rmpirun"].into_iter().chain(part.split_whitespace()));
        let all =
            line.split(" : ").map(parse).collect::<Result<Vec<_>, _>>().map_err(|error| error.to_string())?;
        let environment = Environment(vec![]);
        let remote = allocation::remote(&all[0].remote, &[], &environment).unwrap();
        let topology = Topology::new(self.sysfs.path().into(), self.allowed.clone());
        let programs = Vec::from_iter(all.iter().map(|options| &options.program.placement));
        let placed = place_like(&topology, &all[0].placement, &programs, Hosts::new(&environment, &remote));
        let placed = placed.map_err(|error| error.to_string())?;
        let mut ranks = vec![Default::default(); placed.locations.len()];
        for (host, name) in (0..).zip(&placed.hosts) {
            let here = (0..).zip(&placed.locations).filter(|(_, location)| location.host == host);
            let here =
                Vec::from_iter(here.map(|(rank, at)| (rank, &placed.binding.policies[at.program as usize])));
            let shares = divide(&topology, self.usable, &here)
                .map_err(|(rank, cause)| format!("rank {rank}: {cause}"))?;
            let name = if placed.local_host == Some(host) { "" } else { name };
            for ((rank, _), share) in here.iter().zip(shares) {
                ranks[*rank as usize] = (name.into(), share.cpus.map_or("free".into(), |cpus| list(&cpus)));
            }
        }
        Ok(ranks)
    }

    /// Asserts each line's hosts and CPUs, as in `a0-1 b2`.
    #[track_caller]
    fn check(&self, cases: &[(&str, &str)]) {
        self.compare(cases, |(host, cpus)| host + &cpus);
    }

    #[track_caller]
    fn check_hosts(&self, cases: &[(&str, &str)]) {
        self.compare(cases, |(host, _)| host);
    }

    #[track_caller]
    fn compare(&self, cases: &[(&str, &str)], show: fn((String, String)) -> String) {
        let wrong = Vec::from_iter(cases.iter().filter_map(|(line, expected)| {
            let got = self.run(line).map(|ranks| Vec::from_iter(ranks.into_iter().map(show)).join(" "));
            (got.as_deref() != Ok(expected)).then(|| format!("{line}: {got:?}, and not {expected}"))
        }));
        assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    }
}

#[test]
fn the_lines_that_are_compared_with_open_mpi_hold() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/placement");
    let (machine, read) = (Machine::guest(), |name| fs::read_to_string(folder.join(name)).unwrap());
    let lines =
        read("lines").replace("tests/placement/rankfile", &machine.write("rankfile", &read("rankfile")));
    let lines = lines.replace("none | 0-15 0-15 0-15 0-15", "none | free free free free");
    let rows =
        lines.lines().filter(|line| !line.starts_with('#')).map(|line| Vec::from_iter(line.split(" | ")));
    let cases = Vec::from_iter(rows.map(|row| (row[0], row[1])));
    assert!(cases.len() > 20);
    machine.check(&cases);
}

#[test]
fn ranks_that_fit_get_equal_shares() {
    // CPUs are numbered across the sockets first.
    let mut machine = Machine::new(8, |cpu| [cpu % 2, cpu % 2, cpu % 4]);
    machine.check(&[
        ("-n 1", "0-7"),
        ("-n 2", "0,2,4,6 1,3,5,7"),
        ("-n 3", "0,4 2,6 1,5"),
        ("-n 3 --use-hwthread-cpus", "0,4 2,6 1,5"),
        ("-n 5", "0 4 2 1 3"),
        ("-n 8", "0 4 2 6 1 5 3 7"),
        ("-n 9", &["free"; 9].join(" ")),
        ("-n 9 --map-by socket", &["free"; 9].join(" ")),
    ]);
    machine.usable = 2;
    machine.check(&[("-n 3", "free free free"), ("-n 3 --bind-to core", "0,4 2,6 1,5")]);
}

#[test]
fn ranks_that_are_bound_to_groups_are_spread_over_them() {
    Machine::with_threads().check(&[
        ("-n 2 --bind-to socket", "0-3,8-11 4-7,12-15"),
        ("-n 6 --bind-to numa", "0-1,8-9 0-1,8-9 2-3,10-11 2-3,10-11 4-5,12-13 6-7,14-15"),
        ("--ppn 2 --bind-to socket", "0-3,8-11 4-7,12-15"),
        ("-n 1 --bind-to socket : -n 1", "0-3,8-11 4-7,12-15"),
        ("-n 1 --bind-to core : -n 1 --bind-to socket", "0,8 4-7,12-15"),
        ("-n 4 --map-by socket --bind-to numa", "0-1,8-9 2-3,10-11 4-5,12-13 6-7,14-15"),
        ("-n 2 --map-by core --bind-to socket", "0-3,8-11 0-3,8-11"),
        ("-n 2 --bind-to board", "0-15 0-15"),
    ]);
}

#[test]
fn hardware_threads_count_where_they_are_asked_for() {
    Machine::with_threads().check(&[
        ("-n 3 --bind-to core", "0,8 1,9 2,10"),
        ("-n 3 --bind-to hwthread", "0 8 1"),
        ("-n 3 --map-by hwthread", "0 8 1"),
        ("-n 3 --map-by hwthread --bind-to core", "0,8 0,8 1,9"),
        ("-n 3 --map-by core --bind-to hwthread", "0 1 2"),
        ("-n 3 --use-hwthread-cpus --bind-to core", "0,8 1,9 2,10"),
        ("-n 2 --map-by slot:PE=3", "0-2,8-10 4-6,12-14"),
        ("-n 2 --map-by core:PE=2", "0-1,8-9 2-3,10-11"),
        ("-n 3 --map-by slot:PE=2:HWTCPUS", "0,8 1,9 2,10"),
        ("-n 2 --map-by slot:PE=2 --bind-to hwthread", "0,8 1,9"),
        ("-n 3 --map-by slot:PE=4", "0-1,8-9 2-3,10-11 4-5,12-13"),
        ("--map-by ppr:1:socket:PE=8 --bind-to core", "0-3,8-11 4-7,12-15"),
        ("-n 3 --map-by ppr:2:core:hwtcpus --bind-to hwthread", "0 8 1"),
        ("-n 1 --cpu-set 1-2", "1-2,9-10"),
        ("-n 1 --cpu-set 1-2 --use-hwthread-cpus", "1,8"),
    ]);
}

#[test]
fn synonyms_and_old_spellings_work() {
    Machine::guest().check(&[
        ("-n 2 --mapby Pack --bindto CO:overload:if-supported --rankby sp", "0 8"),
        ("-n 2 --map-by l3 --bind-to hwt", "0 8"),
        ("-n 4 --map-by socket:PE=2,SPAN", "0-1 8-9 2-3 10-11"),
        ("-n 2 --bycore", "0 1"),
        ("-n 2 --bysocket --bind-to-core", "0 8"),
        ("-n 2 --byslot --bind-to-socket", "0-7 8-15"),
        ("-n 2 --bind-to core --bind-to-none", "free free"),
        ("--ppr 1:socket --cpus-per-rank 2", "0-1 8-9"),
        ("-n 2 --cpu-list 9,4 --bind-to cpu-list:ordered", "9 4"),
        ("-H localhost:16 --cpu-list 9,4", "4,9 4,9"),
        ("-n 3 --cpu-list 9,4", "4,9 4,9 4,9"),
        ("-n 2 --map-by core:pe-list=3,5-9", "3 5"),
        ("-n 4 --map-by socket --rank-by core --bind-to core", "0 1 8 9"),
        ("--map-by ppr:2:socket --rank-by socket --bind-to core", "0 8 1 9"),
        ("-n 4 --map-by socket --rank-by socket:fill --bind-to core", "0 1 8 9"),
        ("-n 1 --bind-to user:99:if-supported", "free"),
    ]);
}

#[test]
fn hydras_and_intels_forms_work() {
    Machine::with_threads().check(&[
        ("-n 3 --bind-to user:0+2,1", "0,2 1 0,2"),
        ("-n 3 --bind-to rr", "0 1 2"),
        ("-n 2 --bind-to core:3", "0-2,8-10 3-5,11-13"),
        ("-n 2 --bind-to hwthread:2", "0,8 1,9"),
        ("-n 3 --bind-to numa:2", "0-3,8-11 4-7,12-15 0-3,8-11"),
        ("-n 3 --bind-to core --map-by core:2", "0,8 2,10 4,12"),
        ("-n 2 --bind-to l1dcache", "0,8 1,9"),
        ("-n 2 --binding user:3,1", "3 1"),
        ("-n 2 --binding pin=off;domain=core", "free free"),
        ("-n 4 --binding map=scatter;cell=core", "0,8 4,12 1,9 5,13"),
        ("-n 4 --binding map=bunch", "0,8 1,9 4,12 5,13"),
        ("-n 2 --binding cell=unit;map=spread", "0 8"),
        ("-n 3 --binding map=5,2-3,-1", "5 2-3 free"),
        ("-n 2 --binding domain=[0f,F000]", "0-3 12-15"),
        ("-n 2 --binding domain=socket;offset=1", "4-7,12-15 0-3,8-11"),
        ("-n 2 --binding domain=4;order=scatter", "0-1,8-9 4-5,12-13"),
        ("-n 2 --binding domain=4:platform", "0-3 4-7"),
        ("-n 2 --binding domain=2:scatter", "0,4 1,5"),
        ("-n 4 --binding domain=auto;order=scatter", "0-1,8-9 4-5,12-13 2-3,10-11 6-7,14-15"),
        ("-n 2 --cpu-bind list:0-2,7:9", "0-2,7 9"),
        ("-n 2 --cpu-bind 4", "0-1,8-9 2-3,10-11"),
    ]);
}

#[test]
fn ranks_are_bound_near_devices() {
    let machine = Machine::guest();
    for (address, vendor, cpus) in
        [("03", "0x1a03", "0-7"), ("3b", "0x10de", "8-15"), ("af", "0x10de", "0-7")]
    {
        for (file, text) in [("class", "0x030200"), ("vendor", vendor), ("local_cpulist", cpus)] {
            machine.write(&format!("bus/pci/devices/0000:{address}:00.0/{file}"), text);
        }
    }
    machine.write("class/infiniband/mlx5_0/device/local_cpulist", "8-15");
    machine.write("class/net/eno1/device/local_cpulist", "0-7");
    machine.check(&[
        ("-n 3 --bind-to gpu", "8-15 0-7 8-15"),
        ("-n 2 --bind-to gpu1", "0-7 0-7"),
        ("-n 1 --bind-to gpu:2 --map-by gpu:2", "0-15"),
        ("-n 1 --bind-to pci:3B:00.0", "8-15"),
        ("-n 1 --bind-to ib0 : -n 1 --bind-to eth", "8-15 0-7"),
        ("-n 9 --map-by dist:device=mlx5_0", "8 9 10 11 12 13 14 15 0"),
    ]);
}

#[test]
fn only_the_allowed_cpus_count_however_high_their_numbers() {
    let mut machine = Machine::guest();
    machine.allowed = vec![6, 8, 9, 10];
    machine.check(&[("-n 4 --map-by socket --bind-to core", "6 8 9 10"), ("-n 1 --cpu-set 0,3", "6,10")]);
    machine.allowed = vec![2000, 2001, 4000, 4001];
    machine.write("devices/system/cpu/cpu2000/topology/core_siblings_list", "0-2047");
    machine.write("devices/system/cpu/cpu4000/topology/core_siblings_list", "2048-4095");
    machine.check(&[("-n 2 --bind-to socket", "2000-2001 4000-4001"), ("-n 1 --bind-to user:4001", "4001")]);
}

#[test]
fn ranks_are_numbered_across_hosts_as_open_mpi_numbers_them() {
    Machine::guest().check(&[
        ("-H a:4,b:4 -n 6 --map-by socket --bind-to core", "a0 a1 a8 a9 b0 b8"),
        ("-H a:8,b:8 -n 6 --map-by socket:span --bind-to core", "a0 a8 b0 b8 a1 a9"),
        ("-H a:8,b:8 -n 6 --map-by socket:span --bind-to core --rank-by fill", "a0 a1 a8 a9 b0 b8"),
        ("-H a:8,b:8 -n 5 --map-by node --bind-to core", "a0 b0 a1 b1 a2"),
        ("-H a:8,b:8 -n 5 --map-by node --bind-to core --rank-by slot", "a0 a1 a2 b0 b1"),
        ("-H a:4,b:4 -n 6 --map-by slot --bind-to core --rank-by node", "a0 b0 a1 b1 a2 a3"),
        ("-H a:4,b:4 --map-by socket --bind-to core --rank-by node", "a0 b0 a8 b8 a1 b1 a9 b9"),
        ("-H a:4,b:4 --map-by socket --bind-to core --rank-by span", "a0 a8 b0 b8 a1 a9 b1 b9"),
        ("-H a,b --map-by ppr:2:socket --bind-to core --rank-by span", "a0 a8 b0 b8 a1 a9 b1 b9"),
        ("-H a,b --map-by ppr:2:socket --bind-to core --rank-by node", "a0 b0 a1 b1 a8 b8 a9 b9"),
        ("-H a:8,b:8 -n 5 --map-by pe-list=5,1,2:ordered", "a5 a1 a2 b5 b1"),
    ]);
}

#[test]
fn hosts_are_chosen_in_every_way() {
    let machine = Machine::guest();
    let file = machine.write("hosts", "b\na\nb slots=3\nc:2");
    machine.check_hosts(&[
        ("-H Big,BIG,big:2 -n 3 : -H bIG -n 1", "Big Big Big Big"),
        ("-H a:2,b:2 --bynode", "a b a b"),
        ("-H a:2,b:2 --rr -n 3", "a b a"),
        ("-H a,b --grr 2", "a a b b"),
        ("-H localhost,a --nolocal -n 2", "a a"),
        ("-H a:2,b:3,c --order-nodes DESCENDING", "b b b a a c"),
        ("-H a,b,c --rankmap 2,(0,2,2)", "c a a b b"),
        ("-H a --add-host b:2", "a b b"),
        ("-H a --nooversubscribe --oversubscribe -n 2", "a a"),
        (&format!("-H d --add-hostfile {file} -n 2"), "d b"),
        (&format!("--default-hostfile {file} -n 1 : -H d"), "b d"),
        (&format!("-f {file} --map-by seq"), "b a b c"),
        (&format!("--map-by seq:file={file} -n 1 : -n 2"), "b a b"),
        (&format!("-f {file} -H +n2,n[1,3],+N1:2"), "c c n1 n3 a a"),
        (&format!("-f {file} -n 1 : -H +e:1"), "b a"),
    ]);
}

#[test]
fn options_after_a_colon_are_that_programs_alone() {
    let machine = Machine::guest();
    machine.check(&[
        ("-n 1 --bind-to core : -n 1 --bind-to none : -n 1", "0 free 1"),
        ("-n 2 : -n 1 --map-by slot:PE=4", "8-13 4-7,14-15 0-3"),
        ("-n 1 --map-by slot:PE=4 : -n 1 --cpus-per-proc 2 : -n 1", "0-3 4-5 8-11"),
        ("-n 1 --map-by socket --bind-to core : -n 3", "0 1 8 9"),
    ]);
    let file = machine.write("hosts", "c:2");
    machine.check_hosts(&[
        ("-H a,b --ppn 2 -n 2 : -n 2", "a a b b"),
        ("-H a,b --ppn 1 : --ppn 2", "a b a a b b"),
        ("-H a,b --ppn 2 : --map-by ppr:1:node", "a a b b a b"),
        ("-H a:4,b:4 -n 2 : -n 2 --map-by node : -n 2", "a a b b a a"),
        (&format!("-H a -n 1 : -f {file} : -n 1"), "a c c a"),
    ]);
}

#[test]
fn a_rank_file_reads_the_same_however_it_was_saved() {
    let clean = "# ranks\nrank 1=+n1 slot=1:0-1\n\nrank 0=c slot=0,2 # first\nrank 2=+n0 slot=0:0,1,1:3\n\
                 rank 3=c slot=1:*\nrank 4=c slot=0:1:1;1:0:0\nrank 5=c\n";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.to_uppercase().replace("=C", "=c"),
        clean.replace(' ', "\t").replace('=', " = ").replace(',', ", ").replace('\n', " \n  "),
    ];
    let machine = Machine::with_threads();
    let file = machine.write("ranks", "");
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        fs::write(&file, bytes).unwrap();
        machine.check(&[
            (&format!("-H a,b --rf {file}"), "c0,2,8,10 b4-5,12-13 a0-1,7-9,15 c4-7,12-15 c4,9 cfree"),
            (&format!("-H a,b --map-by rankfile:file={file}:hwtcpus -n 1 : -n 1"), "c0-1 b4,12"),
        ]);
    }
}

#[test]
fn a_request_that_cannot_be_met_names_its_fault() {
    let machine = Machine::guest();
    let rank_files = [
        ("rank 0=a slot=0\r\n\r\nrank 0=b slot=1", "ranks:3: rank 0 is given twice"),
        ("rank 1=a slot=0", "ranks has no line for rank 0"),
        ("", "ranks has no line for rank 0"),
        ("a slots=2", "ranks:1: expected rank N=HOST slot=CORES"),
        ("rank 0=a slot=", "ranks:1: expected rank N=HOST slot=CORES"),
        ("rank 0=a slot=1 2", "expected commas"),
        ("rank 0=-oProxyCommand slot=0", "is not a host name"),
        ("rank 0=a slot=3-1", "\"3-1\" is not a list"),
        ("rank 0=+n1 slot=0", "there is no host 1"),
        ("rank 0=a slot=2:0", "rank 0: there is no socket 2"),
        ("rank 0=a slot=0\nrank 1=a slot=1:8", "rank 1: there is no core 8"),
    ];
    for (text, phrase) in rank_files {
        let message = machine.run(&format!("--rankfile {}", machine.write("ranks", text))).unwrap_err();
        assert!(message.contains(phrase), "{text}: {message}");
    }
    for (line, phrase) in [
        ("--map-by s", "expected slot, node"),
        ("--map-by ppr:2", "expected ppr:N:node"),
        ("--map-by core:fast", "unknown modifier \"fast\""),
        ("--map-by core:file=x", "goes with seq or rankfile"),
        ("--map-by rankfile", "needs :file="),
        ("--map-by core:ordered", "needs pe-list="),
        ("--rank-by rack", "expected slot, node, fill"),
        ("--bind-to core:0", "is not a number from 1"),
        ("--bind-to user:16", "CPU 16 is not among those that the job may use, 0-15"),
        ("--bind-to gpu", "the host has 0 of its kind"),
        ("-n 17 --bind-to core:no-overload", "too few cores for 17 ranks"),
        ("--cpu-set 16", "there is no core 16"),
        ("--cpu-set 0-99999999", "is not a list"),
        ("--membind nexttouch", "use firsttouch"),
        ("--membind bind:7", "there is no NUMA node 7"),
        ("--binding size=2", "unknown setting size=2"),
        ("--nolocal", "leaves no host"),
        ("-H a --nooversubscribe -n 2", "allow only 1"),
        ("-H a,b --map-by seq -n 3", "hosts for only 2"),
        ("-H a --rankmap 1", "there is no host 1"),
        ("--rankmap (0,9999,9999)", "more than 1048576 ranks"),
        ("-H +e:2", "only 1 hosts are empty"),
        ("--display colours", "expected map, bindings"),
    ] {
        let message = machine.run(line).unwrap_err();
        assert!(message.contains(phrase), "{line}: {message}");
    }
    Options::command().debug_assert();
}

#[test]
fn any_mixture_of_options_gives_allowed_cpus_or_an_error() {
    let mut machine = Machine::with_threads();
    machine.allowed = vec![1, 2, 3, 4, 9, 10];
    let option = "--map-by (ppr:[0-3]:)?(|slot|node|core|hwt|numa|socket|seq)(:(span|pe=[0-9]|[0-3]|hwtcpus|ordered|pe-list=[0-4],1)){0,2}\
                  |--bind-to (none|core|hwt|numa|socket|rr|user:[0-3])(:([0-9]|no-overload))?|--rank-by (slot|node|fill|span|numa)\
                  |--binding domain=([1-9]|auto|sock)(:scatter)?;order=(scatter|bunch);offset=[0-9]|--cpu-set [0-3]-[0-4]|-N [1-3]";
    let line = format!("-H a:3,b:5 -n [1-9]( ({option})){{0,3}}( : -n [1-3]( ({option})){{0,2}})?");
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::with_cases(500)
    };
    proptest!(config, |(line in proptest::string::string_regex(&line).unwrap())| {
        for (_, cpus) in machine.run(&line).unwrap_or_default().iter().filter(|(_, cpus)| cpus != "free") {
            let cpus: crate::plan::binding::Numbers = cpus.parse().unwrap();
            prop_assert!(cpus.iter().all(|cpu| machine.allowed.contains(&cpu)));
        }
    });
}
