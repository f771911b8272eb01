//! The point-to-point operations that are built from plain sends and receives.

use std::sync::Arc;

use crate::base::buffer::Buffer;
use crate::base::status::Outcome;
use crate::comm::Comm;
use crate::pt2pt::channel::{Channel, Mode};
use crate::pt2pt::send_buffer;
use crate::runtime::progress;
use crate::runtime::request::Request;
use crate::{Rank, Result, Tag, error};

/// A buffer with the rank and the tag of its message.
pub type Half = (Buffer, Rank, Tag);

/// `MPI_Send_init` and `MPI_Ssend_init`.
///
/// # Safety
/// The buffer must be readable and unchanged whenever the request is active.
pub unsafe fn send_init(channel: &Channel, (buffer, dest, tag): Half, mode: Mode) -> Result<Request> {
    channel.destination(dest, tag)?;
    let channel = channel.clone();
    // SAFETY: the caller's promise.
    Request::persistent(channel.context(), move || unsafe { channel.isend(buffer.clone(), dest, tag, mode) })
}

/// `MPI_Bsend`, from the communicator's buffer, or else its session's, or else the process's.
///
/// # Safety
/// The data must be readable.
pub unsafe fn bsend(comm: &Comm, data: &Buffer, dest: Rank, tag: Tag) -> Result<()> {
    if comm.p2p().destination(dest, tag)?.is_none() {
        return Ok(());
    }
    // Earlier messages may be able to leave, and make room.
    progress::poll();
    let session = comm.group().session().map(|session| &session.send_buffer);
    for buffer in [&comm.send_buffer].into_iter().chain(session).chain([&*send_buffer::PROCESS]) {
        // SAFETY: the caller's promise.
        if unsafe { buffer.send(comm.p2p(), data, dest, tag) }? {
            return Ok(());
        }
    }
    Err(error!(
        Buffer,
        "no buffer is attached for a message of {} bytes. Call MPI_Buffer_attach first",
        data.len()
    ))
}

/// `MPI_Bsend_init`.
///
/// # Safety
/// The buffer must be readable whenever the request is started.
pub unsafe fn bsend_init(comm: &Arc<Comm>, (buffer, dest, tag): Half) -> Result<Request> {
    comm.p2p().destination(dest, tag)?;
    let comm = comm.clone();
    let context = comm.p2p().context();
    // SAFETY: the caller's promise.
    Request::persistent(context, move || unsafe { bsend(&comm, &buffer, dest, tag) }.map(|()| Request::SENT))
}

/// `MPI_Recv_init`.
///
/// # Safety
/// The buffer must be writable, and be left alone, whenever the request is active.
pub unsafe fn recv_init(channel: &Channel, (buffer, source, tag): Half) -> Result<Request> {
    channel.check_source(source, tag)?;
    let channel = channel.clone();
    // SAFETY: the caller's promise.
    Request::persistent(channel.context(), move || unsafe { channel.irecv(buffer.clone(), source, tag) })
}

/// A request for both halves, with the receive's status. `keep` lives until then.
fn join([sending, receiving]: [Request; 2], keep: Vec<u8>) -> Result<Request> {
    Request::spawn(async move {
        let sent = sending.await;
        drop(keep);
        let outcome = receiving.outcome().await;
        Outcome { error: outcome.error.or(sent.err()), ..outcome }
    })
}

/// `MPI_Isendrecv`.
///
/// # Safety
/// Until the request is done, the first buffer must stay readable and the second writable.
pub unsafe fn isendrecv(channel: &Channel, (buffer, dest, tag): Half, recv: Half) -> Result<Request> {
    // SAFETY: the caller's promise.
    join(unsafe { channel.start_both((&buffer, dest, tag), recv, Mode::Standard) }?, Vec::new())
}

/// `MPI_Isendrecv_replace`, which sends from a copy of the buffer.
///
/// # Safety
/// The buffer must stay readable and writable until the request is done.
pub unsafe fn isendrecv_replace(channel: &Channel, (dest, tag): (Rank, Tag), recv: Half) -> Result<Request> {
    // SAFETY: the caller's promise. The copy outlives its send.
    unsafe {
        let copy = recv.0.to_vec()?;
        let outgoing = Buffer::bytes(copy.as_ptr(), copy.len()).with_signature(recv.0.signature());
        join(channel.start_both((&outgoing, dest, tag), recv, Mode::Standard)?, copy)
    }
}
