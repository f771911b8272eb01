//! The words and numbers that the values of placement's options are made of.

use crate::plan::MAX_RANKS;
use crate::plan::binding::{Device, Level, Target};

const LEVELS: [(&str, Level); 12] = [
    ("hwthread", Level::Thread),
    ("core", Level::Core),
    ("l1cache", Level::Cache(1)),
    ("l2cache", Level::Cache(2)),
    ("l3cache", Level::Cache(3)),
    ("l4cache", Level::Cache(4)),
    ("l5cache", Level::Cache(5)),
    ("numa", Level::Numa),
    ("socket", Level::Socket),
    ("package", Level::Socket),
    ("board", Level::Host),
    ("machine", Level::Host),
];

/// The one of `names` that `word` is, in any case, or else the only one that starts with it.
pub fn expand<'a>(word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.trim().to_ascii_lowercase();
    let starting = Vec::from_iter(names.into_iter().filter(|name| name.starts_with(&word)));
    starting.iter().find(|name| **name == word || starting.len() == 1).copied()
}

/// A level, or one of the words that an option takes in its place.
pub enum Object {
    Level(Level),
    Other(&'static str),
}

pub fn object(word: &str, others: &[&'static str]) -> Option<Object> {
    // Hydra tells data, instruction and unified caches apart, as in l1dcache. The same CPUs share each.
    let word = ["dcache", "icache", "ucache"]
        .iter()
        .fold(word.to_ascii_lowercase(), |word, kind| word.replace(kind, "cache"));
    let name = expand(&word, LEVELS.iter().map(|(name, _)| *name).chain(others.iter().copied()))?;
    Some(
        LEVELS
            .iter()
            .find(|(known, _)| *known == name)
            .map_or(Object::Other(name), |(_, level)| Object::Level(*level)),
    )
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = text.trim().parse().ok().filter(|count| (1..=MAX_RANKS).contains(count));
    count.ok_or_else(|| format!("{text:?} is not a number from 1 to {MAX_RANKS}"))
}

/// Hydra's `gpu`, `gpu1`, `ib:2`, `pci:3b:00.0` and the like, if `text` is one.
pub fn near_device(text: &str) -> Result<Option<Target>, String> {
    let text = text.to_ascii_lowercase();
    let (name, value) = text.split_once(':').unwrap_or((&text, "1"));
    let (kind, number) =
        name.split_at(name.find(|letter: char| letter.is_ascii_digit()).unwrap_or(name.len()));
    let device = match kind {
        "pci" => {
            let domain = if value.matches(':').count() < 2 { "0000:" } else { "" };
            return Ok(Some(Target::Near {
                device: Device::Pci(format!("{domain}{value}")),
                count: 1,
                only: Some(0),
            }));
        }
        "gpu" => Device::Gpu,
        "ib" => Device::Adapter(String::new()),
        "hfi" => Device::Adapter(kind.into()),
        "en" | "eth" => Device::Interface("e".into()),
        "hsn" => Device::Interface(kind.into()),
        _ => return Ok(None),
    };
    let only = (!number.is_empty())
        .then(|| number.parse().map_err(|_| format!("{number:?} is not a device's number")));
    Ok(Some(Target::Near { device, count: count(value)?, only: only.transpose()? }))
}
