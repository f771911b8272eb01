//! Open MPI's rank files and Hydra's rank maps, which give each rank its own place.

use std::collections::BTreeMap;
use std::path::Path;

use crate::cli::allocation::hostlist;
use crate::cli::text_file;
use crate::plan::MAX_RANKS;
use crate::plan::binding::{Level, Place, Selection};

/// One line of a rank file.
pub struct Line {
    /// A name, or `+nN`.
    pub host: String,
    pub place: Place,
}

const FORM: &str = "expected rank N=HOST slot=CORES";

/// Reads `1-2`, `1:0-2`, `1:0:1` or `1:*`: cores, perhaps of a socket, and perhaps their hardware threads.
fn selection(text: &str, unit: Level) -> Result<Selection, String> {
    let fields = Vec::from_iter(text.split(':'));
    let levels = match fields.len() {
        1 if text.starts_with('s') => &[Level::Socket][..],
        1 => &[unit],
        2 => &[Level::Socket, unit],
        3 => &[Level::Socket, Level::Core, Level::Thread],
        _ => return Err("expected slot=CORES, slot=SOCKET:CORES or slot=SOCKET:CORES:THREADS".into()),
    };
    // A field may start with the initial of what it counts, as in S0:C1.
    let numbers =
        |field: &str| (field != "*").then(|| field.trim_start_matches(['s', 'c', 't']).parse()).transpose();
    levels.iter().zip(fields).map(|(level, field)| Ok((*level, numbers(field)?))).collect()
}

fn place(text: &str, unit: Level) -> Result<Place, String> {
    let mut parts = Vec::<String>::new();
    for list in text.to_ascii_lowercase().split(';').filter(|list| !list.is_empty()) {
        // In 0:0,1,1:2 the second comma starts another socket's cores, and the first does not.
        let starts = |item: &str| {
            item.contains(':') && list.split(',').next().is_some_and(|first| first.contains(':'))
        };
        for (position, item) in list.split(',').enumerate() {
            match parts.last_mut().filter(|_| position > 0 && !starts(item)) {
                Some(part) => part.extend([",", item]),
                None => parts.push(item.into()),
            }
        }
    }
    match parts.is_empty() {
        true => Err(FORM.into()),
        false => parts.iter().map(|part| selection(part, unit)).collect::<Result<_, _>>().map(Place::Logical),
    }
}

fn parse_line(text: &str, unit: Level) -> Result<Option<(u32, Line)>, String> {
    let text = text.replace('=', " = ");
    let is = |word: &str, names: &[&str]| names.iter().any(|name| word.eq_ignore_ascii_case(name));
    let (number, host, place) = match Vec::from_iter(text.split_whitespace())[..] {
        [] => return Ok(None),
        [rank, number, "=", host] if is(rank, &["rank"]) => (number, host, Place::Free),
        [rank, number, "=", host, slot, "=", ref cores @ ..]
            if is(rank, &["rank"]) && is(slot, &["slot", "slots"]) =>
        {
            // Spaces may surround punctuation, but "1 2" is not 12.
            let digit = |letter: char| letter.is_ascii_digit();
            if cores.windows(2).any(|pair| pair[0].ends_with(digit) && pair[1].starts_with(digit)) {
                return Err("expected commas between the cores".into());
            }
            (number, host, place(&cores.concat(), unit)?)
        }
        _ => return Err(FORM.into()),
    };
    let number = number.parse().ok().filter(|number| *number < MAX_RANKS);
    let number = number.ok_or_else(|| format!("expected a rank below {MAX_RANKS}"))?;
    let host = match host.starts_with('+') {
        true => host.into(),
        false => match &hostlist::parse_list(host)?[..] {
            [entry] => entry.name.clone(),
            _ => return Err("expected one host".into()),
        },
    };
    Ok(Some((number, Line { host, place })))
}

/// The lines for so many `ranks` from `first` on, or for all from there on. Numbers count this `unit`.
pub fn read(path: &Path, first: u32, ranks: Option<u32>, unit: Level) -> Result<Vec<Line>, String> {
    let (name, mut lines) = (path.display().to_string(), BTreeMap::new());
    text_file::each_line(&name, &text_file::read(path, "rank file")?, |text| {
        let Some((rank, line)) = parse_line(text, unit)? else { return Ok(()) };
        lines.insert(rank, line).map_or(Ok(()), |_| Err(format!("rank {rank} is given twice")))
    })?;
    let last =
        ranks.map_or(lines.keys().last().map_or(first, |last| first.max(*last)), |ranks| first + ranks - 1);
    (first..=last)
        .map(|rank| lines.remove(&rank).ok_or_else(|| format!("{name} has no line for rank {rank}")))
        .collect()
}

/// The value of `-rankmap`: for each rank, its host's position in the list.
#[derive(Clone, Debug)]
pub struct RankMap(pub Vec<u32>);

impl std::str::FromStr for RankMap {
    type Err = String;

    /// Reads `1,1,2,2`, where `(FIRST,HOSTS,RANKS)` stands for so many ranks on each of some hosts.
    fn from_str(text: &str) -> Result<RankMap, String> {
        let bad = || "expected hosts' numbers, as in 0,0,1, or blocks like (FIRST,HOSTS,RANKS)".to_owned();
        let number = |text: &str| text.parse().ok().filter(|number| *number <= MAX_RANKS).ok_or_else(bad);
        let text = text.replace(' ', "");
        let mut rest =
            text.strip_prefix("(vector,").and_then(|blocks| blocks.strip_suffix(')')).unwrap_or(&text);
        let mut hosts = vec![];
        while !rest.is_empty() {
            let (item, after) = match rest.strip_prefix('(') {
                Some(block) => block.split_once(')').ok_or_else(bad)?,
                None => rest.split_once(',').unwrap_or((rest, "")),
            };
            let (first, count, ranks) = match item.split(',').map(number).collect::<Result<Vec<u32>, _>>()?[..]
            {
                [host] => (host, 1, 1),
                [first, count, ranks] => (first, count, ranks),
                _ => return Err(bad()),
            };
            if hosts.len() as u64 + u64::from(count) * u64::from(ranks) > MAX_RANKS.into() {
                return Err(format!("it stands for more than {MAX_RANKS} ranks"));
            }
            hosts.extend((first..first + count).flat_map(|host| std::iter::repeat_n(host, ranks as usize)));
            rest = after.trim_start_matches(',');
        }
        if hosts.is_empty() { Err(bad()) } else { Ok(RankMap(hosts)) }
    }
}
