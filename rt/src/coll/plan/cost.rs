//! The algorithms, their bounds, and the model that chooses between them.
//!
//! The checker holds every schedule to the same bounds that the model prices.

use super::schedule::Builder;

/// What communication costs among a set of ranks. The unit is the time to copy one byte in memory.
///
/// All ranks must choose alike, so nothing here is timed. The figures are orders of magnitude, which hold on fast and
/// slow machines alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct LinkCost {
    /// From a send until a waiting receiver runs.
    latency: f64,
    /// A rank's time for each message.
    per_message: f64,
    per_byte: f64,
    /// How many ranks take turns on one core, or on one network port.
    sharing: f64,
}

/// The time to reduce one byte.
const PER_BYTE_REDUCED: f64 = 0.5;
/// The time to find a block and copy it, besides that for its bytes.
const PER_BLOCK: f64 = 100.0;
/// The time for the kernel to give a core to the next rank.
const CONTEXT_SWITCH: f64 = 30_000.0;
/// How many ranks an all-to-all talks to at once: more hides latency, fewer spares buffers and switches.
pub(super) const WINDOW: usize = 64;

impl LinkCost {
    /// Shared memory, with a core for each rank.
    pub const MEMORY: LinkCost =
        LinkCost { latency: 2000.0, per_message: 1000.0, per_byte: 1.0, sharing: 1.0 };
    /// TCP, where each message is a system call.
    pub const NETWORK: LinkCost =
        LinkCost { latency: 200_000.0, per_message: 100_000.0, per_byte: 8.0, sharing: 1.0 };

    /// With `ranks` ranks on each core, every round is a pass through the run queue.
    pub fn oversubscribed(self, ranks: f64) -> LinkCost {
        let latency = self.latency + if ranks > 1.0 { ranks * CONTEXT_SWITCH } else { 0.0 };
        LinkCost { latency, ..self.shared(ranks) }
    }

    /// With `ranks` ranks behind one port.
    pub fn shared(self, ranks: f64) -> LinkCost {
        LinkCost { sharing: self.sharing.max(ranks), ..self }
    }

    /// The number of segments that gets `bytes` down a chain of `ranks` soonest.
    pub(super) fn segments(self, ranks: usize, bytes: usize) -> usize {
        let fill = ranks.saturating_sub(2) as f64 * bytes as f64 * self.per_byte;
        ((fill / (self.latency + self.per_message)).sqrt() as usize).max(1)
    }

    fn time(self, load: Load) -> f64 {
        let work = |(messages, bytes): (usize, usize)| {
            messages as f64 * self.per_message + bytes as f64 * self.per_byte
        };
        let reduced = load.reduced as f64 * PER_BYTE_REDUCED;
        load.rounds as f64 * self.latency + (work(load.busiest) + reduced).max(work(load.mean) * self.sharing)
    }

    pub(super) fn time_of(self, pattern: Pattern, algorithm: Algorithm, ranks: usize, bytes: usize) -> f64 {
        self.time(pattern.load(algorithm, ranks, bytes, self))
    }

    /// The time for one rank to take so many `blocks` of `bytes` each from the others, through shared memory.
    pub(super) fn time_to_collect(self, blocks: usize, bytes: usize) -> f64 {
        self.latency + blocks as f64 * (PER_BLOCK + 2.0 * bytes as f64 * self.per_byte)
    }

    /// The fastest algorithm and its time. Of equals, the first listed wins.
    pub(super) fn best(self, pattern: Pattern, ranks: usize, bytes: usize) -> (Algorithm, f64) {
        let time = |&algorithm| (algorithm, self.time_of(pattern, algorithm, ranks, bytes));
        let times = pattern.algorithms().iter().map(time);
        times.min_by(|a, b| a.1.total_cmp(&b.1)).expect("every pattern has an algorithm")
    }

    /// Whether reducing a share each and exchanging the results beats every rank reducing everything.
    #[inline]
    pub fn prefers_shares(self, ranks: usize, bytes: usize) -> bool {
        ranks > 2 && ((ranks - 2) * bytes) as f64 * self.per_byte * self.sharing > 2.0 * self.latency
    }
}

impl Builder {
    pub(super) fn choose(&mut self, pattern: Pattern, bytes: usize) -> Algorithm {
        let algorithm = self.forced.take().unwrap_or_else(|| self.cost.best(pattern, self.size, bytes).0);
        rmpi_control::log!(debug, "{pattern:?} of {bytes} bytes among {} ranks: {algorithm:?}", self.size);
        algorithm
    }
}

/// The patterns of communication that have more than one algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pattern {
    Bcast,
    /// Gather, and its mirror image, scatter.
    Gather,
    Allgather,
    Alltoall,
    Reduce,
    /// With no bytes, this is a barrier.
    Allreduce,
    ReduceScatter,
    Scan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Algorithm {
    /// Every message goes straight to the rank that needs it.
    Flat,
    /// Flat to the first rank, and flat back.
    Star,
    /// Along a binomial tree.
    Tree,
    /// In segments down a line of ranks.
    Chain,
    /// Over distances of 1, 2, 4 and so on.
    Doubling,
    /// Cut into a share for each rank, then put together, both in logarithmic rounds.
    Halving,
    /// Cut into a share for each rank, then put together, both flat.
    Shares,
}

/// Upper bounds on what an algorithm asks, give or take one element in each message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Load {
    /// Messages that must follow one another.
    pub rounds: usize,
    /// Messages and bytes that one rank sends, or receives, or waits for in turn.
    pub busiest: (usize, usize),
    /// Messages and bytes that a rank sends on average.
    pub mean: (usize, usize),
    /// Bytes that the busiest rank reduces.
    pub reduced: usize,
}

impl Pattern {
    pub fn algorithms(self) -> &'static [Algorithm] {
        use Algorithm::*;
        match self {
            Self::Bcast => &[Flat, Tree, Chain, Halving],
            Self::Gather | Self::ReduceScatter => &[Flat, Tree],
            Self::Allgather => &[Flat, Doubling, Star],
            Self::Alltoall => &[Flat, Doubling],
            Self::Reduce => &[Tree, Flat, Halving, Shares],
            Self::Allreduce => &[Doubling, Flat, Halving, Shares, Star, Tree],
            Self::Scan => &[Doubling, Chain],
        }
    }

    /// The bounds for `p` ranks and `n` bytes, which is one rank's block where each has its own.
    pub fn load(self, algorithm: Algorithm, p: usize, n: usize, cost: LinkCost) -> Load {
        use Algorithm::*;
        let (others, up, down) = (p - 1, p.next_power_of_two().ilog2() as usize, p.ilog2() as usize);
        // 1 if some ranks must pair up first to leave a power of two.
        let odd = up - down;
        let share = n.div_ceil(p);
        let all = (others, others * n);
        let even = |rounds, each, reduced| Load { rounds, busiest: each, mean: each, reduced };
        let uneven = |rounds, busiest, mean, reduced| Load { rounds, busiest, mean, reduced };
        match (self, algorithm) {
            (Self::Bcast | Self::Gather, Flat) => uneven(1, all, (1, n), 0),
            (Self::Bcast, Tree) => uneven(up, (up, up * n), (1, n), 0),
            (Self::Bcast, Halving) => even(2 * up, (3 * up, 2 * n), 0),
            (Self::Bcast | Self::Scan, Chain) => {
                let segments = cost.segments(p, n);
                let rounds = (segments + p).saturating_sub(2).max(1);
                uneven(rounds, (rounds, rounds * n.div_ceil(segments)), (segments, n), 0)
            }
            (Self::Gather, Tree) => uneven(up, (up, 2 * others * n), (1, up * n), 0),
            (Self::Allgather, Flat) => even(1, all, 0),
            (Self::Allgather, Doubling) => even(up, (2 * up, others * n), 0),
            (Self::Allgather, Star) => uneven(2, (2 * others, others * (p + 1) * n), (2, (p + 1) * n), 0),
            (Self::Alltoall, Flat) => even(others.div_ceil(WINDOW), all, 0),
            (Self::Alltoall, Doubling) => even(up, (up, up * p.div_ceil(2) * n), up * p * n),
            (Self::Reduce, Flat) => uneven(1, all, (1, n), others * n),
            (Self::Reduce, Tree) => uneven(up, (up, up * n), (1, n), up * n),
            (Self::Reduce | Self::Allreduce, Halving) => {
                // Along a tree the root only receives. Here it spends time on sending as well.
                let by_root = if self == Self::Reduce { n / 4 } else { 0 };
                let bytes = (2 + odd) * n - 2 * (n >> down) + by_root;
                even(2 * up, (2 * down + odd, bytes), (1 + odd) * n - (n >> down))
            }
            // The shares wait in scratch memory, which takes one more pass than combining them on arrival.
            (Self::Reduce | Self::Allreduce, Shares) => {
                let staged = others * share / cost.per_byte as usize;
                let bytes = 2 * others * share;
                uneven(2, (2 * others, bytes), (2 * others, bytes + staged), n)
            }
            (Self::Allreduce, Doubling) => even(up + odd, (up, up * n), up * n),
            (Self::Allreduce, Flat) => even(1, all, others * n),
            (Self::Allreduce, Star) => uneven(2, (2 * others, 2 * others * n), (2, 2 * n), others * n),
            (Self::Allreduce, Tree) => uneven(2 * up, (2 * up, 2 * up * n), (2, 2 * n), up * n),
            (Self::ReduceScatter, Flat) => even(1, all, others * n),
            (Self::ReduceScatter, Tree) => {
                uneven(2 * up, (2 * up, (up + 1) * p * n), (2, (p + up) * n), up * p * n)
            }
            (Self::Scan, Doubling) => even(up, (up, up * n), 0),
            _ => unreachable!("{self:?} has no {algorithm:?} algorithm"),
        }
    }
}
