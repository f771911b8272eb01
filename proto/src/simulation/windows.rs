//! The targets of one-sided reads and writes, and what they must hold.

use rmpi_transport::{Direction, Exposure, RemoteAddress, Transport};

use super::buffers::{Layout, Memory, content};

/// The bytes of a window.
const SIZE: usize = 8000;

/// A read or a write. No two touch the same bytes, so their order does not matter.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub target: usize,
    pub direction: Direction,
    offset: usize,
    len: usize,
}

impl Access {
    /// The bytes that it moves.
    fn data(self) -> &'static [u8] {
        match self.direction {
            Direction::Read => &content(self.target, SIZE)[self.offset..][..self.len],
            Direction::Write => content(self.offset + 100, self.len),
        }
    }

    /// Its memory at the origin.
    pub fn origin(self, layout: Layout) -> Memory {
        match self.direction {
            Direction::Read => Memory::blank(self.len, layout),
            Direction::Write => Memory::holding(self.data(), self.len, layout),
        }
    }
}

/// One rank's part.
pub struct Window {
    rank: usize,
    bytes: Vec<u8>,
    /// What it holds once the writes that have started are complete.
    expected: Vec<u8>,
    /// The first byte that no access has had.
    unused: usize,
    exposure: Option<Exposure>,
}

impl Window {
    pub fn new(rank: usize, transport: &mut impl Transport) -> Window {
        let mut bytes = content(rank, SIZE).to_vec();
        let exposure = unsafe { transport.expose(bytes.as_mut_ptr(), SIZE, true) };
        Window { rank, expected: bytes.clone(), bytes, unused: 0, exposure }
    }

    /// An access to bytes that no other has had, and their address. There is none if the window is used up or is
    /// not exposed.
    pub fn plan(&self, direction: Direction, len: usize) -> Option<(Access, RemoteAddress)> {
        let start = self.exposure.as_ref().filter(|_| self.unused + len <= SIZE)?.start;
        Some((Access { target: self.rank, direction, offset: self.unused, len }, start.plus(self.unused)))
    }

    /// Takes note that the planned access has started.
    pub fn start(&mut self, access: Access) {
        self.expected[access.offset..][..access.len].copy_from_slice(access.data());
        self.unused += access.len;
    }

    /// Both ends hold the data of an access that is complete.
    pub fn check(&self, access: Access, origin: &Memory) {
        let is_in_place = self.bytes[access.offset..][..access.len] == *access.data();
        assert!(is_in_place && origin.holds(access.data()), "{access:?} is complete, but its data is wrong");
    }

    /// Ends the exposure, once every access is complete.
    pub fn free(&mut self, transport: &mut impl Transport) {
        assert!(
            self.bytes == self.expected,
            "the window of rank {} holds what nobody has written",
            self.rank
        );
        self.exposure.take().into_iter().for_each(|exposure| transport.withdraw(exposure));
    }
}
