//! MPI for Rust: safe, fast, and with no C library to install.
//!
//! ```
//! fn main() -> rmpi::Result<()> {
//!     let mpi = rmpi::init()?;
//!     let world = mpi.world();
//!     let total = world.all_reduce(world.rank() as u64, rmpi::op::Sum)?;
//!     println!("{total}");
//!     Ok(())
//! }
//! ```
//!
//! Run it with `rmpirun -n 4 PROGRAM`, from `cargo install rmpi-launcher`. On its own it is a job of one rank.
//!
//! | for | see |
//! | --- | --- |
//! | messages and collectives | [`Comm`], [`op`] |
//! | what can be sent | [`Datatype`](trait@Datatype), [`Data`], [`View`], [`Halo`], [`Comm::send_serde`] |
//! | non-blocking calls | [`Comm::scope`] for borrowed data, [`Request`] for owned data and for `.await` |
//! | operations that are repeated | [`Persistent`], and [`PartitionedSend`] for a message that threads fill |
//! | subsets and arrangements of ranks | [`Group`], [`Grid`], [`Graph`] |
//! | two groups, further processes and other jobs | [`InterComm`], [`Comm::spawn`], [`Port`] |
//! | one-sided access, and parallel files | [`Window`], [`File`] |
//! | memory that the ranks of a host share | [`SharedWindow`] |
//! | going on when a rank dies | [`Comm::revoke`], [`Comm::agree`], [`Comm::shrink`] |
//! | libraries, and sharing MPI with C, Fortran or Python | [`world`], [`Session`], [`Comm::as_raw`], [`Comm::from_raw`] |
//! | tests that run on several ranks | [`macro@test`] |
//!
//! The feature `ndarray` makes the arrays and views of that crate [`Data`]. `num-complex` and `half` add the numbers of
//! those crates, which [`op`] reduces. A [`Wrapper`] sends another crate's struct, and with the feature `bytemuck` one whose
//! fields are private.

mod any_length;
mod collective;
mod comm;
mod data;
mod datatype;
mod encoded;
mod envelope;
mod error;
mod exit;
mod fault_tolerance;
mod future;
mod graph;
mod grid;
mod group;
mod handle;
mod indexed;
mod inter;
mod io;
mod local;
mod message;
#[cfg(feature = "ndarray")]
mod ndarray;
pub mod op;
mod operation;
mod owned;
mod p2p;
mod partitioned;
mod persistent;
mod port;
mod process;
mod request;
mod rma;
mod scope;
mod session;
mod shared_memory;
mod spawn;
mod staging;
mod testing;
mod view;
mod wrapper;

pub use collective::Root;
pub use comm::Comm;
pub use data::{Data, DataMut};
pub use datatype::Datatype;
pub use envelope::{ANY, Any, Destination, Source, Status, Tag};
pub use error::{Error, ErrorKind, Result};
pub use graph::Graph;
pub use grid::Grid;
pub use group::Group;
pub use handle::{RawHandle, raw_info_null};
pub use indexed::{Halo, Indices};
pub use inter::{InterComm, InterScope};
pub use io::File;
pub use local::{pack, reduce_local, unpack};
pub use message::Message;
pub use partitioned::{Partition, PartitionedRecv, PartitionedSend};
pub use persistent::Persistent;
pub use port::{Port, PortName};
pub use process::{Mpi, comm_self, init, try_world, world};
pub use request::Request;
pub use rma::{Epoch, Window};
pub use rmpi_macros::Datatype;
/// Makes a function a test that runs on several ranks, each a process of its own.
///
/// It works under `cargo test` and nextest, and needs no installed launcher. The test fails if any rank
/// panics, returns an error, deadlocks or is still running after `timeout` seconds, which is 60 unless given. The
/// failure shows what each rank printed.
///
/// ```
/// #[rmpi::test(ranks = 3)]
/// fn has_three_ranks(world: &rmpi::Comm) {
///     assert_eq!(world.size(), 3);
/// }
///
/// #[rmpi::test(ranks = 2, timeout = 10)]
/// fn gathers(world: &rmpi::Comm) -> rmpi::Result<()> {
///     assert_eq!(world.all_gather(world.rank())?, [0, 1]);
///     Ok(())
/// }
/// ```
///
pub use rmpi_macros::test;
pub use scope::{Pending, Scope};
pub use session::Session;
pub use shared_memory::{SharedSlice, SharedWindow};
pub use spawn::{Program, parent};
pub use view::{View, ViewMut};
pub use wrapper::Wrapper;

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::datatype::{Shape, exactly};
    pub use crate::testing::run_test;
    pub use crate::wrapper::{Pod, bytes_shape, field_shape, pod_shape, wrapped_shape};
}
