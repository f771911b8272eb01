//! The ranks' network adapters. They move bytes by RDMA, piece by piece and in any order, and check each access
//! against what is exposed and what the program has lent to an active request.

use std::ops::Range;

use rmpi_transport::{Direction, Exposure, Rdma, RemoteAddress};

use super::coverage::{Coverage, Path};
use super::random::Random;
use crate::{RequestId, RequestState};

/// Memory that a program has given to a request.
struct Loan {
    memory: Range<usize>,
    request: RequestId,
    /// It tells the request from later ones in the same entry.
    handle: u32,
}

impl Loan {
    fn is_active(&self) -> bool {
        self.request.is(RequestState::Active) && self.request.handle() == self.handle
    }
}

/// Exposed memory. Its key is its index, and peers address it by offset.
struct Region {
    owner: usize,
    start: *mut u8,
    len: usize,
    writable: bool,
    is_withdrawn: bool,
    /// An `RtsRdma` has named it.
    is_announced: bool,
}

struct Transfer {
    origin: usize,
    target: usize,
    rdma: Rdma,
    /// The bytes that have yet to move. With none left, its completion is on its way.
    pieces: Vec<Range<usize>>,
    /// The next piece arrives with a flipped bit.
    is_damaged: bool,
}

pub struct Adapters {
    random: Random,
    coverage: Coverage,
    /// The percentage of exposures and transfers that are refused.
    refused_percent: usize,
    /// One step in this many moves something, so that frames can overtake RDMA.
    slowness: usize,
    loans: Vec<Loan>,
    regions: Vec<Region>,
    transfers: Vec<Transfer>,
    /// For each rank, the tokens of the transfers that are complete, until it polls.
    pub done: Vec<Vec<u32>>,
    dead: Vec<usize>,
}

impl Adapters {
    pub fn new(random: &Random, coverage: &Coverage, ranks: usize) -> Adapters {
        Adapters {
            random: random.clone(),
            coverage: coverage.clone(),
            refused_percent: random.pick(&[0, 0, 10, 50]),
            slowness: random.pick(&[1, 1, 4, 16]),
            loans: Vec::new(),
            regions: Vec::new(),
            transfers: Vec::new(),
            done: vec![Vec::new(); ranks],
            dead: Vec::new(),
        }
    }

    /// Takes note that a call has started `request` on this memory.
    pub fn lend(&mut self, memory: Range<usize>, request: RequestId) {
        if request != RequestId::sent() {
            self.loans.push(Loan { memory, request, handle: request.handle() });
        }
    }

    fn loan_of(&self, start: *mut u8, len: usize) -> Option<&Loan> {
        self.loans
            .iter()
            .find(|loan| loan.memory.start <= start.addr() && start.addr() + len <= loan.memory.end)
    }

    /// Whether a region is the buffer of a send that is complete.
    fn outlives_its_send(&self, region: &Region) -> bool {
        self.loan_of(region.start, region.len).is_some_and(|loan| !loan.is_active())
    }

    fn refuses(&self, path: Path) -> bool {
        let refuses = self.random.below(100) < self.refused_percent;
        if refuses {
            self.coverage.note(path);
        }
        refuses
    }

    pub fn expose(&mut self, owner: usize, start: *mut u8, len: usize, writable: bool) -> Option<Exposure> {
        if self.refuses(Path::ExposureRefused) {
            return None;
        }
        let id = self.regions.len();
        trace!("rank {owner} exposes {len} bytes as region {id}");
        self.regions.push(Region { owner, start, len, writable, is_withdrawn: false, is_announced: false });
        Some(Exposure { id, start: RemoteAddress { address: 0, key: id as u64 } })
    }

    /// Takes note that an `RtsRdma` names this memory.
    pub fn announce(&mut self, source: RemoteAddress) {
        self.regions[source.key as usize].is_announced = true;
    }

    pub fn withdraw(&mut self, owner: usize, Exposure { id, .. }: Exposure) {
        trace!("rank {owner} withdraws region {id}");
        let region = &self.regions[id];
        assert!(region.owner == owner && !region.is_withdrawn, "rank {owner} does not expose region {id}");
        assert!(
            !self.outlives_its_send(region),
            "rank {owner} withdraws region {id} after its send is complete"
        );
        if !region.writable && !region.is_announced {
            self.coverage.note(Path::ExposedInVain);
        }
        self.regions[id].is_withdrawn = true;
    }

    pub fn start(&mut self, origin: usize, target: usize, rdma: Rdma) -> bool {
        assert!(rdma.len > 0, "rank {origin} starts an empty RDMA");
        if self.refuses(Path::TransferRefused) {
            return false;
        }
        trace!("rank {origin} starts {rdma:?} with rank {target}");
        let piece = rdma.len.div_ceil(self.random.pick(&[1, 2, 3, 7]));
        let pieces = (0..rdma.len).step_by(piece).map(|at| at..rdma.len.min(at + piece)).collect();
        if !self.dead.contains(&target) {
            self.transfers.push(Transfer { origin, target, rdma, pieces, is_damaged: false });
        }
        true
    }

    /// The first byte of a transfer in its target. Both ends must still allow the access.
    fn remote_start(&self, &Transfer { origin, target, rdma, .. }: &Transfer) -> *mut u8 {
        let (region, offset) = (&self.regions[rdma.remote.key as usize], rdma.remote.address as usize);
        assert!(!region.is_withdrawn, "{rdma:?} of rank {origin} touches memory that has been withdrawn");
        let has_access = region.writable || rdma.direction == Direction::Read;
        assert!(
            region.owner == target && has_access && offset + rdma.len <= region.len,
            "{rdma:?} of rank {origin} goes beyond what rank {target} exposes"
        );
        let is_its_own = |loan: &Loan| loan.is_active() && loan.request.handle() == rdma.token;
        assert!(
            self.loan_of(rdma.local, rdma.len).is_some_and(is_its_own),
            "{rdma:?} of rank {origin} touches memory that is not that of its active request"
        );
        region.start.wrapping_add(offset)
    }

    /// May move a piece of some transfer, or complete it. Returns `false` if none is under way.
    pub fn step(&mut self) -> bool {
        if self.transfers.is_empty() || !self.random.one_in(self.slowness) {
            return !self.transfers.is_empty();
        }
        let at = self.random.below(self.transfers.len());
        let remote = self.remote_start(&self.transfers[at]);
        let Transfer { origin, rdma, pieces, is_damaged, .. } = &mut self.transfers[at];
        if pieces.is_empty() {
            self.done[*origin].push(rdma.token);
            self.transfers.swap_remove(at);
            return true;
        }
        let piece = pieces.swap_remove(self.random.below(pieces.len()));
        let (from, to) = match rdma.direction {
            Direction::Read => (remote, rdma.local),
            Direction::Write => (rdma.local, remote),
        };
        unsafe { to.add(piece.start).copy_from(from.add(piece.start), piece.len()) };
        if std::mem::take(is_damaged) {
            self.coverage.note(Path::DamagedRead);
            unsafe { *to.add(piece.start + self.random.below(piece.len())) ^= 1 << self.random.below(8) };
        }
        true
    }

    /// Flips a bit in the data of some transfer. Returns whether there was one.
    pub fn damage(&mut self) -> bool {
        let transfer = self.transfers.iter_mut().find(|transfer| !transfer.pieces.is_empty());
        transfer.map(|transfer| transfer.is_damaged = true).is_some()
    }

    /// A rank has died. No transfer from or to it completes, and the allocator may give its memory to others.
    pub fn remove_rank(&mut self, rank: usize) {
        self.dead.push(rank);
        self.loans.retain(|loan| loan.request.lane() != rank);
        self.transfers.retain(|transfer| transfer.origin != rank && transfer.target != rank);
    }

    pub fn is_idle(&self, rank: usize) -> bool {
        self.done[rank].is_empty() && self.transfers.iter().all(|transfer| transfer.origin != rank)
    }

    fn exposed_by(&self, rank: usize) -> impl Iterator<Item = &Region> {
        self.regions.iter().filter(move |region| region.owner == rank && !region.is_withdrawn)
    }

    pub fn check_exposures(&self, rank: usize) {
        assert!(
            !self.exposed_by(rank).any(|region| self.outlives_its_send(region)),
            "rank {rank} still exposes the buffer of a send that is complete"
        );
    }

    pub fn check_nothing_is_exposed(&self, rank: usize) {
        assert_eq!(self.exposed_by(rank).count(), 0, "rank {rank} has leaked exposures");
    }
}
