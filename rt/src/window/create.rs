//! The constructors. A member that cannot go on still takes part, so that all fail and none waits.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;

use rmpi_transport::{Key, Region, Ticket, codec};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::control::{self, Control};
use super::home::{Allocation, Home, Memory};
use super::outbox::Outboxes;
use super::{Flavor, Member, Part, Win, hints, server, service};
use crate::channel::Channel;
use crate::comm::Comm;
use crate::errhandler::FATAL;
use crate::info::Info;
use crate::{Class, Error, Rank, Result, ensure, error, lifecycle, process};

/// Parts of shared memory start on pages of their own, which then lie near the core that first touches them.
const PAGE: usize = 4096;
/// Parts from the heap start on a cache line.
const LINE: usize = 64;
/// How long rank 0 waits for a member to fetch the shared memory. All have just left a collective.
const PATIENCE: Duration = Duration::from_secs(60);

/// What a member tells the others about its part.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Card {
    size: usize,
    unit: usize,
    alignment: usize,
    /// The CRC-32 of its host's name.
    host: u32,
    noncontiguous: u16,
    accepts_barriers: u16,
}

pub(super) fn checked_size(size: isize) -> Result<usize> {
    size.try_into().map_err(|_| error!(Size, "the size is {size}, and cannot be negative"))
}

pub(super) fn check_base(base: *const u8, size: usize) -> Result<()> {
    ensure!(size == 0 || !base.is_null(), Base, "the base is a null pointer, with a size of {size}");
    Ok(())
}

/// Every member's value, unless one of them has failed.
fn agree<T>(comm: &Comm, mine: Result<T>) -> Result<Vec<T>>
where
    T: Copy + FromBytes + IntoBytes + Immutable,
{
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    #[repr(C, packed)]
    struct Vote<T>(i32, T);

    let vote =
        mine.as_ref().map_or_else(|error| Vote(error.class() as i32, T::new_zeroed()), |&it| Vote(0, it));
    let votes = comm.team().allgather(vote)?;
    mine?;
    let judge = |(rank, Vote(code, value))| match Class::ALL.iter().find(|&&class| class as i32 == code) {
        Some(&class) => {
            Err(Error::new(class, format_args!("rank {rank} could not make its part of the window")))
        }
        None => Ok(value),
    };
    votes.into_iter().enumerate().map(judge).collect()
}

impl Win {
    /// `MPI_Win_create`. `unit` is the bytes that a displacement of 1 stands for.
    ///
    /// # Safety
    /// The memory must stay readable and writable until [`Win::free`] has succeeded.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Flavor::Create, base, size, unit, info)
    }

    /// `MPI_Win_allocate`. The memory is not initialised, and lasts until the window is dropped.
    pub fn allocate(comm: &Comm, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Flavor::Allocate, ptr::null_mut(), size, unit, info)
    }

    /// `MPI_Win_allocate_shared`, for members on one host. The memory is as for [`Win::allocate`].
    pub fn allocate_shared(comm: &Comm, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Flavor::Shared, ptr::null_mut(), size, unit, info)
    }

    /// `MPI_Win_create_dynamic`. Displacements are addresses in the target.
    pub fn create_dynamic(comm: &Comm, info: &Info) -> Result<Win> {
        build(comm, Flavor::Dynamic, ptr::null_mut(), 0, 1, info)
    }
}

fn build(parent: &Comm, flavor: Flavor, base: *mut u8, size: isize, unit: isize, info: &Info) -> Result<Win> {
    ensure!(
        !parent.is_inter(),
        Comm,
        "{} is an intercommunicator, which cannot have a window",
        parent.describe()
    );
    let process = process::get()?;
    let comm = parent.create(parent.group())?.expect("a process is in its own group");
    comm.errhandler.set(FATAL.clone());
    let (rank, alone) = (comm.rank().0 as usize, comm.size() == 1);
    let neighbours = comm.group().peers().iter().all(|&peer| process.shares_memory(peer));
    let shared = flavor == Flavor::Shared || (flavor == Flavor::Allocate && neighbours && !alone);

    let mut allocation = None;
    let mut describe = || {
        let (size, alignment) = (checked_size(size)?, hints::alignment(info)?);
        ensure!(unit > 0, Disp, "the displacement unit is {unit}, but must be at least 1");
        match flavor {
            Flavor::Create => check_base(base, size)?,
            Flavor::Allocate if !shared => allocation = Some(Allocation::new(size, alignment.max(LINE))?),
            _ => {}
        }
        Ok(Card {
            size,
            unit: unit as usize,
            alignment,
            host: crc32fast::hash(&lifecycle::processor_name()?),
            noncontiguous: (flavor != Flavor::Shared || info.flag(hints::NONCONTIGUOUS) == Some(true)).into(),
            accepts_barriers: (shared && control::accept_barriers()).into(),
        })
    };
    let cards = agree(&comm, describe())?;

    let hints = hints::initial(info)?;
    let (memory, bases) = if shared {
        let contiguous = cards.iter().any(|card| card.noncontiguous == 0);
        if flavor == Flavor::Shared {
            hints.set(hints::NONCONTIGUOUS, (!contiguous).to_string())?;
        }
        share(&comm, &cards, contiguous).map(|(region, bases)| (Memory::Shared(region), bases))?
    } else {
        let mut bases = vec![ptr::null_mut(); cards.len()];
        bases[rank] = allocation.as_ref().map_or(base, Allocation::base);
        (Memory::Private { control: Box::default(), _allocation: allocation }, bases)
    };
    let home = Arc::new(Home {
        memory,
        rank: comm.rank(),
        base: bases[rank],
        attached: (flavor == Flavor::Dynamic).then(Default::default),
        stopping: false.into(),
        stopped: false.into(),
    });
    let member = |(rank, (card, base)): (usize, (&Card, _))| {
        let control = home.control_of(rank).map(NonNull::from);
        let part = Part { base, size: card.size, unit: card.unit };
        Member { part, reach: control.map_or(0, |_| card.size), control, gate: Default::default() }
    };
    let channel = Channel::new(comm.context(), comm.p2p().lane(), comm.rank(), comm.group().peers().clone());
    // Only the shared-memory transport can wake a process that sleeps on a lock's word.
    let needs_messages = !(alone || shared && neighbours);
    if needs_messages {
        service::start(home.clone(), server::serve(home.clone(), channel.clone()))?;
    }
    Ok(Win {
        members: cards.iter().zip(bases).enumerate().map(member).collect(),
        gate: Default::default(),
        stored: false.into(),
        calls: 0.into(),
        control: home.control().into(),
        outboxes: needs_messages.then(|| Arc::new(Outboxes::new(channel.clone(), flavor == Flavor::Dynamic))),
        epochs: Default::default(),
        home,
        channel,
        comm,
        flavor,
        hints,
        unit_as_int: unit.try_into().unwrap_or(i32::MAX),
        attributes: Default::default(),
    })
}

/// Where each part starts before it is aligned, and the size of the region.
fn lay_out(cards: &[Card], contiguous: bool) -> Option<(Vec<usize>, usize)> {
    // A mapping is aligned to a page only, and differently in each process.
    let slack = |card: &Card| card.alignment.saturating_sub(PAGE);
    let mut end = (cards.len() * size_of::<Control>()).next_multiple_of(PAGE);
    let mut starts = Vec::new();
    for card in cards {
        starts.push(end);
        end = end.checked_add(card.size)?;
        if !contiguous {
            end = end.checked_add(slack(card))?.checked_next_multiple_of(PAGE)?;
        }
    }
    let slack = cards.iter().map(slack).max().filter(|_| contiguous);
    Some((starts, end.checked_add(slack.unwrap_or(0))?))
}

fn make_region(len: usize) -> Result<(Region, rmpi_transport::Offer, Key)> {
    // The kernel grants any size, and would kill a process when the pages ran out.
    let host = nix::sys::sysinfo::sysinfo().map_err(|cause| cannot_share(cause.into()))?;
    let limit = host.ram_total() + host.swap_total();
    ensure!(len as u64 <= limit, NoMem, "the window needs {len} bytes, and the host has {limit}");
    let (region, offer) = Region::create(len).map_err(cannot_share)?;
    Ok((region, offer, Key::generate().map_err(cannot_share)?))
}

fn cannot_share(cause: std::io::Error) -> Error {
    error!(NoMem, "cannot set up shared memory: {cause}")
}

/// Maps one region in all members. Returns it, and the address of each part.
fn share(comm: &Comm, cards: &[Card], contiguous: bool) -> Result<(Region, Vec<*mut u8>)> {
    if let Some(rank) = cards.iter().position(|card| card.host != cards[0].host) {
        let advice = "Divide the communicator with MPI_Comm_split_type";
        return Err(error!(RmaShared, "ranks 0 and {rank} are on different hosts. {advice}"));
    }
    let layout = lay_out(cards, contiguous);
    let (starts, len) = layout.ok_or_else(|| error!(NoMem, "the parts together do not fit in memory"))?;
    let rank = comm.rank().0 as usize;

    // The key is the window's own, since its members may belong to different jobs.
    let made = (rank == 0).then(|| make_region(len));
    let mut invitation = match &made {
        Some(Ok((_, offer, key))) => codec::encode(&(offer.ticket(), key)),
        _ => Vec::new(),
    };
    comm.team().bcast_bytes(&mut invitation, Rank(0))?;
    let region = match made {
        Some(made) => made.and_then(|(region, offer, key)| {
            offer.serve(cards.len() - 1, &key, Some(PATIENCE)).map(|()| region).map_err(cannot_share)
        }),
        None if invitation.is_empty() => {
            Err(error!(NoMem, "rank 0 could not allocate the window's {len} bytes"))
        }
        None => codec::decode::<(Ticket, Key)>(&invitation)
            .and_then(|(ticket, key)| Region::fetch(ticket, &key))
            .map_err(cannot_share),
    };
    let shift = region.as_ref().map_err(Error::clone).map(|region| {
        if cards.iter().all(|card| card.accepts_barriers != 0) {
            // SAFETY: the region starts with a control for each rank, and zeros are a valid one.
            unsafe { &*region.as_ptr().cast::<Control>().add(rank) }.drop_guard();
        }
        (region.as_ptr().addr() + starts[rank]).wrapping_neg() % cards[rank].alignment
    });
    let (shifts, region) = (agree(comm, shift)?, region?);
    // Contiguous parts move together, as far as the first with any bytes needs.
    let leader = cards.iter().position(|card| card.size > 0).unwrap_or(0);
    let offset = |rank: usize| starts[rank] + shifts[if contiguous { leader } else { rank }];
    let bases = (0..cards.len()).map(|rank| region.as_ptr().wrapping_add(offset(rank))).collect();
    Ok((region, bases))
}
