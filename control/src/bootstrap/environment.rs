//! Tells from the environment which launcher has started this process.

use std::env;
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, RawFd};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::socket::{SockType, getsockopt, sockopt};

use super::{Error, Result};
use crate::rank_protocol::{CONTACT_VARIABLE, DECOY_NAMESPACE};

/// Variables by which launchers tell a process how many copies they have started.
const SIZES: [&str; 8] = [
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "MV2_COMM_WORLD_SIZE",
    "PALS_LOCAL_SIZE",
    "JSM_NAMESPACE_SIZE",
    "FLUX_JOB_SIZE",
    "MPIRUN_NPROCS",
];
/// Variables that hold its rank. Some launchers give no size, but a rank past 0 shows that there are several.
const RANKS: [&str; 7] =
    ["PMIX_RANK", "PMI_RANK", "PMI_ID", "SLURM_PROCID", "PALS_RANKID", "ALPS_APP_PE", "MP_CHILD"];

/// How a process reaches its launcher.
pub enum Contact {
    /// It is a job of its own.
    Nobody,
    /// rmpirun, with the value of [`CONTACT_VARIABLE`].
    Agent(String),
    /// A server of PMI-1 or PMI-2, on an inherited socket.
    PmiSocket(TcpStream),
    /// A server of PMI-1 that listens at `HOST:PORT`, and knows the process by `id`.
    PmiPort { address: String, id: u32 },
    /// A server of PMIx, which libpmix finds.
    Pmix { namespace: String, rank: u32 },
}

/// A launcher may itself have been started by another, whose variables it passes on. So the order goes from the signs
/// that are least likely to be left over.
pub fn find_launcher() -> Result<Contact> {
    if let Ok(contact) = env::var(CONTACT_VARIABLE) {
        return Ok(Contact::Agent(contact));
    } else if let Some(socket) = inherited_socket() {
        return Ok(Contact::PmiSocket(socket));
    }
    let namespace = env::var("PMIX_NAMESPACE").ok();
    if namespace.as_ref().is_some_and(|namespace| namespace.starts_with(DECOY_NAMESPACE)) {
        return Err(Error::Refused(format!(
            "rmpirun has started this program, but {CONTACT_VARIABLE} is not set. A wrapper script must leave it set"
        )));
    } else if let Some((address, id)) = env::var("PMI_PORT").ok().zip(number("PMI_ID")) {
        return Ok(Contact::PmiPort { address, id });
    }
    match (namespace.zip(number("PMIX_RANK")), sign_of_several()) {
        (Some((namespace, _)), None) if is_only_rank_of(&namespace) => Ok(Contact::Nobody),
        (Some((namespace, rank)), _) => Ok(Contact::Pmix { namespace, rank }),
        (None, Some(sign)) => Err(Error::Foreign(sign)),
        (None, None) => Ok(Contact::Nobody),
    }
}

/// The value of a variable, if it is a number.
pub fn number(variable: &str) -> Option<u32> {
    env::var(variable).ok()?.parse().ok()
}

/// The socket named by `PMI_FD`, if it is open. Children inherit the variable but not the socket.
fn inherited_socket() -> Option<TcpStream> {
    let fd = RawFd::try_from(number("PMI_FD")?).ok()?;
    // SAFETY: `fd` is not -1, since it was parsed as unsigned. The launcher leaves it open for this process, and
    // nothing in rmpi closes it. If it is not open after all, the first call below fails and ends the borrow.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    getsockopt(&fd, sockopt::SockType).ok().filter(|kind| *kind == SockType::Stream)?;
    fcntl(fd, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).ok()?;
    fd.try_clone_to_owned().ok().map(TcpStream::from)
}

/// Whether the launcher behind a namespace of PMIx says that it has started one process. That needs no libpmix, and
/// may be a shell in which the user runs one program after another.
fn is_only_rank_of(namespace: &str) -> bool {
    number(if namespace.starts_with("slurm.") { "SLURM_STEP_NUM_TASKS" } else { "OMPI_COMM_WORLD_SIZE" })
        == Some(1)
}

/// A variable that shows that several copies have been started, with its value.
fn sign_of_several() -> Option<String> {
    let mut signs = SIZES.map(|name| (name, 2)).into_iter().chain(RANKS.map(|name| (name, 1)));
    signs.find_map(|(name, least)| {
        number(name).filter(|value| *value >= least).map(|value| format!("{name}={value}"))
    })
}
