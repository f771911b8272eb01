//! Where the launcher puts the ranks' output, and how it marks it.

use std::ffi::{CStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use rmpi_control::agent_protocol::Source;
use rmpi_control::clock::{self, Zone};

use super::Plan;

#[derive(Clone, Debug)]
pub enum Field {
    Text(OsString),
    /// Padded with zeros to so many digits.
    Rank {
        digits: usize,
    },
    HostName,
    HostNumber,
    /// One word for standard output, and another for standard error.
    Stream([&'static str; 2]),
    /// The local time, in this format of `strftime`.
    Time(&'static CStr),
}

/// A text that differs from rank to rank: the start of a line, or the name of a file.
#[derive(Clone, Debug, Default)]
pub struct Pattern(pub Vec<Field>);

impl Pattern {
    pub fn expand(&self, plan: &Plan, source: Source, time: SystemTime) -> Vec<u8> {
        let (mut text, host) = (vec![], plan.host_of(source.rank));
        for field in &self.0 {
            // Writing to a vector cannot fail.
            let _ = match field {
                Field::Text(part) => text.write_all(part.as_bytes()),
                Field::Rank { digits } => write!(text, "{:0digits$}", source.rank),
                Field::HostName => text.write_all(plan.hosts[host as usize].as_bytes()),
                Field::HostNumber => write!(text, "{host}"),
                Field::Stream(words) => text.write_all(words[source.stream as usize].as_bytes()),
                Field::Time(format) => text.write_all(&clock::format(time, Zone::Local, format)),
            };
        }
        text
    }
}

/// Each array has standard output's setting, then standard error's.
#[derive(Debug, Default)]
pub struct Output {
    /// What each line starts with.
    pub label: Pattern,
    pub files: [Option<Pattern>; 2],
    /// Whether it is kept off the launcher's own stream.
    pub is_hidden: [bool; 2],
    /// Whether both streams go to standard output, as one XML document.
    pub xml: bool,
    /// The one rank whose output is wanted.
    pub only: Option<u32>,
    /// Whether every rank's exit code is printed at the end.
    pub exit_codes: bool,
}
