//! Communicators.
//!
//! Members derive a new communicator's context from values that they already share, so no constructor takes a
//! lock that another thread's constructor could hold for long.

mod agreement;
mod buffered;
mod create;
mod disconnect;
mod inter;
mod leader_exchange;
mod shared_region;
mod split;
mod topologies;
pub mod topology;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

pub use create::{fail_from_group, from_group};
pub use inter::{fail_from_groups, from_groups};
pub(crate) use leader_exchange::LeaderLink;
use rmpi_transport::Peer;
pub use split::{Split, hardware_resources};

use crate::base::info::Info;
use crate::base::lock::hold;
use crate::coll::{CollContext, Place, Sides};
use crate::comm::topology::Topology;
use crate::object::attr::Attributes;
use crate::object::errhandler::ErrhandlerCell;
use crate::object::group::{Comparison, Group};
use crate::object::send_buffer::SendBuffer;
use crate::object::session::Session;
use crate::pt2pt::channel::Channel;
use crate::pt2pt::contexts::Purpose;
use crate::runtime::process::{self, Process};
use crate::runtime::{engine, failures};
use crate::{Context, Rank, Result, ensure, error};

/// The longest name that is kept, in bytes.
pub const MAX_NAME: usize = 127;
/// The standard's assertions. They are recorded and reported back, and rmpi is correct whatever they say.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

static LIVE: LazyLock<Mutex<HashMap<Context, Weak<Comm>>>> = LazyLock::new(Mutex::default);

/// `MPI_COMM_WORLD`.
pub fn world() -> Result<&'static Arc<Comm>> {
    static WORLD: OnceLock<Arc<Comm>> = OnceLock::new();
    let process = process::get()?;
    Ok(WORLD.get_or_init(|| {
        predefined(Purpose::World, (0..process.job().size).map(Peer).collect(), "MPI_COMM_WORLD")
    }))
}

/// `MPI_COMM_SELF`.
pub fn this() -> Result<&'static Arc<Comm>> {
    static THIS: OnceLock<Arc<Comm>> = OnceLock::new();
    let process = process::get()?;
    Ok(THIS.get_or_init(|| predefined(Purpose::This, Group::from_iter([process.me()]), "MPI_COMM_SELF")))
}

fn predefined(purpose: Purpose, group: Group, name: &str) -> Arc<Comm> {
    let errhandler = ErrhandlerCell::new(crate::object::errhandler::INITIAL.clone());
    let comm = CommSpec::new(purpose.under(Context(0)), 0, group, errhandler).build();
    let comm = comm.expect("MPI is initialised, and the context is new");
    comm.set_name(name.as_bytes());
    comm
}

/// The live communicator whose point-to-point messages have this context.
pub fn by_context(context: Context) -> Option<Arc<Comm>> {
    hold(&LIVE).get(&context)?.upgrade()
}

/// A live communicator that `wanted` accepts. This searches them all.
pub(crate) fn find(wanted: impl Fn(&Comm) -> bool) -> Option<Arc<Comm>> {
    // Dropping the last reference to one takes the lock.
    let all: Vec<_> = hold(&LIVE).values().cloned().collect();
    all.iter().filter_map(Weak::upgrade).find(|comm| wanted(comm))
}

/// Mixes the names of some processes into a context.
fn with_names(process: &Process, context: Context, peers: &[Peer]) -> Context {
    let names = peers.iter().map(|&peer| process.name_of(peer));
    names.fold(context, |context, name| context.derive(name.job.0).derive(name.index.into()))
}

/// All that makes a communicator. Every member has the same context and lane.
struct CommSpec {
    context: Context,
    lane: usize,
    group: Group,
    remote: Option<Group>,
    topology: Option<Arc<Topology>>,
    errhandler: ErrhandlerCell,
    session: Option<Arc<Session>>,
}

impl CommSpec {
    fn new(context: Context, lane: usize, group: Group, errhandler: ErrhandlerCell) -> CommSpec {
        let session = group.session().cloned();
        CommSpec { context, lane, group, remote: None, topology: None, errhandler, session }
    }

    /// The communicator, if this process is in its group.
    fn build_if_member(self) -> Result<Option<Arc<Comm>>> {
        self.group.rank_of(process::get()?.me()).map(|_| self.build()).transpose()
    }

    fn build(self) -> Result<Arc<Comm>> {
        let CommSpec { context, lane, group, remote, topology, errhandler, session } = self;
        let group = group.in_session(session.as_ref());
        let remote = remote.map(|remote| remote.in_session(session.as_ref()));
        let process = process::get()?;
        let rank =
            group.rank_of(process.me()).ok_or_else(|| error!(Group, "this process is not in the group"))?;
        let (peers, sides) = match &remote {
            None => (group.peers().clone(), None),
            Some(remote) => {
                let (peers, sides) = both_groups(process, &group, remote);
                (peers, Some(sides))
            }
        };
        // Disjoint groups that come from one call get different contexts.
        let context = with_names(process, context, &peers[..1]);
        // Every process has the first lane, and asking for more may fetch the members' business cards.
        let lane = if lane == 0 { 0 } else { lane % process.lanes_among(&peers) };
        rmpi_control::log!(debug, "communicator {:#x} of {} ranks uses lane {lane}", context.0, peers.len());
        let spans_jobs = process.spans_jobs(&peers);
        if spans_jobs && failures::is_tolerated() {
            engine::get().watch(&peers);
        }
        let is_connected = spans_jobs || session.is_some() && peers.len() > 1;
        let place = Place {
            rank: rank.0 as usize + sides.as_ref().map_or(0, |sides| sides.local.start),
            size: peers.len(),
            sides,
            neighbors: topology.as_ref().map(|topology| topology.neighbors(rank)).transpose()?,
        };
        let mut live = hold(&LIVE);
        ensure!(!live.contains_key(&context), Intern, "two communicators have the context {:#x}", context.0);
        let comm = Arc::new(Comm {
            connected_set: Mutex::new(is_connected.then(|| disconnect::connect_members(process, &peers))),
            p2p: Channel::new(context, lane, rank, remote.as_ref().unwrap_or(&group).peers().clone())
                .of_program(&peers),
            coll: CollContext::new(context, lane, peers, place),
            context,
            lane,
            rank,
            group,
            remote,
            topology,
            children: AtomicU64::new(0),
            agreements: AtomicU64::new(0),
            name: Mutex::default(),
            hints: Info::new(),
            attributes: Attributes::default(),
            errhandler,
            send_buffer: SendBuffer::default(),
        });
        live.insert(context, Arc::downgrade(&comm));
        Ok(comm)
    }
}

/// Both groups of an intercommunicator, in an order on which they agree.
fn both_groups(process: &Process, local: &Group, remote: &Group) -> (Arc<[Peer]>, Sides) {
    let (ours, theirs, all) = (local.size(), remote.size(), local.size() + remote.size());
    if process.name_of(local.peers()[0]) < process.name_of(remote.peers()[0]) {
        ([&local.peers()[..], remote.peers()].concat().into(), Sides { local: 0..ours, remote: ours..all })
    } else {
        (
            [&remote.peers()[..], local.peers()].concat().into(),
            Sides { local: theirs..all, remote: 0..theirs },
        )
    }
}

/// A communicator. It is held in an `Arc`.
pub struct Comm {
    p2p: Channel,
    coll: CollContext,
    context: Context,
    lane: usize,
    rank: Rank,
    group: Group,
    remote: Option<Group>,
    topology: Option<Arc<Topology>>,
    /// How many constructors all members have called on it.
    children: AtomicU64,
    /// The key of its set in `connected_jobs`, if it keeps its members connected.
    connected_set: Mutex<Option<Context>>,
    /// How many fault-tolerant agreements all members have begun on it.
    agreements: AtomicU64,
    name: Mutex<Vec<u8>>,
    hints: Info,
    /// What the user has cached on it.
    pub attributes: Attributes,
    /// What happens when a call on it fails.
    pub errhandler: ErrhandlerCell,
    /// The space for its buffered sends.
    pub send_buffer: SendBuffer,
}

impl Drop for Comm {
    fn drop(&mut self) {
        hold(&LIVE).remove(&self.context);
    }
}

impl Comm {
    /// This process's rank in the local group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// Its point-to-point side.
    #[inline]
    pub fn p2p(&self) -> &Channel {
        &self.p2p
    }

    /// Its collective side.
    #[inline]
    pub fn coll(&self) -> &CollContext {
        &self.coll
    }

    /// The context of its point-to-point messages.
    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// Whether it joins two groups.
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// The other group of an intercommunicator.
    pub fn remote_group(&self) -> Result<&Group> {
        self.remote.as_ref().ok_or_else(|| error!(Comm, "{} is not an intercommunicator", self.describe()))
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    /// The name that the user gave it.
    pub fn name(&self) -> Vec<u8> {
        hold(&self.name).clone()
    }

    /// Names it. Trailing spaces, and bytes past [`MAX_NAME`], are dropped.
    pub fn set_name(&self, name: &[u8]) {
        *hold(&self.name) = name[..name.len().min(MAX_NAME)].trim_ascii_end().to_vec();
    }

    /// What to call it in a message.
    pub fn describe(&self) -> String {
        match self.name() {
            name if name.is_empty() => format!("an unnamed communicator of {} ranks", self.size()),
            name => String::from_utf8_lossy(&name).into_owned(),
        }
    }

    /// Takes the hints that apply to a communicator, and ignores the rest.
    pub fn set_info(&self, info: &Info) -> Result<()> {
        let mut given = ASSERTIONS.iter().filter_map(|&key| Some((key, info.flag(key)?)));
        given.try_for_each(|(key, value)| self.hints.set(key, value.to_string()))
    }

    /// The hints in force.
    pub fn info(&self) -> Result<Info> {
        let info = Info::new();
        ASSERTIONS.iter().try_for_each(|key| info.set(key, "false"))?;
        info.set("mpi_memory_alloc_kinds", "mpi,system")?;
        info.merge(&self.hints);
        Ok(info)
    }

    /// Compares identity, members and order.
    pub fn compare(&self, other: &Comm) -> Comparison {
        let remote = match (&self.remote, &other.remote) {
            _ if std::ptr::eq(self, other) => return Comparison::Identical,
            (None, None) => Comparison::Identical,
            (Some(ours), Some(theirs)) => ours.compare(theirs),
            _ => Comparison::Unequal,
        };
        self.group.compare(&other.group).max(remote).max(Comparison::Congruent)
    }

    pub(crate) fn require_intra(&self) -> Result<()> {
        ensure!(
            !self.is_inter(),
            Comm,
            "{} is an intercommunicator, which is not allowed here",
            self.describe()
        );
        Ok(())
    }

    /// The context that names its next fault-tolerant agreement. Unlike a constructor, which a failure may keep some
    /// members from calling, every survivor begins each of those.
    pub(crate) fn next_agreement(&self) -> Context {
        Purpose::Agreement.under(self.context).derive(self.agreements.fetch_add(1, Relaxed))
    }

    /// The communicator of all its members but the `lost`, on whom the others have agreed in `agreement`. It takes no
    /// message. An intercommunicator needs a survivor in each group.
    pub(crate) fn without(&self, lost: &Group, agreement: Context) -> Result<Arc<Comm>> {
        let remote = self.remote.as_ref().map(|remote| remote.difference(lost));
        ensure!(
            remote.as_ref().is_none_or(|remote| remote.size() > 0),
            ProcFailed,
            "every process of the remote group is lost, so no intercommunicator is left"
        );
        let spec = CommSpec::new(agreement, self.lane, self.group.difference(lost), self.errhandler.clone());
        CommSpec { remote, ..spec }.build()
    }

    /// The specification of the next communicator that all members make from this one.
    fn child(&self, group: Group) -> CommSpec {
        let number = self.children.fetch_add(1, Relaxed);
        CommSpec::new(
            self.context.derive(number),
            self.lane + number as usize + 1,
            group.in_session(self.group.session()),
            self.errhandler.clone(),
        )
    }
}
