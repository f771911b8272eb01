//! The variables that a job is planned under, and the values that options have in common with them.

use std::ffi::OsStr;
use std::time::Duration;

use super::{MAX_RANKS, Variables};

/// As `--grace-period`.
pub const GRACE_PERIOD: &str = "RMPI_GRACE_PERIOD";
const DEFAULT_GRACE_PERIOD: Duration = Duration::from_secs(10);
/// The longest time limit, in seconds: over thirty years.
pub const MAX_SECONDS: f64 = 1e9;

/// The launcher's environment.
pub struct Environment(pub Variables);

impl Environment {
    /// A variable that is set and not empty.
    pub fn get(&self, name: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0
            .iter()
            .find(|(known, value)| known == name.as_ref() && !value.is_empty())
            .map(|(_, value)| &**value)
    }

    /// The same for a program that sets `variables` over this environment.
    pub fn get_under<'a>(&'a self, variables: &'a Variables, name: &str) -> Option<&'a OsStr> {
        variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| &**value).or(self.get(name))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| value.to_string_lossy().into_owned())
    }

    /// `given`, or else the variable `name`.
    pub fn seconds(&self, given: Option<Duration>, name: &str) -> Result<Option<Duration>, String> {
        let read = |text: String| seconds(&text).map_err(|cause| format!("{name}={text}: {cause}"));
        given.map(Ok).or_else(|| self.text(name).map(read)).transpose()
    }

    /// How long the ranks may run on after SIGTERM, unless that is `given`.
    pub fn grace_period(&self, given: Option<Duration>) -> Result<Duration, String> {
        Ok(self.seconds(given, GRACE_PERIOD)?.unwrap_or(DEFAULT_GRACE_PERIOD))
    }

    /// The universe size that is `given`, or else set here, if it is not to be the number of slots.
    pub fn universe(&self, given: Option<String>) -> Result<Option<u32>, String> {
        given.or(self.text("MPIEXEC_UNIVERSE_SIZE")).as_deref().map_or(Ok(None), universe_size)
    }
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let seconds = text.trim().parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected seconds, from 0 to {MAX_SECONDS}"))
}

/// The size that `-usize` or `MPIEXEC_UNIVERSE_SIZE` sets. `SYSTEM` and `INFINITE` leave it at the number of slots.
fn universe_size(text: &str) -> Result<Option<u32>, String> {
    match &*text.trim().to_uppercase() {
        "SYSTEM" | "INFINITE" | "0" => Ok(None),
        number => number.parse().ok().filter(|size| *size <= MAX_RANKS).map(Some).ok_or_else(|| {
            format!(
                "the universe size is {text:?}, but must be SYSTEM, INFINITE or a number up to {MAX_RANKS}"
            )
        }),
    }
}
