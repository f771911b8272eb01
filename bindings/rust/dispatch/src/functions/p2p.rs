//! Sends, receives and probes.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::base::status::{Outcome, Status};
pub use rmpi_rt::pt2pt::channel::{Message, Mode};
use rmpi_rt::{Rank, Result, Tag};

use super::comm::Comm;
use super::request::Request;
use crate::Shared;
use crate::entry::enter;
use crate::marshal::{marshal_as, marshal_enum};
use crate::table::functions;

marshal_enum!(Mode: Standard, Synchronous);
marshal_as!(Message, Option<u32>, |message| message.into_handle(), |number| {
    // SAFETY: the number is that of the message which `into_handle` has consumed.
    unsafe { Message::from_own_handle(number) }
});

functions!(
    /// `MPI_Send` and `MPI_Ssend`.
    ///
    /// # Safety
    /// The buffer must be readable.
    #[inline(always)]
    pub unsafe fn send(comm: &Shared<Comm>, buffer: Buffer, dest: Rank, tag: Tag, mode: Mode) -> Result<()> {
        // SAFETY: `send`'s caller keeps the buffer readable until this blocking call returns.
        unsafe { comm.enter()?.p2p().send(&buffer, dest, tag, mode) }
    }

    /// `MPI_Recv`.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline(always)]
    pub unsafe fn recv(comm: &Shared<Comm>, buffer: Buffer, source: Rank, tag: Tag) -> Result<Outcome> {
        // SAFETY: `recv`'s caller keeps the buffer writable until this blocking call returns.
        unsafe { comm.enter()?.p2p().recv_outcome(buffer, source, tag) }
    }

    /// `MPI_Sendrecv`.
    ///
    /// # Safety
    /// The first buffer must be readable, and the second writable.
    #[inline(always)]
    pub unsafe fn send_recv(
        comm: &Shared<Comm>,
        send: Buffer,
        dest: Rank,
        recv: Buffer,
        source: Rank,
        tag: Tag,
    ) -> Result<Outcome> {
        // SAFETY: `send_recv`'s caller keeps both buffers valid until this blocking call returns.
        unsafe { comm.enter()?.p2p().sendrecv((&send, dest, tag), (recv, source, tag)) }
    }

    /// `MPI_Isend` and `MPI_Issend`.
    ///
    /// # Safety
    /// The buffer must stay readable until the request is done.
    #[inline(always)]
    pub unsafe fn isend(
        comm: &Shared<Comm>,
        buffer: Buffer,
        dest: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: `isend`'s caller lends the buffer until the request is done.
        unsafe { comm.enter()?.p2p().isend(buffer, dest, tag, mode) }.map(Request::new)
    }

    /// `MPI_Irecv`.
    ///
    /// # Safety
    /// The buffer must stay writable, and be left alone, until the request is done.
    #[inline(always)]
    pub unsafe fn irecv(comm: &Shared<Comm>, buffer: Buffer, source: Rank, tag: Tag) -> Result<Request> {
        // SAFETY: `irecv`'s caller lends the buffer until the request is done.
        unsafe { comm.enter()?.p2p().irecv(buffer, source, tag) }.map(Request::new)
    }

    /// `MPI_Probe`.
    #[inline]
    pub fn probe(comm: &Shared<Comm>, source: Rank, tag: Tag) -> Result<Status> {
        comm.enter()?.p2p().probe(source, tag)
    }

    /// `MPI_Iprobe`.
    #[inline]
    pub fn try_probe(comm: &Shared<Comm>, source: Rank, tag: Tag) -> Result<Option<Status>> {
        comm.enter()?.p2p().iprobe(source, tag)
    }

    /// `MPI_Mprobe`.
    #[inline]
    pub fn matched_probe(comm: &Shared<Comm>, source: Rank, tag: Tag) -> Result<(Message, Status)> {
        comm.enter()?.p2p().mprobe(source, tag)
    }

    /// `MPI_Improbe`.
    #[inline]
    pub fn try_matched_probe(
        comm: &Shared<Comm>,
        source: Rank,
        tag: Tag,
    ) -> Result<Option<(Message, Status)>> {
        comm.enter()?.p2p().improbe(source, tag)
    }

    /// `MPI_Mrecv`.
    ///
    /// # Safety
    /// The buffer must be writable.
    #[inline]
    pub unsafe fn recv_matched(message: Message, buffer: Buffer) -> Result<Outcome> {
        enter()?;
        // SAFETY: `recv_matched`'s caller keeps the buffer writable until this blocking call returns.
        unsafe { message.recv(buffer) }
    }
);
