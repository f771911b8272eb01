//! Gets a backtrace for a rank that dies of a fault or of `abort`.
//!
//! The dying process cannot trust its heap or its locks, so it only makes system calls: `notice` has rmpirun read its
//! stack from outside. `handlers` runs that just before the signal's default action, and never in place of a handler
//! that the program has.

mod handlers;
mod notice;

use std::env;

use rmpi_control::rank_protocol::{CONTACT_VARIABLE, Contact};
use rmpi_control::variables;

use self::notice::Reader;
use crate::base::install;
use crate::runtime::process;
use crate::{Result, error};

/// The variable that turns the handlers off.
const SWITCH: &str = "RMPI_BACKTRACE";

fn is_wanted() -> Result<bool> {
    let value = env::var_os(SWITCH).filter(|value| !value.as_encoded_bytes().trim_ascii().is_empty());
    value
        .map_or(Ok(true), |value| variables::is_on(SWITCH, Some(&value)))
        .map_err(|cause| error!(Arg, "{cause}"))
}

fn contact() -> Option<Contact> {
    env::var(CONTACT_VARIABLE).ok()?.parse().ok()
}

/// Covers the time before `MPI_Init`, if rmpirun has started this process. It is for the constructor of a library that
/// is never unloaded.
pub extern "C" fn watch_from_load() {
    if let (Ok(true), Some(contact)) = (is_wanted(), contact()) {
        notice::prepare(contact.index, || Reader::agent(contact.port));
        handlers::take_defaults();
    }
}

/// Undoes [`watch_from_load`] for a Rust program, whose runtime reports stack overflows only if it finds no handler at
/// its start.
pub fn yield_to_rust() {
    if process::me().is_err() {
        handlers::release_faults();
    }
}

/// Covers the time from `MPI_Init` on, and the handlers that the program has installed until then.
pub(crate) fn watch(rank: u32) -> Result<()> {
    if is_wanted()? {
        notice::prepare(rank, || {
            install::stay_loaded();
            contact().map_or_else(|| Reader::own(install::launcher()), |contact| Reader::agent(contact.port))
        });
        handlers::take_all();
    }
    Ok(())
}
