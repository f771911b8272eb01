//! A client of PMI-1, which Hydra and Flux speak, and of PMI-2, the protocol of `srun --mpi=pmi2`.
//!
//! In PMI-1 a message is a line, `cmd=NAME key=value ...`. PMI-2 starts with one such line each way. A message is then
//! its length in six characters, and `cmd=NAME;key=value;...`. Binary values travel as hexadecimal, in as many pieces
//! as the launcher's limit demands.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Mutex;
use std::time::Duration;
use std::{env, str};

use nix::errno::Errno;
use nix::poll::PollFlags;

use super::{Place, Store, already_joined};
use crate::bootstrap::environment::number;
use crate::bootstrap::{Error, HANGUP, HostMap, Result, lock, ready};
use crate::codec;
use crate::descriptors::above_stdio;

/// The longest line that every server of PMI-1 reads, and the longest value of PMI-2.
const LINE_LIMIT: usize = 1024;
/// The longest line that we read. The mapping of an irregular job is long.
const REPLY_LIMIT: u64 = 1 << 20;
/// What a key takes at most, with its terminator.
const KEY_ROOM: usize = 40;
/// Ends a stored value that another piece follows.
const MORE: char = '+';
/// The key under which a launcher says where the ranks are.
const MAPPING: &str = "PMI_process_mapping";

#[derive(Clone, Copy, PartialEq)]
enum Version {
    One = 1,
    Two = 2,
}

/// The fields of a message.
type Reply = HashMap<String, String>;

struct Input {
    stream: BufReader<TcpStream>,
    /// The reply to a fence has come, perhaps to a thread that waited for another.
    has_fence_ended: bool,
}

pub struct Pmi {
    /// It may be any stream socket. `TcpStream` is used because it sends without raising SIGPIPE.
    socket: TcpStream,
    /// Keeps messages whole when one thread aborts while another calls.
    writing: Mutex<()>,
    /// Held from a command to its reply.
    input: Mutex<Input>,
    version: Version,
    place: Place,
    /// PMI-1's name for the job's store.
    store_name: String,
    /// Bytes in one stored piece.
    piece: usize,
}

/// Takes the socket for this library. A second MPI library of the process finds the same socket, and would confuse
/// the launcher, which then leaves the job hanging. The libraries share no memory, so the mark is the socket's owner:
/// that is the process to signal of urgent data, which PMI never sends.
fn claim(socket: &TcpStream) -> Result<()> {
    let (fd, me) = (socket.as_raw_fd(), std::process::id() as libc::pid_t);
    // SAFETY: `socket` keeps the descriptor open, and the command takes no argument.
    if unsafe { libc::fcntl(fd, libc::F_GETOWN) } == me {
        return Err(already_joined());
    }
    // SAFETY: `socket` keeps the descriptor open, and the command takes an integer.
    Errno::result(unsafe { libc::fcntl(fd, libc::F_SETOWN, me) }).map_err(io::Error::from)?;
    Ok(())
}

fn field(reply: &Reply, name: &str) -> Option<u32> {
    reply.get(name)?.parse().ok()
}

impl Version {
    fn name(self) -> &'static str {
        if self == Version::One { "PMI-1" } else { "PMI-2" }
    }

    fn error(self, what: &str) -> io::Error {
        io::Error::new(io::ErrorKind::InvalidData, format!("{}: {what}", self.name()))
    }

    /// Reads one reply, and fails if it reports an error.
    fn read_reply(self, stream: &mut impl BufRead) -> io::Result<Reply> {
        let mut body = Vec::new();
        if stream.fill_buf()?.is_empty() {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it has closed the connection"));
        } else if self == Version::One {
            stream.take(REPLY_LIMIT).read_until(b'\n', &mut body)?;
            body.pop_if(|end| *end == b'\n').ok_or_else(|| self.error("a reply has no end"))?;
        } else {
            let mut length = [0; 6];
            stream.read_exact(&mut length)?;
            let length = str::from_utf8(&length).ok().and_then(|text| text.trim().parse().ok());
            body.resize(length.ok_or_else(|| self.error("a reply has no length"))?, 0);
            stream.read_exact(&mut body)?;
        }
        let body = String::from_utf8_lossy(&body);
        let pairs =
            body.split(if self == Version::One { ' ' } else { ';' }).filter_map(|pair| pair.split_once('='));
        let reply: Reply = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        if reply.get("rc").is_some_and(|code| code != "0") { Err(self.error(&body)) } else { Ok(reply) }
    }
}

impl Input {
    /// Reads a reply, and returns it unless it ends a fence.
    fn read(&mut self, version: Version) -> io::Result<Option<Reply>> {
        let reply = version.read_reply(&mut self.stream)?;
        let ends_fence =
            reply.get("cmd").is_some_and(|name| name == "barrier_out" || name == "kvs-fence-response");
        self.has_fence_ended |= ends_fence;
        Ok((!ends_fence).then_some(reply))
    }
}

impl Pmi {
    /// Joins through a socket that the launcher has left open.
    pub fn inherit(socket: TcpStream) -> Result<(Pmi, Place)> {
        claim(&socket)?;
        let mut pmi = Pmi::new(socket)?;
        pmi.place.index = number("PMI_RANK").unwrap_or(0);
        pmi.place.size = number("PMI_SIZE").unwrap_or(0);
        // Slurm's own protocol is PMI-2. Hydra and Flux claim it too, and pass on the variable of an srun around them.
        let is_set = |name| env::var_os(name).is_some();
        let is_slurm = is_set("PMI_JOBID") && !is_set("MPI_LOCALNRANKS") && !is_set("FLUX_JOB_ID");
        pmi.join(if is_slurm { &[Version::Two, Version::One] } else { &[Version::One, Version::Two] })
    }

    /// Joins through a server at `HOST:PORT`, which tells the process with this `id` its rank.
    pub fn dial(address: &str, id: u32) -> Result<(Pmi, Place)> {
        let socket = above_stdio(|| TcpStream::connect(address))
            .map_err(|cause| io::Error::new(cause.kind(), format!("PMI_PORT is {address}: {cause}")))?;
        socket.set_nodelay(true)?;
        let mut pmi = Pmi::new(socket)?;
        pmi.call(&format!("cmd=initack pmiid={id}"))?;
        // One line each has the size, the rank and a flag for debugging.
        let mut settings = Reply::new();
        for _ in 0..3 {
            settings.extend(pmi.version.read_reply(&mut lock(&pmi.input).stream)?);
        }
        (pmi.place.index, pmi.place.size) =
            field(&settings, "rank").zip(field(&settings, "size")).unwrap_or((0, 0));
        pmi.join(&[Version::One])
    }

    fn new(socket: TcpStream) -> io::Result<Pmi> {
        socket.set_nonblocking(false)?;
        let input =
            Input { stream: BufReader::new(above_stdio(|| socket.try_clone())?), has_fence_ended: false };
        Ok(Pmi {
            socket,
            writing: Mutex::new(()),
            input: Mutex::new(input),
            version: Version::One,
            place: Place::default(),
            store_name: String::new(),
            piece: (LINE_LIMIT - 2) / 2,
        })
    }

    fn join(mut self, versions: &[Version]) -> Result<(Pmi, Place)> {
        self.version = self.agree_on(versions)?;
        if self.version == Version::One {
            self.ask_first_version()?
        } else {
            self.ask_second_version()?
        }
        let place = self.place;
        Ok((self, place))
    }

    /// The first of `versions` that the launcher accepts.
    fn agree_on(&self, versions: &[Version]) -> Result<Version> {
        let mut refusal = String::new();
        for &version in versions {
            let (major, minor) = (version as u32, u32::from(version == Version::One));
            match self.call(&format!("cmd=init pmi_version={major} pmi_subversion={minor}")) {
                Ok(reply) if field(&reply, "pmi_version") == Some(major) => return Ok(version),
                Ok(_) => refusal = format!("it does not speak {}", version.name()),
                Err(error) if error.kind() == io::ErrorKind::InvalidData => refusal = error.to_string(),
                Err(error) => return Err(error.into()),
            }
        }
        Err(Error::Foreign(refusal))
    }

    fn ask_first_version(&mut self) -> Result<()> {
        let limits = self.call("cmd=get_maxes")?;
        self.store_name = self.call("cmd=get_my_kvsname")?.remove("kvsname").unwrap_or_default();
        let [keys, values] =
            ["keylen_max", "vallen_max"].map(|name| field(&limits, name).unwrap_or(0) as usize);
        let rest_of_line = "cmd=put kvsname= key= value=\n".len() + self.store_name.len() + KEY_ROOM;
        // A value has a mark, and its limit counts a terminator.
        self.piece = values.min(LINE_LIMIT.saturating_sub(rest_of_line)).saturating_sub(2) / 2;
        if keys < KEY_ROOM || self.piece == 0 {
            return Err(Error::Refused(format!(
                "the launcher's PMI-1 has room for keys of {keys} bytes and values of {values}, but rmpi needs \
                 {KEY_ROOM} and 4"
            )));
        }
        // A launcher that does not know these gives -1, or an error.
        self.place.appnum =
            self.ask("cmd=get_appnum", "appnum").and_then(|text| text.parse().ok()).unwrap_or(0);
        self.place.universe = self.ask("cmd=get_universe_size", "size").and_then(|text| text.parse().ok());
        Ok(())
    }

    fn ask_second_version(&mut self) -> Result<()> {
        let job = env::var("PMI_JOBID").map_or(String::new(), |id| format!("pmijobid={id};"));
        let reply = self.call(&format!("cmd=fullinit;{job}pmirank={};threaded=FALSE;", self.place.index))?;
        (self.place.index, self.place.size) =
            field(&reply, "rank").zip(field(&reply, "size")).unwrap_or((0, 0));
        self.place.appnum = field(&reply, "appnum").unwrap_or(0);
        Ok(())
    }

    fn send(&self, command: &str) -> io::Result<()> {
        let message = match self.version {
            Version::One => format!("{command}\n"),
            Version::Two => format!("{:<6}{command}", command.len()),
        };
        let _whole = lock(&self.writing);
        (&self.socket).write_all(message.as_bytes())
    }

    fn call(&self, command: &str) -> io::Result<Reply> {
        let mut input = lock(&self.input);
        self.send(command)?;
        loop {
            if let Some(reply) = input.read(self.version)? {
                return Ok(reply);
            }
        }
    }

    /// One field of the reply to a command that may fail.
    fn ask(&self, command: &str, name: &str) -> Option<String> {
        self.call(command).ok()?.remove(name)
    }

    fn get_text(&self, key: &str) -> io::Result<String> {
        let mut reply = self.call(&match self.version {
            Version::One => format!("cmd=get kvsname={} key={key}", self.store_name),
            Version::Two => format!("cmd=kvs-get;jobid=;srcid=-1;key={key};"),
        })?;
        reply.remove("value").ok_or_else(|| self.version.error(&format!("{key} is missing")))
    }
}

impl Store for Pmi {
    fn protocol(&self) -> &'static str {
        self.version.name()
    }

    fn put(&self, topic: &str, value: &[u8]) -> io::Result<()> {
        let mut pieces = value.chunks(self.piece).enumerate().peekable();
        while let Some((number, piece)) = pieces.next() {
            let key = format!("rmpi-{topic}-{}-{number}", self.place.index);
            let text = format!("{}{}", hex::encode(piece), if pieces.peek().is_some() { MORE } else { '.' });
            self.call(&match self.version {
                Version::One => format!("cmd=put kvsname={} key={key} value={text}", self.store_name),
                Version::Two => format!("cmd=kvs-put;key={key};value={text};"),
            })?;
        }
        Ok(())
    }

    fn get(&self, topic: &str, owner: u32) -> io::Result<Vec<u8>> {
        let mut value = vec![];
        for number in 0..codec::LIMIT / self.piece {
            let key = format!("rmpi-{topic}-{owner}-{number}");
            let mut text = self.get_text(&key)?;
            let mark = text.pop();
            value.extend(hex::decode(text).map_err(|_| self.version.error(&format!("{key} is damaged")))?);
            if mark != Some(MORE) {
                break;
            }
        }
        Ok(value)
    }

    fn begin_fence(&self) -> io::Result<()> {
        lock(&self.input).has_fence_ended = false;
        self.send(if self.version == Version::One { "cmd=barrier_in" } else { "cmd=kvs-fence;" })
    }

    fn has_fence_ended(&self, timeout: Duration) -> io::Result<bool> {
        let look = || {
            let mut input = lock(&self.input);
            let has_reply =
                !input.stream.buffer().is_empty() || ready(&self.socket, PollFlags::POLLIN, Duration::ZERO);
            if !input.has_fence_ended && has_reply && input.read(self.version)?.is_some() {
                return Err(self.version.error("it answered out of turn"));
            }
            Ok(input.has_fence_ended)
        };
        // The wait holds no lock, so that other threads can get.
        Ok(look()? || ready(&self.socket, PollFlags::POLLIN, timeout) && look()?)
    }

    fn host_map(&self) -> Option<HostMap> {
        let text = match self.version {
            Version::One => self.get_text(MAPPING).ok(),
            Version::Two => self.ask(&format!("cmd=info-getjobattr;key={MAPPING};"), "value"),
        };
        HostMap::from_process_mapping(&text?, self.place.size)
    }

    fn is_gone(&self, timeout: Duration) -> bool {
        ready(&self.socket, HANGUP, timeout)
    }

    fn abort(&self, code: u8) {
        let _ = self.send(&match self.version {
            Version::One => format!("cmd=abort exitcode={code}"),
            Version::Two => format!("cmd=abort;isworld=TRUE;msg=exit code {code};"),
        });
    }

    fn demands_finalize(&self) -> bool {
        self.version == Version::One
    }

    fn finalize(&self) -> io::Result<()> {
        self.call(if self.version == Version::One { "cmd=finalize" } else { "cmd=finalize;" }).map(drop)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(2000)
        })]

        #[test]
        fn arbitrary_replies_hold_no_more_than_was_sent(length in "[0-9 -]{6}|[0-9] {5}", body in "[a-c=; \né]{0,12}") {
            for version in [Version::One, Version::Two] {
                if let Ok(reply) = version.read_reply(&mut format!("{length}{body}").as_bytes()) {
                    prop_assert!(reply.len() <= body.matches('=').count());
                }
            }
        }
    }
}
