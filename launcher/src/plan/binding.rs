//! Which CPUs the ranks are to get. Each host works that out for itself, since hosts may differ.

use std::fmt;

pub use rmpi_control::affinity::Numbers;
use serde::{Deserialize, Serialize};

/// A kind of group of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Level {
    Thread,
    Core,
    /// L1 is `Cache(1)`.
    Cache(u8),
    Numa,
    Socket,
    Host,
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Level::Thread => f.write_str("hardware thread"),
            Level::Core => f.write_str("core"),
            Level::Cache(number) => write!(f, "L{number} cache"),
            Level::Numa => f.write_str("NUMA node"),
            Level::Socket => f.write_str("socket"),
            Level::Host => f.write_str("host"),
        }
    }
}

/// So many neighbouring groups of one level, taken as one, as in `core:2`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    pub level: Level,
    pub count: u32,
}

impl From<Level> for Scope {
    fn from(level: Level) -> Scope {
        Scope { level, count: 1 }
    }
}

/// Steps that each choose among the groups within the last step's: socket 1, then its cores 0-2. `None` chooses all.
pub type Selection = Vec<(Level, Option<Numbers>)>;

/// The CPUs that the user has named for one rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Free,
    /// By the kernel's numbers.
    Cpus(Numbers),
    /// By position among the allowed CPUs, as hwloc's logical numbers.
    Logical(Vec<Selection>),
}

/// A kind of device. Those with a text are the devices whose names start with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Device {
    Gpu,
    Adapter(String),
    Interface(String),
    Pci(String),
}

/// What each rank is bound to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// Nothing if the ranks do not fit the host. Otherwise what the rest of the policy implies, or an equal share.
    #[default]
    Implied,
    Nothing,
    One(Scope),
    /// As many hardware threads as the program's `OMP_NUM_THREADS`.
    OpenMp,
    /// A host's ranks take these in turn.
    Listed(Vec<Place>),
    /// One for each rank of the job from `first` on.
    ByRank {
        first: u32,
        places: Vec<Place>,
    },
    /// A host's ranks take the CPUs near its devices in turn, `count` devices each, or all take those of the `only` one.
    Near {
        device: Device,
        count: u32,
        only: Option<u32>,
    },
}

/// The order in which a host's ranks get the CPUs that were chosen for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Neighbouring ranks get neighbouring CPUs.
    #[default]
    Fill,
    /// As they were dealt out.
    Dealt,
    /// One in each group of this level, then a second in each, and so on.
    Across(Level),
}

/// The order in which a host's CPUs are given out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Layout {
    /// Those that share the most come together.
    #[default]
    Compact,
    /// Those that share the least come together.
    Scattered,
    /// By the kernel's numbers.
    Numbered,
    /// Those near the first such device come first.
    Near(Device),
}

/// The NUMA nodes that a rank's pages come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Memory {
    FirstTouch,
    Bind(Numbers),
    Interleave(Numbers),
}

/// How a host gives CPUs to the ranks of one program.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub target: Target,
    /// The groups of CPUs that ranks are dealt out to.
    pub spread: Option<Scope>,
    /// How many ranks each of those groups gets before the next gets any.
    pub per: Option<u32>,
    /// Cores for each rank.
    pub width: Option<u32>,
    /// Whether `width` and `set` count hardware threads instead.
    pub counts_threads: bool,
    /// The only cores that may be used.
    pub set: Option<Numbers>,
    pub order: Order,
    pub layout: Layout,
    /// How many of the target's groups are passed over at first.
    pub offset: u32,
    /// Whether it is an error that two ranks need the same core.
    pub refuses_overload: bool,
    /// Whether ranks that cannot be bound as asked are left free.
    pub is_optional: bool,
    pub memory: Option<Memory>,
}

impl Policy {
    /// What `width` and `set` count.
    pub fn unit(&self) -> Level {
        if self.counts_threads { Level::Thread } else { Level::Core }
    }
}

/// How hosts give CPUs to the ranks of a job.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    /// One for each program.
    pub policies: Vec<Policy>,
    /// Whether each host says what its ranks get.
    pub reports_ranks: bool,
    /// Whether each host says what it has.
    pub reports_topology: bool,
}
