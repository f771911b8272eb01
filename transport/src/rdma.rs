//! Remote direct memory access (RDMA): a network moves bytes between two processes' own memory, with no frame.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// How peers name a byte of memory that its owner has exposed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct RemoteAddress {
    /// A virtual address or an offset, as the network wants it.
    pub address: u64,
    /// The key of the memory's registration.
    pub key: u64,
}

impl RemoteAddress {
    /// The byte that lies `offset` further on.
    #[must_use]
    pub fn plus(self, offset: usize) -> RemoteAddress {
        RemoteAddress { address: self.address.wrapping_add(offset as u64), ..self }
    }
}

/// Memory that peers can reach, until it is given to [`Transport::withdraw`](crate::Transport::withdraw).
#[derive(Debug)]
#[must_use]
pub struct Exposure {
    /// The transport's own number for it.
    pub id: usize,
    /// Its first byte.
    pub start: RemoteAddress,
}

/// Which way the bytes go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's memory.
    Read,
    /// To the peer's memory.
    Write,
}

/// One read or write.
#[derive(Clone, Copy, Debug)]
pub struct Rdma {
    /// Which of the two.
    pub direction: Direction,
    /// The first byte in this process.
    pub local: *mut u8,
    /// The first byte in the peer.
    pub remote: RemoteAddress,
    /// How many there are. It is not zero.
    pub len: usize,
    /// What [`Sink::rdma_done`](crate::Sink::rdma_done) gets.
    pub token: u32,
}
