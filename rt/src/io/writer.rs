//! Writes to a file on which others may sieve.
//!
//! *Data sieving* reads a span of the file, lays the new pieces over it, and writes it all back, which takes two system
//! calls for any number of pieces. It would undo a write to the gaps in between, so each write holds a guard.

use std::io;
use std::ops::Range;
use std::sync::MutexGuard;

use super::locks::{self, LockKind};
use super::posix::{Descriptor, grow};

/// The right to write within some bounds. It holds at most one guard at a time, so writers cannot deadlock.
pub(super) struct Writer<'a> {
    descriptor: &'a Descriptor,
    bounds: Range<u64>,
    /// It holds a guard. Between calls, that is the one for all its bounds.
    is_guarded: bool,
    may_sieve: bool,
    stage: Vec<u8>,
    /// Present while it takes guards.
    turn: Option<MutexGuard<'a, ()>>,
}

impl<'a> Writer<'a> {
    /// Runs `work`, which must write only within `bounds`, and must not wait for another process.
    pub fn with(
        descriptor: &'a Descriptor,
        bounds: Range<u64>,
        work: impl FnOnce(&mut Writer) -> io::Result<()>,
    ) -> io::Result<()> {
        let (turn, may_sieve) = (descriptor.take_turn_to_guard(), descriptor.may_sieve());
        let mut writer = Writer { descriptor, bounds, is_guarded: false, may_sieve, stage: Vec::new(), turn };
        let result = work(&mut writer);
        result.and(writer.unguard())
    }

    fn unguard(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_guarded) {
            locks::release_guards(self.descriptor.file())
        } else {
            Ok(())
        }
    }

    /// Writes adjacent bytes.
    pub fn write(&mut self, at: u64, bytes: &[u8]) -> io::Result<()> {
        if self.turn.is_some() && !self.is_guarded {
            // The kernel grants a shared lock only to a descriptor that may read.
            let kind = if self.descriptor.is_readable { LockKind::Shared } else { LockKind::Exclusive };
            self.is_guarded = locks::take_guard(self.descriptor.file(), kind, &self.bounds);
            if !self.is_guarded {
                self.stop_guarding();
            }
        }
        self.descriptor.write(at, bytes)
    }

    fn stop_guarding(&mut self) {
        rmpi_control::log!(debug, "a lock on the file was refused, so this write goes piece by piece");
        (self.turn, self.may_sieve) = (None, false);
    }

    /// Lets `overlay` change the bytes of `span`. Returns `false`, with nothing written, if the lock, the read or the
    /// memory for that is refused.
    pub fn sieve(&mut self, span: Range<u64>, overlay: impl FnOnce(&mut [u8])) -> io::Result<bool> {
        let len = (span.end - span.start) as usize;
        self.may_sieve = self.may_sieve && grow(&mut self.stage, len).is_ok();
        if !self.may_sieve {
            return Ok(false);
        }
        self.unguard()?;
        self.is_guarded = locks::take_guard(self.descriptor.file(), LockKind::Exclusive, &span);
        if !self.is_guarded {
            self.may_sieve = false;
            return Ok(false);
        }
        let stage = &mut self.stage[..len];
        match self.descriptor.read(span.start, stage) {
            Ok(found) => {
                stage[found..].fill(0);
                overlay(stage);
                self.descriptor.write(span.start, stage)?;
            }
            Err(_) => self.may_sieve = false,
        }
        self.unguard().map(|()| self.may_sieve)
    }
}
