//! What travels up and down the tree of hosts.

use std::{fmt, io, net::IpAddr};

use nix::sys::signal::Signal;
use rmpi_control::bootstrap::Cards;
use rmpi_control::diagnostics::Insight;
use rmpi_control::network::Survey;
use serde::{Deserialize, Serialize};

use crate::plan::Plan;

/// The most bytes of one stream in one message. Each stream has one message in flight, so this trades
/// the launcher's memory for each rank against the round trips of a fast writer.
pub const CHUNK: usize = 32 << 10;

/// Why a job failed or could not start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// The exit status to pass on. It is never 0.
    pub code: u8,
    /// The first cause, as rmpirun prints it.
    pub message: String,
}

impl Failure {
    pub(crate) fn new(code: u8, cause: impl fmt::Display) -> Failure {
        Failure { code, message: format!("rmpirun: {cause}") }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Failure {
        Failure::new(1, error)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Out,
    Err,
}

/// One output stream of one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub rank: u32,
    pub stream: Stream,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Code(u8),
    Signal(i32),
}

impl Ending {
    /// The status that a shell would report.
    pub fn code(self) -> u8 {
        match self {
            Ending::Code(code) => code,
            Ending::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Ending::Code(code) => write!(f, "exited with code {code}"),
            Ending::Signal(number) => match Signal::try_from(number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// How far a rank has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// It has not called `MPI_Init`.
    Outside,
    Inside,
    Finalized,
    Aborted,
}

/// Towards the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// The host has the plan and waits for [`Down::Start`].
    Ready {
        host: u32,
        survey: Survey,
    },
    Card {
        rank: u32,
        card: Vec<u8>,
    },
    WantCards {
        rank: u32,
        wanted: Vec<u32>,
    },
    Finalizing {
        rank: u32,
    },
    /// A rank in `MPI_Finalize` has lost a connection. That is a failure unless all ranks finalise.
    Lost {
        rank: u32,
        failure: Failure,
    },
    Insight {
        rank: u32,
        insight: Insight,
    },
    /// No bytes mean the end of the stream. After any others it waits for [`Down::Resume`].
    Output {
        source: Source,
        bytes: Vec<u8>,
    },
    /// Rank 0 has room for more input.
    InputTaken,
    /// A line for the launcher's standard error.
    Note(String),
    /// A rank ended, and not because it was told to.
    Exited {
        rank: u32,
        ending: Ending,
        stage: Stage,
    },
    /// A rank's MPI program is gone without `MPI_Finalize`, though the wrapper around it runs on.
    Vanished {
        rank: u32,
    },
    Aborted(Failure),
    Failed(Failure),
    /// Everything on this host and below it has ended. It goes one step only.
    Done,
    /// A sign of life. It goes one step only.
    Ping,
}

/// Away from the launcher.
#[derive(Debug, Serialize, Deserialize)]
pub enum Down {
    /// The first message on a link.
    Plan(Box<Plan>),
    /// Start the ranks. Holds each host's address.
    Start(Vec<IpAddr>),
    Cards(Vec<Vec<u8>>),
    /// The answer to [`Up::WantCards`].
    SomeCards {
        rank: u32,
        cards: Cards,
    },
    Finalized,
    /// Put the question with this number to the ranks.
    Ask(u64),
    Resume(Source),
    /// For rank 0. No bytes mean the end of the input.
    Input(Vec<u8>),
    /// Pass this signal to the ranks.
    Signal(i32),
    /// End the ranks, first with this signal.
    Stop(i32),
    Ping,
}
