//! One process's read or write, done with its own system calls.
//!
//! A write touches only the bytes of its region: it never reads a gap in order to write it back.

use std::ops::Range;
use std::sync::Arc;
use std::{io, slice};

use super::posix::{Descriptor, Direction, grow, reserve};
use super::view::Region;
use crate::Result;
use crate::base::buffer::Buffer;

/// The bytes staged at a time. More saves system calls, and costs memory and cache misses.
const STAGE: usize = 1 << 20;
/// The widest gap that a read passes over. Wider ones cost more to copy than another system call.
const WIDEST_GAP: u64 = 8 << 10;

/// Packed bytes in memory, and as many in a file.
pub(super) struct Transfer {
    pub descriptor: Arc<Descriptor>,
    pub direction: Direction,
    pub region: Region,
    pub buffer: Buffer,
    /// Whether every access to the file takes a lock.
    pub locks: bool,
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
        let Self { descriptor, direction, region, buffer, .. } = self;
        let total = region.len;
        // SAFETY: this function's caller keeps the buffer valid, and a transfer's region is no longer than its buffer.
        // Each piece of `len` bytes lies in the buffer, and fits the stage.
        unsafe {
            match (buffer.as_contiguous(), direction) {
                _ if total == 0 => Ok(0),
                (Some(start), Direction::Read) => {
                    read(descriptor, region, slice::from_raw_parts_mut(start, total))
                }
                (Some(start), Direction::Write) => {
                    write(descriptor, region, slice::from_raw_parts(start, total)).map(|()| total)
                }
                (None, _) => {
                    let mut stage = Vec::new();
                    grow(&mut stage, total.min(STAGE))?;
                    for done in (0..total).step_by(STAGE) {
                        let len = STAGE.min(total - done);
                        let (window, stage) = (region.window(done, len), &mut stage[..len]);
                        if *direction == Direction::Write {
                            buffer.pack(done, stage.as_mut_ptr(), len);
                            write(descriptor, &window, stage)?;
                        } else {
                            let found = read(descriptor, &window, stage)?;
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
}

fn len(piece: &Range<u64>) -> usize {
    (piece.end - piece.start) as usize
}

fn write(descriptor: &Descriptor, region: &Region, mut bytes: &[u8]) -> io::Result<()> {
    region.pieces().try_for_each(|piece| {
        descriptor.write(piece.start, bytes.split_off(..len(&piece)).expect("the region is as long"))
    })
}

/// Pieces that lie close together are read with one system call.
fn read(descriptor: &Descriptor, region: &Region, bytes: &mut [u8]) -> io::Result<usize> {
    let (mut pieces, mut done) = (region.pieces().peekable(), 0);
    let (mut batch, mut stage) = (Vec::new(), Vec::new());
    while let Some(first) = pieces.next() {
        let mut span = first.clone();
        batch.clear();
        while let Some(next) = pieces.next_if(|next| {
            (span.end..=span.end + WIDEST_GAP).contains(&next.start) && next.end - span.start <= STAGE as u64
        }) {
            span.end = next.end;
            reserve(&mut batch, 1)?;
            batch.push(next);
        }
        let found = if batch.is_empty() {
            descriptor.read(span.start, &mut bytes[done..][..len(&span)]).inspect(|found| done += found)?
        } else {
            grow(&mut stage, len(&span))?;
            let found = descriptor.read(span.start, &mut stage[..len(&span)])?;
            let staged = |at: u64| found.min((at - span.start) as usize);
            for piece in [&first].into_iter().chain(&batch) {
                let part = &stage[staged(piece.start)..staged(piece.end)];
                bytes[done..][..part.len()].copy_from_slice(part);
                done += part.len();
            }
            found
        };
        if found < len(&span) {
            break;
        }
    }
    Ok(done)
}
