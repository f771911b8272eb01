//! The `RMPI_*` variables that a rank reads.

use crate::{Result, error};

/// A job's settings. The launcher turns its flags into these variables.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// `RMPI_CHECKSUM`: every frame carries CRC-32s.
    pub checksum: bool,
    /// `RMPI_TRANSPORT=tcp`: no shared memory between ranks.
    pub tcp_only: bool,
    /// `RMPI_CHECK`: look for misuse.
    pub check: bool,
    /// `RMPI_PROFILE`: send the launcher totals at the end.
    pub profile: bool,
    /// The launcher is writing a trace.
    pub trace: bool,
}

/// A variable that is off when unset or empty. Letter case and surrounding space do not matter.
fn switch(name: &str, off: &[&str], on: &[&str]) -> Result<bool> {
    let value = std::env::var_os(name).unwrap_or_default();
    let value = value.to_string_lossy();
    let is = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(value.trim()));
    match (is(off) || is(&[""]), is(on)) {
        (false, false) => Err(error!(Arg, "{name} is {value:?}, but must be {} or {}", off[0], on[0])),
        (_, on) => Ok(on),
    }
}

fn flag(name: &str) -> Result<bool> {
    switch(name, &["0", "no", "off", "false"], &["1", "yes", "on", "true"])
}

impl Settings {
    /// Reads the environment, and holds the transport to the level that `RMPI_SIMD` gives the kernels.
    pub fn read() -> Result<Settings> {
        let (level, bytes) = rmpi_datatype::simd_level()?;
        rmpi_transport::limit_vectors(bytes);
        rmpi_control::log!(debug, "kernels use the instruction level {level}");
        Ok(Settings {
            checksum: flag("RMPI_CHECKSUM")?,
            tcp_only: switch("RMPI_TRANSPORT", &["auto"], &["tcp"])?,
            check: flag("RMPI_CHECK")?,
            profile: flag("RMPI_PROFILE")?,
            trace: flag("RMPI_INTERNAL_TRACE")?,
        })
    }
}
