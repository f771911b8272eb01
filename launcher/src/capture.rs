//! Running a job on this host from inside another program.

use std::ffi::OsString;
use std::time::{Duration, Instant};
use std::{io, mem};

use rmpi_control::agent_protocol::{Failure, Source, Stream};

use crate::USAGE;
use crate::host::Node;
use crate::plan::Job;
use crate::root::{self, OutputSink};
use crate::sys::process;

/// How much of the end of each rank's output is kept.
const KEPT: usize = 4 << 20;

/// How a captured job went.
#[derive(Debug)]
pub struct Captured {
    /// Why it failed, if it did.
    pub failure: Option<Failure>,
    /// Each rank's standard output and error together: at least the last 4 MiB.
    pub output: Vec<Vec<u8>>,
}

struct Recorder {
    output: Vec<Vec<u8>>,
    taken: Vec<Source>,
    /// What the launcher has to say besides its verdict, such as backtraces.
    notes: Vec<String>,
}

impl OutputSink for Recorder {
    fn take(&mut self, source: Source, bytes: Vec<u8>) {
        let output = &mut self.output[source.rank as usize];
        if output.len() > 2 * KEPT {
            output.drain(..output.len() - KEPT);
        }
        self.taken.extend((!bytes.is_empty()).then_some(source));
        output.extend(bytes);
    }

    fn note(&mut self, _: Stream, line: &str) {
        self.notes.push(line.into());
    }

    fn advance(&mut self, _: Instant) -> io::Result<Vec<Source>> {
        Ok(mem::take(&mut self.taken))
    }
}

/// Runs `ranks` copies of the command `argv` on this host, with `variables` added to the environment,
/// and ends them after `limit`.
///
/// It needs no installed rmpirun, and leaves the caller's signals and standard streams alone. Several
/// threads may call it at once. The ranks are not bound to cores, and they die with the calling thread.
pub fn capture(
    ranks: u32,
    argv: Vec<OsString>,
    variables: Vec<(OsString, OsString)>,
    limit: Duration,
) -> Captured {
    let mut recorder = Recorder { output: vec![], taken: vec![], notes: vec![] };
    let run = |job: Job| {
        process::raise_file_limit()?;
        recorder.output.resize(ranks as usize, vec![]);
        root::run_job(&job, Node::new(&job.plan, job.plan.local_host, None, None)?, &mut recorder, None)
    };
    let job = Job::local(ranks, argv, variables, limit).map_err(|cause| Failure::new(USAGE, cause));
    let mut failure = job.and_then(run).unwrap_or_else(Some);
    if let Some(Failure { message, .. }) = &mut failure {
        recorder.notes.retain(|note| note != message);
        message.extend(recorder.notes.iter().flat_map(|note| ["\n", note]));
    }
    Captured { failure, output: recorder.output }
}
