//! Writes the ranks' timelines as they come, in the Chrome trace format.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rmpi_transport::bootstrap::insight::Event;
use serde_json::{Value, json};

use super::report::name_ranks;
use crate::plan::Plan;

pub struct Trace {
    path: PathBuf,
    file: BufWriter<File>,
    /// The launcher's start, in nanoseconds since 1970.
    origin: u64,
    written: bool,
    /// Ranks that have reached their limit of events.
    full: Vec<u32>,
}

fn explain(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |cause| io::Error::other(format!("cannot write the trace {}: {cause}", path.display()))
}

impl Trace {
    pub fn create(path: &Path, plan: &Plan) -> io::Result<Trace> {
        let file = BufWriter::new(File::create(path).map_err(explain(path))?);
        let origin = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
        let mut trace = Trace { path: path.into(), file, origin, written: false, full: Vec::new() };
        for rank in 0..plan.size() {
            // Process 0 means the idle task to some viewers.
            let name = json!({ "name": plan.name_rank(rank) });
            trace.write(&json!({ "ph": "M", "name": "process_name", "pid": rank + 1, "args": name }))?;
        }
        Ok(trace)
    }

    fn write(&mut self, event: &Value) -> io::Result<()> {
        let separator = if std::mem::replace(&mut self.written, true) { ",\n" } else { "[\n" };
        write!(self.file, "{separator}{event}").map_err(explain(&self.path))
    }

    pub fn add(&mut self, rank: u32, events: Vec<Event>) -> io::Result<()> {
        let micros = |from: u64, to: u64| to.saturating_sub(from) as f64 / 1000.0;
        for event in events {
            self.write(&match event {
                Event::Call { thread, name, start, end, count, bytes } => json!({
                    "ph": "X", "name": name, "pid": rank + 1, "tid": thread + 1, "ts": micros(self.origin, start),
                    "dur": micros(start, end), "args": { "calls": count, "bytes": bytes },
                }),
                Event::Message { thread, at, id, arrives } => json!({
                    "ph": if arrives { "f" } else { "s" }, "bp": "e", "cat": "message", "name": "message",
                    "id": format!("{id:#x}"), "pid": rank + 1, "tid": thread + 1, "ts": micros(self.origin, at),
                }),
                Event::Full => {
                    self.full.push(rank);
                    continue;
                }
            })?;
        }
        Ok(())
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
