//! The values of `--bind-to` and `-membind`.

use std::str::FromStr;

use super::words::{Object, count, expand, near_device, object};
use crate::plan::binding::{Layout, Level, Memory, Order, Place, Policy, Scope, Target};

/// What one of the options that bind ranks asks for.
#[derive(Clone, Debug, Default)]
pub struct BindTo {
    /// The mapping has yet to add to it.
    pub policy: Policy,
    /// Whether ranks take the cores of `--cpu-list` one each, in turn.
    pub is_ordered: bool,
    pub is_reported: bool,
}

impl From<Target> for BindTo {
    fn from(target: Target) -> BindTo {
        BindTo { policy: Policy { target, ..Policy::default() }, ..BindTo::default() }
    }
}

impl FromStr for BindTo {
    type Err = String;

    fn from_str(text: &str) -> Result<BindTo, String> {
        if let Some(target) = near_device(text)? {
            return Ok(target.into());
        }
        let mut parts = text.split(':');
        let object = object(parts.next().unwrap_or_default(), &["none", "slot", "cpu-list", "rr", "user"]);
        let mut bind = BindTo::default();
        bind.policy.target =
            match object.ok_or("expected none, hwthread, core, l3cache, numa, socket or user:LIST")? {
                Object::Level(level) => Target::One(level.into()),
                Object::Other("none") => Target::Nothing,
                Object::Other("slot") => Target::One(Level::Core.into()),
                Object::Other("cpu-list") => Target::Implied,
                Object::Other("rr") => {
                    (bind.policy.layout, bind.policy.order) = (Layout::Numbered, Order::Dealt);
                    Target::One(Level::Thread.into())
                }
                Object::Other(_) => {
                    let places = parts
                        .next()
                        .unwrap_or_default()
                        .split(',')
                        .map(|cpus| cpus.replace('+', ",").parse().map(Place::Cpus));
                    Target::Listed(places.collect::<Result<_, _>>()?)
                }
            };
        for qualifier in parts.flat_map(|part| part.split(',')) {
            if let Target::One(Scope { count: groups, .. }) = &mut bind.policy.target
                && qualifier.starts_with(|first: char| first.is_ascii_digit())
            {
                // Only Hydra has this form, and it numbers ranks as it deals them out.
                (*groups, bind.policy.order) = (count(qualifier)?, Order::Dealt);
                continue;
            }
            let names = ["overload-allowed", "no-overload", "if-supported", "ordered", "report"];
            match expand(qualifier, names).ok_or_else(|| format!("unknown qualifier {qualifier:?}"))? {
                "if-supported" => bind.policy.is_optional = true,
                "ordered" => bind.is_ordered = true,
                "report" => bind.is_reported = true,
                name => bind.policy.refuses_overload = name == "no-overload",
            }
        }
        Ok(bind)
    }
}

/// The value of Hydra's `-membind`.
#[derive(Clone, Debug)]
pub struct MemoryBinding(pub Option<Memory>);

impl FromStr for MemoryBinding {
    type Err = String;

    fn from_str(text: &str) -> Result<MemoryBinding, String> {
        let (name, nodes) = text.split_once(':').unwrap_or((text, ""));
        Ok(MemoryBinding(match &*name.to_ascii_lowercase() {
            "none" => None,
            "firsttouch" => Some(Memory::FirstTouch),
            "bind" => Some(Memory::Bind(nodes.parse()?)),
            "interleave" => Some(Memory::Interleave(nodes.parse()?)),
            "nexttouch" => return Err("Linux cannot move a page at its next touch: use firsttouch".into()),
            _ => return Err("expected none, firsttouch, bind:NODES or interleave:NODES".into()),
        }))
    }
}
