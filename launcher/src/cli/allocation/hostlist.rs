//! Lists of hosts: from the command line, a hostfile, or a scheduler.

use std::collections::BTreeSet;
use std::net::Ipv6Addr;
use std::path::Path;

use crate::cli::text_file;
use crate::plan::MAX_RANKS;

/// The most entries in a list, after ranges are expanded.
pub const MAX_ENTRIES: usize = MAX_RANKS as usize;
/// The most names that one pattern stands for.
const MAX_EXPANSION: usize = 1 << 16;
/// The longest name or pattern element, as in DNS.
const MAX_NAME: usize = 253;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub name: String,
    pub slots: u32,
    pub max_slots: Option<u32>,
}

/// The start of `text`, quoted for a message.
fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(60).collect::<String>())
}

fn slot_count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| *count <= MAX_RANKS);
    count.ok_or_else(|| format!("{} is not a number of slots from 0 to {MAX_RANKS}", quote(text)))
}

/// Splits at the commas outside brackets.
fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let parts = list.split(move |letter| {
        inside = letter == '[' || inside && letter != ']';
        letter == ',' && !inside
    });
    parts.map(str::trim).filter(|item| !item.is_empty())
}

/// The numbers of `01-04,7`, each as wide as the start of its range.
fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = vec![];
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let bounds = first
            .parse::<u32>()
            .ok()
            .zip(last.parse().ok())
            .filter(|(from, to)| from <= to && first.len() <= 10);
        let (from, to) = bounds.ok_or_else(|| format!("{} is not a range like 01-04", quote(range)))?;
        if numbers.len() + (to - from) as usize >= MAX_EXPANSION {
            return Err(format!("[{range}] stands for more than {MAX_EXPANSION} hosts"));
        }
        numbers.extend((from..=to).map(|number| format!("{number:00$}", first.len())));
    }
    Ok(numbers)
}

/// The names that a pattern like `rack[1-2]n[01-04]` stands for.
fn expand(pattern: &str) -> Result<Vec<String>, String> {
    let bad = || format!("{} is not a host name", quote(pattern));
    let (mut names, mut rest) = (vec![String::new()], pattern);
    while !rest.is_empty() {
        let (text, after) = rest.split_once('[').unwrap_or((rest, ""));
        let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-._@".contains(letter);
        if !text.chars().all(allowed) || names[0].len() + text.len() > MAX_NAME {
            return Err(bad());
        }
        let (endings, after) = match after.split_once(']') {
            Some((ranges, after)) => (numbers(ranges)?, after),
            None if text == rest => (vec![String::new()], ""),
            None => return Err(bad()),
        };
        if names.len() * endings.len() > MAX_EXPANSION {
            return Err(format!("{} stands for more than {MAX_EXPANSION} hosts", quote(pattern)));
        }
        names = names
            .iter()
            .flat_map(|name| endings.iter().map(move |end| format!("{name}{text}{end}")))
            .collect();
        rest = after;
    }
    // ssh would take a leading dash for an option.
    if pattern.is_empty() || pattern.starts_with('-') { Err(bad()) } else { Ok(names) }
}

/// The names and the count of `pattern`, `pattern:2`, `fd00::1` or `[fd00::1]:2`.
fn hosts(item: &str) -> Result<(Vec<String>, Option<u32>), String> {
    let address = |text: &str| text.trim_start_matches('[').trim_end_matches(']').parse::<Ipv6Addr>().ok();
    let (pattern, count) = match item.rsplit_once(':') {
        Some((pattern, count)) if address(item).is_none() => (pattern, Some(slot_count(count)?)),
        _ => (item, None),
    };
    match address(pattern) {
        Some(address) => Ok((vec![address.to_string()], count)),
        // A name keeps its case, which matters to ssh's aliases.
        None => Ok((expand(pattern)?, count)),
    }
}

fn append(
    entries: &mut Vec<Entry>,
    names: Vec<String>,
    slots: u32,
    max_slots: Option<u32>,
) -> Result<(), String> {
    if entries.len() + names.len() > MAX_ENTRIES {
        return Err(format!("the list has more than {MAX_ENTRIES} entries"));
    }
    entries.extend(names.into_iter().map(|name| Entry { name, slots, max_slots }));
    Ok(())
}

/// Reads `a:4,b,node[01-04]:2`.
pub fn parse_list(list: &str) -> Result<Vec<Entry>, String> {
    let mut entries = vec![];
    for item in items(list) {
        let (names, slots) = hosts(item)?;
        append(&mut entries, names, slots.unwrap_or(1), None)?;
    }
    if entries.is_empty() { Err("the list names no host".into()) } else { Ok(entries) }
}

/// What may follow the hosts on a line of a hostfile.
#[derive(Default)]
struct Attributes<'a> {
    slots: Option<u32>,
    max_slots: Option<u32>,
    user: Option<&'a str>,
}

impl<'a> Attributes<'a> {
    /// Takes `word`. If it has no effect in rmpi, its key is added to `ignored`.
    fn read(&mut self, word: &'a str, ignored: &mut BTreeSet<String>) -> Result<(), String> {
        let (key, value) = word.split_once('=').unwrap_or_default();
        let is_repeated = match &*key.to_ascii_lowercase().replace('-', "_") {
            "slots" | "cpu" | "count" => self.slots.replace(slot_count(value)?).is_some(),
            "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                self.max_slots.replace(slot_count(value)?).is_some()
            }
            "user" | "username" | "user_name" => self.user.replace(value).is_some(),
            key @ ("ifhn" | "binding" | "boards" | "sockets" | "sockets_per_board" | "cores"
            | "cores_per_socket") => {
                ignored.insert(key.into());
                false
            }
            "port" => {
                return Err("port= is not supported. Set the port in ~/.ssh/config, or with --ssh".into());
            }
            _ => {
                return Err(format!(
                    "expected slots=N, max_slots=N or user=NAME after the host, not {}",
                    quote(word)
                ));
            }
        };
        if is_repeated { Err(format!("{key} is given twice")) } else { Ok(()) }
    }
}

fn parse_line(line: &str, entries: &mut Vec<Entry>, ignored: &mut BTreeSet<String>) -> Result<(), String> {
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let Some(list) = words.next() else { return Ok(()) };
    let mut attributes = Attributes::default();
    words.try_for_each(|word| attributes.read(word, ignored))?;
    let Attributes { slots, max_slots, user } = attributes;
    for item in items(list) {
        let (mut names, count) = hosts(item)?;
        if count.is_some() && slots.is_some() {
            return Err("the number of slots is given twice".into());
        }
        let slots = count.or(slots).or(max_slots).unwrap_or(1);
        if let Some(max) = max_slots.filter(|max| *max < slots) {
            return Err(format!("max_slots={max} is less than its {slots} slots"));
        }
        if let Some(user) = user {
            if !expand(user).is_ok_and(|names| names == [user]) {
                return Err(format!("{} is not a user's name", quote(user)));
            }
            names.iter_mut().for_each(|name| *name = format!("{user}@{name}"));
        }
        append(entries, names, slots, max_slots)?;
    }
    Ok(())
}

/// The entries that `parse` finds in the lines of a file, which it gets without their comments.
fn parse_lines(
    name: &str,
    bytes: &[u8],
    mut parse: impl FnMut(&str, &mut Vec<Entry>) -> Result<(), String>,
) -> Result<Vec<Entry>, String> {
    let mut entries = vec![];
    text_file::each_line(name, bytes, |line| parse(line, &mut entries))?;
    if entries.is_empty() { Err(format!("{name} names no host")) } else { Ok(entries) }
}

/// Reads the bytes of the hostfile `name`.
pub fn parse_file(name: &str, bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let mut ignored = BTreeSet::new();
    let entries = parse_lines(name, bytes, |line, entries| parse_line(line, entries, &mut ignored))?;
    for key in ignored {
        let instead =
            if key == "ifhn" { "--iface chooses the network" } else { "--bind-to chooses the CPUs" };
        crate::cli::notices::ignore(&format!("{key}= in {name}: {instead}"));
    }
    Ok(entries)
}

pub fn read_file(path: &Path) -> Result<Vec<Entry>, String> {
    parse_file(&path.to_string_lossy(), &text_file::read(path, "hostfile")?)
}

/// Appends a host's name and, after it, its number of slots.
fn append_pair(entries: &mut Vec<Entry>, pair: &[&str]) -> Result<(), String> {
    match pair {
        [] => Ok(()),
        [name] => Err(format!("{} has no number of slots", quote(name))),
        [name, slots, ..] => append(entries, expand(name)?, slot_count(slots)?, None),
    }
}

/// Reads Grid Engine's file. Each line has a host, its slots, a queue and a range of processors.
pub fn read_grid_engine_file(path: &Path) -> Result<Vec<Entry>, String> {
    parse_lines(&path.to_string_lossy(), &text_file::read(path, "hostfile")?, |line, entries| {
        append_pair(entries, &Vec::from_iter(line.split_whitespace()))
    })
}

/// Reads LSF's `a 4 b 2`.
pub fn parse_pairs(text: &str) -> Result<Vec<Entry>, String> {
    let mut entries = vec![];
    Vec::from_iter(text.split_whitespace()).chunks(2).try_for_each(|pair| append_pair(&mut entries, pair))?;
    if entries.is_empty() { Err("the list names no host".into()) } else { Ok(entries) }
}

/// Reads Slurm's `node[01-04]` with its counts, `2(x3),1`.
pub fn parse_slurm(nodes: &str, counts: &str) -> Result<Vec<Entry>, String> {
    let mut entries = vec![];
    items(nodes).try_for_each(|item| append(&mut entries, expand(item)?, 0, None))?;
    let mismatch = || format!("the counts {} do not fit the nodes {}", quote(counts), quote(nodes));
    let mut rest = entries.iter_mut();
    for item in items(counts) {
        let (slots, times) = item.trim_end_matches(')').split_once("(x").unwrap_or((item, "1"));
        for _ in 0..slot_count(times)? {
            rest.next().ok_or_else(mismatch)?.slots = slot_count(slots)?;
        }
    }
    if rest.next().is_some() || entries.is_empty() { Err(mismatch()) } else { Ok(entries) }
}
