//! The constructors. A member that cannot go on still takes part, so that all fail and none waits.

use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex};

use rmpi_transport::Region;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::control::{self, Control};
use super::local::{Allocation, LocalWindow, Memory};
use super::outbox::Outboxes;
use super::server::Server;
use super::service::{self, Registration};
use super::{Flavor, Member, Part, Win, hints, sharing};
use crate::base::info::Info;
use crate::comm::Comm;
use crate::object::errhandler::FATAL;
use crate::pt2pt::channel::Channel;
use crate::runtime::host;
use crate::runtime::process;
use crate::{Class, Error, Result, Tag, ensure, error};

/// Parts of shared memory start on pages of their own, which then lie near the core that first touches them.
const PAGE: usize = 4096;
/// Parts from the heap start on a cache line.
const LINE: usize = 64;
const NOUN: &str = "the window";

/// What a member tells the others about its part.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Card {
    size: usize,
    unit: usize,
    alignment: usize,
    /// The CRC-32 of its host's name.
    host: u32,
    /// The tag of packets for its server, if it has one.
    number: i32,
    noncontiguous: u32,
    accepts_barriers: u32,
}

pub(super) fn checked_size(size: isize) -> Result<usize> {
    size.try_into().map_err(|_| error!(Size, "the size is {size}, and cannot be negative"))
}

pub(super) fn check_base(base: *const u8, size: usize) -> Result<()> {
    ensure!(size == 0 || !base.is_null(), Base, "the base is a null pointer, with a size of {size}");
    Ok(())
}

/// Every member's value, unless one of them has failed to make its part of `what`.
pub(super) fn agree<T>(comm: &Comm, what: &str, mine: Result<T>) -> Result<Vec<T>>
where
    T: Copy + FromBytes + IntoBytes + Immutable,
{
    #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
    #[repr(C, packed)]
    struct Vote<T>(i32, T);

    let vote =
        mine.as_ref().map_or_else(|error| Vote(error.class() as i32, T::new_zeroed()), |&it| Vote(0, it));
    let votes = comm.coll().allgather(vote)?;
    mine?;
    let judge = |(rank, Vote(code, value))| match Class::ALL.iter().find(|&&class| class as i32 == code) {
        Some(&class) => Err(Error::new(class, format_args!("rank {rank} could not make its part of {what}"))),
        None => Ok(value),
    };
    votes.into_iter().enumerate().map(judge).collect()
}

/// A channel in the context of `comm`, whose messages are not checked or recorded as the program's.
pub(super) fn channel_of(comm: &Comm) -> Channel {
    Channel::new(comm.context(), comm.p2p().lane(), comm.rank(), comm.group().peers().clone())
}

/// A member's arguments, other than the communicator.
#[derive(Clone, Copy)]
struct Arguments<'a> {
    flavor: Flavor,
    base: *mut u8,
    size: isize,
    unit: isize,
    info: &'a Info,
}

impl Win {
    /// `MPI_Win_create`. `unit` is the bytes that a displacement of 1 stands for.
    ///
    /// # Safety
    /// The memory must stay readable and writable until [`Win::free`] has succeeded.
    pub unsafe fn create(comm: &Comm, base: *mut u8, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Ok(Arguments { flavor: Flavor::Create, base, size, unit, info }))
    }

    /// `MPI_Win_allocate`. The memory is not initialised, and lasts until the window is dropped.
    pub fn allocate(comm: &Comm, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Ok(Arguments { flavor: Flavor::Allocate, base: ptr::null_mut(), size, unit, info }))
    }

    /// `MPI_Win_allocate_shared`, for members on one host. The memory is as for [`Win::allocate`].
    pub fn allocate_shared(comm: &Comm, size: isize, unit: isize, info: &Info) -> Result<Win> {
        build(comm, Ok(Arguments { flavor: Flavor::Shared, base: ptr::null_mut(), size, unit, info }))
    }

    /// `MPI_Win_create_dynamic`. Displacements are addresses in the target.
    pub fn create_dynamic(comm: &Comm, info: &Info) -> Result<Win> {
        build(comm, Ok(Arguments { flavor: Flavor::Dynamic, base: ptr::null_mut(), size: 0, unit: 1, info }))
    }

    /// Takes part in any of the constructors for a member whose arguments have a `fault`, so that it fails on all.
    pub fn fail_constructor(comm: &Comm, fault: Error) -> Error {
        build(comm, Err(fault)).err().expect("one failure fails all")
    }
}

fn build(parent: &Comm, arguments: Result<Arguments>) -> Result<Win> {
    ensure!(
        !parent.is_inter(),
        Comm,
        "{} is an intercommunicator, which cannot have a window",
        parent.describe()
    );
    let comm = parent.bare_copy()?;
    comm.errhandler.set(FATAL.clone());
    let mut server = None;
    assemble(comm, arguments, &mut server).inspect_err(|_| server.into_iter().for_each(Registration::retire))
}

/// What a member has made before it hears from the others.
struct Prepared {
    card: Card,
    hints: Info,
    /// `None` if the memory is to be shared.
    local_window: Option<Arc<LocalWindow>>,
}

/// Does everything that can fail on one member alone. It starts the `server`, if the window needs messages.
fn prepare(comm: &Comm, arguments: Arguments, server: &mut Option<Registration>) -> Result<Prepared> {
    let (Arguments { flavor, base, size, unit, info }, process) = (arguments, process::get()?);
    let alone = comm.size() == 1;
    let neighbours = comm.group().peers().iter().all(|&peer| process.shares_memory(peer));
    let shared = flavor == Flavor::Shared || (flavor == Flavor::Allocate && neighbours && !alone);

    let (size, alignment, hints) = (checked_size(size)?, hints::alignment(info), hints::initial(info)?);
    ensure!(unit > 0, Disp, "the displacement unit is {unit}, but must be at least 1");
    let local_window = match flavor {
        _ if shared => None,
        Flavor::Create => {
            Some(check_base(base, size).map(|()| LocalWindow::private(comm.rank(), base, size, None))?)
        }
        Flavor::Dynamic => Some(LocalWindow {
            attached: Some(Mutex::default()),
            ..LocalWindow::private(comm.rank(), base, size, None)
        }),
        _ => {
            let allocation = Allocation::new(size, alignment.max(LINE))?;
            Some(LocalWindow::private(comm.rank(), allocation.base(), size, Some(allocation)))
        }
    };
    let local_window = local_window.map(Arc::new);
    // Only the shared-memory transport can wake a process that sleeps on a lock's word.
    if !(alone || shared && neighbours) {
        *server = Some(service::start(Server::new(local_window.clone(), channel_of(comm)))?);
    }
    let card = Card {
        size,
        unit: unit as usize,
        alignment,
        host: crc32fast::hash(&host::processor_name()?),
        number: server.as_ref().map_or(0, |server| server.number().0),
        noncontiguous: (flavor != Flavor::Shared || info.flag(hints::NONCONTIGUOUS) == Some(true)).into(),
        accepts_barriers: (shared && control::accept_barriers()).into(),
    };
    Ok(Prepared { card, hints, local_window })
}

/// Makes the window, which takes the `server`. After a failure that is the caller's to retire.
fn assemble(comm: Arc<Comm>, arguments: Result<Arguments>, server: &mut Option<Registration>) -> Result<Win> {
    let prepared = arguments.clone().and_then(|arguments| prepare(&comm, arguments, server));
    let cards = agree(&comm, NOUN, prepared.as_ref().map(|it| it.card).map_err(Error::clone))?;
    let (Arguments { flavor, unit, .. }, Prepared { hints, local_window, .. }) = (arguments?, prepared?);
    let (rank, channel) = (comm.rank().0 as usize, channel_of(&comm));

    let (local_window, bases) = if let Some(local_window) = local_window {
        let mut bases = vec![ptr::null_mut(); cards.len()];
        bases[rank] = local_window.base;
        (local_window, bases)
    } else {
        let contiguous = cards.iter().any(|card| card.noncontiguous == 0);
        if flavor == Flavor::Shared {
            hints.set(hints::NONCONTIGUOUS, (!contiguous).to_string())?;
        }
        let (region, bases) = share(&comm, &channel, &cards, contiguous)?;
        let (memory, base, size) = (Memory::Shared(region), bases[rank], cards[rank].size);
        (Arc::new(LocalWindow { memory, rank: comm.rank(), base, size, attached: None }), bases)
    };
    let member = |(rank, (card, base)): (usize, (&Card, _))| {
        let control = local_window.control_of(rank).map(NonNull::from);
        let part = Part { base, size: card.size, unit: card.unit };
        Member { part, reach: control.map_or(0, |_| card.size), control, gate: Default::default() }
    };
    let numbers = cards.iter().map(|card| Tag(card.number));
    let outboxes = || Arc::new(Outboxes::new(channel.clone(), numbers, flavor == Flavor::Dynamic));
    Ok(Win {
        members: cards.iter().zip(bases).enumerate().map(member).collect(),
        gate: Default::default(),
        stored: false.into(),
        calls: 0.into(),
        control: local_window.control().into(),
        outboxes: server.is_some().then(outboxes),
        server: Mutex::new(server.take()),
        epochs: Default::default(),
        local_window,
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

/// Maps one region in all members. Returns it, and the address of each part.
fn share(comm: &Comm, channel: &Channel, cards: &[Card], contiguous: bool) -> Result<(Region, Vec<*mut u8>)> {
    if let Some(rank) = cards.iter().position(|card| card.host != cards[0].host) {
        let advice = "Divide the communicator with MPI_Comm_split_type";
        return Err(error!(RmaShared, "ranks 0 and {rank} are on different hosts. {advice}"));
    }
    let layout = lay_out(cards, contiguous);
    let (starts, len) = layout.ok_or_else(|| error!(NoMem, "the parts together do not fit in memory"))?;
    let rank = comm.rank().0 as usize;
    let region = sharing::map(comm, channel, len);
    let shift = region.as_ref().map_err(Error::clone).map(|region| {
        if cards.iter().all(|card| card.accepts_barriers != 0) {
            // SAFETY: the region starts with a control for each rank, and zeros are a valid one.
            unsafe { &*region.as_ptr().cast::<Control>().add(rank) }.drop_guard();
        }
        (region.as_ptr().addr() + starts[rank]).wrapping_neg() % cards[rank].alignment
    });
    let (shifts, region) = (agree(comm, NOUN, shift)?, region?);
    // Contiguous parts move together, as far as the first with any bytes needs.
    let leader = cards.iter().position(|card| card.size > 0).unwrap_or(0);
    let offset = |rank: usize| starts[rank] + shifts[if contiguous { leader } else { rank }];
    let bases = (0..cards.len()).map(|rank| region.as_ptr().wrapping_add(offset(rank))).collect();
    Ok((region, bases))
}
