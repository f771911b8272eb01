//! The shared file pointer.
//!
//! It is the sum of two numbers. Every rank keeps the part that collective calls have set. The part that
//! independent calls have added is a counter in memory, so it does not matter by which name a rank has opened the
//! file. Collective calls never read that counter: they add up what each rank has put there.

use std::sync::Mutex;

use super::counter::Counter;
use crate::Result;
use crate::base::lock::hold;
use crate::comm::Comm;

pub(super) struct SharedPointer {
    counter: Counter,
    state: Mutex<State>,
}

/// The numbers are in etypes, and wrap.
struct State {
    base: u64,
    /// What this rank has added to the counter.
    own: u64,
}

impl SharedPointer {
    /// Collective, and fails on all ranks or none.
    pub fn new(comm: &Comm, position: u64) -> Result<SharedPointer> {
        Ok(SharedPointer {
            counter: Counter::new(comm)?,
            state: Mutex::new(State { base: position, own: 0 }),
        })
    }

    /// Moves the pointer without the other ranks, and returns where it was.
    pub fn advance(&self, by: u64) -> Result<u64> {
        let counted = self.counter.fetch_add(by)?;
        let mut state = hold(&self.state);
        state.own = state.own.wrapping_add(by);
        Ok(state.base.wrapping_add(counted))
    }

    /// Moves the pointer by each rank's amount in rank order, and returns where this rank's begins.
    pub fn advance_all(&self, comm: &Comm, by: u64) -> Result<u64> {
        let own = hold(&self.state).own;
        let all = comm.coll().allgather([own, by])?;
        let sum = |rows: &[[u64; 2]], column: usize, from: u64| {
            rows.iter().fold(from, |sum, row| sum.wrapping_add(row[column]))
        };
        let mut state = hold(&self.state);
        let position = sum(&all, 0, state.base);
        state.base = sum(&all, 1, state.base);
        Ok(sum(&all[..comm.rank().0 as usize], 1, position))
    }

    /// Moves the pointer from where [`advance_all`](Self::advance_all) found it. All ranks do the same.
    pub fn jump(&self, from: u64, to: u64) {
        let mut state = hold(&self.state);
        state.base = state.base.wrapping_add(to.wrapping_sub(from));
    }

    /// Gives up the counter, once no rank will use it again.
    pub fn close(&self) {
        self.counter.close();
    }
}
