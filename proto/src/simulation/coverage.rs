//! Records which paths of RDMA a run takes, so that a test can demand them all.

use std::cell::Cell;
use std::rc::Rc;

#[derive(Clone, Copy, Debug)]
pub enum Path {
    ExposureRefused,
    TransferRefused,
    BurstHeld,
    // What an `RtsRdma` meets at its receiver.
    Posted,
    Unexpected,
    Probed,
    Truncated,
    Strided,
    Combining,
    FreedReceive,
    DamagedRead,
    // How its send ends.
    Cancelled,
    FinOutrunsCancel,
    CtsOutrunsCancel,
    FreedSend,
    /// The send ends with its buffer exposed, though no `RtsRdma` has left.
    ExposedInVain,
    // `Lane::start_rdma`.
    Get,
    Put,
}

impl Path {
    /// A bit for each path.
    pub const ALL: u32 = (2 << Path::Put as u8) - 1;
}

/// Clones share one record.
#[derive(Clone, Default)]
pub struct Coverage(Rc<Cell<u32>>);

impl Coverage {
    pub fn note(&self, path: Path) {
        self.0.set(self.0.get() | 1 << path as u8);
    }

    /// A bit for each path that has been taken.
    pub fn paths(&self) -> u32 {
        self.0.get()
    }
}
