use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rmpi_control::agent_protocol::{Down, Up};
use rmpi_control::bootstrap::{allowed_cores, host_name};

use super::allocation::Entry;
use super::allocation::hostlist::{MAX_ENTRIES, parse_file, parse_list, parse_slurm};
use super::*;
use crate::host::AgentContact;
use crate::plan::{Program, Tool};
use rmpi_control::variables::{ENCRYPT, HOST_TIMEOUT, RETRANSMIT, WITH_FT};

fn job_in(environment: &[(&str, &str)], line: &str) -> Result<Job, String> {
    let environment = environment.iter().map(|(name, value)| (name.into(), value.into())).collect();
    interpret(line.split(' ').map(Into::into).collect(), environment).map_err(|cause| cause.to_string())
}

fn job(line: &str) -> Job {
    job_in(&[], line).unwrap()
}

/// The host of each rank.
fn layout(job: &Job) -> String {
    job.plan
        .locations
        .iter()
        .map(|location| &*job.plan.hosts[location.host as usize])
        .collect::<Vec<_>>()
        .join(" ")
}

fn hostfile(bytes: &[u8]) -> Result<String, String> {
    let show = |entry: &Entry| {
        format!(
            "{}:{}{}",
            entry.name,
            entry.slots,
            entry.max_slots.map_or(String::new(), |max| format!("/{max}"))
        )
    };
    Ok(parse_file("hosts", bytes)?.iter().map(show).collect::<Vec<_>>().join(" "))
}

#[test]
fn ranks_are_placed_as_other_launchers_place_them() {
    for (line, expected) in [
        ("-H a:2,b x", "a a b"),
        ("-host a,b,a x", "a a b"),
        ("--hosts=a -H B -np 5 x", "a B a B a"),
        ("-hosts a:2,b:2 -n3 x", "a a b"),
        ("-H a:2,b:3 --map-by node x", "a b a b b"),
        ("-H a,b -ppn 2 x", "a a b b"),
        ("-H a:9,b:9 -N 1 --n 3 x", "a b a"),
        ("-H a,b -map-by ppr:2:node x", "a a b b"),
        ("-H a:4,b:4 --map-by slot:PE=2 x", "a a b b"),
        ("-H n[08-10],[fd00::1]:2,fd00::2 x", "n08 n09 n10 fd00::1 fd00::1 fd00::2"),
        ("-H a:2,b:2 -n 1 x : y", "a a b b"),
        ("-H a -n 1 x : -H b -n 2 y : -n 1 z", "a b b a"),
        ("--oversubscribe -allow-run-as-root --mca btl ^tcp -mca x -1 -H a -c 2 x", "a a"),
    ] {
        assert_eq!(layout(&job(line)), expected, "{line}");
    }
}

#[test]
fn the_settings_for_a_bad_network_reach_the_ranks_and_the_plan() {
    let plan = job("--with-ft ulfm --retransmit --encrypt --host-timeout 2.5 -H a,b,c --fanout 1 x").plan;
    for (name, value) in [(WITH_FT, "ulfm"), (RETRANSMIT, "1"), (ENCRYPT, "1"), (HOST_TIMEOUT, "2.5")] {
        assert!(plan.programs[0].variables.contains(&(name.into(), value.into())), "{name}");
    }
    assert!(plan.fault_tolerant && plan.retransmit && plan.children(None).count() == 3);
    for (variable, line, expected) in [
        ("", "--with-ft=MPI x", true),
        ("ulfm", "x", true),
        ("ulfm", "--with-ft no x", false),
        ("", "-x RMPI_WITH_FT=1 x", true),
    ] {
        assert_eq!(job_in(&[(WITH_FT, variable)], line).unwrap().plan.fault_tolerant, expected, "{line}");
    }
    for (line, phrase) in [
        ("--with-ft maybe x", "must be ulfm, mpi or no"),
        ("--encrypt --transport OFI x", "--encrypt (RMPI_ENCRYPT) does not work with --transport ofi"),
        ("--retransmit -x RMPI_TRANSPORT=ofi x", "--retransmit (RMPI_RETRANSMIT) does not work"),
        ("-n 1 x : -n 1 -env RMPI_ENCRYPT 1 y", "must be the same for all"),
    ] {
        assert!(job_in(&[], line).unwrap_err().contains(phrase), "{line}");
    }
}

#[test]
fn this_host_is_one_host_under_all_its_names() {
    let plan = job(&format!("-H localhost,127.0.0.1,other,{},::1 x", host_name().to_uppercase())).plan;
    assert_eq!((plan.hosts.len(), plan.local_host, plan.size()), (2, Some(0), 5));
    assert_eq!(job("x").plan.size(), allowed_cores());
}

#[test]
fn arguments_after_the_program_are_its_own() {
    let argv = |line| {
        job(line).plan.programs.iter().map(|program| program.argv.join(" ".as_ref())).collect::<Vec<_>>()
    };
    assert_eq!(argv("-n 1 x -n 2 --help -- a : -n 1 y -l"), ["x -n 2 --help -- a", "y -l"]);
    assert_eq!(argv("-n 1 x : -n 1 -- -y a : b"), ["x", "-y a : b"]);
}

#[test]
fn variables_reach_the_programs_that_they_are_for() {
    let line = "-n 1 -genv A -1 -x B -x C=: -x UNSET -env D=4 x : -n 1 -env E 5 --checksum -wdir /tmp y";
    let plan = job_in(&[("B", "2")], line).unwrap().plan;
    let show = |program: &Program| {
        let pairs =
            program.variables.iter().map(|(name, value)| format!("{}={}", name.display(), value.display()));
        pairs.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(show(&plan.programs[0]), "RMPI_CHECKSUM=1 A=-1 B=2 C=: D=4");
    assert_eq!(show(&plan.programs[1]), "RMPI_CHECKSUM=1 A=-1 B=2 C=: E=5");
}

#[test]
fn time_limits_are_read() {
    let limit = |line| job_in(&[("MPIEXEC_TIMEOUT", "7")], line).unwrap().timeout;
    assert_eq!(limit("x"), Some(Duration::from_secs(7)));
    assert_eq!(limit("-timeout 0.5 x"), Some(Duration::from_millis(500)));
    assert_eq!(limit("--timeout 0 x"), None);
}

#[test]
fn the_universe_has_the_slots_unless_its_size_is_given() {
    let size = |variable, line| job_in(&[("MPIEXEC_UNIVERSE_SIZE", variable)], line).unwrap().plan.universe;
    assert_eq!(
        [size("", "-H a:3 -usize SYSTEM x"), size("7", "-H a:3 x"), size("7", "-usize 9 x")],
        [3, 7, 9]
    );
}

#[test]
fn schedulers_supply_the_hosts() {
    let slurm =
        [("SLURM_JOB_ID", "7"), ("SLURM_JOB_NODELIST", "N[1-2,4],m"), ("SLURM_TASKS_PER_NODE", "1(x3),2")];
    let job = job_in(&slurm, "x").unwrap();
    assert_eq!(layout(&job), "N1 N2 N4 m m");
    assert_eq!(job.plan.remote.starter.tool, Tool::Srun);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "a\na\nb max_slots=1\n").unwrap();
    let path = file.path().to_str().unwrap();
    assert_eq!(layout(&job_in(&[("PBS_NODEFILE", path)], "x").unwrap()), "a a b");
    for flag in ["-f", "-hostfile", "--machinefile"] {
        assert_eq!(layout(&job_in(&slurm, &format!("{flag} {path} -n 6 x")).unwrap()), "a a b a a a");
    }
}

#[test]
fn bad_command_lines_name_their_fault() {
    for (line, phrase) in [
        ("-n 0 x", "0 is not in 1..=1048576"),
        ("-n -1 x", "-1 is not in"),
        ("-n", "--np needs a value"),
        ("-n 2", "no program was given"),
        ("-n 2 x :", "put `--` before the program"),
        ("-genv A", "needs a name and a value"),
        ("-x =1 x", "has no name"),
        ("-tag-outptu x", "--tag-output"),
        ("-H a:x x", "\"x\" is not a number of slots"),
        ("-H -oProxyCommand x", "is not a host name"),
        ("-H a;b x", "is not a host name"),
        ("-H a:0 x", "no slot is free"),
        ("-H n[1-60000]:1000 x", "more than 1048576 ranks"),
        ("-H a:2 --map-by :nooversubscribe -n 3 x", "allow only 2"),
        ("--map-by rack x", "expected slot, node"),
        ("--timeout nan x", "expected seconds"),
        ("--host-timeout 0 x", "at least 0.1 s"),
        ("--ssh ' x", "open quote"),
        ("-f /nonexistent x", "cannot read the hostfile /nonexistent"),
    ] {
        let message = job_in(&[], line).unwrap_err();
        assert!(message.contains(phrase), "{line}: {message}");
    }
}

#[test]
fn the_tree_reaches_every_host_once() {
    for line in [
        "-H n[1-40] --fanout 3 x",
        "-H n[1-7],localhost,m[1-9] --fanout 2 x",
        "-H localhost,n[1-4] --fanout 1 x",
    ] {
        let plan = job(line).plan;
        let mut reached: Vec<_> = plan.children(plan.local_host).collect();
        for place in 0..plan.hosts.len() {
            let Some(&parent) = reached.get(place) else { break };
            let children: Vec<_> = plan.children(Some(parent)).collect();
            assert!(children.len() <= plan.remote.fanout as usize);
            assert!(
                children.iter().all(|child| plan.leads_to(parent, *child) && !plan.leads_to(*child, parent))
            );
            reached.extend(children);
        }
        reached.extend(plan.local_host);
        reached.sort_unstable();
        assert_eq!(reached, (0..plan.hosts.len() as u32).collect::<Vec<_>>(), "{line}");
    }
}

#[test]
fn a_hostfile_reads_the_same_however_it_was_saved() {
    let clean = "# cluster\na\n\nb:2 # fast\nc slots=2 max_slots=4\nnode[09-10] max-slots=3\na\n";
    let expected = "a:1 b:2 c:2/4 node09:3/3 node10:3/3 a:1";
    let utf16 = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        clean.into(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace('\n', "\r"),
        clean.to_uppercase(),
        clean.replace(' ', "\t").replace('=', " = ").replace('\n', " \n  "),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(
            hostfile(&bytes).unwrap().to_lowercase(),
            expected,
            "{:?}",
            String::from_utf8_lossy(&bytes)
        );
    }
}

#[test]
fn a_bad_hostfile_line_is_named() {
    for (line, phrase) in [
        ("a slots=two", "\"two\" is not a number of slots"),
        ("a b", "not \"b\""),
        ("a:2 slots=2", "given twice"),
        ("a slots=4 max_slots=2", "max_slots=2 is less than its 4 slots"),
        ("n[4-1]", "not a range"),
        ("n[1-2", "not a host name"),
        ("n[0-4294967295]", "more than 65536 hosts"),
        ("n[1-999][1-999]", "more than 65536 hosts"),
    ] {
        let message = hostfile(format!("ok\r\n\r\n{line}\r\n").as_bytes()).unwrap_err();
        assert!(message.starts_with("hosts:3: ") && message.contains(phrase), "{line}: {message}");
    }
    assert_eq!(hostfile(b"# nothing\n").unwrap_err(), "hosts names no host");
}

/// Text close enough to a host list to get deep into the parsers.
const NEAR_MISS: &str =
    r"([a-c@.,:#=()x \n\[\]-]|[0-9]{1,11}|\[[0-9]{1,3}-[0-9]{1,3}\]| slots=| max_slots=|é){0,12}";

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn any_host_list_gives_safe_names_or_a_short_error(text in NEAR_MISS, counts in NEAR_MISS, bytes in vec(any::<u8>(), 0..60)) {
        for result in [parse_file("f", text.as_bytes()), parse_file("f", &bytes), parse_list(&text), parse_slurm(&text, &counts)] {
            match result {
                Ok(entries) => {
                    prop_assert!((1..=MAX_ENTRIES).contains(&entries.len()));
                    let plain = |letter: char| letter.is_ascii_alphanumeric() || "-._@:".contains(letter);
                    prop_assert!(entries.iter().all(|entry| !entry.name.starts_with('-') && entry.name.chars().all(plain)));
                }
                Err(message) => prop_assert!(message.len() < 1000 && !message.contains('\n')),
            }
        }
    }

    #[test]
    fn any_control_message_decodes_to_no_more_than_it_holds(kind in 0u8..13, body in vec(prop_oneof![0u8..4, any::<u8>()], 0..60)) {
        use rmpi_control::codec::{decode, encode};
        let bytes = [&[kind][..], &body].concat();
        prop_assert!(decode::<Up>(&bytes).map_or(0, |message| encode(&message).len()) <= bytes.len());
        prop_assert!(decode::<Down>(&bytes).map_or(0, |message| encode(&message).len()) <= bytes.len());
        let line = format!("rmpi {} {}\n", rmpi_control::VERSION, hex::encode(&body));
        prop_assert!(AgentContact::from_line(&line).map_or(0, |contact| contact.to_line().len()) <= line.len());
    }
}

#[test]
fn the_options_of_a_program_come_first_among_all() {
    let (whole, part) = (command(), ProgramOptions::augment_args(Command::new("rmpirun")));
    assert!(
        options::program_options(&whole)
            .map(clap::Arg::get_id)
            .eq(part.get_arguments().map(clap::Arg::get_id))
    );
}

#[test]
fn a_hash_inside_a_word_or_in_quotes_starts_no_comment_in_an_app_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "-n 1 ./paint '#fff' run#2 # it's a comment\r\n").unwrap();
    assert_eq!(
        job(&format!("--app {}", file.path().display())).plan.programs[0].argv,
        ["./paint", "#fff", "run#2"]
    );
}

#[test]
fn a_local_job_is_planned_as_its_command_line_would_be() {
    let variables =
        [(WITH_FT, "ulfm"), (TRACE, "run.json"), ("RMPI_GRACE_PERIOD", "3"), ("MPIEXEC_UNIVERSE_SIZE", "9")];
    for count in [0, variables.len()] {
        let variables =
            Vec::from_iter(variables[..count].iter().map(|&(name, value)| (name.into(), value.into())));
        let local = Job::local(3, vec!["x".into()], variables.clone(), Duration::from_secs(5)).unwrap();
        let line = "-n 3 -H localhost --bind-to none --stdin none --timeout 5 x";
        let mut job =
            interpret(line.split(' ').map(Into::into).collect(), local.plan.environment.clone()).unwrap();
        job.plan.programs[0].variables.splice(..0, variables);

        let hosts = |job: &Job| {
            let allocation: Allocation =
                rmpi_control::codec::decode(&job.plan.spawn_context.allocation).unwrap();
            rmpi_control::codec::encode(&allocation.hosts)
        };
        assert_eq!(hosts(&local), hosts(&job));
        // The rest is random, or says how rmpirun reaches other hosts.
        let Plan { id, key, remote, spawn_context, .. } = local.plan.clone();
        job.plan = Plan { id, key, remote, spawn_context, ..job.plan };
        assert_eq!(format!("{local:#?}"), format!("{job:#?}"));
    }
}
