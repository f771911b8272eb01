//! How a process numbers the others.

/// This process's short name for another. The processes of its own job come first, by index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    /// Its place in tables of peers.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
