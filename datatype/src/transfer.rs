//! Moving data between raw addresses, and listing where it lies.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use crate::{Datatype, Kernel};

/// The bytes staged at a time between two layouts. Two such buffers stay in the first-level cache.
pub(crate) const STAGE: usize = 8192;

#[repr(align(64))]
pub(crate) struct Stage(MaybeUninit<[u8; STAGE]>);

impl Stage {
    #[inline(always)]
    pub fn new() -> Stage {
        Stage(MaybeUninit::uninit())
    }

    #[inline(always)]
    pub fn as_ptr(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }
}

/// Cuts `0..len` into (start, length) pieces that fit a [`Stage`] and are multiples of `width`.
pub(crate) fn stages(len: usize, width: usize) -> impl Iterator<Item = (usize, usize)> {
    let step = STAGE - STAGE % width;
    (0..len).step_by(step).map(move |done| (done, step.min(len - done)))
}

/// Adjacent bytes of user memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The distance of the first byte from the start of the buffer.
    pub displacement: isize,
    /// How many bytes there are; never 0.
    pub len: usize,
}

/// These calls keep no state and seek in time proportional to the type's depth, so a stream may be
/// cut anywhere. `base` is the address of element 0, and may be null if displacements are addresses.
impl Datatype {
    /// Copies bytes `offset..offset + len` of the packed form of `count` elements to `out`.
    ///
    /// # Safety
    /// The range lies within [`packed_len(count)`](Self::packed_len), the user bytes that it stands for
    /// are readable, and `out` is `len` writable bytes that overlap none of them.
    #[inline(never)]
    pub unsafe fn pack_raw(&self, base: *const u8, count: usize, offset: usize, out: *mut u8, len: usize) {
        debug_assert!(offset + len <= self.size() * count);
        if len > 0 {
            // SAFETY: `len` is not 0, and this method's contract makes the range readable in `base`, and `out` writable
            // and apart from it. Packing only reads through `base`.
            unsafe { self.layout().transfer::<true>(self.extent(), base.cast_mut(), offset, out, len) }
        }
    }

    /// Copies `input` to the user bytes that packed bytes `offset..offset + len` stand for.
    ///
    /// # Safety
    /// The range lies within [`packed_len(count)`](Self::packed_len), the user bytes that it stands for
    /// are writable, and `input` is `len` readable bytes that overlap none of them.
    #[inline(never)]
    pub unsafe fn unpack_raw(
        &self,
        base: *mut u8,
        count: usize,
        offset: usize,
        input: *const u8,
        len: usize,
    ) {
        debug_assert!(offset + len <= self.size() * count);
        if len > 0 {
            // SAFETY: `len` is not 0, and this method's contract makes the range writable in `base`, and `input`
            // readable and apart from it. Unpacking only reads through `input`.
            unsafe { self.layout().transfer::<false>(self.extent(), base, offset, input.cast_mut(), len) }
        }
    }

    /// Copies the first `len` packed bytes of `source_count` elements of `source_type` into `count`
    /// elements of this type.
    ///
    /// # Safety
    /// `len` lies within the packed length of both sides. The source bytes that it stands for are readable, the target
    /// bytes are writable, and no byte is in both.
    pub unsafe fn copy_raw(
        &self,
        base: *mut u8,
        count: usize,
        source_type: &Datatype,
        source: *const u8,
        source_count: usize,
        len: usize,
    ) {
        // SAFETY: this method's contract makes `len` bytes valid and disjoint on both sides. A contiguous side is its
        // own packed form, and `stages` keeps each piece within the local stage.
        unsafe {
            match (source_type.contiguous(source_count), self.contiguous(count)) {
                _ if len == 0 => {}
                (Some(from), Some(to)) => {
                    copy_nonoverlapping(source.wrapping_offset(from), base.wrapping_offset(to), len)
                }
                (Some(from), None) => self.unpack_raw(base, count, 0, source.wrapping_offset(from), len),
                (None, Some(to)) => {
                    source_type.pack_raw(source, source_count, 0, base.wrapping_offset(to), len)
                }
                (None, None) => {
                    let mut stage = Stage::new();
                    for (done, len) in stages(len, 1) {
                        source_type.pack_raw(source, source_count, done, stage.as_ptr(), len);
                        self.unpack_raw(base, count, done, stage.as_ptr(), len);
                    }
                }
            }
        }
    }

    /// Like [`unpack_raw`](Self::unpack_raw), but each value becomes `input op value`.
    ///
    /// # Safety
    /// The range lies within [`packed_len(count)`](Self::packed_len), the user bytes that it stands for are readable
    /// and writable, and `input` is `len` readable bytes that overlap none of them. `offset` and `len` are multiples of
    /// the kernel's width.
    pub unsafe fn accumulate_raw(
        &self,
        kernel: Kernel,
        base: *mut u8,
        count: usize,
        offset: usize,
        input: *const u8,
        len: usize,
    ) {
        let width = kernel.width();
        // SAFETY: this method's contract makes the range readable and writable in `base`, in whole values, and `input`
        // apart from it. `stages` keeps each piece whole values that fit the local stage.
        unsafe {
            if let Some(first) = self.contiguous(count) {
                let values = base.wrapping_offset(first).wrapping_add(offset);
                return kernel.combine(input, values, values, len / width);
            }
            let mut stage = Stage::new();
            let values = stage.as_ptr();
            for (done, len) in stages(len, width) {
                self.pack_raw(base, count, offset + done, values, len);
                kernel.combine(input.add(done), values, values, len / width);
                self.unpack_raw(base, count, offset + done, values, len);
            }
        }
    }

    /// Sets each value of `inout` to `input op inout`, where both are `count` elements of this type.
    ///
    /// # Safety
    /// The data of `input` is readable and that of `inout` writable; they are the same or share no
    /// byte. The type's size is a multiple of the kernel's width.
    pub unsafe fn reduce_raw(&self, kernel: Kernel, input: *const u8, inout: *mut u8, count: usize) {
        let len = self.size() * count;
        // SAFETY: this method's contract makes `count` elements valid on both sides, which are the same or disjoint, as
        // the kernel allows. `stages` keeps each piece whole values that fit the local stage.
        unsafe {
            if let Some(first) = self.contiguous(count) {
                return self.accumulate_raw(kernel, inout, count, 0, input.wrapping_offset(first), len);
            }
            let mut stage = Stage::new();
            for (done, len) in stages(len, kernel.width()) {
                self.pack_raw(input, count, done, stage.as_ptr(), len);
                self.accumulate_raw(kernel, inout, count, done, stage.as_ptr(), len);
            }
        }
    }

    /// The displacements between which packed bytes `offset..offset + len` lie. Elements repeat without end.
    pub fn footprint(&self, offset: usize, len: usize) -> Range<isize> {
        if len == 0 || self.size() == 0 { 0..0 } else { self.layout().footprint(self.extent(), offset, len) }
    }

    /// The longest runs of user memory that packed bytes `offset..offset + len` stand for, in packed
    /// order. Elements repeat without end, as in a file view; an empty type has no segments.
    pub fn segments(&self, mut offset: usize, len: usize) -> impl Iterator<Item = Segment> + Send + '_ {
        let end = if self.size() == 0 { offset } else { offset.saturating_add(len) };
        let (layout, extent, dense) = (self.layout(), self.extent(), self.contiguous(2).is_some());
        let runs = std::iter::from_fn(move || {
            (offset < end).then(|| {
                let (displacement, len) = layout.run_at(extent, offset);
                let len = if dense { end - offset } else { len.min(end - offset) };
                offset += len;
                Segment { displacement, len }
            })
        });
        let mut runs = runs.peekable();
        std::iter::from_fn(move || {
            let mut segment = runs.next()?;
            while let Some(next) = runs
                .next_if(|next| next.displacement == segment.displacement.wrapping_add_unsigned(segment.len))
            {
                segment.len += next.len;
            }
            Some(segment)
        })
    }
}
