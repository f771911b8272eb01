//! The values of `--map-by` and `--rank-by`.

use std::path::PathBuf;
use std::str::FromStr;

use super::words::{Object, count, expand, near_device, object};
use crate::plan::binding::{Device, Level, Numbers, Scope, Target};

/// How ranks get their hosts.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Scheme {
    /// Fill each host's slots in turn.
    #[default]
    Slots,
    /// Deal ranks out to the hosts in turn.
    Nodes,
    /// Deal ranks out to the groups of CPUs of all hosts, as if they were one host.
    Span,
    /// One rank for each entry in the list of hosts.
    Sequence,
    RankFile,
    /// For each rank, its host's position in the list.
    RankMap(Vec<u32>),
}

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    pub scheme: Scheme,
    /// The file of a `Sequence` or a `RankFile`.
    pub file: Option<PathBuf>,
    /// The groups of CPUs that ranks are dealt out to within a host.
    pub spread: Option<Scope>,
    /// So many ranks for each of those groups, or for each host if there is no `spread`.
    pub per: Option<u32>,
    /// Whether it was written in a form that only Hydra has.
    pub is_hydras: bool,
    /// Hydra's mapping by device, which is also a binding.
    pub target: Option<Target>,
    /// Start with the CPUs near this device.
    pub nearest: Option<Device>,
    /// Cores for each rank.
    pub width: Option<u32>,
    /// The only cores that may be used.
    pub set: Option<Numbers>,
    /// Whether ranks take those cores one each, in turn.
    pub is_ordered: bool,
    pub counts_threads: Option<bool>,
    pub oversubscribes: Option<bool>,
    pub avoids_local_host: bool,
    /// Whether spawned jobs were asked to be placed likewise.
    pub is_inherited: bool,
}

const MODIFIERS: [&str; 9] = [
    "span",
    "oversubscribe",
    "nooversubscribe",
    "nolocal",
    "hwtcpus",
    "corecpus",
    "inherit",
    "noinherit",
    "ordered",
];

impl Mapping {
    /// Sets so many ranks for each `name`, as `ppr:COUNT:NAME` does.
    pub fn set_per(&mut self, number: &str, name: &str) -> Result<(), String> {
        self.per = Some(count(number)?);
        self.spread =
            match object(name, &["node", "slot"]).ok_or("expected ppr:N:node, ppr:N:socket or the like")? {
                Object::Level(Level::Host) | Object::Other(_) => None,
                Object::Level(level) => Some(level.into()),
            };
        Ok(())
    }

    fn set_object(&mut self, name: &str) -> Result<(), String> {
        let others = ["slot", "node", "sequential", "rankfile", "distance"];
        match object(name, &others).ok_or(
            "expected slot, node, hwthread, core, l3cache, numa, socket, ppr, seq, rankfile or pe-list",
        )? {
            Object::Level(Level::Host) | Object::Other("slot") => {}
            Object::Level(level) => self.spread = Some(level.into()),
            Object::Other("node") => self.scheme = Scheme::Nodes,
            Object::Other("sequential") => self.scheme = Scheme::Sequence,
            Object::Other("rankfile") => self.scheme = Scheme::RankFile,
            Object::Other(_) => {
                (self.spread, self.nearest) = (Some(Level::Core.into()), Some(Device::Adapter(String::new())))
            }
        }
        Ok(())
    }

    fn modify(&mut self, modifier: &str) -> Result<(), String> {
        let unknown = || format!("unknown modifier {modifier:?}");
        if let Some((key, value)) = modifier.split_once('=') {
            match expand(key, ["pe", "pe-list", "file", "device"]).ok_or_else(unknown)? {
                "pe" => self.width = Some(count(value)?),
                "pe-list" => self.set = Some(value.parse()?),
                "file" => self.file = Some(value.into()),
                _ if self.nearest.is_none() => return Err("device= goes with dist".into()),
                _ if value == "auto" => {}
                _ => self.nearest = Some(Device::Adapter(value.into())),
            }
        } else if let (Some(spread), true) =
            (&mut self.spread, modifier.starts_with(|first: char| first.is_ascii_digit()))
        {
            (spread.count, self.is_hydras) = (count(modifier)?, true);
        } else {
            match expand(modifier, MODIFIERS).ok_or_else(unknown)? {
                "span" if self.scheme == Scheme::Slots => self.scheme = Scheme::Span,
                name @ ("oversubscribe" | "nooversubscribe") => {
                    self.oversubscribes = Some(name == "oversubscribe")
                }
                name @ ("hwtcpus" | "corecpus") => self.counts_threads = Some(name == "hwtcpus"),
                name @ ("inherit" | "noinherit") => self.is_inherited = name == "inherit",
                "nolocal" => self.avoids_local_host = true,
                "ordered" => self.is_ordered = true,
                _ => {}
            }
        }
        Ok(())
    }
}

/// Splits at colons and commas, but keeps the commas of a list or of a file's name.
fn parts(text: &str) -> impl Iterator<Item = &str> {
    text.split(':').flat_map(|part| {
        let key = part.split_once('=').and_then(|(key, _)| expand(key, ["pe", "pe-list", "file"]));
        part.split(move |letter| letter == ',' && key.is_none_or(|key| key == "pe"))
    })
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Mapping, String> {
        let mut mapping = Mapping { target: near_device(text)?, ..Mapping::default() };
        if mapping.target.is_some() {
            return Ok(mapping);
        }
        let mut parts = parts(text);
        match parts.next().unwrap_or_default() {
            "" => {}
            first if first.contains('=') => mapping.modify(first)?,
            first if first.eq_ignore_ascii_case("ppr") => {
                mapping.set_per(parts.next().unwrap_or_default(), parts.next().unwrap_or_default())?
            }
            first => mapping.set_object(first)?,
        }
        parts.try_for_each(|modifier| mapping.modify(modifier))?;
        if mapping.file.is_some() && !matches!(mapping.scheme, Scheme::Sequence | Scheme::RankFile) {
            return Err("file= goes with seq or rankfile".into());
        }
        Ok(mapping)
    }
}

/// How ranks are numbered, once each has its host and its CPUs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ranking {
    /// Host by host, and on each in the order in which they were dealt out.
    Slot,
    /// One on each host in turn.
    Node,
    /// Host by host, and on each group by group.
    Fill,
    /// Host by host, and on each one in each such group in turn.
    Across(Level),
    /// One in each group of all hosts in turn. Without a level, the groups are those of the mapping.
    Span(Option<Level>),
}

impl FromStr for Ranking {
    type Err = String;

    fn from_str(text: &str) -> Result<Ranking, String> {
        let (name, modifier) =
            text.split_once(':').map_or((text, None), |(name, modifier)| (name, Some(modifier)));
        let modifier = modifier
            .map(|word| expand(word, ["span", "fill"]).ok_or("expected :span or :fill"))
            .transpose()?;
        let object = object(name, &["slot", "node", "fill", "span"]);
        Ok(match (object.ok_or("expected slot, node, fill, span, core, numa or socket")?, modifier) {
            (Object::Other("slot"), _) => Ranking::Slot,
            (Object::Other("node"), _) => Ranking::Node,
            (Object::Other("span"), _) => Ranking::Span(None),
            (Object::Other(_), _) | (_, Some("fill")) => Ranking::Fill,
            (Object::Level(level), None) => Ranking::Across(level),
            (Object::Level(level), Some(_)) => Ranking::Span(Some(level)),
        })
    }
}
