//! A user's memory, seen as a stream of packed bytes.

use std::ptr;

use rmpi_datatype::{Datatype, Kernel};

use crate::{Result, error};

/// Bytes that a copy between two scattered layouts moves at a time. It should fit the first-level cache.
const COPY_STEP: usize = 8 << 10;

/// Names memory, and does not own it: whoever reads or writes through it vouches that it is there.
#[derive(Clone, Debug)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
    /// Packed bytes of the layout that lie before this buffer.
    skip: usize,
    /// `None` if the bytes lie side by side from `base` on.
    layout: Option<Datatype>,
    signature: u32,
}

// SAFETY: it is an address, and every access through it is unsafe.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

/// Turns a receive into a reduction: the buffer gets what arrives, combined with `operand`.
#[derive(Clone, Copy)]
pub struct Combine {
    /// The operator, on the buffer's elements.
    pub kernel: Kernel,
    /// As long as the buffer. It may be the buffer itself.
    pub operand: *const u8,
    /// Which side of the operator the arriving data takes.
    pub incoming_is_left: bool,
}

// SAFETY: as for `Buffer`.
unsafe impl Send for Combine {}
// SAFETY: as for `Buffer`.
unsafe impl Sync for Combine {}

impl Combine {
    /// Combines `incoming` with the operand's bytes from `offset` on, into the same bytes of `out`.
    ///
    /// # Safety
    /// Those bytes of the operand and of `out`, which is contiguous, must be valid.
    #[inline]
    pub(crate) unsafe fn apply(&self, out: &Buffer, offset: usize, incoming: &[u8]) {
        let (incoming, elements) = (incoming.as_ptr(), incoming.len() / self.kernel.width());
        let operand = self.operand.wrapping_add(offset);
        let (left, right) = if self.incoming_is_left { (incoming, operand) } else { (operand, incoming) };
        // SAFETY: the caller's promise.
        unsafe { self.kernel.combine(left, right, out.base.wrapping_add(offset), elements) }
    }
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Buffer = Buffer::bytes(ptr::dangling(), 0);

    /// `len` bytes from `start` on.
    #[inline(always)]
    pub const fn bytes(start: *const u8, len: usize) -> Buffer {
        Buffer { base: start.cast_mut(), len, skip: 0, layout: None, signature: 0 }
    }

    /// `count` elements of a committed type at `base`.
    #[inline]
    pub fn typed(base: *const u8, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let size = datatype.size();
        let len = count.checked_mul(size).filter(|&len| len <= isize::MAX as usize);
        let len =
            len.ok_or_else(|| error!(Count, "{count} elements of {size} bytes do not fit in memory"))?;
        Ok(match datatype.contiguous(count) {
            Some(offset) => Buffer::bytes(base.wrapping_offset(offset), len),
            None if len == 0 => Buffer::bytes(base, 0),
            None => Buffer { layout: Some(datatype.clone()), ..Buffer::bytes(base, len) },
        })
    }

    /// Labels the content with a value that reaches the receiver's status. Zero is no label.
    #[inline(always)]
    #[must_use]
    pub fn with_signature(mut self, signature: u32) -> Buffer {
        self.signature = signature;
        self
    }

    #[inline(always)]
    pub(crate) fn set_signature(&mut self, signature: u32) {
        self.signature = signature;
    }

    /// Lets go of the datatype of a buffer that will not be used again.
    #[inline(always)]
    pub(crate) fn forget_layout(&mut self) {
        self.layout = None;
    }

    /// The label.
    #[inline(always)]
    pub fn signature(&self) -> u32 {
        self.signature
    }

    /// The number of packed bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if all lie side by side.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.base)
    }

    /// The `len` packed bytes from `offset` on, which may start and end inside an element.
    #[inline]
    #[must_use]
    pub fn window(&self, offset: usize, len: usize) -> Buffer {
        assert!(offset <= self.len && len <= self.len - offset);
        match &self.layout {
            None => Buffer { base: self.base.wrapping_add(offset), len, skip: 0, layout: None, ..*self },
            Some(layout) => Buffer { len, skip: self.skip + offset, layout: Some(layout.clone()), ..*self },
        }
    }

    fn elements(&self, layout: &Datatype) -> usize {
        (self.skip + self.len).div_ceil(layout.size())
    }

    /// Copies the `len` packed bytes from `offset` on to `out`.
    ///
    /// # Safety
    /// They must lie in the buffer, whose memory must be readable, and `out` must have room.
    #[inline(always)]
    pub unsafe fn pack(&self, offset: usize, out: *mut u8, len: usize) {
        debug_assert!(offset + len <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.layout {
                None => rmpi_transport::copy(self.base.wrapping_add(offset), out, len),
                Some(layout) => {
                    layout.pack_raw(self.base, self.elements(layout), self.skip + offset, out, len)
                }
            }
        }
    }

    /// Replaces the `len` packed bytes from `offset` on with those at `input`.
    ///
    /// # Safety
    /// They must lie in the buffer, whose memory must be writable, and `input` must hold as many.
    #[inline(always)]
    pub unsafe fn unpack(&self, offset: usize, input: *const u8, len: usize) {
        debug_assert!(offset + len <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match &self.layout {
                None => rmpi_transport::copy(input, self.base.wrapping_add(offset), len),
                Some(layout) => {
                    layout.unpack_raw(self.base, self.elements(layout), self.skip + offset, input, len)
                }
            }
        }
    }

    /// All the packed bytes.
    ///
    /// # Safety
    /// The buffer's memory must be readable.
    pub unsafe fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = reserve(self.len)?;
        // SAFETY: the room has been reserved, and `pack` fills it.
        unsafe {
            self.pack(0, bytes.as_mut_ptr(), self.len);
            bytes.set_len(self.len);
        }
        Ok(bytes)
    }

    /// Copies as many packed bytes from `source` as both buffers have.
    ///
    /// # Safety
    /// This buffer's memory must be writable, and the source's readable. They must not overlap.
    #[inline]
    pub unsafe fn copy_from(&self, source: &Buffer) {
        let len = self.len.min(source.len);
        // SAFETY: the caller's promise.
        unsafe {
            match (self.as_contiguous(), source.as_contiguous()) {
                (Some(out), _) => source.pack(0, out, len),
                (_, Some(input)) => self.unpack(0, input, len),
                _ => self.copy_scattered(source, len),
            }
        }
    }

    #[inline(never)]
    unsafe fn copy_scattered(&self, source: &Buffer, len: usize) {
        let mut step = std::mem::MaybeUninit::<[u8; COPY_STEP]>::uninit();
        for offset in (0..len).step_by(COPY_STEP) {
            let len = COPY_STEP.min(len - offset);
            // SAFETY: the promise made to `copy_from`. `pack` writes what `unpack` reads.
            unsafe {
                source.pack(offset, step.as_mut_ptr().cast(), len);
                self.unpack(offset, step.as_ptr().cast(), len);
            }
        }
    }
}

/// An empty vector with room for `len` bytes, or `MPI_ERR_NO_MEM`.
pub fn reserve(len: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(len).map_err(|_| error!(NoMem, "cannot allocate {len} bytes"))?;
    Ok(bytes)
}
