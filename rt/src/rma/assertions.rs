//! The `assert` argument of the synchronisation calls: which assertions each call allows, and which rmpi uses.

use crate::{Result, ensure};

/// The bits that an ABI gives to the `MPI_MODE_` assertions.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy)]
pub struct AssertionBits {
    pub nocheck: i32,
    pub nostore: i32,
    pub noput: i32,
    pub noprecede: i32,
    pub nosucceed: i32,
}

impl AssertionBits {
    /// Checks the assertions of `MPI_Win_fence`, and returns whether `MPI_MODE_NOSUCCEED` is among them.
    #[inline(always)]
    pub fn for_fence(self, assert: i32) -> Result<bool> {
        ensure_allowed(assert, self.nostore | self.noput | self.noprecede | self.nosucceed)?;
        Ok(assert & self.nosucceed != 0)
    }

    /// Checks the assertions of `MPI_Win_post`.
    #[inline(always)]
    pub fn for_post(self, assert: i32) -> Result<()> {
        ensure_allowed(assert, self.nocheck | self.nostore | self.noput)
    }

    /// Checks the assertions of `MPI_Win_start`, `MPI_Win_lock` or `MPI_Win_lock_all`, and returns whether
    /// `MPI_MODE_NOCHECK` is among them.
    #[inline(always)]
    pub fn for_access(self, assert: i32) -> Result<bool> {
        ensure_allowed(assert, self.nocheck)?;
        Ok(assert & self.nocheck != 0)
    }
}

#[inline(always)]
fn ensure_allowed(assert: i32, allowed: i32) -> Result<()> {
    let others = assert & !allowed;
    ensure!(
        others == 0,
        Assert,
        "assert is {assert}, and its bits {others:#x} are no assertion of this call"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_call_allows_its_own_assertions() {
        let bits = AssertionBits { nocheck: 1, nostore: 2, noput: 4, noprecede: 8, nosucceed: 16 };
        assert_eq!([14, 16, 1].map(|assert| bits.for_fence(assert).ok()), [Some(false), Some(true), None]);
        assert_eq!([0, 1, 2].map(|assert| bits.for_access(assert).ok()), [Some(false), Some(true), None]);
        assert!(bits.for_post(7).is_ok() && bits.for_post(8).is_err());
    }
}
