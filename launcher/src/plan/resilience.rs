//! The ranks' settings that rmpirun must know too: fault tolerance, retransmission and encryption.
//!
//! They are read from what the ranks will get, so a flag, `-x` and the environment all have the same effect.

use rmpi_control::variables::{ENCRYPT, RETRANSMIT, WITH_FT, is_on};

use super::{Environment, Program};

pub struct Resilience {
    pub fault_tolerant: bool,
    pub retransmit: bool,
    encrypt: bool,
}

impl Resilience {
    pub fn read(programs: &[Program], environment: &Environment) -> Result<Resilience, String> {
        let values =
            |name| programs.iter().map(move |program| environment.get_under(&program.variables, name));
        let switch = |name| {
            let states = values(name).map(|value| is_on(name, value)).collect::<Result<Vec<_>, _>>()?;
            match states.contains(&true) && states.contains(&false) {
                true => Err(format!("{name} must be the same for all the programs of a job")),
                false => Ok(states.contains(&true)),
            }
        };
        let (retransmit, encrypt) = (switch(RETRANSMIT)?, switch(ENCRYPT)?);
        let mut transports = values("RMPI_TRANSPORT").flatten().map(|kind| kind.to_string_lossy());
        if (retransmit || encrypt) && transports.any(|kind| kind.trim().eq_ignore_ascii_case("ofi")) {
            let (verb, name) = if encrypt { ("encrypt", ENCRYPT) } else { ("retransmit", RETRANSMIT) };
            return Err(format!(
                "--{verb} ({name}) does not work with --transport ofi: rmpi can {verb} over TCP, but not over libfabric"
            ));
        }
        Ok(Resilience { fault_tolerant: switch(WITH_FT)?, retransmit, encrypt })
    }

    pub fn is_any_on(&self) -> bool {
        self.fault_tolerant || self.retransmit || self.encrypt
    }
}
