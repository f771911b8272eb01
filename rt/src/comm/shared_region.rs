//! Maps one region of shared memory in all members of a communicator.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rmpi_control::{Key, codec};
use rmpi_transport::{Region, RegionServer, SocketName};

use super::Comm;
use crate::base::buffer::Buffer;

use crate::pt2pt::channel::{Channel, Mode};
use crate::runtime::request::Request;
use crate::runtime::{job, progress};
use crate::{Error, Rank, Result, Tag, ensure, error};

/// A member has tried to map the region.
const FETCHED: Tag = Tag(0);
/// How long rank 0 waits for a member to ask for the region before it looks whether the rest have failed.
const SERVE_TIMEOUT: Duration = Duration::from_millis(1);

fn make(len: usize) -> Result<(Region, RegionServer, Key)> {
    // The kernel grants any size, and would kill a process when the pages ran out.
    let host = nix::sys::sysinfo::sysinfo().map_err(|cause| cannot_share(cause.into()))?;
    let limit = host.ram_total() + host.swap_total();
    ensure!(len as u64 <= limit, NoMem, "the window needs {len} bytes, and the host has {limit}");
    let (region, server) = Region::create(len).map_err(cannot_share)?;
    // The key is the region's own, since the members may belong to different jobs.
    Ok((region, server, Key::generate().map_err(cannot_share)?))
}

fn cannot_share(cause: io::Error) -> Error {
    error!(NoMem, "cannot set up shared memory: {cause}")
}

impl Comm {
    /// A zeroed region of `len` bytes. Collective, on an [`internal_dup`](Self::internal_dup) whose members share a host.
    /// It may fail on some of them only, but leaves none waiting.
    pub(crate) fn map_shared_region(&self, len: usize) -> Result<Region> {
        let channel = self.internal_channel();
        let made = (self.rank == Rank(0)).then(|| make(len));
        let mut name_and_key = match &made {
            Some(Ok((_, server, key))) => codec::encode(&(server.name(), key)),
            _ => Vec::new(),
        };
        self.coll.bcast_bytes(&mut name_and_key, Rank(0))?;
        if let Some(made) = made {
            let (region, server, key) = made?;
            return serve_members(&channel, &server, &key).map(|()| region);
        }
        ensure!(!name_and_key.is_empty(), NoMem, "rank 0 could not allocate {len} bytes of shared memory");
        let region = codec::decode::<(SocketName, Key)>(&name_and_key)
            .and_then(|(name, key)| Region::fetch(name, &key));
        // SAFETY: the buffer is empty.
        unsafe { channel.send(&Buffer::EMPTY, Rank(0), FETCHED, Mode::Standard) }?;
        region.map_err(cannot_share)
    }
}

/// Serves the members until each has said that it has tried to fetch the region.
fn serve_members(channel: &Channel, server: &RegionServer, key: &Key) -> Result<()> {
    // SAFETY: the buffer is empty.
    let report = |rank| unsafe { channel.irecv(Buffer::EMPTY, Rank(rank as i32), FETCHED) };
    let reports: Vec<_> = (1..channel.peers().len()).map(report).collect::<Result<_>>()?;
    let mut unserved = reports.len();
    while unserved > 0 && !reports.iter().all(Request::is_done) {
        match server.serve(1, key, Some(SERVE_TIMEOUT)) {
            Ok(()) => unserved -= 1,
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => {
                progress::poll_thoroughly();
                job::check_alive();
                // A member that has seen a failure never asks. Dropping the server ends the wait of any that has.
                channel.interruption().map_or(Ok(()), Err)?;
            }
            // The member waits for the answer outside MPI, where nothing else can reach it.
            Err(cause) => job::fail(cannot_share(cause)),
        }
    }
    reports.into_iter().try_for_each(|report| report.wait().map(drop))
}
