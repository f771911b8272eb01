//! Writes the ranks' timelines as they come, in the Chrome trace format.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rmpi_control::diagnostics::Event;
use serde_json::Value;

use super::report::name_ranks;
use crate::plan::Plan;

/// How every trace starts.
const SIGNATURE: &[u8] = b"[\n{\"pid\":1,\"ph\":\"M\",\"name\":\"process_name\",";

pub struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
    /// The launcher's start, in nanoseconds since 1970.
    origin: u64,
    written: bool,
    /// Ranks that have reached their limit of events.
    full: Vec<u32>,
}

/// Nanoseconds, shown as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

fn explain(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("cannot write the trace {}: {cause}", path.display()))
}

/// Fails if `path` is a file that a trace must not replace. In `--trace ./prog arg`, it is the program.
fn ensure_replaceable(path: &Path) -> io::Result<()> {
    let Some(found) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else { return Ok(()) };
    let mut start = Vec::new();
    if found.len() > 0 {
        File::open(path)?.take(SIGNATURE.len() as u64).read_to_end(&mut start)?;
    }
    let is_executable = found.permissions().mode() & 0o111 != 0;
    // Some file systems show every file as executable, so an earlier trace may be.
    if start == SIGNATURE || (found.len() == 0 && !is_executable) {
        return Ok(());
    }
    let kind = if is_executable { "an executable" } else { "a file that holds something else" };
    Err(io::Error::other(format!("it would overwrite {kind}. Name a new file: --trace FILE PROGRAM")))
}

impl Trace {
    pub fn create(path: &Path, plan: &Plan) -> io::Result<Trace> {
        ensure_replaceable(path).map_err(explain(path))?;
        let file = BufWriter::new(File::create(path).map_err(explain(path))?);
        let origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let mut trace = Trace { path: path.into(), file, origin, written: false, full: Vec::new() };
        for rank in 0..plan.size() {
            let name = Value::from(plan.name_rank(rank));
            trace.write(rank, format_args!(r#""ph":"M","name":"process_name","args":{{"name":{name}}}"#))?;
        }
        // If rmpirun is killed, the next run must still know the file for a trace.
        trace.file.flush().map_err(explain(path))?;
        Ok(trace)
    }

    fn write(&mut self, rank: u32, fields: fmt::Arguments) -> io::Result<()> {
        let separator = if std::mem::replace(&mut self.written, true) { ",\n" } else { "[\n" };
        // Process 0 means the idle task to some viewers, and so does thread 0.
        write!(self.file, r#"{separator}{{"pid":{},{fields}}}"#, rank + 1).map_err(explain(&self.path))
    }

    pub fn add(&mut self, rank: u32, events: Vec<Event>) -> io::Result<()> {
        let origin = self.origin;
        let when = |time: u64| Micros(time.saturating_sub(origin));
        events.into_iter().try_for_each(|event| match event {
            Event::Call { thread, name, start, end, count, bytes } => {
                let (tid, name, ts, dur) = (thread + 1, Value::from(name), when(start), Micros(end - start));
                let args = format_args!(r#""args":{{"calls":{count},"bytes":{bytes}}}"#);
                self.write(
                    rank,
                    format_args!(r#""tid":{tid},"ph":"X","name":{name},"ts":{ts},"dur":{dur},{args}"#),
                )
            }
            Event::Message { thread, at, id, arrives } => {
                let (tid, ph, ts) = (thread + 1, if arrives { 'f' } else { 's' }, when(at));
                let kind = r#""bp":"e","cat":"message","name":"message""#;
                self.write(rank, format_args!(r#""tid":{tid},"ph":"{ph}","id":"{id:#x}","ts":{ts},{kind}"#))
            }
            Event::Full => {
                self.full.push(rank);
                Ok(())
            }
        })
    }

    /// Returns a notice if the trace is incomplete.
    pub fn close(mut self) -> io::Result<Option<String>> {
        self.file.write_all(b"\n]\n").and_then(|()| self.file.flush()).map_err(explain(&self.path))?;
        self.full.sort_unstable();
        let notice = || {
            format!("rmpirun: the trace ends early for {}, at the limit of events", name_ranks(&self.full))
        };
        Ok((!self.full.is_empty()).then(notice))
    }
}
