//! Lists of hosts: from the command line, a hostfile, or Slurm.

use std::fs::File;
use std::io::Read;
use std::net::Ipv6Addr;
use std::path::Path;

use crate::plan::MAX_RANKS;

/// The most entries in a list, after ranges are expanded.
pub const MAX_ENTRIES: usize = MAX_RANKS as usize;
/// The most names that one pattern stands for.
const MAX_EXPANSION: usize = 1 << 16;
/// The longest name or pattern element, as in DNS.
const MAX_NAME: usize = 253;
const MAX_FILE: u64 = 32 << 20;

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
    // The case of a host's name means nothing, but that of a user's does.
    let (user, host) = pattern.split_at(pattern.rfind('@').unwrap_or(0));
    match address(pattern) {
        Some(address) => Ok((vec![address.to_string()], count)),
        None => Ok((expand(&format!("{user}{}", host.to_ascii_lowercase()))?, count)),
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

fn parse_line(line: &str, entries: &mut Vec<Entry>) -> Result<(), String> {
    let line = line.split('#').next().unwrap_or_default();
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = line.split_whitespace();
    let Some(list) = words.next() else { return Ok(()) };
    let (mut slots, mut max_slots) = (None, None);
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or_default();
        let setting = match &*key.to_ascii_lowercase() {
            "slots" | "cpu" | "count" => &mut slots,
            "max_slots" | "max-slots" => &mut max_slots,
            _ => return Err(format!("expected slots=N or max_slots=N after the host, not {}", quote(word))),
        };
        if setting.replace(slot_count(value)?).is_some() {
            return Err(format!("{key} is given twice"));
        }
    }
    for item in items(list) {
        let (names, count) = hosts(item)?;
        if count.is_some() && slots.is_some() {
            return Err("the number of slots is given twice".into());
        }
        let slots = count.or(slots).or(max_slots).unwrap_or(1);
        if let Some(max) = max_slots.filter(|max| *max < slots) {
            return Err(format!("max_slots={max} is less than its {slots} slots"));
        }
        append(entries, names, slots, max_slots)?;
    }
    Ok(())
}

/// Reads a hostfile's bytes. An error starts with `name` and the line's number.
pub fn parse_file(name: &str, bytes: &[u8]) -> Result<Vec<Entry>, String> {
    let (text, mut entries) = (encoding_rs::UTF_8.decode(bytes).0, vec![]);
    for (line, number) in text.lines().flat_map(|line| line.split('\r')).zip(1..) {
        parse_line(line, &mut entries).map_err(|cause| format!("{name}:{number}: {cause}"))?;
    }
    if entries.is_empty() { Err(format!("{name} names no host")) } else { Ok(entries) }
}

pub fn read_file(path: &Path) -> Result<Vec<Entry>, String> {
    let (name, mut bytes) = (path.display().to_string(), vec![]);
    let read = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| format!("cannot read the hostfile {name}: {error}"))? as u64 {
        ..=MAX_FILE => parse_file(&name, &bytes),
        _ => Err(format!("the hostfile {name} is larger than {} MiB", MAX_FILE >> 20)),
    }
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
