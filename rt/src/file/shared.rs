//! The shared file pointer.
//!
//! It is the sum of two numbers. Every rank keeps the part that collective calls have set. The part that
//! independent calls have added is a counter in a hidden file beside the user's, so no rank needs the help
//! of another. Collective calls never open that file: they add up what each rank has put there.

use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::lock;
use super::posix::{Descriptor, Direction, failure};
use crate::comm::Comm;
use crate::{Class, Error, Result};

pub(super) struct SharedPointer {
    /// The counter's file. `None` if no other rank shares the pointer.
    path: Option<PathBuf>,
    state: Mutex<State>,
}

/// The numbers are in etypes, and wrap.
#[derive(Default)]
struct State {
    base: u64,
    /// What this rank has added to the counter.
    own: u64,
    counter: Option<Descriptor>,
}

impl SharedPointer {
    /// `key` is a random number that all ranks have, and tells this opening of `file` from others.
    pub fn new(file: &Path, key: u64, ranks: usize, position: u64) -> SharedPointer {
        let path = (ranks > 1).then(|| file.with_file_name(format!(".rmpi-pointer-{key:016x}")));
        SharedPointer { path, state: Mutex::new(State { base: position, ..State::default() }) }
    }

    /// Moves the pointer without the other ranks, and returns where it was.
    pub fn advance(&self, by: u64) -> Result<u64> {
        let mut state = lock(&self.state);
        let counted = match self.path.as_ref().map(|path| state.count(path, by)) {
            None => state.own,
            // Where the counter cannot be made, nobody has added to it.
            Some(Err(error)) if by == 0 && matches!(error.class(), Class::Access | Class::ReadOnly) => 0,
            Some(counted) => counted.map_err(|error| {
                Error::new(error.class(), format_args!("the shared file pointer needs a file: {error}"))
            })?,
        };
        state.own = state.own.wrapping_add(by);
        Ok(state.base.wrapping_add(counted))
    }

    /// Moves the pointer by each rank's amount in rank order, and returns where this rank's begins.
    pub fn advance_all(&self, comm: &Comm, by: u64) -> Result<u64> {
        let own = lock(&self.state).own;
        let all = comm.team().allgather([own, by])?;
        let sum = |rows: &[[u64; 2]], column: usize, from: u64| {
            rows.iter().fold(from, |sum, row| sum.wrapping_add(row[column]))
        };
        let mut state = lock(&self.state);
        let position = sum(&all, 0, state.base);
        state.base = sum(&all, 1, state.base);
        Ok(sum(&all[..comm.rank().0 as usize], 1, position))
    }

    /// Moves the pointer from where [`advance_all`](Self::advance_all) found it. All ranks do the same.
    pub fn jump(&self, from: u64, to: u64) {
        let mut state = lock(&self.state);
        state.base = state.base.wrapping_add(to.wrapping_sub(from));
    }

    /// Removes the counter, once no rank will use it again.
    pub fn remove(&self) -> Result<()> {
        let Some((path, counter)) = self.path.as_ref().zip(lock(&self.state).counter.take()) else {
            return Ok(());
        };
        drop(counter);
        match fs::remove_file(path) {
            Err(cause) if cause.kind() != std::io::ErrorKind::NotFound => Err(failure("delete", path, cause)),
            _ => Ok(()),
        }
    }
}

impl State {
    /// Adds to the counter, and returns what it was.
    fn count(&mut self, path: &Path, by: u64) -> Result<u64> {
        let counter = match &mut self.counter {
            Some(counter) => counter,
            none => {
                let mut options = OpenOptions::new();
                options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
                none.insert(Descriptor::open(path, &options)?)
            }
        };
        let mut bytes = [0; size_of::<u64>()];
        let counted = counter.locked(Direction::Write, Some(0..bytes.len() as u64), || {
            counter.read(0, &mut bytes)?;
            let counted = u64::from_le_bytes(bytes);
            if by > 0 {
                counter.write(0, &counted.wrapping_add(by).to_le_bytes())?;
            }
            Ok(counted)
        });
        counted.map_err(|cause| counter.failure(Direction::Write, cause))
    }
}
