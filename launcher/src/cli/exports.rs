//! The options that say which variables a program gets.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::Args;

use super::spelling::{items, split_assignment};
use crate::host::{DEVICES, listed};
use crate::plan::Environment;
use crate::plan::Variables;

/// What a rank inherits even if only listed variables are to be passed on: what a login has, rmpi's settings,
/// and the lists of the GPUs that the job may use.
const ESSENTIAL: [&[&str]; 2] = [&["PATH", "HOME", "USER", "LOGNAME", "SHELL", "RMPI_*"], &DEVICES];

/// Those of the whole job.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct JobExportOptions {
    /// Set a variable for all programs
    #[arg(long, value_name = "NAME VALUE", help_heading = "Job", hide_short_help = true)]
    genv: Vec<OsString>,
    #[arg(long, hide = true)]
    genvlist: Vec<OsString>,
    #[arg(long, hide = true)]
    genvexcl: Vec<OsString>,
    #[arg(long, hide = true, overrides_with = "genvall")]
    genvnone: bool,
    #[arg(long, hide = true)]
    genvall: bool,
}

/// Those that each program has for itself.
#[derive(Args, Default)]
#[command(about = None, long_about = None)]
pub struct ExportOptions {
    /// Set a variable, or pass on a host-specific one
    #[arg(short = 'x', alias = "x", value_name = "NAME[=VALUE]")]
    export: Vec<OsString>,
    /// Set a variable for this program only
    #[arg(long, value_name = "NAME VALUE", hide_short_help = true)]
    env: Vec<OsString>,
    #[arg(long, hide = true)]
    envlist: Vec<OsString>,
    #[arg(long, hide = true, alias = "envexcl")]
    unset_env: Vec<OsString>,
    #[arg(long, hide = true, overrides_with = "envall")]
    envnone: bool,
    #[arg(long, hide = true)]
    envall: bool,
    #[arg(long, hide = true)]
    prepend_env: Vec<OsString>,
    #[arg(long, hide = true)]
    append_env: Vec<OsString>,
}

/// Whether `pattern` is `name`, or is its start and a `*`.
fn matches(pattern: &OsStr, name: &OsStr) -> bool {
    pattern.as_bytes().strip_suffix(b"*").map_or(pattern == name, |start| name.as_bytes().starts_with(start))
}

impl ExportOptions {
    /// Sets `variables`, each given as `NAME=VALUE`.
    pub fn setting(variables: Vec<OsString>) -> ExportOptions {
        ExportOptions { env: variables, ..ExportOptions::default() }
    }

    /// Appends the variables that the options set. The `-x` options of the `first` program hold for the others too.
    pub fn set(
        &self,
        job: &JobExportOptions,
        first: Option<&ExportOptions>,
        environment: &Environment,
        variables: &mut Variables,
    ) -> Result<(), String> {
        let inherited = first.map_or(&[][..], |first| &first.export);
        for word in [&job.genv, inherited, &self.export, &self.env].into_iter().flatten() {
            match split_assignment(word) {
                (name, _) if name.is_empty() => return Err(format!("the variable {word:?} has no name")),
                (name, Some(value)) => variables.push((name.into(), value.into())),
                (pattern, None) => {
                    variables
                        .extend(environment.0.iter().filter(|(name, _)| matches(pattern, name)).cloned());
                }
            }
        }
        let prepended = self.prepend_env.iter().map(|word| (word, true));
        for (word, goes_first) in prepended.chain(self.append_env.iter().map(|word| (word, false))) {
            // The separator follows the name, as in `PATH[:]`.
            let (name, value) = split_assignment(word);
            let (name, value) = (name.to_string_lossy(), value.unwrap_or_default());
            let end =
                name.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap_or(name.len());
            let (name, separator) = (&name[..end], name[end..].trim_matches(['[', ']']));
            if name.is_empty() {
                return Err(format!("the variable {word:?} has no name"));
            }
            let mut parts = Vec::from_iter(environment.get_under(variables, name));
            parts.insert(if goes_first { 0 } else { parts.len() }, value);
            let joined = parts.join(if separator.is_empty() { ":" } else { separator }.as_ref());
            variables.push((name.into(), joined));
        }
        Ok(())
    }

    /// The launcher's variables that the program is not to inherit.
    pub fn withheld(&self, job: &JobExportOptions, environment: &Environment) -> Vec<OsString> {
        let is_in = |lists: &[OsString], name: &OsStr| {
            lists.iter().flat_map(|list| items(list)).any(|pattern| matches(pattern, name))
        };
        let has_own_rule = self.envall || self.envnone || !self.envlist.is_empty();
        let (none, lists) =
            if has_own_rule { (self.envnone, &self.envlist) } else { (job.genvnone, &job.genvlist) };
        let is_withheld = |name: &&OsString| {
            let is_essential = || ESSENTIAL.iter().any(|patterns| listed(patterns, name));
            is_in(&job.genvexcl, name)
                || is_in(&self.unset_env, name)
                || (none || !lists.is_empty()) && !is_in(lists, name) && !is_essential()
        };
        environment.0.iter().map(|(name, _)| name).filter(is_withheld).cloned().collect()
    }
}
