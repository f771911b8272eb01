//! Maps a communicator's region in the ranks of each host, and gives each group its part.
//!
//! A member of a group has a *slot* in that part, and is the only one to write it. It also touches those pages first, so
//! the kernel puts them on its NUMA node.

use std::io;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use rmpi_control::Key;
use rmpi_transport::{Region, RegionServer, SocketName};

use super::region::{SLOT, ShmColl};
use crate::Result;
use crate::coll::plan::LinkCost;
use crate::pt2pt::channel::Channel;
use crate::runtime::process::Process;
use crate::runtime::progress;

/// The most regions that a process has. Each costs it a ring for every group that it is in.
const MAX_REGIONS: usize = 16;
/// How long a host's first rank waits for another to ask for the region before it looks whether one has died.
const SERVE_TIMEOUT: Duration = Duration::from_millis(1);

static LIVE_REGIONS: AtomicUsize = AtomicUsize::new(0);

/// What a rank tells the others during set-up. All zeros means that it cannot go on.
pub type Vote = [u8; 16];

/// One of the process's [`MAX_REGIONS`], which is given back when this is dropped.
struct Quota;

impl Quota {
    fn take() -> Option<Quota> {
        LIVE_REGIONS
            .fetch_update(Relaxed, Relaxed, |held| (held < MAX_REGIONS).then_some(held + 1))
            .ok()
            .map(|_| Quota)
    }
}

impl Drop for Quota {
    fn drop(&mut self) {
        LIVE_REGIONS.fetch_sub(1, Relaxed);
    }
}

/// The slots of one group.
pub(super) struct Slots {
    pub start: *mut u8,
    pub len: usize,
    _mapping: Arc<(Region, Quota)>,
}

// SAFETY: `start` points into the mapping, which this keeps, and which any thread may use.
unsafe impl Send for Slots {}

/// Hands the region to so many other ranks, unless one of them may never ask.
fn serve(server: &RegionServer, mut unserved: usize, key: &Key, channel: &Channel) -> io::Result<()> {
    while unserved > 0 {
        match server.serve(1, key, Some(SERVE_TIMEOUT)) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock && channel.interruption().is_none() => {
                progress::poll_thoroughly();
            }
            served => served.map(|()| unserved -= 1)?,
        }
    }
    Ok(())
}

/// Sets up the `groups` into which the ranks of this `host` are formed, and returns those that this rank is in. That
/// succeeds in every rank of the communicator or in none. Collective, by way of `allgather`.
pub fn set_up(
    process: &'static Process,
    channel: &Channel,
    (host, groups): (&[usize], &[Vec<usize>]),
    cost: LinkCost,
    mut allgather: impl FnMut(Vote) -> Result<Vec<Vote>>,
) -> Result<Option<Vec<ShmColl>>> {
    let (rank, key) = (channel.rank().0 as usize, &process.job().key);
    // Where the slots of each of this rank's groups start, the group, and the rank's place in it.
    let (mut mine, mut len) = (Vec::new(), 0);
    for members in groups {
        mine.extend(members.binary_search(&rank).map(|member| (len, members, member)));
        len += members.len() * SLOT;
    }
    // A rank with no descriptors to spare could not ask for the region, and would be waited for.
    let quota = Quota::take().filter(|_| UnixDatagram::pair().is_ok());
    let makes = rank == host[0] && !groups.is_empty();
    let made = if makes && quota.is_some() { Region::create(len).ok() } else { None };
    let vote = made.as_ref().map_or([u8::from(!makes && quota.is_some()); 16], |made| made.1.name().0);
    let votes = allgather(vote)?;
    let Some(quota) = quota.filter(|_| !votes.contains(&Vote::default())) else {
        rmpi_control::log!(
            debug,
            "collectives stay with messages: a rank has {MAX_REGIONS} shared regions already, or lacks descriptors or memory"
        );
        return Ok(None);
    };
    let region = match made {
        // Dropping the server ends the wait of any rank that it has not served.
        Some((region, server)) => serve(&server, host.len() - 1, key, channel).ok().map(|()| region),
        None if groups.is_empty() => None,
        None => Region::fetch(SocketName(votes[host[0]]), key).ok(),
    };
    let fill = |region: &Region| {
        let mut written = mine.iter().flat_map(|&(start, members, member)| {
            ShmColl::written_by(member, members.len()).map(|bytes| start + bytes.start..start + bytes.end)
        });
        written.all(|bytes| region.populate(bytes).is_ok())
    };
    let region = region.filter(fill);
    if allgather([u8::from(region.is_some() || groups.is_empty()); 16])?.contains(&Vote::default()) {
        rmpi_control::log!(debug, "collectives stay with messages: a rank could not map the shared region");
        return Ok(None);
    }
    let Some(mapping) = region.map(|region| Arc::new((region, quota))) else { return Ok(Some(Vec::new())) };
    let join = |(start, members, member): (usize, &Vec<usize>, usize)| {
        let start = mapping.0.as_ptr().wrapping_add(start);
        let slots = Slots { start, len: members.len() * SLOT, _mapping: mapping.clone() };
        ShmColl::new(process, channel, slots, (members, member), cost)
    };
    Ok(Some(mine.into_iter().map(join).collect()))
}
