//! The ranks of one host: their start, their bootstrap and their end.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ffi::CString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Registry, Token};
use nix::sys::signal::{Signal, killpg};
use nix::sys::stat::umask;
use nix::unistd::Pid;
use rmpi_control::agent_protocol::{CHUNK, Failure, Source, Stage, Stream, Termination, Up};
use rmpi_control::bootstrap::{JobInfo, allowed_cores, exit_code};
use rmpi_control::handshake::{Greeting, Nonce, Purpose};
use rmpi_control::listener::Caller;
use rmpi_control::rank_protocol::{Contact, FromRank, ToRank};
use rmpi_control::{FIRST_RELEASE, Listener, VERSION, codec, log};

use super::binding::{self, Share};
use super::cards::CardStore;
use super::event::Event;
use super::foreign::{ForeignMpiPort, Protocol};
use super::pipes::{InputPipes, OutputPipe};
use super::program::{Prepared, rank_variables};
use super::session::SessionDirectory;
use super::spawned_jobs::{SPAWNED_LAUNCHER, SpawnedJobs};
use crate::plan::Plan;
use crate::redirect;
use crate::sys::connection::Connection;
use crate::sys::listen;
use crate::sys::process::{Child, Spawn, watch};

/// Between the signal that asks ranks to end and SIGKILL.
const KILL_DELAY: Duration = Duration::from_millis(300);
/// How long the ranks' children may go on writing after the last rank has ended.
const LINGER: Duration = Duration::from_millis(250);
/// How long to wait for the exit status of a rank whose connection has closed, since that gives a better message.
const STATUS_WAIT: Duration = Duration::from_millis(400);

struct Rank {
    index: u32,
    child: Option<Child>,
    /// Its process group, if it has ended in the grace period. It may be a wrapper whose program is still at work.
    group: Option<Pid>,
    outputs: [OutputPipe; 2],
    connection: Option<Connection>,
    stage: Stage,
    /// Whether it was still running when the job was stopped. Its exit is then no cause of failure.
    stopped: bool,
    /// The nonce of each MPI program that has joined the job as this rank. A greeting that repeats one is a replay.
    nonces: Vec<Nonce>,
    /// The version of rmpi that the last of them runs.
    version: String,
}

#[derive(PartialEq)]
enum Phase {
    Waiting,
    Running,
    /// The ranks have ended, and their pipes get until then to close.
    Lingering(Instant),
    Draining,
}

pub struct Ranks<'a> {
    plan: &'a Plan,
    host: Option<u32>,
    /// Whether the node kills the processes that ranks leave behind. If not, a rank's process group is killed with it.
    node_kills_descendants: bool,
    /// In order of index.
    ranks: Vec<Rank>,
    /// Where the ranks connect, and what they are told of the job. Both exist once the ranks are started.
    bootstrap: Option<(Listener<TcpListener>, JobInfo)>,
    /// Absent in a job of one rank, which any MPI runs rightly.
    foreign_mpi_port: Option<ForeignMpiPort>,
    pub input: InputPipes,
    session: SessionDirectory,
    cards: CardStore,
    pub spawned_jobs: SpawnedJobs,
    phase: Phase,
    /// Whether the ranks have been given time to end by themselves.
    is_in_grace: bool,
    /// The signals sent to end the ranks.
    sent: Vec<i32>,
    kill_at: Option<Instant>,
    /// Ranks whose connection closed before `MPI_Finalize`, and when to report that.
    hung_up: Vec<(usize, Instant)>,
    buffer: Box<[u8; CHUNK]>,
}

fn listener_token(number: usize) -> Token {
    Event::RankListener(number).into()
}

impl<'a> Ranks<'a> {
    pub fn new(plan: &'a Plan, host: Option<u32>, node_kills_descendants: bool) -> Ranks<'a> {
        Ranks {
            plan,
            host,
            node_kills_descendants,
            ranks: vec![],
            bootstrap: None,
            foreign_mpi_port: None,
            input: InputPipes::default(),
            session: SessionDirectory::default(),
            cards: CardStore::default(),
            spawned_jobs: SpawnedJobs::default(),
            phase: Phase::Waiting,
            is_in_grace: false,
            sent: vec![],
            kill_at: None,
            hung_up: vec![],
            buffer: Box::new([0; CHUNK]),
        }
    }

    pub fn start(&mut self, addresses: &[IpAddr], registry: &Registry, up: &mut Vec<Up>) -> io::Result<()> {
        let plan = self.plan;
        self.phase = Phase::Running;
        let Some(host) = self.host else { return Ok(()) };
        let indices: Vec<_> = plan.ranks_on(host).collect();
        let mut cores = allowed_cores();
        let shares = binding::bind(plan, &indices, &mut cores, up)?;
        let listener = listen::open(Ipv4Addr::LOCALHOST.into(), registry, listener_token)?;
        let port = listener.socket().local_addr()?.port();
        self.bootstrap = Some((listener, self.describe_job(addresses[host as usize], cores)));
        if plan.size() > 1 {
            self.foreign_mpi_port = Some(ForeignMpiPort::open(indices.len() as u32, registry)?);
        }

        log!(debug, "{} ranks share {cores} cores, and reach their agent at port {port}", indices.len());

        let null = File::open("/dev/null")?;
        let mut prepared = BTreeMap::new();
        for (local_rank, &index) in indices.iter().enumerate() {
            let share = &shares[local_rank];
            let number = plan.locations[index as usize].program as usize;
            let mut start = || {
                let program = match prepared.entry(number) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        new.insert(Prepared::new(plan, &plan.programs[number], &mut self.session)?)
                    }
                };
                let contact = Contact { port, index, key: plan.key.clone() };
                let mut variables =
                    rank_variables(&contact, plan.size(), local_rank as u32, indices.len() as u32)?;
                variables.extend(
                    plan.gpus_per_rank.map(|count| program.gpu_variable(count, local_rank)).transpose()?,
                );
                if let Some(port) = &self.foreign_mpi_port {
                    variables.extend(port.variables(index, local_rank as u32)?);
                }
                self.spawn(index, program, &variables, share, null.as_fd(), registry)
            };
            if let Err(error) = start() {
                up.push(Up::Failed(cannot_start(plan, index, &error)));
                break;
            }
        }
        Ok(())
    }

    fn describe_job(&self, address: IpAddr, cores: u32) -> JobInfo {
        let plan = self.plan;
        JobInfo {
            id: plan.id,
            key: plan.key.clone(),
            index: 0,
            size: plan.size(),
            hosts: plan.locations.iter().map(|location| location.host).collect(),
            host_names: (0..).zip(plan.hosts.iter().cloned()).collect(),
            address,
            appnum: 0,
            universe: plan.universe,
            cores,
            agent_pid: Some(std::process::id()),
            round: 0,
            spawn_context: plan.spawn_context.clone(),
        }
    }

    fn spawn(
        &mut self,
        index: u32,
        program: &Prepared,
        variables: &[CString],
        share: &Share,
        null: BorrowedFd,
        registry: &Registry,
    ) -> io::Result<()> {
        let local_rank = self.ranks.len();
        let output =
            |stream| OutputPipe::new(Source { rank: index, stream }, registry, Event::RankOutput(local_rank));
        let ((out, out_end), (err, err_end)) = (output(Stream::Out)?, output(Stream::Err)?);
        let (own_input, piped_input);
        let input = if self.plan.readers.binary_search(&index).is_err() {
            null
        } else if self.plan.has_direct_reader() {
            own_input = io::stdin();
            own_input.as_fd()
        } else {
            piped_input = self.input.add(index, registry)?;
            piped_input.as_fd()
        };
        let (path, argv) = program.command(self.plan, index)?;
        let spawn = Spawn {
            path,
            argv: &argv,
            environment: program.environment.iter().chain(variables).map(CString::as_c_str).collect(),
            stdio: [
                input,
                out_end.as_fd(),
                if self.plan.merges_streams { &out_end } else { &err_end }.as_fd(),
            ],
            directory: Some(&program.directory),
            cpus: Some(share.pinning()),
            detached: false,
        };
        let own_umask = program.umask.map(umask);
        let child = spawn.start();
        own_umask.map(umask);
        let child = child?;
        log!(info, "started rank {index} as process {}, which {share}", child.pid());
        watch(registry, &child, Event::RankExit(local_rank))?;
        let (child, stage) = (Some(child), Stage::Uninitialized);
        self.ranks.push(Rank {
            index,
            child,
            group: None,
            outputs: [out, err],
            connection: None,
            stage,
            stopped: false,
            nonces: vec![],
            version: String::new(),
        });
        Ok(())
    }

    fn local_rank_of(&self, index: u32) -> Option<usize> {
        self.ranks.binary_search_by_key(&index, |rank| rank.index).ok()
    }

    /// Handles an event of the listener.
    pub fn accept(&mut self, number: usize, registry: &Registry, up: &mut Vec<Up>) -> io::Result<()> {
        let Some((listener, _)) = &mut self.bootstrap else { return Ok(()) };
        let is_valid = |greeting: &Greeting| greeting.proves(&self.plan.key, Purpose::Rank);
        let callers = listen::callers(listener, number, is_valid, registry, listener_token)?;
        callers.into_iter().try_for_each(|caller| self.on_greeting(caller, registry, up))
    }

    /// Handles an event of the port at which another MPI would look for its launcher.
    pub fn catch_foreign_mpi(&mut self, registry: &Registry, up: &mut Vec<Up>) {
        let caller = self.foreign_mpi_port.as_mut().and_then(|port| port.poll(registry));
        let Some((Some(rank), protocol)) = caller.map(|(local, protocol)| (self.ranks.get(local), protocol))
        else {
            return;
        };
        let (library, folder) = match protocol {
            Protocol::Pmi => ("MPICH or a relative of it", "mpich-abi"),
            Protocol::Pmix => ("Open MPI or another user of PMIx", "openmpi-abi"),
        };
        let program = &self.plan.programs[self.plan.locations[rank.index as usize].program as usize];
        let mut variables = self.plan.environment.iter().chain(&program.variables);
        let switch = variables.rfind(|(name, _)| name == redirect::SWITCH).map(|(_, value)| &**value);
        let cause = format!(
            "{} has initialised {library} in place of rmpi, so each rank would run alone. {}",
            self.plan.name_rank(rank.index),
            redirect::why_not(switch, folder)
        );
        up.push(Up::Failed(Failure::new(1, cause)));
    }

    fn on_greeting(
        &mut self,
        caller: Caller<TcpStream>,
        registry: &Registry,
        up: &mut Vec<Up>,
    ) -> io::Result<()> {
        let (plan, greeting) = (self.plan, &caller.greeting);
        let (index, version, nonce) = (greeting.sender().index, greeting.version(), greeting.nonce());
        let is_new = |local_rank: &usize| !self.ranks[*local_rank].nonces.contains(&nonce);
        let Some(local_rank) = self.local_rank_of(index).filter(is_new) else { return Ok(()) };
        if greeting.sender().job == SPAWNED_LAUNCHER {
            return self.spawned_jobs.add(caller, &plan.key, registry);
        }
        if version != VERSION && (version != FIRST_RELEASE || plan.needs_current_ranks) {
            let need = match version == FIRST_RELEASE {
                true => ". That release has no --with-ft, --retransmit or --encrypt",
                false => "",
            };
            let cause =
                format!("{} runs rmpi {version}, but rmpirun is rmpi {VERSION}{need}", plan.name_rank(index));
            up.push(Up::Failed(Failure::new(1, cause)));
            return Ok(());
        }
        // A script may run one MPI program after another, and the last one's close may be unread.
        self.read_messages(local_rank, up);
        let mut connection =
            listen::answer(caller, &plan.key, registry, Event::RankConnection(local_rank).into())?;
        let (rank, Some((_, job))) = (&mut self.ranks[local_rank], &mut self.bootstrap) else {
            return Ok(());
        };
        if matches!(rank.stage, Stage::Initialized | Stage::Aborted) {
            connection.send(&ToRank::Refused(format!(
                "another process has already joined the job as rank {index}, or a second MPI library of this \
                 process has. To run an MPI program from within a rank, start it with rmpirun."
            )));
        } else {
            let program = plan.locations[index as usize].program;
            (job.index, job.appnum) = (index, plan.programs[program as usize].appnum.unwrap_or(program));
            job.round = rank.nonces.len() as u32;
            rank.nonces.push(nonce);
            log!(debug, "rank {index} has joined the job");
            connection.send(&if version == FIRST_RELEASE {
                ToRank::Welcome(Box::new(job.clone().into()))
            } else {
                ToRank::Joined(job.clone().into())
            });
            rank.version = version;
            (rank.connection, rank.stage) = (Some(connection), Stage::Initialized);
        }
        Ok(())
    }

    /// Flushes the connection to a rank, and reads its messages.
    pub fn read_messages(&mut self, local_rank: usize, up: &mut Vec<Up>) {
        let rank = &mut self.ranks[local_rank];
        let Some(connection) = &mut rank.connection else { return };
        connection.flush();
        while let Some(message) = connection.receive().transpose() {
            match message {
                Ok(FromRank::BusinessCard(card)) => {
                    up.push(Up::BusinessCard { rank: rank.index, version: rank.version.clone(), card })
                }
                Ok(FromRank::GetBusinessCards(wanted)) => {
                    match self.cards.look_up(&wanted, rank.nonces.len()) {
                        Some(cards) => connection.send(&cards),
                        None => up.push(Up::GetBusinessCards { rank: rank.index, wanted }),
                    }
                }
                Ok(FromRank::Diagnostic(diagnostic)) => {
                    up.push(Up::Diagnostic { rank: rank.index, diagnostic })
                }
                Ok(FromRank::Finalize) => {
                    rank.stage = Stage::Finalized;
                    up.push(Up::Finalizing { rank: rank.index });
                }
                Ok(FromRank::Lost(message)) => {
                    up.push(Up::Lost { rank: rank.index, failure: Failure { code: 1, message } });
                }
                Ok(FromRank::Abort { code, message }) => {
                    rank.stage = Stage::Aborted;
                    up.push(Up::Aborted(Failure { code: exit_code(code), message }));
                }
                Err(_) => {
                    if self.plan.fault_tolerant && rank.stage != Stage::Aborted && self.sent.is_empty() {
                        up.push(Up::HungUp { rank: rank.index });
                    }
                    if self.is_in_grace && rank.stage != Stage::Finalized && !self.plan.fault_tolerant {
                        // The others must not wait for it in `MPI_Finalize`.
                        up.push(Up::Finalizing { rank: rank.index });
                    }
                    if rank.stage == Stage::Initialized && self.sent.is_empty() {
                        self.hung_up.push((local_rank, Instant::now() + STATUS_WAIT));
                    }
                    rank.connection = None;
                    return;
                }
            }
        }
    }

    /// Sends to a rank, if it is on this host.
    pub fn send(&mut self, index: u32, message: &ToRank) {
        if let Some(connection) =
            self.local_rank_of(index).and_then(|local_rank| self.ranks[local_rank].connection.as_mut())
        {
            connection.send(message);
        }
    }

    /// Tells the ranks that all have published these cards.
    pub fn introduce(&mut self, cards: Vec<Vec<u8>>) {
        let Some(first) = self.ranks.first() else { return };
        let message = match first.version == FIRST_RELEASE {
            true => ToRank::AllBusinessCards(cards),
            false => self.cards.fill(cards, first.nonces.len(), self.ranks.iter().map(|rank| rank.index)),
        };
        self.broadcast(&message);
    }

    pub fn broadcast(&mut self, message: &ToRank) {
        let frame = codec::frame(message);
        self.ranks
            .iter_mut()
            .filter_map(|rank| rank.connection.as_mut())
            .for_each(|connection| connection.send_bytes(&frame));
    }

    pub fn pump_output(&mut self, local_rank: usize, up: &mut Vec<Up>) {
        self.ranks[local_rank].outputs.iter_mut().for_each(|output| output.pump(&mut self.buffer, up));
    }

    pub fn resume(&mut self, source: Source, up: &mut Vec<Up>) {
        let Some(local_rank) = self.local_rank_of(source.rank) else { return };
        let output = &mut self.ranks[local_rank].outputs[source.stream as usize];
        output.resume();
        output.pump(&mut self.buffer, up);
    }

    pub fn pump_input(&mut self, up: &mut Vec<Up>) {
        if let Some(host) = self.host {
            self.input.pump(self.plan, host, up);
        }
    }

    /// Reaps a rank that has ended.
    pub fn reap(&mut self, local_rank: usize, up: &mut Vec<Up>) {
        self.read_messages(local_rank, up);
        let rank = &mut self.ranks[local_rank];
        let Some(child) = &mut rank.child else { return };
        // If a wrapper has died, its MPI program must not run on as a rank that the others take for dead.
        let is_lost = self.plan.fault_tolerant && rank.connection.is_some() && !self.is_in_grace;
        if !self.node_kills_descendants || is_lost {
            child.signal(Signal::SIGKILL);
        }
        let Some(termination) = child.reap(Instant::now()) else { return };
        rank.group = self.is_in_grace.then(|| child.pid());
        rank.child = None;
        log!(debug, "rank {} {termination}", rank.index);
        self.hung_up.retain(|(hung, _)| *hung != local_rank);
        let unasked = matches!(termination, Termination::Signal(signal) if !self.sent.contains(&signal));
        if rank.stage != Stage::Aborted && (!rank.stopped || unasked) {
            up.push(Up::Exited { rank: rank.index, termination, stage: rank.stage });
        } else if self.plan.reports_stopped_ranks {
            up.push(Up::Stopped { rank: rank.index, termination });
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Child> {
        self.ranks.iter().filter_map(|rank| rank.child.as_ref())
    }

    fn signal(&self, signal: Signal) {
        self.children().for_each(|child| child.signal(signal));
    }

    /// Passes on a signal of the user's.
    pub fn pass(&mut self, signal: Signal) {
        // The kernel discards SIGTSTP for a process group without a terminal to return to.
        self.signal(if signal == Signal::SIGTSTP { Signal::SIGSTOP } else { signal });
        self.spawned_jobs.signal(signal);
    }

    /// From now until [`Ranks::stop`], a rank has ended only when all its processes have.
    pub fn begin_grace(&mut self) {
        self.is_in_grace = !self.is_stopping();
    }

    /// Tells the ranks that the end of a peer is no cause for them to fail.
    pub fn announce_termination(&mut self) {
        let current = self.ranks.iter_mut().filter(|rank| rank.version == VERSION);
        current
            .filter_map(|rank| rank.connection.as_mut())
            .for_each(|connection| connection.send(&ToRank::Terminating));
    }

    fn have_ended(&self) -> bool {
        let lives_on = |rank: &Rank| {
            rank.connection.is_some() || rank.group.is_some_and(|group| killpg(group, None).is_ok())
        };
        self.children().next().is_none()
            && self.spawned_jobs.is_empty()
            && !(self.is_in_grace && self.ranks.iter().any(lives_on))
    }

    /// Ends the ranks: with `signal` now, and with SIGKILL soon.
    pub fn stop(&mut self, signal: Signal, up: &mut Vec<Up>) {
        // A rank that is dying already may be the true cause, and its connection is closed by now.
        for local_rank in 0..self.ranks.len() {
            self.read_messages(local_rank, up);
            let rank = &mut self.ranks[local_rank];
            rank.stopped |= rank.connection.is_some() || rank.stage != Stage::Initialized;
        }
        self.hung_up.clear();
        self.is_in_grace = false;
        self.sent.push(signal as i32);
        self.signal(signal);
        self.signal(Signal::SIGCONT);
        self.spawned_jobs.signal(signal);
        self.kill_at.get_or_insert(Instant::now() + KILL_DELAY);
        if self.phase == Phase::Waiting {
            self.phase = Phase::Running;
        }
    }

    pub fn is_stopping(&self) -> bool {
        !self.sent.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        let linger = if let Phase::Lingering(until) = self.phase { Some(until) } else { None };
        [linger, self.kill_at, self.hung_up.first().map(|(_, at)| *at)].into_iter().flatten().min()
    }

    /// Handles the timers. Returns true once, when all ranks have ended and their descendants may be killed.
    pub fn advance(&mut self, now: Instant, up: &mut Vec<Up>) -> bool {
        if self.hung_up.first().is_some_and(|(_, at)| *at <= now) {
            up.push(Up::Disconnected { rank: self.ranks[self.hung_up.remove(0).0].index });
        }
        if self.kill_at.take_if(|at| *at <= now).is_some() {
            self.ranks.iter_mut().for_each(|rank| rank.stopped = true);
            self.sent.push(Signal::SIGKILL as i32);
            self.spawned_jobs = SpawnedJobs::default();
            self.signal(Signal::SIGKILL);
        }
        if self.phase == Phase::Running && self.have_ended() {
            self.phase = Phase::Lingering(now + LINGER);
        }
        let Phase::Lingering(until) = self.phase else { return false };
        if self.has_output() && now < until && !self.sent.contains(&(Signal::SIGKILL as i32)) {
            return false;
        }
        (self.phase, self.kill_at) = (Phase::Draining, None);
        for local_rank in 0..self.ranks.len() {
            self.ranks[local_rank].outputs.iter_mut().for_each(OutputPipe::finish);
            self.pump_output(local_rank, up);
        }
        true
    }

    fn has_output(&self) -> bool {
        self.ranks.iter().flat_map(|rank| &rank.outputs).any(OutputPipe::is_open)
    }

    pub fn is_done(&self) -> bool {
        self.phase == Phase::Draining && !self.has_output()
    }

    pub fn owns(&self, pid: Pid) -> bool {
        self.children().any(|child| child.pid() == pid)
    }
}

impl Drop for Ranks<'_> {
    fn drop(&mut self) {
        // All at once, before each child waits for its own end.
        self.signal(Signal::SIGKILL);
    }
}

fn cannot_start(plan: &Plan, rank: u32, error: &io::Error) -> Failure {
    let program = plan.programs[plan.locations[rank as usize].program as usize].argv[0].display();
    let terminal = if plan.terminals.ranks.contains(&rank) { " in xterm" } else { "" };
    let cause = format!("cannot start {program}{terminal} as {}: {error}", plan.name_rank(rank));
    match error.kind() {
        ErrorKind::NotFound => Failure::new(127, cause),
        ErrorKind::PermissionDenied => Failure::new(126, cause),
        _ if error.raw_os_error() == Some(libc::EMFILE) => {
            Failure::new(1, format!("{cause}. rmpirun needs four descriptors a rank: raise `ulimit -Hn`."))
        }
        _ => Failure::new(1, cause),
    }
}
