//! The command line that starts an agent, for each tool.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::AGENT_FLAG;
use super::srun::{self, GenericResources};
use crate::plan::{Remote, Starter, Tool};

/// A script that runs the first of its arguments that the host has, with `$0` as its argument.
const FIRST_FOUND: &str = r#"for agent; do command -v "$agent" >/dev/null && exec "$agent" "$0"; done; echo "this host has none of: $*" >&2; exit 127"#;
/// A script that runs its arguments, with the file `$0` as their input.
const READING_FILE: &str = r#"exec "$@" <"$0""#;

pub struct Commands<'a> {
    remote: &'a Remote,
    /// Asked for when srun is first used.
    resources: OnceCell<GenericResources>,
}

impl<'a> Commands<'a> {
    pub fn new(remote: &'a Remote) -> Commands<'a> {
        Commands { remote, resources: OnceCell::new() }
    }

    /// The words to run on the other host.
    fn agent(&self, input: Option<&Path>) -> Vec<OsString> {
        let script = |text: &str, first: OsString| ["/bin/sh".into(), "-c".into(), text.into(), first];
        let mut words = Vec::from_iter(input.into_iter().flat_map(|file| script(READING_FILE, file.into())));
        words.extend_from_slice(&self.remote.agent_wrapper);
        if self.remote.agent_choices.is_empty() {
            words.extend([self.remote.agent.clone(), AGENT_FLAG.into()]);
        } else {
            words.extend(script(FIRST_FOUND, AGENT_FLAG.into()));
            words.extend_from_slice(&self.remote.agent_choices);
        }
        words
    }

    /// The command with which `starter` starts an agent on `host`. The agent reads the file `input`, if there is one.
    pub fn for_host(&self, starter: &Starter, host: &str, input: Option<&Path>) -> io::Result<Vec<OsString>> {
        // A scheduler runs everything as the job's owner.
        let bare = host.rsplit_once('@').map_or(host, |(_, bare)| bare);
        let (options, has_shell) = match starter.tool {
            Tool::Ssh => (vec![host.into()], true),
            Tool::Blaunch => (vec![bare.into()], true),
            Tool::Qrsh => (vec!["-inherit".into(), bare.into()], true),
            Tool::PbsTmrsh => (vec![bare.into()], false),
            Tool::Pbsdsh => (vec!["-h".into(), bare.into()], false),
            Tool::Srun => {
                let resources = self.resources.get_or_init(|| GenericResources::of_job(&starter.command[0]));
                (srun::options(self.remote, bare, resources), false)
            }
            Tool::Fork => return Ok(self.agent(input)),
        };
        let mut words = [starter.command.clone(), options].concat();
        for word in self.agent(input) {
            words.push(if has_shell { quote(&word)? } else { word });
        }
        Ok(words)
    }
}

/// Whether `tool` gets the launcher's variable `name`.
pub fn gets(tool: Tool, name: &OsStr) -> bool {
    tool != Tool::Srun || srun::gets(name)
}

fn quote(word: &OsString) -> io::Result<OsString> {
    Ok(OsString::from_vec(shlex::bytes::try_quote(word.as_bytes()).map_err(io::Error::other)?.into_owned()))
}
