//! Reads and writes the memory of another process of this host with `process_vm_readv` and its twin, where the kernel allows it.

use std::io::{self, IoSlice, IoSliceMut};
use std::sync::OnceLock;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::Pid;
use rmpi_control::key::random;
use rmpi_control::log;
use serde::{Deserialize, Serialize};

/// A process ID, and a random value at a known address in that process. Reading the value back shows that the
/// ID means the intended process, which it need not across PID namespaces.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    pid: i32,
    address: usize,
    value: [u8; 16],
}

impl Identity {
    pub fn of_this_process() -> io::Result<Identity> {
        let value: &'static [u8; 16] = Box::leak(Box::new(random()?));
        Ok(Identity { pid: Pid::this().as_raw(), address: value.as_ptr() as usize, value: *value })
    }

    fn read(&self, base: usize, into: &mut [u8]) -> bool {
        let len = into.len();
        let remote = [RemoteIoVec { base, len }];
        process_vm_readv(Pid::from_raw(self.pid), &mut [IoSliceMut::new(into)], &remote) == Ok(len)
    }

    fn is_readable(&self) -> bool {
        let mut seen = [0; 16];
        let readable = self.read(self.address, &mut seen) && seen == self.value;
        if !readable {
            log!(debug, "cannot read the memory of process {}, so it must push all its data", self.pid);
        }
        readable
    }
}

/// The memory of one process.
#[derive(Default)]
pub(crate) struct RemoteMemory {
    /// Set when the process's business card has come.
    pub identity: OnceLock<Identity>,
    /// Set by the first copy.
    readable: OnceLock<bool>,
}

impl RemoteMemory {
    fn verified(&self) -> Option<&Identity> {
        self.identity.get().filter(|identity| *self.readable.get_or_init(|| identity.is_readable()))
    }

    /// Copies from `address`. Returns `false` if the host forbids that.
    pub fn read(&self, address: usize, into: &mut [u8]) -> bool {
        self.verified().is_some_and(|identity| identity.read(address, into))
    }

    /// Copies to `address`. Returns `false` if the host forbids that.
    pub fn write(&self, address: usize, bytes: &[u8]) -> bool {
        let (local, remote) = ([IoSlice::new(bytes)], [RemoteIoVec { base: address, len: bytes.len() }]);
        self.verified()
            .is_some_and(|it| process_vm_writev(Pid::from_raw(it.pid), &local, &remote) == Ok(bytes.len()))
    }
}
