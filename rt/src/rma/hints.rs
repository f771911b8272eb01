//! A window's hints. The assertions among them are reported back, and rmpi is correct whatever they say.

use crate::Result;
use crate::base::info::Info;
use crate::runtime::misuse;

pub(super) const NONCONTIGUOUS: &str = "alloc_shared_noncontig";
const ALIGNMENT: &str = "mpi_minimum_memory_alignment";

/// A hint, its default, and the test for a valid value.
type Assertion = (&'static str, &'static str, fn(&str) -> bool);

const ASSERTIONS: [Assertion; 6] = [
    ("no_locks", "false", is_flag),
    ("accumulate_ordering", "rar,raw,war,waw", |value| {
        value == "none" || value.split(',').all(|word| matches!(word.trim(), "rar" | "raw" | "war" | "waw"))
    }),
    ("accumulate_ops", "same_op_no_op", |value| matches!(value, "same_op" | "same_op_no_op")),
    ("mpi_accumulate_granularity", "0", |value| value.parse::<usize>().is_ok()),
    ("same_size", "false", is_flag),
    ("same_disp_unit", "false", is_flag),
];

fn is_flag(value: &str) -> bool {
    matches!(value, "true" | "false")
}

/// The hints of a new window.
pub(super) fn initial(given: &Info) -> Result<Info> {
    let hints = Info::new();
    ASSERTIONS.iter().try_for_each(|(key, default, _)| hints.set(key, default))?;
    hints.set("mpi_memory_alloc_kinds", "mpi,system")?;
    update(&hints, given)?;
    Ok(hints)
}

pub(super) fn update(hints: &Info, given: &Info) -> Result<()> {
    ASSERTIONS.iter().try_for_each(|(key, _, is_valid)| {
        let value = given.get(key).map(|value| value.to_ascii_lowercase());
        value.filter(|value| is_valid(value)).map_or(Ok(()), |value| hints.set(key, value))
    })
}

/// The alignment that is asked for, or 1. A malformed value is ignored, as in other libraries.
pub(super) fn alignment(given: &Info) -> usize {
    let Some(hint) = given.get(ALIGNMENT) else { return 1 };
    hint.parse().ok().filter(|alignment: &usize| alignment.is_power_of_two()).unwrap_or_else(|| {
        misuse::tolerate(format_args!("{ALIGNMENT} is {hint:?}, not a power of two"));
        1
    })
}
