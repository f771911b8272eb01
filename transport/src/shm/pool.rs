//! Lends the pages of a sender's pool to its receivers.
//!
//! Pages go out in first-in first-out order. By the time that one is used again it has left the
//! reader's cache, so writing it costs no round trip to that core. But the first use of a page costs
//! several such trips, so the cycle starts short, and lengthens with the traffic.

use std::collections::VecDeque;

/// The unit of lending.
pub const PAGE: usize = 4096;

/// The cycle gains a page whenever this many have been lent.
const LOANS_PER_NEW_PAGE: usize = 16;

struct Loan<Mark> {
    first: u32,
    pages: u32,
    until: Mark,
}

struct Account<Mark> {
    loans: VecDeque<Loan<Mark>>,
    pages: usize,
}

/// Who holds which page of one pool. Only the pool's owner sees this.
///
/// A `Mark` is a place in one of a borrower's queues. Pages are free once the borrower has read past theirs.
pub struct Pool<Mark> {
    /// For each page, its borrower plus one, or zero.
    holders: Vec<u32>,
    accounts: Vec<Account<Mark>>,
    cursor: usize,
    free: usize,
    /// Pages lent so far, and the longest cycle, in pages, that this may earn.
    lent: usize,
    longest_cycle: usize,
}

impl<Mark: Copy> Pool<Mark> {
    /// Pages past `longest_cycle` bytes are used only while the first are still lent.
    pub fn new(bytes: usize, longest_cycle: usize, borrowers: usize) -> Self {
        let accounts = (0..borrowers).map(|_| Account { loans: VecDeque::new(), pages: 0 }).collect();
        let pages = bytes / PAGE;
        Self {
            holders: vec![0; pages],
            accounts,
            cursor: 0,
            free: pages,
            lent: 0,
            longest_cycle: longest_cycle / PAGE,
        }
    }

    /// Whether `borrower` has pages to return.
    pub fn has_lent_to(&self, borrower: usize) -> bool {
        self.accounts[borrower].pages > 0
    }

    /// The offset of `len` free bytes. `passed` says whether a borrower has read past a mark.
    ///
    /// Nobody gets more than it leaves free, so receivers that stall cannot starve the others.
    #[inline]
    pub fn find(&mut self, borrower: usize, len: usize, passed: impl Fn(Mark) -> bool) -> Option<usize> {
        let pages = len.div_ceil(PAGE);
        let allowed = |pool: &Self| pool.accounts[borrower].pages + 2 * pages <= pool.free;
        if !allowed(self) {
            (0..self.accounts.len()).for_each(|each| self.reclaim(each, &passed));
            if !allowed(self) {
                return None;
            }
        }
        if self.cursor >= self.longest_cycle.min(self.lent / LOANS_PER_NEW_PAGE)
            && (0..pages).all(|page| self.is_free(page, &passed))
        {
            self.cursor = 0;
        }
        let mut run = 0;
        for _ in 0..self.holders.len() + 2 * pages {
            if self.cursor + pages > self.holders.len() {
                self.cursor = 0;
            }
            let page = self.cursor + run;
            if !self.is_free(page, &passed) {
                (self.cursor, run) = (page + 1, 0);
                continue;
            }
            run += 1;
            if run == pages {
                return Some(self.cursor * PAGE);
            }
        }
        None
    }

    /// Records that the bytes which `find` has just given are in use.
    #[inline]
    pub fn lend(&mut self, borrower: usize, len: usize, until: Mark) {
        let pages = len.div_ceil(PAGE);
        self.holders[self.cursor..self.cursor + pages].fill(borrower as u32 + 1);
        let account = &mut self.accounts[borrower];
        account.loans.push_back(Loan { first: self.cursor as u32, pages: pages as u32, until });
        account.pages += pages;
        self.cursor += pages;
        self.free -= pages;
        self.lent += pages;
    }

    /// Takes back all that a dead borrower holds.
    pub fn write_off(&mut self, borrower: usize) {
        self.reclaim(borrower, &|_| true);
    }

    #[inline]
    fn is_free(&mut self, page: usize, passed: &impl Fn(Mark) -> bool) -> bool {
        if let Some(holder) = self.holders[page].checked_sub(1) {
            self.reclaim(holder as usize, passed);
        }
        self.holders[page] == 0
    }

    fn reclaim(&mut self, borrower: usize, passed: &impl Fn(Mark) -> bool) {
        let account = &mut self.accounts[borrower];
        while let Some(loan) = account.loans.front().filter(|loan| passed(loan.until)) {
            let (first, pages) = (loan.first as usize, loan.pages as usize);
            self.holders[first..first + pages].fill(0);
            account.pages -= pages;
            self.free += pages;
            account.loans.pop_front();
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn take(pool: &mut Pool<usize>, borrower: usize, len: usize, stalled: usize) -> Option<usize> {
        let offset = pool.find(borrower, len, |who| who != stalled)?;
        pool.lend(borrower, len, borrower);
        Some(offset)
    }

    #[test]
    fn a_short_run_touches_few_pages_and_a_long_one_uses_all_in_order() {
        let mut pool = Pool::new(512 * PAGE, 512 * PAGE, 1);
        let mut pages = std::iter::repeat_with(|| take(&mut pool, 0, PAGE, 9).unwrap() / PAGE);
        assert!(pages.by_ref().take(400).all(|page| page < 32));
        assert!(pages.skip(10_000).skip_while(|&page| page > 0).take(1024).eq((0..512).chain(0..512)));
    }

    #[test]
    fn a_stalled_borrower_holds_half_and_its_pages_are_passed_over() {
        let mut pool = Pool::new(64 * PAGE, 64 * PAGE, 2);
        let held: Vec<_> = std::iter::from_fn(|| take(&mut pool, 0, PAGE, 0)).collect();
        assert_eq!(held.len(), 32);
        for _ in 0..100 {
            assert!(take(&mut pool, 1, 3 * PAGE, 0).unwrap() >= 32 * PAGE);
        }
    }
}
