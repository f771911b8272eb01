//! The ranks' settings that rmpirun must know too: fault tolerance, retransmission and encryption.
//!
//! They are read from what the ranks will get, so a flag, `-x` and the environment all have the same effect.

use std::ffi::OsStr;

use super::Environment;
use crate::plan::Program;

pub const WITH_FT: &str = "RMPI_WITH_FT";
pub const RETRANSMIT: &str = "RMPI_RETRANSMIT";
pub const ENCRYPT: &str = "RMPI_ENCRYPT";

const OFF: [&str; 5] = ["", "0", "no", "off", "false"];
const ON: [&str; 4] = ["1", "yes", "on", "true"];

pub struct Resilience {
    pub fault_tolerant: bool,
    pub retransmit: bool,
    pub encrypt: bool,
}

fn normalize(value: Option<&OsStr>) -> String {
    value.unwrap_or_default().to_string_lossy().trim().to_lowercase()
}

/// Whether this value turns the variable `name` on.
pub fn is_on(name: &str, value: Option<&OsStr>) -> Result<bool, String> {
    match &*normalize(value) {
        word if OFF.contains(&word) => Ok(false),
        word if ON.contains(&word) => Ok(true),
        "ulfm" | "mpi" if name == WITH_FT => Ok(true),
        word if name == WITH_FT => {
            Err(format!("--with-ft or {name} is {word:?}, but must be ulfm, mpi or no"))
        }
        word => Err(format!("{name} is {word:?}, but must be 0 or 1")),
    }
}

impl Resilience {
    pub fn read(programs: &[Program], environment: &Environment) -> Result<Resilience, String> {
        let values = |name: &'static str| {
            programs.iter().map(move |program| {
                let set = program.variables.iter().rfind(|(known, _)| known == name);
                set.map(|(_, value)| &**value).or(environment.get(name))
            })
        };
        let switch = |name| {
            let states = values(name).map(|value| is_on(name, value)).collect::<Result<Vec<_>, _>>()?;
            match states.contains(&true) && states.contains(&false) {
                true => Err(format!("{name} must be the same for all the programs of a job")),
                false => Ok(states.contains(&true)),
            }
        };
        let (retransmit, encrypt) = (switch(RETRANSMIT)?, switch(ENCRYPT)?);
        if (retransmit || encrypt) && values("RMPI_TRANSPORT").any(|value| normalize(value) == "ofi") {
            let (verb, name) = if encrypt { ("encrypt", ENCRYPT) } else { ("retransmit", RETRANSMIT) };
            return Err(format!(
                "--{verb} ({name}) does not work with --transport ofi: rmpi can {verb} over TCP, but not over libfabric"
            ));
        }
        Ok(Resilience { fault_tolerant: switch(WITH_FT)?, retransmit, encrypt })
    }
}
