//! Buffered sends, which take their space from the communicator, or else its session, or else the process.

use std::sync::Arc;

use super::Comm;
use crate::base::buffer::Buffer;
use crate::pt2pt::p2p::{self, MessageArgs};
use crate::runtime::request::Request;
use crate::{Rank, Result, Tag};

impl Comm {
    /// `MPI_Bsend`.
    ///
    /// # Safety
    /// The data must be readable.
    pub unsafe fn bsend(&self, data: &Buffer, dest: Rank, tag: Tag) -> Result<()> {
        let session = self.group.session().map(|session| &session.send_buffer);
        // SAFETY: the data is only read during this call, and the caller keeps it readable until then.
        unsafe { p2p::bsend(&self.p2p, [&self.send_buffer].into_iter().chain(session), data, dest, tag) }
    }

    /// `MPI_Bsend_init`.
    ///
    /// # Safety
    /// The buffer must be readable whenever the request is started.
    pub unsafe fn bsend_init(self: &Arc<Self>, (buffer, dest, tag): MessageArgs) -> Result<Request> {
        self.p2p.destination(dest, tag)?;
        let comm = self.clone();
        Request::persistent(self.context, move || {
            // SAFETY: this runs in `MPI_Start`, when `bsend_init`'s caller keeps the buffer readable.
            unsafe { comm.bsend(&buffer, dest, tag) }.map(|()| Request::sent())
        })
    }
}
