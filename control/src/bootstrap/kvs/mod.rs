//! Joins a job through a launcher that offers only a key-value store and a fence: one that speaks PMI-1, PMI-2 or PMIx.
//!
//! Each protocol is a [`Store`]. Everything above that is the same for all three.

mod cards;
mod describe;
mod early_exit;
mod pmi;
mod pmix;
mod ring;

use std::collections::BTreeSet;
use std::ffi::CString;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::time::Duration;
use std::{env, io};

use mio::net::TcpListener;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::early_exit::is_exiting_with_zero;
use self::ring::{Loss, Watch};
use super::{Error, HostMap, Result};
use crate::{codec, log};

/// The most processes whose values one process reads in one step. In a job of up to this size, each reads all.
const FAN: u32 = 64;
/// Holds the name under which this process, or one that has started it, has joined a job.
const JOINED_VARIABLE: &str = "RMPI_JOINED";

/// What the launcher tells a process as it connects.
#[derive(Clone, Copy, Default)]
pub struct Place {
    pub index: u32,
    pub size: u32,
    appnum: u32,
    universe: Option<u32>,
}

/// A launcher's key-value store. Any thread may call it, and a get may be made while a fence is under way.
trait Store: Send + Sync {
    /// The protocol's name.
    fn protocol(&self) -> &'static str;

    /// Stores this process's value for a topic, which it does once. Others can get it after the next fence.
    fn put(&self, topic: &str, value: &[u8]) -> io::Result<()>;

    /// The value that `owner` has put.
    fn get(&self, topic: &str, owner: u32) -> io::Result<Vec<u8>>;

    /// Enters a fence, which ends once all processes have.
    fn begin_fence(&self) -> io::Result<()>;

    /// Whether that fence has ended. Waits up to `timeout`.
    fn has_fence_ended(&self, timeout: Duration) -> io::Result<bool>;

    /// Where the ranks are, if the launcher says.
    fn host_map(&self) -> Option<HostMap>;

    /// Whether the launcher has gone. Waits up to `timeout` for that.
    fn is_gone(&self, timeout: Duration) -> bool;

    /// Asks the launcher to end the job. The caller exits whether or not it is heard.
    fn abort(&self, code: u8);

    /// Whether the launcher takes it for a failure if a process exits without [`finalize`](Self::finalize).
    fn demands_finalize(&self) -> bool;

    /// Ends the use of the store.
    fn finalize(&self) -> io::Result<()>;
}

/// A process's part in a job of such a launcher.
pub struct Kvs {
    store: Box<dyn Store>,
    pub place: Place,
    /// Where the previous process [watches](Watch) this one.
    liveness_listener: OnceLock<TcpListener>,
    next_rank: OnceLock<Mutex<Watch>>,
    wanted_cards: Mutex<BTreeSet<u32>>,
    has_left: AtomicBool,
}

fn already_joined() -> Error {
    let cause = "another MPI library of this process, or a process that has started this one, has already joined the \
                 job, and only one can";
    Error::Refused(cause.into())
}

/// Takes a name for this library. The launcher would serve a second MPI library of the process, or a child, under the
/// same name, and the job would hang. Neither shares memory with this library, so the mark is in the environment.
fn claim_name(name: String) -> Result<()> {
    if env::var(JOINED_VARIABLE).is_ok_and(|joined| joined == name) {
        return Err(already_joined());
    }
    let [variable, name] =
        [JOINED_VARIABLE, &name].map(|text| CString::new(text).expect("variables hold no zero"));
    // SAFETY: both strings are terminated. `setenv` keeps the strings that other threads may have from `getenv`.
    unsafe { libc::setenv(variable.as_ptr(), name.as_ptr(), 1) };
    Ok(())
}

impl Kvs {
    /// Joins through the socket in `PMI_FD`.
    pub fn join_pmi_socket(socket: TcpStream) -> Result<Kvs> {
        pmi::Pmi::inherit(socket).and_then(Kvs::new)
    }

    /// Joins through the server in `PMI_PORT`.
    pub fn join_pmi_port(address: &str, id: u32) -> Result<Kvs> {
        claim_name(format!("{address},{id}"))?;
        pmi::Pmi::dial(address, id).and_then(Kvs::new)
    }

    /// Joins through libpmix.
    pub fn join_pmix(namespace: &str, rank: u32) -> Result<Kvs> {
        let library = pmix::load()?;
        claim_name(format!("{namespace},{rank}"))?;
        pmix::Pmix::join(library, namespace).and_then(Kvs::new)
    }

    fn new((store, place): (impl Store + 'static, Place)) -> Result<Kvs> {
        if place.index >= place.size {
            return Err(io::Error::other(format!("{}: it gave no rank and size", store.protocol())).into());
        }
        early_exit::record_status();
        Ok(Kvs {
            store: Box::new(store),
            place,
            liveness_listener: OnceLock::new(),
            next_rank: OnceLock::new(),
            wanted_cards: Mutex::default(),
            has_left: AtomicBool::new(false),
        })
    }

    pub fn protocol(&self) -> &'static str {
        self.store.protocol()
    }

    fn put(&self, topic: &str, value: &impl Serialize) -> Result<()> {
        Ok(self.store.put(topic, &codec::encode(value))?)
    }

    fn ensure_connected(&self) -> Result<()> {
        if self.has_left.load(Relaxed) {
            return Err(Error::Refused(format!(
                "MPI_Finalize has ended the connection to the launcher. Under {} with over {FAN} ranks, open a \
                 session before that call",
                self.protocol()
            )));
        }
        Ok(())
    }

    fn get<T: DeserializeOwned>(&self, topic: &str, owner: u32) -> Result<T> {
        self.ensure_connected()?;
        Ok(codec::decode(&self.store.get(topic, owner)?)?)
    }

    fn fence(&self) -> Result<()> {
        self.store.begin_fence()?;
        self.end_fence()
    }

    fn end_fence(&self) -> Result<()> {
        while !self.store.has_fence_ended(Duration::from_secs(1))? {}
        Ok(())
    }

    fn next(&self) -> u32 {
        (self.place.index + 1) % self.place.size
    }

    fn watch_next(&self, address: SocketAddr) -> Result<()> {
        let mut watch = Watch::new(address);
        watch.connect().map_err(|loss| {
            Error::Refused(format!("{}. RMPI_IFACE chooses the network.", self.describe_loss(&watch, loss)))
        })?;
        log!(
            debug,
            "watching rank {} at {address}, since the launcher may not report its death",
            self.next()
        );
        self.next_rank.get_or_init(|| Mutex::new(watch));
        Ok(())
    }

    /// What has become of the process that this one watches, if it is lost.
    pub fn lost_peer(&self) -> Option<String> {
        let mut watch = self.next_rank.get()?.try_lock().ok()?;
        watch.check().err().map(|loss| self.describe_loss(&watch, loss))
    }

    fn describe_loss(&self, watch: &Watch, loss: Loss) -> String {
        let [this, next] = [self.place.index, self.next()]
            .map(|rank| super::name_rank(rank, self.host_name_of(rank).as_deref()));
        match loss {
            Loss::Died => format!("{next} ended without calling MPI_Finalize"),
            Loss::Unreachable(cause) => format!(
                "{this} cannot reach {next} at {} within {} s (RMPI_HOST_TIMEOUT sets the limit): {cause}",
                watch.address,
                watch.limit.as_secs_f64()
            ),
        }
    }

    /// Whether the launcher has gone. Waits up to `timeout` for that.
    pub fn is_gone(&self, timeout: Duration) -> bool {
        self.store.is_gone(timeout)
    }

    pub fn begin_finalize(&self) -> Result<()> {
        Ok(self.store.begin_fence()?)
    }

    /// Whether all processes have begun to finalise. Waits up to `timeout`.
    pub fn have_all_finalized(&self, timeout: Duration) -> Result<bool> {
        Ok(self.store.has_fence_ended(timeout)?)
    }

    pub fn end_finalize(&self) -> Result<()> {
        // No process may exit until the one that watches it knows that the job is over.
        self.fence()
    }

    /// Ends the connection, unless that has been done. If the process `may_need_cards` yet, it does so only for a
    /// launcher that would otherwise blame a process that skips its exit handlers.
    pub fn leave(&self, may_need_cards: bool) -> Result<()> {
        if (!may_need_cards || self.store.demands_finalize()) && !self.has_left.swap(true, Relaxed) {
            self.store.finalize()?;
        }
        Ok(())
    }

    pub fn abort(&self, code: u8) {
        if !self.has_left.load(Relaxed) {
            self.store.abort(code);
        }
    }
}
