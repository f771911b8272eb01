//! A user's memory, seen as a stream of packed bytes.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ops::{Deref, Range};
use std::ptr;

use rmpi_datatype::{Datatype, Kernel};

use crate::error::reserve_exact;
use crate::{Error, Result};

/// Bytes that a copy between two scattered layouts moves at a time. It should fit the first-level cache.
const COPY_STEP: usize = 8 << 10;

/// Names memory, and does not own it: whoever reads or writes through it must know that it is valid.
///
/// Short paths give a buffer's address to no function that is out of line; they pass it a [`View`] or a
/// field. The buffer then stays in registers. In memory, every move would reload it with wide loads, which
/// wait for all earlier stores, including those to lines that another core holds.
#[derive(Debug)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
    /// Packed bytes of the layout that lie before this buffer.
    skip: usize,
    /// `None` if the bytes lie side by side from `base` on.
    layout: ManuallyDrop<Option<Datatype>>,
    signature: u32,
}

impl Clone for Buffer {
    #[inline(always)]
    fn clone(&self) -> Buffer {
        Buffer { layout: self.layout.clone(), ..*self }
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        self.forget_layout();
    }
}

#[inline(never)]
#[allow(improper_ctypes_definitions, reason = "the ABI only tells callers that it cannot unwind")]
extern "C" fn release(layout: Datatype) {
    drop(layout);
}

/// A second place for a buffer's value, which holds no count of its datatype.
pub struct View<'a>(ManuallyDrop<Buffer>, PhantomData<&'a Buffer>);

impl Deref for View<'_> {
    type Target = Buffer;

    #[inline(always)]
    fn deref(&self) -> &Buffer {
        &self.0
    }
}

// SAFETY: a buffer is an address and an immutable datatype, and every access to its memory is unsafe.
unsafe impl Send for Buffer {}
// SAFETY: a shared buffer gives no safe access to the memory that it names.
unsafe impl Sync for Buffer {}

/// Gives a receive its buffer once the length of its message is known, unless that is zero. The lane's holder calls it.
pub type Allocate = Box<dyn FnOnce(usize) -> Buffer + Send + Sync>;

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

// SAFETY: the operand is only an address, which nothing but the unsafe `apply` reads through.
unsafe impl Send for Combine {}
// SAFETY: a shared `Combine` gives no safe access to its operand.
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
        // SAFETY: the caller passes an operand and an output that are valid from `offset` on for as many bytes as
        // `incoming` has.
        unsafe { self.kernel.combine(left, right, out.base.wrapping_add(offset), elements) }
    }
}

impl Buffer {
    /// No bytes.
    pub const EMPTY: Buffer = Buffer::bytes(ptr::dangling(), 0);

    /// `len` bytes from `start` on.
    #[inline(always)]
    pub const fn bytes(start: *const u8, len: usize) -> Buffer {
        Buffer { base: start.cast_mut(), len, skip: 0, layout: ManuallyDrop::new(None), signature: 0 }
    }

    /// `count` elements of a committed type at `base`.
    #[inline(always)]
    pub fn typed(base: *const u8, count: usize, datatype: &Datatype) -> Result<Buffer> {
        let len = count.checked_mul(datatype.size()).filter(|&len| len <= isize::MAX as usize);
        let Some(len) = len else { return Err(too_long(count, datatype.size())) };
        let (offset, layout) = match run_start(datatype, count) {
            Some(offset) => (offset, None),
            None => (0, Some(datatype.clone())),
        };
        let base = base.wrapping_offset(offset).cast_mut();
        Ok(Buffer { base, len, skip: 0, layout: ManuallyDrop::new(layout), signature: 0 })
    }

    /// Its base, its packed bytes, its layout with the bytes of that which lie before it, and its signature.
    #[inline(always)]
    pub fn to_parts(&self) -> (*mut u8, usize, Option<(Datatype, usize)>, u32) {
        (self.base, self.len, self.layout.as_ref().map(|layout| (layout.clone(), self.skip)), self.signature)
    }

    /// The reverse of [`to_parts`](Self::to_parts).
    #[inline(always)]
    pub fn from_parts(
        (base, len, layout, signature): (*mut u8, usize, Option<(Datatype, usize)>, u32),
    ) -> Buffer {
        let (layout, skip) = layout.unzip();
        Buffer { base, len, skip: skip.unwrap_or(0), layout: ManuallyDrop::new(layout), signature }
    }

    /// Gives the content a type signature, which reaches the receiver's status. Zero stands for none.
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
        if let Some(layout) = self.layout.take() {
            release(layout);
        }
    }

    /// The same buffer at another address, to lend to a function that is out of line.
    #[inline(always)]
    pub fn view(&self) -> View<'_> {
        // SAFETY: the copy is never dropped, and does not outlive the original.
        let layout = unsafe { ptr::read(&self.layout) };
        View(ManuallyDrop::new(Buffer { layout, ..*self }), PhantomData)
    }

    /// The type signature.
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

    /// Whether the first `len` packed bytes are known to end inside a value. Only a scattered buffer can tell.
    pub(crate) fn splits_a_value(&self, len: usize) -> bool {
        self.layout.as_ref().is_some_and(|layout| len > 0 && layout.scalars_in(self.skip + len).is_none())
    }

    /// The `len` packed bytes from `offset` on, which may start and end inside an element.
    #[inline(always)]
    #[must_use]
    pub fn window(&self, offset: usize, len: usize) -> Buffer {
        assert!(offset <= self.len && len <= self.len - offset);
        let (base, skip) = match *self.layout {
            None => (self.base.wrapping_add(offset), 0),
            Some(_) => (self.base, self.skip + offset),
        };
        Buffer { base, len, skip, layout: self.layout.clone(), signature: self.signature }
    }

    /// The addresses of its first `most` runs of bytes.
    pub fn runs(&self, most: usize) -> Vec<Range<usize>> {
        let run = |offset, len| {
            self.base.wrapping_offset(offset).addr()..self.base.wrapping_offset(offset).addr() + len
        };
        match &*self.layout {
            None => Vec::from_iter((self.len > 0).then(|| run(0, self.len))),
            Some(layout) => layout
                .segments(self.skip, self.len)
                .take(most)
                .map(|it| run(it.displacement, it.len))
                .collect(),
        }
    }

    /// Moves packed bytes between `packed` and a scattered buffer: out of the buffer if `PACK`.
    ///
    /// # Safety
    /// The bytes must lie in the buffer, and both it and `packed` must be valid for the move.
    #[inline(never)]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        let Some(layout) = &*self.layout else { return };
        let (elements, offset) = ((self.skip + self.len).div_ceil(layout.size()), self.skip + offset);
        // SAFETY: `elements` cover the buffer's packed bytes, within which the caller keeps `offset` and `len`.
        unsafe {
            if PACK {
                layout.pack_raw(self.base, elements, offset, packed, len)
            } else {
                layout.unpack_raw(self.base, elements, offset, packed, len)
            }
        }
    }

    /// Copies the `len` packed bytes from `offset` on to `out`.
    ///
    /// # Safety
    /// They must lie in the buffer, whose memory must be readable, and `out` must have room.
    #[inline(always)]
    pub unsafe fn pack(&self, offset: usize, out: *mut u8, len: usize) {
        debug_assert!(offset + len <= self.len);
        // SAFETY: the caller keeps the range inside a readable buffer, and gives `out` room for `len` bytes.
        unsafe {
            match self.as_contiguous() {
                Some(start) => rmpi_transport::copy(start.wrapping_add(offset), out, len),
                None => self.view().transfer::<true>(offset, out, len),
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
        // SAFETY: the caller keeps the range inside a writable buffer, and `input` holds `len` bytes.
        unsafe {
            match self.as_contiguous() {
                Some(start) => rmpi_transport::copy(input, start.wrapping_add(offset), len),
                None => self.view().transfer::<false>(offset, input.cast_mut(), len),
            }
        }
    }

    /// As [`unpack`](Self::unpack), for input that has just come from another process.
    ///
    /// # Safety
    /// The bytes must lie in the buffer, whose memory must be writable, and `input` must hold as many.
    #[inline(always)]
    pub unsafe fn unpack_arrived(&self, offset: usize, input: *const u8, len: usize) {
        // SAFETY: the caller keeps the range inside a writable buffer, and `input` holds `len` bytes.
        unsafe {
            match self.as_contiguous() {
                Some(start) => rmpi_transport::copy_out(input, start.add(offset), len),
                None => self.unpack(offset, input, len),
            }
        }
    }

    /// All the packed bytes.
    ///
    /// # Safety
    /// The buffer's memory must be readable.
    pub unsafe fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        reserve_exact(&mut bytes, self.len)?;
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
    #[inline(always)]
    pub unsafe fn copy_from(&self, source: &Buffer) {
        let len = self.len.min(source.len);
        // SAFETY: the caller passes separate buffers, this one writable and the source readable, and both have
        // `len` bytes.
        unsafe {
            match (self.as_contiguous(), source.as_contiguous()) {
                (Some(out), _) => source.pack(0, out, len),
                (_, Some(input)) => self.unpack(0, input, len),
                _ => self.view().copy_scattered(&source.view(), len),
            }
        }
    }

    /// # Safety
    /// Both buffers must be valid for `len` packed bytes, and must not overlap.
    #[inline(never)]
    unsafe fn copy_scattered(&self, source: &Buffer, len: usize) {
        let mut step = std::mem::MaybeUninit::<[u8; COPY_STEP]>::uninit();
        for offset in (0..len).step_by(COPY_STEP) {
            let len = COPY_STEP.min(len - offset);
            // SAFETY: each step lies within the `len` bytes that the caller has checked, and `pack` writes what
            // `unpack` reads.
            unsafe {
                source.pack(offset, step.as_mut_ptr().cast(), len);
                self.unpack(offset, step.as_ptr().cast(), len);
            }
        }
    }
}

#[inline(never)]
fn run_start(datatype: &Datatype, count: usize) -> Option<isize> {
    datatype.contiguous(count)
}

#[cold]
#[inline(never)]
fn too_long(count: usize, size: usize) -> Box<Error> {
    Box::new(Error::BufferTooLong { count, size })
}
