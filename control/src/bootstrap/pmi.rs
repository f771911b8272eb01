//! A client of PMI-2, the protocol of `srun --mpi=pmi2`.
//!
//! After one `init` line each way, a message is its length in six characters, then
//! `cmd=NAME;key=value;...`. Binary values travel as hexadecimal.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, OnceLock};
use std::{env, str};

use mio::net::TcpListener;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::sys::socket::{SockType, getsockopt, sockopt};
use serde::{Deserialize, Serialize};

use super::ring::{Loss, Watch};
use super::{BusinessCards, Error, JobInfo, Result, exit_code, lock, number, singleton};
use crate::network::{self, HostNetwork};
use crate::noise::{Initiator, Responder};
use crate::{JobId, Key, VERSION, codec, log, socket};

/// Bytes in one stored value: as hexadecimal, with a mark, they fit PMI's 1024 characters.
const PIECE: usize = 500;
/// Ends a stored value that another piece follows.
const MORE: char = '+';
/// The longest reply to `init` that we read.
const INIT_REPLY_LIMIT: usize = 256;
/// The prologue of the handshakes in which rank 0 hands out the key.
const KEY_PROLOGUE: &[u8] = b"job key";

pub struct Pmi {
    /// It may be any stream socket. `TcpStream` is used because it sends without raising SIGPIPE.
    socket: TcpStream,
    writing: Mutex<()>,
    pub index: u32,
    pub size: u32,
    appnum: u32,
    /// Where the previous process [watches](Watch) this one.
    liveness_listener: OnceLock<TcpListener>,
    next_rank: OnceLock<Mutex<Watch>>,
}

/// What each process tells the others, from which all derive the same picture of the job.
#[derive(Serialize, Deserialize)]
struct ProcessInfo {
    host: String,
    network: HostNetwork,
    cpus: Vec<u16>,
    /// Its cores under the CPU quota, if that is fewer than `cpus`.
    quota: Option<u32>,
    /// Set by process 0.
    id: Option<JobId>,
    /// Set by process 0, if it and srun are on the job's only host.
    key: Option<Key>,
    /// Otherwise the key travels in the answer to this first message of a handshake.
    key_request: Vec<u8>,
}

/// The socket named by `PMI_FD`, if it is open. Children inherit the variable but not the socket.
pub fn inherited_socket() -> Option<TcpStream> {
    let fd = RawFd::try_from(number("PMI_FD")?).ok()?;
    // SAFETY: `fd` is not -1, since it was parsed as unsigned. The launcher leaves it open for this process, and
    // nothing in rmpi closes it. If it is not open after all, the first call below fails and ends the borrow.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    getsockopt(&fd, sockopt::SockType).ok().filter(|kind| *kind == SockType::Stream)?;
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    fd.try_clone_to_owned().ok().map(TcpStream::from)
}

/// Takes the socket for this library. A second MPI library of the process finds the same socket, and would confuse
/// Slurm, which then leaves the job hanging. The libraries share no memory, so the mark is the socket's owner: that is
/// the process to signal of urgent data, which PMI never sends.
fn claim(socket: &TcpStream) -> Result<()> {
    let (fd, me) = (socket.as_raw_fd(), std::process::id() as libc::pid_t);
    // SAFETY: `socket` keeps the descriptor open, and the command takes no argument.
    if unsafe { libc::fcntl(fd, libc::F_GETOWN) } == me {
        let cause = "another MPI library of this process has already joined the job, and only one can";
        return Err(Error::Refused(cause.into()));
    }
    // SAFETY: `socket` keeps the descriptor open, and the command takes an integer.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETOWN, me) }).map_err(io::Error::from)?;
    Ok(())
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("PMI-2: {what}"))
}

/// Reads one reply, and fails if it reports an error.
pub fn read_reply(mut stream: impl Read) -> io::Result<HashMap<String, String>> {
    let mut length = [0; 6];
    stream.read_exact(&mut length)?;
    let length = str::from_utf8(&length).ok().and_then(|text| text.trim().parse().ok());
    let mut body = vec![0; length.ok_or_else(|| malformed("a reply has no length"))?];
    stream.read_exact(&mut body)?;
    let body = String::from_utf8_lossy(&body);
    let pairs = body.split(';').filter_map(|pair| pair.split_once('='));
    let reply: HashMap<_, _> = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    if reply.get("rc").is_some_and(|code| code != "0") { Err(malformed(&body)) } else { Ok(reply) }
}

impl Pmi {
    pub fn join(socket: TcpStream) -> Result<Pmi> {
        claim(&socket)?;
        let mut pmi = Pmi {
            socket,
            writing: Mutex::new(()),
            index: 0,
            size: 0,
            appnum: 0,
            liveness_listener: OnceLock::new(),
            next_rank: OnceLock::new(),
        };
        pmi.init()?;
        let job = env::var("PMI_JOBID").map_or(String::new(), |id| format!("pmijobid={id};"));
        let rank = number("PMI_RANK").unwrap_or(0);
        let reply = pmi.call(&format!("cmd=fullinit;{job}pmirank={rank};threaded=FALSE;"))?;
        let field = |name| reply.get(name).and_then(|value| value.parse::<u32>().ok());
        let place = field("rank").zip(field("size")).filter(|(rank, size)| rank < size);
        (pmi.index, pmi.size) = place.ok_or_else(|| malformed("the launcher gave no rank and size"))?;
        pmi.appnum = field("appnum").unwrap_or(0);
        Ok(pmi)
    }

    fn init(&self) -> Result<()> {
        (&self.socket).write_all(b"cmd=init pmi_version=2 pmi_subversion=0\n")?;
        let mut line = vec![];
        while line.last() != Some(&b'\n') && line.len() < INIT_REPLY_LIMIT {
            let mut byte = [0];
            (&self.socket).read_exact(&mut byte)?;
            line.extend(byte);
        }
        let line = String::from_utf8_lossy(&line);
        let has = |word| line.split_whitespace().any(|found| found == word);
        if has("pmi_version=2") && has("rc=0") {
            Ok(())
        } else {
            Err(Error::Foreign(format!("it answered {:?}", line.trim())))
        }
    }

    /// Waits for every other process.
    pub fn describe_job(&self) -> Result<JobInfo> {
        let mut own = singleton()?;
        let cpus = Vec::from_iter(crate::affinity::allowed().into_iter().map(|cpu| cpu as u16));
        let network = HostNetwork::own(launch_address())?;
        let is_here = |at: IpAddr| at.is_loopback() || network.interfaces.iter().any(|own| own.address == at);
        let stays_here = number("SLURM_STEP_NUM_NODES") == Some(1) && launch_address().is_some_and(is_here);
        let (initiator, key_request) = Initiator::start(&Key::PUBLIC, KEY_PROLOGUE, &[])?;
        let info = ProcessInfo {
            host: own.host_names.remove(0),
            network,
            quota: Some(own.cores).filter(|cores| (*cores as usize) < cpus.len()),
            cpus,
            id: (self.index == 0).then_some(own.id),
            key: (self.index == 0 && stays_here).then(|| own.key.clone()),
            key_request,
        };
        self.begin_allgather("host", &codec::encode(&(VERSION, codec::encode(&info))))?;
        let all = self.end_allgather("host")?;
        let read = |(index, bytes): (usize, &Vec<u8>)| match codec::decode::<(String, Vec<u8>)>(bytes)? {
            (version, body) if version == VERSION => Ok(codec::decode(&body)?),
            (version, _) => Err(Error::Refused(format!(
                "rank {index} runs rmpi {version}, but rank {} runs rmpi {VERSION}",
                self.index
            ))),
        };
        let all: Vec<ProcessInfo> = all.iter().enumerate().map(read).collect::<Result<_>>()?;

        let (mut numbers, mut host_names, mut networks) = (HashMap::new(), vec![], vec![]);
        let number = |process: &ProcessInfo| {
            *numbers.entry((process.host.clone(), process.network.interfaces.clone())).or_insert_with(|| {
                host_names.push(process.host.clone());
                networks.push(process.network.clone());
                networks.len() as u32 - 1
            })
        };
        let host_of: Vec<u32> = all.iter().map(number).collect();
        let host = host_of[self.index as usize];
        let choice = env::var("RMPI_IFACE").ok();
        let addresses = network::choose(&host_names, &networks, choice.as_deref()).map_err(Error::Refused)?;
        let local = || all.iter().zip(&host_of).filter(|(_, at)| **at == host).map(|(process, _)| process);
        let cpus: BTreeSet<_> = local().flat_map(|process| &process.cpus).collect();
        let cores = local().filter_map(|process| process.quota).fold(cpus.len() as u32, u32::min);
        let id = all[0].id.ok_or_else(|| malformed("rank 0 gave no identifier"))?;
        let key = all[0].key.clone().map_or_else(|| self.share_key(&all, &own.key, initiator), Ok)?;
        let (index, size, address) = (self.index, self.size, addresses[host as usize]);
        Ok(JobInfo {
            id,
            key,
            index,
            size,
            host_of,
            host_names,
            address,
            universe: size,
            cores,
            appnum: self.appnum,
            ..own
        })
    }

    /// Gives every process rank 0's `own` key, in a way that hides it from whoever listens to Slurm's traffic.
    fn share_key(&self, all: &[ProcessInfo], own: &Key, initiator: Initiator) -> Result<Key> {
        if self.index == 0 {
            for (index, process) in (0..).zip(all) {
                let (responder, _) = Responder::read(&Key::PUBLIC, KEY_PROLOGUE, &process.key_request)?;
                self.store("key", index, &responder.answer(&own.0)?.1)?;
            }
        }
        self.call("cmd=kvs-fence;")?;
        let (_, key) = initiator.finish(&self.fetch("key", self.index)?)?;
        Ok(codec::decode(&key)?)
    }

    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    fn send(&self, command: &str) -> io::Result<()> {
        let _whole = lock(&self.writing);
        (&self.socket).write_all(format!("{:<6}{command}", command.len()).as_bytes())
    }

    fn call(&self, command: &str) -> io::Result<HashMap<String, String>> {
        self.send(command)?;
        read_reply(&self.socket)
    }

    pub fn publish(&self, address: IpAddr, card: &[u8]) -> Result<()> {
        let own = socket::listen(address)?;
        let own = self.liveness_listener.get_or_init(|| own);
        self.begin_allgather("card", &codec::encode(&(own.local_addr()?, card)))
    }

    /// The first call waits for all the cards. Nothing else is asked of the launcher between `publish` and it.
    pub fn take_cards(&self, job: &JobInfo) -> Result<BusinessCards> {
        if self.next_rank.get().is_some() {
            return Ok(Vec::new());
        }
        let all = self.end_allgather("card")?;
        let all = all.iter().map(|bytes| codec::decode::<(SocketAddr, Vec<u8>)>(bytes));
        let (addresses, cards): (Vec<_>, Vec<_>) = all.collect::<io::Result<_>>()?;
        let to = addresses[self.next() as usize];
        let mut watch = Watch::new(to);
        watch.connect().map_err(|loss| {
            Error::Refused(format!(
                "{}. RMPI_IFACE chooses the network.",
                self.describe_loss(job, &watch, loss)
            ))
        })?;
        log!(debug, "watching rank {} at {to}, since the launcher would not report its death", self.next());
        self.next_rank.get_or_init(|| Mutex::new(watch));
        Ok((0..).zip(cards).collect())
    }

    fn next(&self) -> u32 {
        (self.index + 1) % self.size
    }

    /// What has become of the process that this one watches, if it is lost.
    pub fn lost_peer(&self, job: &JobInfo) -> Option<String> {
        let mut watch = self.next_rank.get()?.try_lock().ok()?;
        watch.check().err().map(|loss| self.describe_loss(job, &watch, loss))
    }

    fn describe_loss(&self, job: &JobInfo, watch: &Watch, loss: Loss) -> String {
        let (this, next) = (job.name_rank(self.index), job.name_rank(self.next()));
        match loss {
            Loss::Died => format!("{next} ended without calling MPI_Finalize"),
            Loss::Unreachable(cause) => format!(
                "{this} cannot reach {next} at {} within {} s (RMPI_HOST_TIMEOUT sets the limit): {cause}",
                watch.address,
                watch.limit.as_secs_f64()
            ),
        }
    }

    fn store(&self, topic: &str, index: u32, value: &[u8]) -> Result<()> {
        let last = value.len() / PIECE;
        for piece in 0..=last {
            let mut text = hex::encode(&value[piece * PIECE..value.len().min((piece + 1) * PIECE)]);
            text.push(if piece < last { MORE } else { '.' });
            self.call(&format!("cmd=kvs-put;key=rmpi-{topic}-{index}-{piece};value={text};"))?;
        }
        Ok(())
    }

    fn begin_allgather(&self, topic: &str, value: &[u8]) -> Result<()> {
        self.store(topic, self.index, value)?;
        Ok(self.send("cmd=kvs-fence;")?)
    }

    fn end_allgather(&self, topic: &str) -> Result<Vec<Vec<u8>>> {
        read_reply(&self.socket)?;
        (0..self.size).map(|index| self.fetch(topic, index)).collect()
    }

    fn fetch(&self, topic: &str, index: u32) -> Result<Vec<u8>> {
        let mut value = vec![];
        for piece in 0..codec::LIMIT / PIECE {
            let key = format!("rmpi-{topic}-{index}-{piece}");
            let mut reply = self.call(&format!("cmd=kvs-get;jobid=;srcid=-1;key={key};"))?;
            let mut text = reply.remove("value").ok_or_else(|| malformed(&format!("{key} is missing")))?;
            let mark = text.pop();
            value.extend(hex::decode(text).map_err(|_| malformed(&format!("{key} is damaged")))?);
            if mark != Some(MORE) {
                break;
            }
        }
        Ok(value)
    }

    pub fn begin_finalize(&self) -> Result<()> {
        Ok(self.send("cmd=kvs-fence;")?)
    }

    pub fn end_finalize(&self) -> Result<()> {
        read_reply(&self.socket)?;
        // No process may exit until the one that watches it knows that the job is over.
        self.call("cmd=kvs-fence;")?;
        self.call("cmd=finalize;")?;
        Ok(())
    }

    pub fn abort(&self, code: i32) {
        // The caller exits whether or not the launcher hears this.
        let _ = self.send(&format!("cmd=abort;isworld=TRUE;msg=exit code {};", exit_code(code)));
    }
}

/// The address from which `srun` reached this node, and so one on a network that works.
fn launch_address() -> Option<IpAddr> {
    env::var("SLURM_LAUNCH_NODE_IPADDR").ok()?.parse().ok()
}
