//! The hosts that one program may use, each under one name.

use std::collections::HashMap;
use std::path::Path;

use rmpi_control::bootstrap::host_name;

use super::options::PlacementOptions;
use super::slots::Placement;
use super::words::count;
use crate::cli::ParseError;
use crate::cli::allocation::{self, Entry, LocalHost, hostlist, same_host};
use crate::plan::{Environment, Remote};

/// Finds the hosts of a job's programs, and remembers how each was first spelled.
pub struct Hosts<'a> {
    environment: &'a Environment,
    remote: &'a Remote,
    own_name: String,
    /// By the names that [`folded`] gives.
    spellings: HashMap<String, String>,
    /// The name of the launcher's host, once it has been listed.
    pub local: Option<String>,
}

/// What all spellings of `[user@]host` share. The case of a host's name means nothing, but that of a user's does.
fn folded(name: &str) -> String {
    let (user, host) = name.split_at(name.rfind('@').unwrap_or(0));
    format!("{user}{}", host.to_ascii_lowercase())
}

/// Adds up the entries of the same host, keeping the order of first mention.
pub fn merge(entries: Vec<Entry>) -> Vec<Entry> {
    let (mut merged, mut places) = (Vec::<Entry>::new(), HashMap::<String, usize>::new());
    for entry in entries {
        if let Some(known) = places.get(&entry.name).map(|place| &mut merged[*place]) {
            let limit = |entry: &Entry| entry.max_slots.unwrap_or(entry.slots);
            known.max_slots =
                known.max_slots.or(entry.max_slots).map(|_| limit(known).saturating_add(limit(&entry)));
            known.slots = known.slots.saturating_add(entry.slots);
        } else {
            places.insert(entry.name.clone(), merged.len());
            merged.push(entry);
        }
    }
    merged
}

/// The host at a `position` in a list, counted from 0.
pub fn nth(listed: &[Entry], position: usize) -> Result<&Entry, String> {
    listed
        .get(position)
        .ok_or_else(|| format!("there is no host {position}: {} are listed, counted from 0", listed.len()))
}

/// The host that `+nN` stands for.
pub fn relative<'a>(listed: &'a [Entry], name: &str) -> Result<&'a Entry, String> {
    let position = name.to_ascii_lowercase().strip_prefix("+n").and_then(|position| position.parse().ok());
    nth(listed, position.ok_or_else(|| format!("{name:?} is not a relative host like +n0"))?)
}

impl<'a> Hosts<'a> {
    pub fn new(environment: &'a Environment, remote: &'a Remote) -> Hosts<'a> {
        Hosts { environment, remote, own_name: host_name(), spellings: HashMap::new(), local: None }
    }

    /// Gives each of `entries` the name that its host first had.
    pub fn rename(&mut self, mut entries: Vec<Entry>) -> Result<Vec<Entry>, ParseError> {
        let here = LocalHost::new(&self.own_name, self.remote, &entries)?;
        for entry in &mut entries {
            let name = folded(&entry.name);
            entry.name = if here.is(&name) {
                let spelling = if name == "localhost" { &self.own_name } else { &entry.name };
                self.local.get_or_insert_with(|| spelling.clone()).clone()
            } else {
                self.spellings.entry(name).or_insert_with(|| entry.name.clone()).clone()
            };
        }
        Ok(entries)
    }

    /// Whether a host that has been renamed is the launcher's, even if a scheduler starts its ranks.
    pub fn is_local(&self, name: &str) -> bool {
        self.local.as_deref() == Some(name) || same_host(name, &self.own_name)
    }

    /// The hosts of `file`, or else the scheduler's, or else those of the `default` file, or else this one.
    fn allocated(&self, file: Option<&Path>, default: Option<&Path>) -> Result<Vec<Entry>, String> {
        let is_unlisted = self.remote.scheduler.is_none()
            && allocation::HOSTFILES.iter().all(|name| self.environment.get(name).is_none());
        allocation::hosts(&[], file.or(default.filter(|_| is_unlisted)), self.remote, self.environment)
    }

    /// Reads a list that has `+nN`, which is one of the `allocated` hosts, or `+e:N`, which is N that have no rank yet.
    fn with_relatives(
        &mut self,
        list: &str,
        allocated: Vec<Entry>,
        placed: &Placement,
    ) -> Result<Vec<Entry>, ParseError> {
        let (allocated, mut entries) = (merge(self.rename(allocated)?), Vec::<Entry>::new());
        let items = Vec::from_iter(list.split(',').map(str::trim));
        for run in items.chunk_by(|one, next| !one.starts_with('+') && !next.starts_with('+')) {
            let (name, number) =
                run[0].split_once(':').map_or((run[0], None), |(name, number)| (name, Some(number)));
            if !name.starts_with('+') {
                entries.extend(self.rename(allocation::hosts(
                    &[run.join(",")],
                    None,
                    self.remote,
                    self.environment,
                )?)?);
                continue;
            }
            let number = number.map(count).transpose()?;
            if name.eq_ignore_ascii_case("+e") {
                let is_empty = |host: &&Entry| {
                    placed.used(&host.name) == 0 && entries.iter().all(|entry| entry.name != host.name)
                };
                let empty = Vec::from_iter(allocated.iter().filter(is_empty).cloned());
                let wanted = empty.get(..number.map_or(empty.len().max(1), |number| number as usize));
                entries.extend_from_slice(
                    wanted.ok_or_else(|| format!("{}: only {} hosts are empty", run[0], empty.len()))?,
                );
            } else {
                let host = relative(&allocated, name)?;
                entries.push(Entry { slots: number.unwrap_or(host.slots), ..host.clone() });
            }
        }
        Ok(entries)
    }

    /// The entries that a program's `own` options list, or else the `first` program's. A host may have several.
    pub fn listed(
        &mut self,
        own: &PlacementOptions,
        first: &PlacementOptions,
        placed: &Placement,
    ) -> Result<Vec<Entry>, ParseError> {
        let source = if own.host.is_empty() && own.hostfile.is_none() { first } else { own };
        let file = own.hostfile.as_deref().or(first.hostfile.as_deref());
        let default = own.default_hostfile.as_deref().or(first.default_hostfile.as_deref());
        let list = source.host.join(",");
        let mut entries = if source.host.is_empty() {
            self.allocated(file, default)?
        } else if list.contains('+') {
            self.with_relatives(&list, self.allocated(file, default)?, placed)?
        } else {
            allocation::hosts(&source.host, None, self.remote, self.environment)?
        };
        let added = if own.add_host.is_empty() && own.add_hostfile.is_empty() { source } else { own };
        for list in &added.add_host {
            entries.extend(hostlist::parse_list(list).map_err(|cause| format!("--add-host: {cause}"))?);
        }
        for file in &added.add_hostfile {
            entries.extend(hostlist::read_file(file)?);
        }
        let mut entries = self.rename(entries)?;
        if let Some(order) = own.order_nodes.as_ref().or(first.order_nodes.as_ref()) {
            let sign = if order.eq_ignore_ascii_case("ascending") { 1 } else { -1 };
            entries = merge(entries);
            entries.sort_by_key(|entry| sign * i64::from(entry.slots));
        }
        Ok(entries)
    }
}
