//! The safe interface: a position in the packed stream, and calls that move data between slices.

use std::io::{IoSlice, IoSliceMut};

use crate::error::require;
use crate::transfer::{Stage, stages};
use crate::{Datatype, Error, Kernel, Operator, Result};

/// With a checksum, data moves this many bytes at a time, so that it is summed while still in cache.
const CHECKSUM_CHUNK: usize = 16 * 1024;

/// Packs or unpacks `count` elements of a type, in pieces that may end at any byte.
///
/// Each call moves as much as the packed side holds or as remains, returns how much that was, and
/// advances. It first checks that the bytes which it will move, and only those, lie inside the user's
/// slice; a refused call changes nothing.
#[derive(Clone, Debug)]
pub struct Convertor {
    datatype: Datatype,
    count: usize,
    len: usize,
    origin: usize,
    position: usize,
    checksum: Option<crc32fast::Hasher>,
}

impl Convertor {
    /// A convertor at the start of the stream. Fails if the elements' size or span overflows.
    pub fn new(datatype: &Datatype, count: usize) -> Result<Convertor> {
        let len = datatype.packed_len(count)?;
        Ok(Convertor { datatype: datatype.clone(), count, len, origin: 0, position: 0, checksum: None })
    }

    /// Puts displacement 0 at index `origin` of the user's slice, for types that reach below it.
    #[must_use]
    pub fn with_origin(self, origin: usize) -> Convertor {
        Convertor { origin, ..self }
    }

    /// Keeps a CRC-32 of the packed bytes that pass from now on.
    #[must_use]
    pub fn with_checksum(self) -> Convertor {
        Convertor { checksum: Some(crc32fast::Hasher::new()), ..self }
    }

    /// The CRC-32 of the packed bytes moved so far, in the order moved, if one is kept.
    pub fn checksum(&self) -> Option<u32> {
        self.checksum.clone().map(crc32fast::Hasher::finalize)
    }

    /// The next byte of the packed stream.
    pub fn position(&self) -> usize {
        self.position
    }

    /// The packed bytes from the position to the end.
    pub fn remaining(&self) -> usize {
        self.len - self.position
    }

    /// Goes to any byte of the packed stream, or to its end.
    pub fn seek(&mut self, position: usize) -> Result<()> {
        require!(position <= self.len, "position {position} is past the {} packed bytes", self.len);
        self.position = position;
        Ok(())
    }

    /// Packs from `user` into `packed`.
    pub fn pack(&mut self, user: &[u8], packed: &mut [u8]) -> Result<usize> {
        self.pack_vectored(user, &mut [IoSliceMut::new(packed)])
    }

    /// Unpacks from `packed` into `user`. Gaps are not written, not even with their old value.
    pub fn unpack(&mut self, packed: &[u8], user: &mut [u8]) -> Result<usize> {
        self.unpack_vectored(&[IoSlice::new(packed)], user)
    }

    /// Packs from `user` into each of `pieces` in turn.
    pub fn pack_vectored(&mut self, user: &[u8], pieces: &mut [IoSliceMut<'_>]) -> Result<usize> {
        let total = self.check(pieces.iter().map(|piece| piece.len()).sum(), user.len())?;
        let base = user.as_ptr().wrapping_add(self.origin);
        for piece in pieces {
            let len = piece.len().min(self.remaining());
            for chunk in piece[..len].chunks_mut(self.chunk()) {
                // SAFETY: `check` found these bytes inside `user`, and `chunk` is borrowed apart from it.
                unsafe {
                    self.datatype.pack_raw(base, self.count, self.position, chunk.as_mut_ptr(), chunk.len())
                };
                self.advance(chunk);
            }
        }
        Ok(total)
    }

    /// Unpacks each of `pieces` in turn into `user`.
    pub fn unpack_vectored(&mut self, pieces: &[IoSlice<'_>], user: &mut [u8]) -> Result<usize> {
        let offered = pieces.iter().fold(0usize, |all, piece| all.saturating_add(piece.len()));
        let total = self.check(offered, user.len())?;
        let base = user.as_mut_ptr().wrapping_add(self.origin);
        for piece in pieces {
            for chunk in piece[..piece.len().min(self.remaining())].chunks(self.chunk()) {
                // SAFETY: `check` found these bytes inside `user`, and `chunk` is borrowed apart from it.
                unsafe {
                    self.datatype.unpack_raw(base, self.count, self.position, chunk.as_ptr(), chunk.len())
                };
                self.advance(chunk);
            }
        }
        Ok(total)
    }

    /// Like [`pack`](Self::pack), but each value in `packed` becomes `user op packed`.
    ///
    /// Unless the operator is `Replace`, the type must consist of one primitive, the position must lie
    /// between values, and only whole values are moved. A checksum covers the values from `user`.
    pub fn pack_with(&mut self, operator: Operator, user: &[u8], packed: &mut [u8]) -> Result<usize> {
        if operator == Operator::Replace || self.len == 0 {
            return self.pack(user, packed);
        }
        let (kernel, total) = self.check_values(operator, packed.len(), user.len())?;
        self.staged(user, total, kernel.width(), |done, values| {
            let out = packed[done..][..values.len()].as_mut_ptr();
            // SAFETY: both arrays are slices of the same whole number of values.
            unsafe { kernel.combine(values.as_ptr(), out, out, values.len() / kernel.width()) };
        });
        Ok(total)
    }

    /// Like [`unpack`](Self::unpack), but each value in `user` becomes `packed op user`.
    ///
    /// The conditions are those of [`pack_with`](Self::pack_with). A checksum covers `packed`.
    pub fn unpack_with(&mut self, operator: Operator, packed: &[u8], user: &mut [u8]) -> Result<usize> {
        if operator == Operator::Replace || self.len == 0 {
            return self.unpack(packed, user);
        }
        let (kernel, total) = self.check_values(operator, packed.len(), user.len())?;
        let base = user.as_mut_ptr().wrapping_add(self.origin);
        // SAFETY: `check_values` found these whole values inside `user`, and `packed` is borrowed apart.
        unsafe {
            self.datatype.accumulate_raw(kernel, base, self.count, self.position, packed.as_ptr(), total)
        };
        self.advance(&packed[..total]);
        Ok(total)
    }

    /// Copies from `user` to `target_user`, which `target` describes, until either stream ends. Both advance.
    pub fn copy_to(&mut self, user: &[u8], target: &mut Convertor, target_user: &mut [u8]) -> Result<usize> {
        let total = self.check(target.remaining(), user.len())?;
        target.check(total, target_user.len())?;
        let base = target_user.as_mut_ptr().wrapping_add(target.origin);
        self.staged(user, total, 1, |_, bytes| {
            // SAFETY: `check` found these bytes inside `target_user`, which is borrowed apart from `bytes`.
            unsafe {
                target.datatype.unpack_raw(base, target.count, target.position, bytes.as_ptr(), bytes.len())
            };
            target.advance(bytes);
        });
        Ok(total)
    }

    /// Hands the next `total` packed bytes, which have been checked, to `consume` in multiples of `width`.
    fn staged(&mut self, user: &[u8], total: usize, width: usize, mut consume: impl FnMut(usize, &[u8])) {
        let base = user.as_ptr().wrapping_add(self.origin);
        let run = self.datatype.contiguous(self.count);
        let mut stage = Stage::new();
        for (done, len) in stages(total, width) {
            // SAFETY: `pack_with` and `copy_to` have had `check` find these `total` bytes inside `user`. They are read
            // there if they are contiguous, and otherwise from the stage, of which packing has filled `len` bytes.
            let bytes = unsafe {
                let start = run.map(|first| base.wrapping_offset(first).wrapping_add(self.position));
                let start = start.unwrap_or_else(|| {
                    self.datatype.pack_raw(base, self.count, self.position, stage.as_ptr(), len);
                    stage.as_ptr()
                });
                std::slice::from_raw_parts(start, len)
            };
            consume(done, bytes);
            self.advance(bytes);
        }
    }

    fn chunk(&self) -> usize {
        if self.checksum.is_some() { CHECKSUM_CHUNK } else { usize::MAX }
    }

    fn advance(&mut self, packed: &[u8]) {
        self.position += packed.len();
        if let Some(checksum) = &mut self.checksum {
            checksum.update(packed);
        }
    }

    /// How much of `offered` will move, if all of that lies in a slice of `user_len` bytes.
    fn check(&self, offered: usize, user_len: usize) -> Result<usize> {
        let total = offered.min(self.remaining());
        let inside = |span: std::ops::Range<isize>| {
            let [start, end] = [span.start, span.end].map(|bound| bound.checked_add_unsigned(self.origin));
            let (start, end) = start.zip(end).ok_or(Error::Overflow)?;
            if start >= 0 && end as usize <= user_len {
                Ok(total)
            } else {
                Err(Error::OutOfBounds { start, end, len: user_len })
            }
        };
        if total == 0 || inside(self.datatype.span(self.count)?).is_ok() {
            return Ok(total);
        }
        inside(self.datatype.layout().footprint(self.datatype.extent(), self.position, total))
    }

    fn check_values(&self, operator: Operator, offered: usize, user_len: usize) -> Result<(Kernel, usize)> {
        let kernel = Kernel::require(operator, self.datatype.uniform())?;
        let (position, width) = (self.position, kernel.width());
        require!(position.is_multiple_of(width), "position {position} is inside a value of {width} bytes");
        Ok((kernel, self.check(offered - offered % width, user_len)?))
    }
}
