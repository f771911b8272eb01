//! The greeting with which each end of a connection proves that it knows the key.
//!
//! The caller's frames follow its greeting at once, so a first send does not wait for the receiver
//! to enter MPI. A copied greeting is useless: it names one listener, which takes it once.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use rmpi_control::key::Proof;
use rmpi_control::{JobId, Key, ProcessName};

/// What a greeting means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Call,
    Answer,
    /// The answerer has called too. What it sent that way comes first.
    CrossedAnswer,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Hello {
    job: U64,
    index: U32,
    /// Chosen by the caller, and repeated in the answer.
    pub nonce: [u8; 16],
    proof: Proof,
}

impl Hello {
    fn signed<T>(
        &self,
        purpose: Purpose,
        to: ProcessName,
        lane: usize,
        sign: impl FnOnce(&[&[u8]]) -> T,
    ) -> T {
        sign(&[
            concat!("rmpi ", env!("CARGO_PKG_VERSION"), " data").as_bytes(),
            &[purpose as u8, lane as u8],
            self.job.as_bytes(),
            self.index.as_bytes(),
            &to.job.0.to_le_bytes(),
            &to.index.to_le_bytes(),
            &self.nonce,
        ])
    }

    pub fn new(
        purpose: Purpose,
        from: ProcessName,
        to: ProcessName,
        lane: usize,
        nonce: [u8; 16],
        key: &Key,
    ) -> Hello {
        let hello =
            Hello { job: from.job.0.into(), index: from.index.into(), nonce, proof: Proof::default() };
        Hello { proof: hello.signed(purpose, to, lane, |parts| key.prove(parts)), ..hello }
    }

    /// Who the sender claims to be.
    pub fn sender(&self) -> ProcessName {
        ProcessName { job: JobId(self.job.get()), index: self.index.get() }
    }

    pub fn proves(&self, purpose: Purpose, to: ProcessName, lane: usize, key: &Key) -> bool {
        self.signed(purpose, to, lane, |parts| key.verify(parts, &self.proof))
    }
}
