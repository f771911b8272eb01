//! One process's read or write, done with its own system calls.
//!
//! Pieces that lie close together are *sieved*: one system call moves the whole span, gaps and all.

use std::ops::Range;
use std::sync::Arc;
use std::{io, slice};

use super::posix::{Descriptor, Direction, grow};
use super::view::Region;
use super::writer::Writer;
use crate::Result;
use crate::base::buffer::Buffer;

/// The bytes staged at a time. More saves system calls, and costs memory and cache misses.
const STAGE: usize = 1 << 20;
/// Sieving pays if a span has a piece in every so many bytes. More would cost more to copy than a system call does.
pub(super) const SIEVED_PER_PIECE: u64 = 8 << 10;

/// Packed bytes in memory, and as many in a file.
pub(super) struct Transfer {
    pub descriptor: Arc<Descriptor>,
    pub direction: Direction,
    pub region: Region,
    pub buffer: Buffer,
    /// Whether every access to the file takes a lock.
    pub locks: bool,
    /// The longest span to sieve, or 0.
    pub sieve_buffer: usize,
}

impl Transfer {
    /// Returns how many bytes moved, which is fewer than all only at the end of the file.
    ///
    /// # Safety
    /// The buffer must be valid.
    pub unsafe fn run(&self) -> Result<usize> {
        let range = self.locks.then(|| self.region.outline().bounds);
        // SAFETY: `locked` runs the closure before it returns, while `run`'s caller keeps the buffer valid.
        let moved = self.descriptor.locked(self.direction, range, || unsafe { self.run_unlocked() });
        moved.map_err(|cause| self.descriptor.failure(self.direction, cause))
    }

    /// # Safety
    /// The buffer must be readable for a write, and writable for a read.
    unsafe fn run_unlocked(&self) -> io::Result<usize> {
        let Self { direction, region, buffer, .. } = self;
        let total = region.len;
        // SAFETY: this function's caller keeps the buffer valid, and a transfer's region is no longer than its buffer.
        // Each piece of `len` bytes lies in the buffer, and fits the stage.
        unsafe {
            match (buffer.as_contiguous(), direction) {
                _ if total == 0 => Ok(0),
                (Some(start), Direction::Read) => self.read(region, slice::from_raw_parts_mut(start, total)),
                (Some(start), Direction::Write) => {
                    self.write(region, slice::from_raw_parts(start, total)).map(|()| total)
                }
                (None, _) => {
                    let mut stage = Vec::new();
                    grow(&mut stage, total.min(STAGE))?;
                    for done in (0..total).step_by(STAGE) {
                        let len = STAGE.min(total - done);
                        let (window, stage) = (region.window(done, len), &mut stage[..len]);
                        if *direction == Direction::Write {
                            buffer.pack(done, stage.as_mut_ptr(), len);
                            self.write(&window, stage)?;
                        } else {
                            let found = self.read(&window, stage)?;
                            buffer.unpack(done, stage.as_ptr(), found);
                            if found < len {
                                return Ok(done + found);
                            }
                        }
                    }
                    Ok(total)
                }
            }
        }
    }

    /// The start of a region that is not empty, for one system call to move: several pieces and their span, or one.
    fn next_part(&self, rest: &Region) -> (Region, Range<u64>) {
        let mut pieces = rest.pieces();
        let first = pieces.next().expect("the region is not empty");
        let is_near = |next: Range<u64>| next.start.abs_diff(first.start) <= SIEVED_PER_PIECE;
        if len(&first) < self.sieve_buffer && pieces.next().is_some_and(is_near) {
            let part = rest.start_within(self.sieve_buffer);
            let span = part.bounds();
            let enough = len(&span) / SIEVED_PER_PIECE as usize;
            // Only pieces that ascend make the file's end cut the data at one place.
            let is_orderly = len(&span) <= self.sieve_buffer && len(&span) > part.len && part.ascends();
            if is_orderly && part.pieces().nth(enough.saturating_sub(1)).is_some() {
                return (part, span);
            }
        }
        (rest.window(0, len(&first)), first)
    }

    /// Cuts a region into those parts. Each comes with its place among the region's bytes.
    fn parts(&self, region: &Region) -> impl Iterator<Item = (Region, Range<u64>, Range<usize>)> {
        let mut done = 0;
        std::iter::from_fn(move || {
            let (part, span) =
                (done < region.len).then(|| self.next_part(&region.window(done, region.len - done)))?;
            let bytes = done..done + part.len;
            done = bytes.end;
            Some((part, span, bytes))
        })
    }

    fn write(&self, region: &Region, bytes: &[u8]) -> io::Result<()> {
        Writer::with(&self.descriptor, region.bounds(), |writer| {
            for (part, span, range) in self.parts(region) {
                let mut bytes = &bytes[range];
                // SAFETY: `within` names as many bytes of the image as the part has, and so has `bytes`.
                let overlay =
                    |image: &mut [u8]| unsafe { part.within(image).unpack(0, bytes.as_ptr(), bytes.len()) };
                if len(&span) == part.len || !writer.sieve(span, overlay)? {
                    for piece in part.pieces() {
                        writer.write(
                            piece.start,
                            bytes.split_off(..len(&piece)).expect("the part is as long"),
                        )?;
                    }
                }
            }
            Ok(())
        })
    }

    fn read(&self, region: &Region, bytes: &mut [u8]) -> io::Result<usize> {
        let mut stage = Vec::new();
        for (part, span, range) in self.parts(region) {
            let (start, bytes) = (range.start, &mut bytes[range]);
            let moved = if len(&span) == part.len {
                self.descriptor.read(span.start, bytes)?
            } else {
                grow(&mut stage, len(&span))?;
                let image = &mut stage[..len(&span)];
                let moved = match self.descriptor.read(span.start, image)? {
                    0 => 0,
                    found if found < image.len() => part.start_within(found).len,
                    _ => part.len,
                };
                // SAFETY: `within` names as many bytes of the image as the part has, and so has `bytes`.
                unsafe { part.within(image).pack(0, bytes.as_mut_ptr(), moved) };
                moved
            };
            if moved < part.len {
                return Ok(start + moved);
            }
        }
        Ok(region.len)
    }
}

fn len(piece: &Range<u64>) -> usize {
    (piece.end - piece.start) as usize
}
