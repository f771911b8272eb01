//! State for each peer, whose memory follows the peers that are talked to.

use std::ops::{Index, IndexMut};

use zerocopy::FromZeros;

use crate::Peer;

/// A value for some peers. Each of the others costs a null pointer, in memory that the kernel does not back before it
/// is written.
pub struct PeerTable<T>(Vec<Option<Box<T>>>);

impl<T> PeerTable<T> {
    /// An empty table, with places for this many peers.
    pub fn new(places: usize) -> PeerTable<T> {
        PeerTable(
            FromZeros::new_vec_zeroed(places).expect("there is address space for a pointer to each peer"),
        )
    }

    /// The number of places.
    pub fn places(&self) -> usize {
        self.0.len()
    }

    /// A peer's value, if it has one.
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&T> {
        self.0.get(peer.index())?.as_deref()
    }

    /// The value of a peer that has a place. If it has none yet, `first` makes it.
    #[inline(always)]
    pub fn get_or_make(&mut self, peer: Peer, first: impl FnOnce() -> T) -> &mut T {
        #[cold]
        #[inline(never)]
        fn make<T>(first: impl FnOnce() -> T) -> Box<T> {
            Box::new(first())
        }
        self.0[peer.index()].get_or_insert_with(|| make(first))
    }

    /// Gives a peer a value, and a place if it has none.
    pub fn insert(&mut self, peer: Peer, value: T) {
        self.0.resize_with(self.0.len().max(peer.index() + 1), || None);
        self.0[peer.index()] = Some(Box::new(value));
    }
}

/// For a peer that is known to have a value.
impl<T> Index<Peer> for PeerTable<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &T {
        self.get(peer).expect("the peer has been talked to")
    }
}

impl<T> IndexMut<Peer> for PeerTable<T> {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut T {
        self.0[peer.index()].as_mut().expect("the peer has been talked to")
    }
}
