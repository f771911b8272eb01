//! The ranks that do collectives together, and what they remember from one call to the next.

mod shared;
mod watched;

use std::cell::UnsafeCell;
use std::collections::HashMap;
use std::pin::Pin;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use rmpi_transport::{Peer, TransportKind};
use serde::{Deserialize, Serialize};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::pt2pt::contexts::Purpose;
use crate::runtime::{buffer_watch, instrumentation, misuse};

use self::shared::{Path, Stages, is_due};
use super::call::{Call, Data, Operands};
use super::plan::{Kind, LinkCost, Machine, Place, Schedule, Shape, plan};
use super::run::{Run, Task};
use super::shm::{self, ShmColl};
use crate::base::buffer::Buffer;
use crate::base::status::Status;
use crate::base::{lock, memory};
use crate::pt2pt::channel::Channel;
use crate::runtime::process::{self, Process};
use crate::runtime::progress;
use crate::runtime::request::Request;
use crate::{Context, Rank, Result, Tag, ensure};

/// Schedules that a context keeps. More suit loops with many kinds of call, and make a miss slower.
const CACHED: usize = 8;
/// Calls that could use shared memory before it is set up, which costs as much as hundreds of them.
const CALLS_BEFORE_SHM: u32 = 48;
/// Tags from here up belong to non-blocking calls. They are counted apart from blocking ones, as in other
/// libraries, because mpi4py's `Iagree` lets ranks start one on either side of a barrier.
const IMMEDIATE_TAGS: u32 = 1 << 29;
/// Tags from here up belong to persistent requests, which keep theirs for good.
const PERSISTENT_TAGS: u32 = 1 << 30;

/// Ready once all ranks are known to make the same call.
pub(crate) type Agreement = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// How a collective is called. One of each form does not match one of another.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Form {
    Blocking,
    Immediate,
    Persistent,
    Finalize,
}

/// Hears of a call before it runs. If it returns an agreement, no data of the call moves until that is ready.
type CallObserver = fn(&CollContext, &Call, Form) -> Result<Option<Agreement>>;

/// Filled by `init`, and called only while instrumentation is on.
pub(crate) static OBSERVER: OnceLock<CallObserver> = OnceLock::new();

/// The collective side of a communicator. In an intercommunicator it has the ranks of both groups.
pub struct CollContext {
    channel: Channel,
    /// The context of the communicator on which errors are raised.
    owner: Context,
    place: Place,
    persistent_requests: AtomicU32,
    busy: AtomicBool,
    state: UnsafeCell<State>,
}

// SAFETY: `state` is reached only through a `StateGuard`, of which `busy` allows one at a time.
unsafe impl Sync for CollContext {}

#[derive(Default)]
struct State {
    /// The single group of a few ranks on one host, or else the tree. Neither is there at first.
    shm_coll: Option<Box<ShmColl>>,
    stages: Option<Box<Stages>>,
    /// Cleared once it is known that there can be no tree.
    may_have_stages: bool,
    /// Calls left before the next attempt to set up shared memory.
    calls_until_setup: u32,
    /// Blocking and non-blocking schedules begun so far. Each has a tag of its own.
    calls: u32,
    immediate_calls: u32,
    machine: Option<Machine>,
    /// The newest comes first.
    schedules: Vec<(Shape, Arc<Schedule>)>,
    run: Run,
}

/// Exclusive access to a context's state.
struct StateGuard<'a> {
    busy: &'a AtomicBool,
    state: &'a mut State,
}

impl Drop for StateGuard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.busy.store(false, Release);
    }
}

/// A call that owns all it needs, and so outlives its communicator.
struct Detached {
    owner: Context,
    channel: Channel,
    schedule: Arc<Schedule>,
    call: Call,
    tag: Tag,
}

impl Detached {
    fn task(&self) -> Task<'_> {
        Task { channel: &self.channel, schedule: &self.schedule, call: &self.call, tag: self.tag }
    }

    /// The future that runs the schedule, once the `agreement` is ready.
    ///
    /// # Safety
    /// The call's buffers must stay valid, and be left alone, until the future is ready.
    unsafe fn execute(
        this: impl std::borrow::Borrow<Detached>,
        mut agreement: Option<Agreement>,
    ) -> impl Future<Output = Result<Status>> {
        let mut run = Run::default();
        run.begin(this.borrow().task());
        std::future::poll_fn(move |context| {
            if let Some(pending) = &mut agreement {
                std::task::ready!(pending.as_mut().poll(context))?;
                agreement = None;
            }
            // SAFETY: `advance` needs the buffers until it returns an outcome. That is when this future is ready, and
            // `execute`'s caller lends them until then.
            let outcome = unsafe { run.advance::<false>(this.borrow().task()) };
            let Some(outcome) = outcome else { return Poll::Pending };
            Poll::Ready(outcome.map(|()| Status::EMPTY).map_err(|error| error.on(this.borrow().owner)))
        })
    }
}

impl CollContext {
    pub(crate) fn new(owner: Context, lane: usize, peers: Arc<[Peer]>, place: Place) -> CollContext {
        let may_have_stages = place.size > 2 && place.sides.is_none();
        CollContext {
            channel: Channel::new(Purpose::Collectives.under(owner), lane, Rank(place.rank as i32), peers),
            owner,
            place,
            persistent_requests: AtomicU32::new(0),
            busy: AtomicBool::new(false),
            state: UnsafeCell::new(State {
                calls_until_setup: CALLS_BEFORE_SHM,
                may_have_stages,
                ..State::default()
            }),
        }
    }

    /// The members, in the order of their ranks in collectives.
    pub(crate) fn peers(&self) -> &Arc<[Peer]> {
        self.channel.peers()
    }

    pub(crate) fn place(&self) -> &Place {
        &self.place
    }

    /// Describes a collective that moves data: `root` is for those that have one, and `varying` marks the v
    /// and w forms. Each side is asked for only if it counts on this rank, with the number of its blocks.
    /// A broadcast has only an output.
    #[inline(always)]
    pub fn moving(
        &self,
        (kind, root, varying): (Kind, Option<Rank>, bool),
        input: impl FnOnce(usize) -> Result<Data>,
        output: impl FnOnce(usize) -> Result<Data>,
    ) -> Result<Call> {
        Call::moving(&self.place, (kind, root, varying), false, input, output)
    }

    /// The numbers with which [`moving`](Self::moving) would ask for the input and the output, if it would.
    #[inline(always)]
    pub fn blocks(&self, kind: Kind, root: Option<Rank>) -> Result<(Option<usize>, Option<usize>)> {
        self.place.blocks(kind, root)
    }

    /// As [`moving`](Self::moving), but Gather, Scatter and the Allgathers accept a block that is shorter than
    /// the room for it. The standard forbids that, but Open MPI and MPICH allow it.
    #[inline(always)]
    pub fn moving_tolerantly(
        &self,
        call: (Kind, Option<Rank>, bool),
        input: impl FnOnce(usize) -> Result<Data>,
        output: impl FnOnce(usize) -> Result<Data>,
    ) -> Result<Call> {
        Call::moving(&self.place, call, true, input, output)
    }

    /// Describes a reduction or scan. `counts` has one count, or in a reduce-scatter one for each rank of the
    /// local group. The operands are asked for only if this rank takes part.
    #[inline(always)]
    pub fn reducing<'a>(
        &self,
        (kind, root): (Kind, Option<Rank>),
        counts: &[usize],
        operands: impl FnOnce() -> Result<Operands<'a>>,
    ) -> Result<Call> {
        Call::reducing(&self.place, (kind, root), counts, operands)
    }

    /// Does a blocking collective.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must be valid.
    #[inline]
    pub unsafe fn run(&self, call: &Call) -> Result<()> {
        if instrumentation::is_on() {
            self.observe(call, Form::Blocking)?.map_or(Ok(()), progress::block_on)?;
        }
        // SAFETY: the call blocks until it is over, and `run`'s caller keeps the buffers valid for that long.
        let result = unsafe { self.run_unobserved(call) };
        // A rank that arrives last, or only sends, has not waited. The others are not kept waiting for this.
        self.channel.advance_pending();
        result
    }

    /// # Safety
    /// The call must come from this context, and its buffers must be valid until this returns.
    #[inline(always)]
    unsafe fn run_unobserved(&self, call: &Call) -> Result<()> {
        let guard = self.lock_state()?;
        let state = &mut *guard.state;
        let is_served = shm::serves(call, self.place.size);
        let group = if let Some(group) = &mut state.shm_coll {
            is_served.then_some(&mut **group)
        } else {
            if is_served && state.stages.is_none() && is_due(&mut state.calls_until_setup) {
                self.set_up_shm(state)?;
            }
            let path = if state.may_have_stages {
                // SAFETY: `run_unobserved`'s caller keeps the buffers valid until this returns.
                unsafe { self.try_stages(state, call) }?
            } else {
                Path::Messages
            };
            match path {
                Path::Done => return Ok(()),
                Path::Group(group) => Some(group),
                Path::Messages => None,
            }
        };
        if let Some(group) = group {
            if let Some(error) = self.channel.interruption() {
                group.leave();
                return Err(error);
            }
            // SAFETY: `serves` has accepted the call, and `run_unobserved`'s caller keeps its buffers valid while it runs.
            if let Some(outcome) = unsafe { group.run(call) } {
                return outcome;
            }
        }
        // SAFETY: the schedule is over when `run_schedule` returns, and `run_unobserved`'s caller keeps the buffers
        // valid until then.
        unsafe { self.run_schedule(state, call) }
    }

    /// Begins a collective that advances whenever the future is polled, as inside [`Request::spawn`]. Its
    /// place in the order of the communicator's collectives is fixed here, not at the first poll.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must stay valid until the future is ready.
    #[inline]
    pub unsafe fn future(&self, call: Call) -> Result<impl Future<Output = Result<Status>> + Send + use<>> {
        let guard = self.lock_state()?;
        let tag = next_tag(&mut guard.state.immediate_calls, IMMEDIATE_TAGS);
        let schedule = self.schedule(guard.state, &call)?.0.clone();
        let agreement = if instrumentation::is_on() { self.observe(&call, Form::Immediate)? } else { None };
        let detached = Detached { owner: self.owner, channel: self.channel.clone(), schedule, call, tag };
        // SAFETY: the result is the future until whose end `future`'s caller keeps the buffers valid.
        Ok(unsafe { Detached::execute(detached, agreement) })
    }

    /// Starts a non-blocking collective.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must stay valid until the request completes.
    #[inline]
    pub unsafe fn start(&self, call: Call) -> Result<Request> {
        // SAFETY: the request completes when the future is ready, and `start`'s caller keeps the buffers valid until
        // then.
        unsafe {
            if instrumentation::is_on() {
                return self.start_observed(call);
            }
            Request::spawn(self.future(call)?)
        }
    }

    /// Makes a persistent collective.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must be valid whenever the request is active.
    pub unsafe fn persistent(&self, call: Call) -> Result<Request> {
        let watched = misuse::is_checking().then(|| self.buffers_of(&call));
        if watched.is_some() {
            self.observe(&call, Form::Persistent)?.map_or(Ok(()), progress::block_on)?;
        }
        let guard = self.lock_state()?;
        let tag =
            Tag((self.persistent_requests.fetch_add(1, Relaxed) % PERSISTENT_TAGS + PERSISTENT_TAGS) as i32);
        let schedule = self.schedule(guard.state, &call)?.0.clone();
        let detached =
            Arc::new(Detached { owner: self.owner, channel: self.channel.clone(), schedule, call, tag });
        if let Some(buffers) = watched {
            return Request::persistent(self.owner, move || {
                let watcher = buffer_watch::get();
                watcher.before_use(&buffers);
                // SAFETY: the future and the watch last from a start to the next completion, and `persistent`'s caller
                // keeps the buffers valid whenever the request is active.
                unsafe { watcher.spawn(buffers.clone(), Box::pin(Detached::execute(detached.clone(), None))) }
            });
        }
        Request::persistent(self.owner, move || {
            // SAFETY: the future runs from a start to the next completion, and `persistent`'s caller keeps the buffers
            // valid whenever the request is active.
            Request::spawn(unsafe { Detached::execute(detached.clone(), None) })
        })
    }

    #[cold]
    #[inline(never)]
    fn observe(&self, call: &Call, form: Form) -> Result<Option<Agreement>> {
        if misuse::is_checking() && form != Form::Persistent {
            buffer_watch::get().before_use(&self.buffers_of(call));
        }
        OBSERVER.get().map_or(Ok(None), |observer| observer(self, call, form))
    }

    /// The channel of its schedules.
    pub(crate) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// The context of the communicator that it belongs to.
    pub(crate) fn owner(&self) -> Context {
        self.owner
    }

    /// A barrier.
    pub fn barrier(&self) -> Result<()> {
        // SAFETY: there are no buffers.
        unsafe { self.run(&Call::barrier()) }
    }

    /// Every rank's value, or between two groups those of the other group.
    pub fn allgather<T: FromBytes + IntoBytes + Immutable + Copy>(&self, mine: T) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let output = |blocks| {
            all = vec![mine; blocks];
            Ok(blocks_of(&mut all))
        };
        let call = self.moving((Kind::Allgather, None, false), |_| Ok(bytes_of(mine.as_bytes())), output)?;
        // SAFETY: the call is this context's, and its buffers are `mine` and `all`, locals that outlive the blocking
        // call.
        unsafe { self.run(&call) }?;
        Ok(all)
    }

    /// Gives every rank the `bytes` of `root`, whatever their length. Not for use between two groups.
    pub fn bcast_bytes(&self, bytes: &mut Vec<u8>, root: Rank) -> Result<()> {
        let bcast = |bytes: &mut [u8]| {
            let data = Data::one(Buffer::bytes(bytes.as_mut_ptr(), bytes.len()));
            let call = self.moving((Kind::Bcast, Some(root), false), |_| Ok(Data::Unused), |_| Ok(data))?;
            // SAFETY: the call is this context's, and its buffer is `bytes`, which is borrowed until the blocking call
            // returns.
            unsafe { self.run(&call) }
        };
        let mut len = bytes.len();
        bcast(len.as_mut_bytes())?;
        bytes.resize(len, 0);
        bcast(bytes)
    }

    /// Sends each rank its list, and returns the list from each. Not for use between two groups.
    pub fn alltoall_lists<T: FromBytes + IntoBytes + Immutable + Clone>(
        &self,
        lists: &[Vec<T>],
    ) -> Result<Vec<Vec<T>>> {
        assert_eq!(lists.len(), self.place.size, "there is one list for each rank");
        let mut lengths = Vec::from_iter(lists.iter().map(Vec::len));
        let call = self.moving(
            (Kind::Alltoall, None, false),
            |_| Ok(Data::InPlace),
            |_| Ok(blocks_of(&mut lengths)),
        )?;
        // SAFETY: the call is this context's, and its buffer is `lengths`, a local that outlives the blocking call.
        unsafe { self.run(&call) }?;
        let zeros = |&length| memory::collect(std::iter::repeat_n(T::new_zeroed(), length));
        let received = memory::try_collect(lengths.iter().map(zeros));
        let [short_of_memory] = self.maximum([received.is_err().into()])?;
        let mut received = received?;
        ensure!(short_of_memory == 0, NoMem, "another rank cannot allocate its part of the result");
        let inputs = lists.iter().map(|list| Buffer::bytes(list.as_ptr().cast(), size_of_val(&list[..])));
        let outputs =
            received.iter_mut().map(|list| Buffer::bytes(list.as_mut_ptr().cast(), size_of_val(&list[..])));
        let (inputs, outputs) = (Data::Blocks(inputs.collect()), Data::Blocks(outputs.collect()));
        let call = self.moving((Kind::Alltoall, None, true), |_| Ok(inputs), |_| Ok(outputs))?;
        // SAFETY: the call is this context's, and its buffers are the vectors of `lists` and `received`, which outlive
        // the blocking call.
        unsafe { self.run(&call) }?;
        Ok(received)
    }

    #[inline]
    fn lock_state(&self) -> Result<StateGuard<'_>> {
        // With one thread in MPI, only a user's operator can call in again, and a swap would be wasted.
        let taken = if lock::is_engaged() { self.busy.swap(true, Acquire) } else { self.busy.load(Relaxed) };
        ensure!(
            !taken,
            Other,
            "another collective call on this communicator is still running in this process. \
             Give each thread a communicator of its own"
        );
        self.busy.store(true, Relaxed);
        // SAFETY: the flag was clear, so no other guard exists. It acquires what the last one released.
        Ok(StateGuard { busy: &self.busy, state: unsafe { &mut *self.state.get() } })
    }

    /// Runs a call by messages, and waits for its end.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must be valid until this returns.
    unsafe fn run_schedule(&self, state: &mut State, call: &Call) -> Result<()> {
        let tag = next_tag(&mut state.calls, 0);
        let (schedule, run) = self.schedule(state, call)?;
        let task = Task { channel: &self.channel, schedule, call, tag };
        run.begin(task);
        // SAFETY: the schedule was planned for this call's shape. A blocking run ends every transfer before it returns,
        // and `run_schedule`'s caller keeps the buffers valid until then.
        unsafe { run.advance::<true>(task) }.expect("a blocking run finishes")
    }

    #[inline]
    fn schedule<'a>(&self, state: &'a mut State, call: &Call) -> Result<(&'a Arc<Schedule>, &'a mut Run)> {
        let shape = call.shape();
        let index = match state.schedules.iter().position(|cached| cached.0 == shape) {
            Some(index) => index,
            None => {
                rmpi_control::log!(debug, "planning {:?} on communicator {:#x}", shape.kind, self.owner.0);
                let schedule = plan(&shape, &self.place, self.machine(state)?, None);
                state.schedules.truncate(CACHED - 1);
                state.schedules.insert(0, (shape, Arc::new(schedule)));
                0
            }
        };
        Ok((&state.schedules[index].1, &mut state.run))
    }

    fn machine<'a>(&self, state: &'a mut State) -> Result<&'a Machine> {
        let process = process::get()?;
        Ok(state.machine.get_or_insert_with(|| locate_ranks(process, self.peers())))
    }
}

#[inline]
fn next_tag(calls: &mut u32, first: u32) -> Tag {
    *calls = (*calls + 1) % IMMEDIATE_TAGS;
    Tag((first + *calls) as i32)
}

fn bytes_of(bytes: &[u8]) -> Data {
    Data::one(Buffer::bytes(bytes.as_ptr(), bytes.len()))
}

fn blocks_of<T>(values: &mut [T]) -> Data {
    Data::Even {
        buffer: Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(values)),
        each: size_of::<T>(),
    }
}

/// Where `peers` run, from facts on which they all agree.
fn locate_ranks(process: &Process, peers: &[Peer]) -> Machine {
    let job = process.job();
    if peers.iter().any(|&peer| process.name_of(peer).job != job.id) {
        // Different jobs number their hosts differently, and may have different settings.
        return Machine::new(LinkCost::NETWORK, LinkCost::NETWORK, Vec::new());
    }
    let mut numbers = HashMap::new();
    let mut hosts: Vec<Vec<usize>> = Vec::new();
    for (rank, &peer) in peers.iter().enumerate() {
        let number = *numbers.entry(process.host_of(peer)).or_insert(hosts.len());
        hosts.resize(hosts.len().max(number + 1), Vec::new());
        hosts[number].push(rank);
    }
    let ranks_per_core = match numbers.keys().find(|&&host| process.is_oversubscribed(host)) {
        None => 1.0,
        Some(host) if hosts.len() == 1 => job.hosts.ranks_on(*host).count() as f64 / f64::from(job.cores),
        // A rank knows only its own host's cores.
        Some(_) => 2.0,
    };
    let near = if process.settings().transport == TransportKind::Auto {
        LinkCost::MEMORY
    } else {
        LinkCost::NETWORK
    }
    .oversubscribed(ranks_per_core);
    let most = hosts.iter().map(Vec::len).max().unwrap_or(1);
    let all = if hosts.len() == 1 {
        near
    } else {
        LinkCost::NETWORK.oversubscribed(ranks_per_core).shared(most as f64)
    };
    Machine::new(all, near, hosts)
}
