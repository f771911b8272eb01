//! The copies of libfabric that tests run on.

use std::path::PathBuf;
use std::process::Command;

use crate::{repository, run, skip};

/// A copy of libfabric.
#[derive(Clone, Copy, Debug)]
pub enum Libfabric {
    /// The one that the loader finds by itself: 1.17 on Debian 12.
    System,
    /// Version 2, which `scripts/test` fetches.
    CondaForge,
}

/// A provider in a copy of libfabric that is there, for [`Job::ofi`](crate::Job::ofi).
#[derive(Clone, Copy, Debug)]
pub struct Fabric {
    pub(crate) library: Libfabric,
    /// The value for `FI_PROVIDER`.
    pub provider: &'static str,
}

impl Libfabric {
    /// Its provider of that name. Reports the test as skipped if the library is missing.
    pub fn provider(self, provider: &'static str) -> Option<Fabric> {
        let missing = match self.file() {
            Some(file) => (!file.exists()).then_some("libfabric 2 is missing; scripts/test fetches it"),
            None => {
                let known = run(Command::new("/sbin/ldconfig").arg("-p")).stdout;
                (!known.contains("libfabric.so.1 ")).then_some("the package libfabric1 is not installed")
            }
        };
        missing.inspect(|reason| skip(reason)).is_none().then_some(Fabric { library: self, provider })
    }

    /// The file to name, unless the loader finds it.
    pub(crate) fn file(self) -> Option<PathBuf> {
        match self {
            Self::System => None,
            Self::CondaForge => Some(repository("target/test-tools/libfabric/lib/libfabric.so.1")),
        }
    }
}
