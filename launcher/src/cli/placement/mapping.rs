//! The values of `--map-by` and `--bind-to`.

use std::str::FromStr;

use crate::plan::{Level, MAX_RANKS, Target};

#[derive(Clone, Copy, Debug, Default)]
pub struct Mapping {
    /// Deal ranks out to the hosts in turn, and do not fill one host first.
    pub by_node: bool,
    /// The groups of CPUs that ranks are dealt out to within a host.
    pub level: Option<Level>,
    /// So many ranks for each of those groups, or for each host if there is no `level`.
    pub per: Option<u32>,
    /// Cores for each rank.
    pub width: Option<u32>,
    /// Refuse more ranks than slots.
    pub strict: bool,
}

fn level(name: &str) -> Option<Level> {
    Some(match name {
        "hwthread" => Level::Thread,
        "core" | "l1cache" | "l2cache" => Level::Core,
        "l3cache" => Level::Cache,
        "numa" => Level::Numa,
        "socket" | "package" => Level::Socket,
        _ => return None,
    })
}

fn count(text: &str) -> Result<u32, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a number from 1 to {MAX_RANKS}"))
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Mapping, String> {
        let text = text.to_ascii_lowercase();
        let (mut parts, mut mapping) = (text.split([':', ',']), Mapping::default());
        let mut object = parts.next().unwrap_or_default();
        if object == "ppr" {
            mapping.per = Some(count(parts.next().unwrap_or_default())?);
            object = parts.next().ok_or("expected ppr:N:node or the like")?;
        }
        match object {
            "node" => mapping.by_node = mapping.per.is_none(),
            "" | "slot" => {}
            // Ranks take cores in order anyway.
            "core" | "hwthread" if mapping.per.is_none() => {}
            _ => {
                mapping.level =
                    Some(level(object).ok_or("expected slot, node, core, l3cache, numa, socket or ppr")?)
            }
        }
        for modifier in parts {
            match modifier.strip_prefix("pe=") {
                Some(width) => mapping.width = Some(count(width)?),
                None if modifier == "nooversubscribe" => mapping.strict = true,
                None if modifier == "span" => mapping.by_node = true,
                None if ["oversubscribe", "hwtcpus", "corecpus"].contains(&modifier) => {}
                None => return Err(format!("unknown modifier {modifier:?}")),
            }
        }
        Ok(mapping)
    }
}

pub fn parse_target(text: &str) -> Result<Target, String> {
    let text = text.to_ascii_lowercase();
    let name = [":overload-allowed", ":if-supported"]
        .iter()
        .fold(&*text, |name, qualifier| name.trim_end_matches(qualifier));
    match level(name) {
        Some(level) => Ok(Target::One(level)),
        None if name == "none" => Ok(Target::Nothing),
        None => Err("expected none, hwthread, core, l3cache, numa or socket".into()),
    }
}
