//! The bytes that have been sent and not acknowledged.
//!
//! Copying a long body here would cost a third as much as sending it. So that is only *lent* at first, and its send
//! stays incomplete. Mostly the acknowledgement then comes before a copy is needed.

use std::collections::VecDeque;

/// How many lent bytes are worth one poll's wait. A poll is a system call, which costs about as much as copying these.
const BYTES_PER_POLL: usize = 4 << 10;

/// Bytes of the sender's, and copies of those that were sent after them.
struct Loan {
    lent: *const [u8],
    later: Vec<u8>,
}

pub struct Unacknowledged {
    /// The oldest bytes. The loans follow them.
    copies: VecDeque<u8>,
    loans: VecDeque<Loan>,
    len: usize,
    /// The most that it will ever hold.
    limit: usize,
    /// Polls since there has been a loan.
    polls: usize,
}

// SAFETY: the lent bytes are only read, and their lender keeps them unchanged, whichever thread holds this.
unsafe impl Send for Unacknowledged {}

impl Unacknowledged {
    pub fn new(limit: usize) -> Unacknowledged {
        Unacknowledged { copies: VecDeque::new(), loans: VecDeque::new(), len: 0, limit, polls: 0 }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn has_loans(&self) -> bool {
        !self.loans.is_empty()
    }

    /// Appends a copy.
    #[inline]
    pub fn push(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
        match self.loans.back_mut() {
            Some(loan) => loan.later.extend_from_slice(bytes),
            None => self.copy(bytes),
        }
    }

    #[inline]
    fn copy(&mut self, bytes: &[u8]) {
        let needed = self.copies.len() + bytes.len();
        if needed > self.copies.capacity() {
            self.copies.reserve_exact(needed.next_power_of_two().min(self.limit) - self.copies.len());
        }
        self.copies.extend(bytes);
    }

    /// Appends bytes with no copy.
    ///
    /// # Safety
    /// They must stay readable and unchanged while it [has loans](Self::has_loans).
    pub unsafe fn push_lent(&mut self, bytes: &[u8]) {
        self.polls *= usize::from(self.has_loans());
        self.len += bytes.len();
        self.loans.push_back(Loan { lent: bytes, later: Vec::new() });
    }

    /// Counts a poll. Returns whether the wait has cost as much as a copy would.
    pub fn is_wait_over(&mut self) -> bool {
        self.polls += 1;
        self.polls * BYTES_PER_POLL >= self.len - self.copies.len()
    }

    /// Copies the oldest loan, but for its first `skipped` bytes.
    fn copy_loan(&mut self, skipped: usize) {
        let Loan { lent, later } = self.loans.pop_front().expect("the caller has looked");
        // SAFETY: the caller of `push_lent` keeps the bytes until now.
        let lent = unsafe { &*lent };
        self.copy(&lent[skipped.min(lent.len())..]);
        self.copy(&later[skipped.saturating_sub(lent.len())..]);
    }

    /// Ends all loans.
    pub fn copy_loans(&mut self) {
        while self.has_loans() {
            self.copy_loan(0);
        }
    }

    /// All its bytes. It must have no loans.
    pub fn as_slices(&self) -> [&[u8]; 2] {
        debug_assert!(!self.has_loans());
        self.copies.as_slices().into()
    }

    /// Lets go of the oldest `len` bytes.
    #[inline]
    pub fn release(&mut self, mut len: usize) {
        self.len -= len;
        len -= self.copies.drain(..len.min(self.copies.len())).len();
        while len > 0 {
            let Loan { lent, later } = self.loans.front_mut().expect("no more is released than it holds");
            if len < lent.len() {
                *lent = std::ptr::slice_from_raw_parts(lent.cast::<u8>().wrapping_add(len), lent.len() - len);
                return;
            }
            let skipped = len.min(lent.len() + later.len());
            self.copy_loan(skipped);
            len -= skipped;
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_holds_what_a_plain_queue_would(steps in vec((0..3u8, vec(any::<u8>(), 1..40)), 0..30)) {
            let (mut kept, mut model) = (Unacknowledged::new(1200), Vec::new());
            for (step, bytes) in &steps {
                let released = bytes.len().min(model.len());
                match step {
                    0 => kept.push(bytes),
                    1 => unsafe { kept.push_lent(bytes) },
                    _ => kept.release(released),
                }
                if *step < 2 { model.extend(bytes) } else { drop(model.drain(..released)) }
                prop_assert_eq!(kept.len(), model.len());
            }
            kept.copy_loans();
            prop_assert_eq!(kept.as_slices().concat(), model);
        }
    }
}
