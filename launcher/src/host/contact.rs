//! What a new agent reads on its standard input, so that its key is on no command line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, time::Duration};

use rmpi_control::{Key, VERSION, codec, key};
use serde::{Deserialize, Serialize};

/// How an agent connects to the node that started it.
#[derive(Debug, Serialize, Deserialize)]
pub struct AgentContact {
    /// It admits this agent until it has the plan, which holds the job's key. So whoever merely reads it on its way,
    /// which under srun is not encrypted, learns nothing.
    pub key: Key,
    /// The agent's number in the plan.
    pub host: u32,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub host_timeout: Duration,
    pub retransmit: bool,
}

impl AgentContact {
    /// One line of text. Every version keeps its first two words, so that a mismatch can be named.
    pub fn to_line(&self) -> String {
        format!("rmpi {VERSION} {}\n", hex::encode(codec::encode(self)))
    }

    /// Writes that line to the home directory, which the hosts must share, for the user alone to read.
    pub fn to_file(&self) -> io::Result<ContactFile> {
        let name = format!(".rmpi-agent-{}", hex::encode(key::random::<8>()?));
        let file = ContactFile(env::home_dir().unwrap_or_default().join(name));
        let created = File::options().write(true).create_new(true).mode(0o600).open(file.path());
        let written = created.and_then(|mut created| created.write_all(self.to_line().as_bytes()));
        written
            .map_err(|error| io::Error::other(format!("cannot write {}: {error}", file.path().display())))?;
        Ok(file)
    }

    pub fn from_line(line: &str) -> io::Result<AgentContact> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["rmpi", VERSION, body] => codec::decode(&hex::decode(body).map_err(io::Error::other)?),
            ["rmpi", version, ..] => Err(io::Error::other(format!(
                "this host has rmpi {VERSION}, but the launcher is rmpi {version}"
            ))),
            _ => Err(io::Error::other(
                "the agent got no contact information: the remote command must pass on standard input",
            )),
        }
    }
}

/// A file that holds an [`AgentContact`] until this is dropped.
pub struct ContactFile(PathBuf);

impl ContactFile {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for ContactFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
