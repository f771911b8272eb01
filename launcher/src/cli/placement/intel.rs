//! The values of Intel MPI's `-binding` and `-cpu-bind`.

use super::binding::BindTo;
use super::words::count;
use crate::plan::binding::{Layout, Level, Numbers, Order, Place, Policy, Scope, Target};

/// Reads `list:0-5,7:20-30`, which has each rank's CPUs, or a number of CPUs for every rank.
pub fn cpu_bind(text: &str) -> Result<BindTo, String> {
    let target = match text.to_ascii_lowercase().strip_prefix("list:") {
        Some(lists) => Target::Listed(
            lists.split(':').map(|cpus| cpus.parse().map(Place::Cpus)).collect::<Result<_, _>>()?,
        ),
        None => Target::One(Scope { level: Level::Thread, count: count(text)? }),
    };
    Ok(target.into())
}

/// The CPUs whose bits are set in a hexadecimal mask of any length.
fn mask(text: &str) -> Result<Place, String> {
    let mut cpus = vec![];
    for (position, digit) in text.trim().trim_start_matches("0x").chars().rev().enumerate() {
        let bits = digit.to_digit(16).ok_or_else(|| format!("{text:?} is not a hexadecimal mask"))?;
        cpus.extend((0..4).filter(|bit| bits >> bit & 1 == 1).map(|bit| 4 * position + bit));
    }
    match cpus.is_empty() {
        true => Err(format!("the mask {text:?} has no CPU")),
        false => Ok(Place::Cpus(Numbers(cpus.into_iter().map(|cpu| cpu..=cpu).collect()))),
    }
}

/// Reads `[0f,f0]`, or `0,2-3,-1`, where -1 leaves a rank free.
fn listed(text: &str) -> Result<Target, String> {
    let place =
        |cpus: &str| if cpus.trim() == "-1" { Ok(Place::Free) } else { cpus.parse().map(Place::Cpus) };
    let places: Result<_, _> = match text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        Some(masks) => masks.split(',').map(mask).collect(),
        None => text.split(',').map(place).collect(),
    };
    places.map(Target::Listed)
}

/// Reads the value of `domain=`.
fn set_domain(policy: &mut Policy, text: &str, cell: Level) -> Result<(), String> {
    let (size, layout) = text.split_once(':').unwrap_or((text, "compact"));
    policy.layout = match layout {
        "compact" => Layout::Compact,
        "scatter" => Layout::Scattered,
        "platform" => Layout::Numbered,
        _ => return Err(format!("expected compact, scatter or platform, not {layout:?}")),
    };
    let one = |level: Level| Target::One(level.into());
    policy.target = match size {
        "cell" => one(cell),
        "core" => one(Level::Core),
        "cache1" => one(Level::Cache(1)),
        "cache2" => one(Level::Cache(2)),
        "cache3" | "cache" => one(Level::Cache(3)),
        "numa" => one(Level::Numa),
        "socket" | "sock" => one(Level::Socket),
        "node" => one(Level::Host),
        "omp" => Target::OpenMp,
        "auto" => Target::Implied,
        _ if size.starts_with('[') => listed(size)?,
        _ => Target::One(Scope { level: Level::Thread, count: count(size)? }),
    };
    Ok(())
}

/// Reads the order of `map=` or `order=`, if `name` is one.
fn set_order(policy: &mut Policy, name: &str) -> bool {
    match name {
        "compact" | "spread" => {}
        "range" => policy.layout = Layout::Numbered,
        "bunch" => policy.spread = Some(Level::Socket.into()),
        "scatter" => (policy.spread, policy.order) = (Some(Level::Socket.into()), Order::Dealt),
        _ => return false,
    }
    true
}

/// Reads `KEY=VALUE;...`. Without a `=`, the option is an old name of Hydra's for `-bind-to`.
pub fn binding(text: &str) -> Result<BindTo, String> {
    if !text.contains('=') {
        return text.parse();
    }
    let text = text.to_ascii_lowercase();
    let mut settings = vec![];
    for setting in text.split(';').filter(|setting| !setting.trim().is_empty()) {
        let (key, value) =
            setting.split_once('=').ok_or_else(|| format!("expected KEY=VALUE, not {setting:?}"))?;
        settings.push((key.trim(), value.trim()));
    }
    // `cell` gives the others their meaning, a domain overrides a map, and `pin` overrides all.
    let keys = ["cell", "map", "domain", "order", "offset", "pin"];
    settings.sort_by_key(|(key, _)| keys.iter().position(|known| known == key));
    let (mut policy, mut cell) = (Policy::default(), Level::Core);
    for setting in settings {
        match setting {
            ("cell", name @ ("unit" | "core")) => {
                cell = if name == "unit" { Level::Thread } else { Level::Core };
                policy.target = Target::One(cell.into());
            }
            ("map", name) if set_order(&mut policy, name) => policy.target = Target::One(cell.into()),
            ("map", places) => policy.target = listed(places)?,
            ("domain", shape) => set_domain(&mut policy, shape, cell)?,
            ("order", name) if set_order(&mut policy, name) => {}
            ("offset", "0") => {}
            ("offset", number) => policy.offset = count(number)?,
            ("pin", "enable" | "yes" | "on" | "1") => {}
            ("pin", "disable" | "no" | "off" | "0") => {
                policy = Policy { target: Target::Nothing, ..Policy::default() }
            }
            (key, value) => {
                return Err(format!("unknown setting {key}={value}. The keys are {}", keys.join(", ")));
            }
        }
    }
    // Equal shares cover the sockets as it is, so only their order is left to choose.
    if policy.target == Target::Implied && policy.spread.take().is_some() && policy.order == Order::Dealt {
        policy.order = Order::Across(Level::Socket);
    }
    Ok(BindTo { policy, ..BindTo::default() })
}
