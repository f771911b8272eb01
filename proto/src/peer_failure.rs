//! What the end of a connection means for the job.
//!
//! A peer that has finalised and exited ends its connections just as one that has died, or as a broken network.
//! So the end of a connection is judged by whether the peer was free to leave.

/// How this process stands to the peer whose connection has ended.
#[derive(Clone, Copy, Debug)]
pub struct Relation {
    /// The peer belongs to this process's job.
    pub same_job: bool,
    /// They share a communicator that spans jobs or comes from a session, and have not disconnected it.
    pub connected: bool,
    /// This process has entered `MPI_Finalize`.
    pub finalizing: bool,
}

/// What to do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The peer cannot have left in good order: end the job.
    Fatal,
    /// The peer may have finalised and exited. It may also be waiting for a message that was lost, so the job
    /// must end unless all its processes get through `MPI_Finalize`.
    FatalUnlessAllFinalize,
    /// The peer was free to leave.
    Harmless,
}

impl Relation {
    /// Judges the end of a connection.
    pub fn verdict(self) -> Verdict {
        match self {
            Relation { connected: true, .. } | Relation { same_job: true, finalizing: false, .. } => {
                Verdict::Fatal
            }
            Relation { same_job: true, .. } => Verdict::FatalUnlessAllFinalize,
            Relation { same_job: false, .. } => Verdict::Harmless,
        }
    }
}
