//! The access mode with which a file is opened.

use crate::{Result, ensure};

/// A set of `MPI_MODE_` flags, with the values of the standard ABI.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mode(pub(super) u32);

#[allow(missing_docs, reason = "these are the standard's constants")]
impl Mode {
    pub const APPEND: Mode = Mode(1);
    pub const CREATE: Mode = Mode(2);
    pub const DELETE_ON_CLOSE: Mode = Mode(4);
    pub const EXCL: Mode = Mode(8);
    pub const RDONLY: Mode = Mode(16);
    pub const RDWR: Mode = Mode(32);
    pub const SEQUENTIAL: Mode = Mode(64);
    pub const UNIQUE_OPEN: Mode = Mode(128);
    pub const WRONLY: Mode = Mode(256);
}

impl Mode {
    /// Whether any of `flags` is set.
    pub fn has(self, flags: Mode) -> bool {
        self.0 & flags.0 != 0
    }

    pub(super) fn check(self) -> Result<()> {
        ensure!(
            (self.0 & (Mode::RDONLY | Mode::RDWR | Mode::WRONLY).0).count_ones() == 1,
            Amode,
            "give exactly one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY"
        );
        ensure!(
            !(self.has(Mode::RDONLY) && self.has(Mode::CREATE | Mode::EXCL)),
            Amode,
            "MPI_MODE_RDONLY cannot be combined with MPI_MODE_CREATE or MPI_MODE_EXCL"
        );
        ensure!(
            !(self.has(Mode::RDWR) && self.has(Mode::SEQUENTIAL)),
            Amode,
            "MPI_MODE_RDWR cannot be combined with MPI_MODE_SEQUENTIAL"
        );
        Ok(())
    }
}

impl std::ops::BitOr for Mode {
    type Output = Mode;

    fn bitor(self, other: Mode) -> Mode {
        Mode(self.0 | other.0)
    }
}
