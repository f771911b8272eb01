//! Registered memory for packets. All peers share it, so it does not grow with their number.

use std::ptr::{self, NonNull};
use std::{io, slice};

use memmap2::MmapMut;

use super::endpoint::{Descriptor, Endpoint};
use super::packet::{HEADER, PACKET, PREFIX};

/// Buffers that are mapped and registered at a time.
pub const SLAB: usize = 8;
/// A packet starts this far into a cache line, so that its first body starts at the next.
const LEAD: usize = 64 - HEADER - PREFIX;
const STRIDE: usize = (LEAD + PACKET).next_multiple_of(64);

/// Room for one packet.
#[derive(Clone, Copy)]
pub struct PacketBuffer {
    start: NonNull<u8>,
    pub descriptor: Descriptor,
}

impl PacketBuffer {
    /// Its first `len` bytes.
    #[inline]
    pub fn first(self, len: usize) -> *mut [u8] {
        ptr::slice_from_raw_parts_mut(self.start.as_ptr(), len)
    }

    #[inline]
    pub fn at(self, offset: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(offset)
    }

    /// # Safety
    /// Its pool must live, and nothing may write to the buffer while the result is in use.
    #[inline]
    pub unsafe fn bytes<'a>(self, len: usize) -> &'a [u8] {
        // SAFETY: the pool has mapped `PACKET` bytes from the start on.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), len.min(PACKET)) }
    }
}

/// It must outlive the endpoint with which its memory is registered.
#[derive(Default)]
pub struct Pool {
    slabs: Vec<MmapMut>,
    /// The last is the one that was used last, and so the likeliest to be in the cache.
    pub free: Vec<PacketBuffer>,
}

impl Pool {
    pub fn capacity(&self) -> usize {
        self.slabs.len() * SLAB
    }

    /// Adds a slab, for this kind of access.
    #[cold]
    pub fn grow<P: Copy>(&mut self, endpoint: &mut Endpoint<P>, access: u64) -> io::Result<()> {
        let mut slab = MmapMut::map_anon(SLAB * STRIDE)?;
        let mut descriptor = Descriptor::NONE;
        if endpoint.needs_local_registration() {
            // SAFETY: the pool keeps the slab, and outlives the endpoint.
            let registered = unsafe { endpoint.register(slab.as_ptr(), slab.len(), access) };
            let advise =
                |cause| io::Error::other(format!("{cause}. Adapters need locked memory: raise `ulimit -l`"));
            descriptor = registered.map_err(advise)?.descriptor;
        }
        let buffers = slab.chunks_mut(STRIDE).map(|room| NonNull::from(&mut room[LEAD..]).cast());
        self.free.extend(buffers.map(|start| PacketBuffer { start, descriptor }));
        self.slabs.push(slab);
        Ok(())
    }
}
