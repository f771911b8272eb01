//! What ranks and agents say to rmpirun.
//!
//! The side that dials sends a [`Hello`], and the side that listens answers with a proof of its own.
//! Frames of [`codec`](crate::codec) follow. Nothing of variable length is read before the proof holds.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;
use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes, little_endian::U32};

use super::{Cards, JobInfo};
use crate::diagnostics::Insight;
use crate::key::{self, Key, Proof};

/// The version that all the processes of a job must share.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// How long the report of a lost connection is held back, since the peer's death would tell more.
pub const LOSS_GRACE: Duration = Duration::from_secs(3);

/// The environment variable that holds a rank's [`Contact`].
pub const CONTACT_VARIABLE: &str = "RMPI_CONTACT";

/// The environment variable that names a rank's initial error handler.
pub const ERRHANDLER_VARIABLE: &str = "RMPI_INITIAL_ERRHANDLER";

/// Its values, as the standard spells them. The first is the default.
pub const ERRHANDLERS: [&str; 3] = ["mpi_errors_are_fatal", "mpi_errors_abort", "mpi_errors_return"];

/// How a rank reaches the agent on its host.
#[derive(Clone, Debug, PartialEq)]
pub struct Contact {
    /// The agent's port on loopback.
    pub port: u16,
    /// The rank's index in the job.
    pub index: u32,
    /// The job's key.
    pub key: Key,
}

impl fmt::Display for Contact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{},{}", self.port, self.index, hex::encode(self.key.0))
    }
}

impl FromStr for Contact {
    type Err = io::Error;

    fn from_str(text: &str) -> io::Result<Contact> {
        let parse = || {
            let mut fields = text.split(',');
            let (port, index) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Contact { port, index, key: Key(hex::FromHex::from_hex(fields.next()?).ok()?) })
        };
        parse().ok_or_else(|| io::Error::other(format!("{CONTACT_VARIABLE} is not as rmpirun sets it")))
    }
}

/// Who dials. A proof for one role is worthless for the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A rank, calling the agent on its host.
    Rank,
    /// An agent, calling the one that started it.
    Agent,
}

/// The first bytes of a connection. Every version keeps this layout, so that a mismatch can be named.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Hello {
    version: [u8; 28],
    id: U32,
    nonce: [u8; 16],
    proof: Proof,
}

impl Hello {
    /// Its size on the wire.
    pub const SIZE: usize = size_of::<Hello>();

    /// The greeting of the rank or host numbered `id`.
    pub fn new(key: &Key, role: Role, id: u32, version: &str) -> io::Result<Hello> {
        let mut hello = Hello { version: [0; 28], id: id.into(), nonce: key::random()?, proof: [0; 32] };
        hello.version.iter_mut().zip(version.bytes()).for_each(|(to, from)| *to = from);
        hello.proof = key.prove(&[b"bootstrap hello", &[role as u8], hello.signed()]);
        Ok(hello)
    }

    /// The greeting in `bytes`, if its sender knows the key.
    pub fn verify(bytes: &[u8], key: &Key, role: Role) -> Option<Hello> {
        let hello = Hello::read_from_bytes(bytes).ok()?;
        key.verify(&[b"bootstrap hello", &[role as u8], hello.signed()], &hello.proof).then_some(hello)
    }

    fn signed(&self) -> &[u8] {
        &self.as_bytes()[..Hello::SIZE - size_of::<Proof>()]
    }

    /// The number of the rank or host that dials.
    pub fn id(&self) -> u32 {
        self.id.get()
    }

    /// The version of rmpi that dials.
    pub fn version(&self) -> String {
        String::from_utf8_lossy(&self.version).trim_end_matches('\0').to_owned()
    }

    /// The listener's proof.
    pub fn answer(&self, key: &Key) -> Proof {
        key.prove(&[b"bootstrap answer", self.signed()])
    }

    /// Sends the greeting on a blocking stream, and checks the answer.
    pub fn introduce(&self, mut stream: &TcpStream, key: &Key) -> io::Result<()> {
        stream.set_nodelay(true)?;
        stream.write_all(self.as_bytes())?;
        let mut answer = Proof::default();
        stream.read_exact(&mut answer)?;
        if key.verify(&[b"bootstrap answer", self.signed()], &answer) {
            Ok(())
        } else {
            Err(io::Error::other("the other end does not know the job's key"))
        }
    }
}

/// From a rank to its agent.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromRank {
    /// Its part of the exchange.
    Card(Vec<u8>),
    /// It wants the cards of these ranks, and cannot wait for all.
    WantCards(Vec<u32>),
    /// It has reached `MPI_Finalize`.
    Finalize,
    /// It has lost a connection since then. Unless all ranks finalise, the job is to end with this line.
    Lost(String),
    /// It ends the job.
    Abort {
        /// The code to pass on.
        code: i32,
        /// The line to print.
        message: String,
    },
    /// It tells of itself.
    Insight(Insight),
}

/// From an agent to a rank.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToRank {
    /// The rank has joined.
    Welcome(Box<JobInfo>),
    /// It may not join, for this reason.
    Refused(String),
    /// Every rank's card.
    Cards(Vec<Vec<u8>>),
    /// The cards that it has asked for.
    SomeCards(Cards),
    /// Every rank has reached `MPI_Finalize`.
    Finalized,
    /// It is to say what it waits for, when it next does. This may come at any time, and its number is not 0.
    Ask(u64),
}
