//! One real rank under a scripted server of PMI, which can claim a job of any size and limits of any size.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use rmpi_tests::{Outcome, Program};

use super::Running;

/// The real rank is rank 0, which has the most to do. It is alone on its host, and the others have 64 ranks each.
#[derive(Clone)]
struct Server {
    size: u32,
    /// The version of PMI that it accepts.
    version: u32,
    key_limit: usize,
    value_limit: usize,
    /// What every other rank has stored, by the key under which rank 0 would. Otherwise they echo the real rank.
    others: HashMap<String, String>,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    stored: HashMap<String, String>,
    gets: usize,
    fences: usize,
}

impl Server {
    fn new(size: u32, version: u32) -> Server {
        Server {
            size,
            version,
            key_limit: 64,
            value_limit: 1024,
            others: HashMap::new(),
            record: Arc::default(),
        }
    }

    fn start(&self, program: &Program, arguments: &[&str]) -> Running {
        let (ours, theirs) = UnixStream::pair().unwrap();
        let server = self.clone();
        thread::spawn(move || server.serve(BufReader::new(ours)));
        let mut command = Command::new(program.path());
        command.args(arguments).env_remove("LD_LIBRARY_PATH");
        command.envs([("PMI_FD", "0"), ("PMI_RANK", "0"), ("PMI_SIZE", &self.size.to_string())]);
        Running::start_with_input(&mut command, Stdio::from(OwnedFd::from(theirs)))
    }

    fn run(&self, program: &Program, arguments: &[&str]) -> Outcome {
        self.start(program, arguments).finish()
    }

    fn serve(&self, mut stream: BufReader<UnixStream>) -> Option<()> {
        let mut is_framed = false;
        loop {
            let mut message = String::new();
            if is_framed {
                stream.by_ref().take(6).read_to_string(&mut message).ok()?;
                let length = std::mem::take(&mut message).trim().parse().ok()?;
                stream.by_ref().take(length).read_to_string(&mut message).ok()?;
            } else {
                assert!(stream.read_line(&mut message).ok()? <= 1024, "a line is too long: {message}");
            }
            let fields: HashMap<_, _> =
                message.split([' ', ';', '\n']).filter_map(|it| it.split_once('=')).collect();
            let reply = self.answer(fields.get("cmd")?, &fields);
            let reply = match is_framed {
                true => format!("{:<6}{};", reply.len() + 1, reply.replace(' ', ";")),
                false => format!("{reply}\n"),
            };
            stream.get_mut().write_all(reply.as_bytes()).ok()?;
            is_framed |= self.version == 2 && fields.get("pmi_version") == Some(&"2");
        }
    }

    fn answer(&self, command: &str, fields: &HashMap<&str, &str>) -> String {
        let Server { size, version, key_limit, value_limit, .. } = *self;
        let mut record = self.record.lock().unwrap();
        match command {
            "init" => format!("cmd=response_to_init pmi_version={version} pmi_subversion=0 rc=0"),
            "fullinit" => format!("cmd=fullinit-response rc=0 rank=0 size={size} appnum=0"),
            "get_maxes" => {
                format!("cmd=maxes kvsname_max=256 keylen_max={key_limit} vallen_max={value_limit}")
            }
            "get_my_kvsname" => "cmd=my_kvsname kvsname=job".into(),
            "put" | "kvs-put" => {
                let fits = fields["key"].len() < key_limit && fields["value"].len() < value_limit;
                record.stored.insert(fields["key"].into(), fields["value"].into());
                format!("cmd=put_result rc={}", u8::from(!fits))
            }
            "barrier_in" | "kvs-fence" => {
                record.fences += 1;
                if version == 1 { "cmd=barrier_out" } else { "cmd=kvs-fence-response rc=0" }.into()
            }
            "get" | "kvs-get" | "info-getjobattr" => {
                record.gets += 1;
                let value = match fields["key"].split('-').collect::<Vec<_>>()[..] {
                    ["rmpi", topic, owner, piece] => {
                        let key = format!("rmpi-{topic}-0-{piece}");
                        self.others.get(&key).filter(|_| owner != "0").unwrap_or(&record.stored[&key]).clone()
                    }
                    _ => format!("(vector,(0,1,1),(1,{},64))", size.div_ceil(64)),
                };
                format!("cmd=get_result rc=0 value={value}")
            }
            "finalize" => "cmd=finalize_ack".into(),
            _ => "cmd=unknown rc=-1".into(),
        }
    }
}

/// docs/other-launchers.md has the table that this prints.
#[test]
fn gets_and_memory_follow_the_peers_that_a_rank_talks_to() {
    let footprint = Program::c("launcher/footprint");
    // The other ranks get the card of a process that is outside MPI, so connections to them wait.
    let absent = Server::new(100, 2);
    let mut sleeper = absent.start(&footprint, &[]);
    assert_eq!(sleeper.line(), "ready");
    let mut cards = absent.record.lock().unwrap().stored.clone();
    cards.retain(|key, _| key.starts_with("rmpi-card-"));
    for version in [1, 2] {
        let measure = |size, peers| {
            let server = Server { others: cards.clone(), ..Server::new(size, version) };
            let kib: usize = server.run(&footprint, &[peers]).succeeded().stdout.trim().parse().unwrap();
            let Record { gets, fences, .. } = *server.record.lock().unwrap();
            println!("PMI-{version}, {size} ranks, {peers} peers: {gets} gets, {fences} fences, {kib} KiB");
            (gets, kib)
        };
        // A value takes several gets if the machine has many CPUs or addresses.
        let host_pieces =
            absent.record.lock().unwrap().stored.keys().filter(|key| key.contains("-host-")).count();
        let (_, least_kib) = measure(1_000, "0");
        for size in [1_000, 10_000, 100_000] {
            let ((gets, _), (more_gets, kib)) = (measure(size, "0"), measure(size, "10"));
            assert!(gets <= 350 * host_pieces.max(cards.len()), "{gets} gets to start among {size}");
            assert_eq!(more_gets - gets, 10 * cards.len(), "for 10 peers among {size}");
            let allowed = least_kib + 1024 + 4 * size as usize / 1024;
            assert!(kib <= allowed, "{kib} KiB among {size}, and {least_kib} KiB among 1,000");
        }
    }
}

#[test]
fn values_are_cut_to_the_launchers_limit() {
    let ring = Program::c("launcher/ring");
    for value_limit in [4, 5, 100, 1 << 20] {
        assert_eq!(
            Server { value_limit, ..Server::new(1, 1) }.run(&ring, &[]).succeeded().stdout,
            "1 ranks sum to 0\n"
        );
    }
    Server { value_limit: 3, ..Server::new(1, 1) }
        .run(&ring, &[])
        .failed_with(&["values of 3", "rmpi needs"]);
    Server { key_limit: 16, ..Server::new(1, 1) }
        .run(&ring, &[])
        .failed_with(&["keys of 16 bytes", "rmpi needs"]);
}

#[test]
fn a_server_of_an_unknown_version_is_an_error() {
    Server::new(2, 3)
        .run(&Program::c("launcher/ring"), &[])
        .failed_with(&["cannot talk to", "does not speak PMI-2"]);
}
