//! When a context turns to shared memory, and in which of two ways.
//!
//! A few ranks on one host are a single group, which does whole calls. Any others form a tree of groups on each host,
//! and their schedules have stages in those.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{CACHED, CALLS_BEFORE_SHM, CollContext, State, blocks_of, next_tag};
use crate::Result;
use crate::coll::call::{Call, Data};
use crate::coll::plan::{ALWAYS_ONE_GROUP, Domain, HostTree, Kind, MAX_FLAT, Schedule, Shape, plan};
use crate::coll::run::Task;
use crate::coll::shm::{self, ShmColl};
use crate::runtime::process;

/// Calls that could use shared memory before a set-up that has failed is tried again.
const CALLS_BEFORE_RETRY: u32 = 20_000;

/// A rank's side of its host's tree.
pub(super) struct Stages {
    tree: HostTree,
    /// The rank's groups, by level.
    groups: Vec<ShmColl>,
    /// The blocking calls' schedules. The newest comes first.
    schedules: Vec<(Shape, Schedule)>,
    /// All the ranks as one group, once enough calls have suited that and not the tree.
    flat: Option<ShmColl>,
}

/// What becomes of a blocking call in a context that has a tree, or may yet get one.
pub(super) enum Path<'a> {
    /// It has run as a schedule for the tree.
    Done,
    /// This group of all the ranks serves it.
    Group(&'a mut ShmColl),
    Messages,
}

/// Counts a call that could use shared memory. Returns whether it is time to set that up.
#[inline]
pub(super) fn is_due(calls_until_setup: &mut u32) -> bool {
    *calls_until_setup -= 1;
    if *calls_until_setup > 0 {
        return false;
    }
    *calls_until_setup = CALLS_BEFORE_RETRY;
    true
}

impl CollContext {
    /// Gives the state a single group or a tree, if all ranks can have that.
    #[cold]
    pub(super) fn set_up_shm(&self, state: &mut State) -> Result<()> {
        let (process, owner) = (process::get()?, self.owner.0);
        let machine = self.machine(state)?.clone();
        if let Some(obstacle) = shm::obstacle(process, &self.place, &machine) {
            rmpi_control::log!(
                debug,
                "collectives on communicator {owner:#x} stay with messages: {obstacle}"
            );
            state.may_have_stages = false;
            return Ok(());
        }
        let host = &machine.hosts[machine.host_of(self.place.rank)];
        let mut domains = vec![Domain::UNBOUND; host.len()];
        if machine.most > ALWAYS_ONE_GROUP {
            let own = shm::own_domain(process.me().index())?;
            rmpi_control::log!(debug, "bound to {own:?}");
            let all = self.allgather_by_messages(state, own)?;
            domains = host.iter().map(|&rank| all[rank]).collect();
        }
        let tree = HostTree::new(&domains);
        let groups = Vec::from_iter(
            tree.groups.iter().map(|group| group.members().map(|place| host[place]).collect()),
        );
        let Some(mut mine) = self.set_up_groups(state, host, &groups)? else { return Ok(()) };
        if machine.hosts.len() == 1 && groups.len() == 1 {
            rmpi_control::log!(debug, "collectives on communicator {owner:#x} now use shared memory");
            state.shm_coll = mine.pop().map(Box::new);
        } else {
            rmpi_control::log!(
                debug,
                "collectives on communicator {owner:#x} now use shared memory, in the groups {:?}",
                Vec::from_iter(groups.iter().filter(|group| group.contains(&self.place.rank)))
            );
            state.stages = Some(Box::new(Stages { tree, groups: mine, schedules: Vec::new(), flat: None }));
            state.calls_until_setup = CALLS_BEFORE_SHM;
        }
        Ok(())
    }

    fn set_up_groups(
        &self,
        state: &mut State,
        host: &[usize],
        groups: &[Vec<usize>],
    ) -> Result<Option<Vec<ShmColl>>> {
        let cost = self.machine(state)?.near;
        let allgather = |vote| self.allgather_by_messages(state, vote);
        shm::set_up(process::get()?, &self.channel, (host, groups), cost, allgather)
    }

    fn allgather_by_messages<T>(&self, state: &mut State, mine: T) -> Result<Vec<T>>
    where
        T: FromBytes + IntoBytes + Immutable + Copy,
    {
        let mut all = vec![mine; self.place.size];
        let call = Call::new(Kind::Allgather, None, Data::InPlace, blocks_of(&mut all));
        // SAFETY: the call is made for this context, and its buffer is `all`, a local that outlives the blocking run.
        unsafe { self.run_schedule(state, &call) }.map(|()| all)
    }

    /// Does a blocking call if it suits the tree, and else says how it is to be done.
    ///
    /// # Safety
    /// The call must come from this context, and its buffers must be valid until this returns.
    #[inline(never)]
    pub(super) unsafe fn try_stages<'a>(&self, state: &'a mut State, call: &Call) -> Result<Path<'a>> {
        if state.stages.is_none() {
            let machine = self.machine(state)?;
            let most = if machine.hosts.len() == 1 { ALWAYS_ONE_GROUP } else { 1 };
            state.may_have_stages = machine.most > most;
            // The calls that a single group serves have been counted.
            if state.may_have_stages
                && can_be_staged(call)
                && !shm::serves(call, self.place.size)
                && is_due(&mut state.calls_until_setup)
            {
                self.set_up_shm(state)?;
            }
        }
        let (Some(stages), Some(machine), true) = (&mut state.stages, &state.machine, can_be_staged(call))
        else {
            return Ok(Path::Messages);
        };
        let shape = call.shape();
        let index = stages.schedules.iter().position(|cached| cached.0 == shape).unwrap_or_else(|| {
            let schedule = plan(&shape, &self.place, machine, Some(&stages.tree));
            stages.schedules.truncate(CACHED - 1);
            stages.schedules.insert(0, (shape, schedule));
            0
        });
        let (schedule, size) = (&stages.schedules[index].1, self.place.size);
        if schedule.stages.is_empty()
            && machine.hosts.len() == 1
            && size <= MAX_FLAT
            && shm::serves(call, size)
        {
            return Ok(self.flat_group(state)?.map_or(Path::Messages, Path::Group));
        }
        let task = Task { channel: &self.channel, schedule, call, tag: next_tag(&mut state.calls, 0) };
        state.run.begin(task);
        // SAFETY: the schedule was planned for this call's shape and these groups. It is over when this returns, and
        // `try_stages`'s caller keeps the buffers valid until then.
        unsafe { state.run.finish_with_stages(task, &mut stages.groups) }.map(|()| Path::Done)
    }

    /// Counts a call that suits a single group better than the tree, and returns that group if it is there.
    fn flat_group<'a>(&self, state: &'a mut State) -> Result<Option<&'a mut ShmColl>> {
        let lacks_flat = state.stages.as_ref().is_some_and(|stages| stages.flat.is_none());
        if lacks_flat && is_due(&mut state.calls_until_setup) {
            let all = Vec::from_iter(0..self.place.size);
            let flat =
                self.set_up_groups(state, &all, std::slice::from_ref(&all))?.and_then(|mut mine| mine.pop());
            state.stages.as_mut().expect("only a context with a tree comes here").flat = flat;
        }
        Ok(state.stages.as_mut().and_then(|stages| stages.flat.as_mut()))
    }
}

/// Whether a call of this kind can have stages. In the others, no rank but the two ends knows the size of a block.
fn can_be_staged(call: &Call) -> bool {
    match call.kind {
        Kind::NeighborAllgather | Kind::NeighborAlltoall => false,
        kind => kind == Kind::Allgather || !call.varying,
    }
}
