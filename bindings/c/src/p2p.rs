//! Sends, receives and probes.

use rmpi_rt::base::buffer::Buffer;
use rmpi_rt::object::send_buffer::{PROCESS, SendBuffer, Space};
use rmpi_rt::pt2pt::channel::{Message, Mode};
use rmpi_rt::pt2pt::p2p;
use rmpi_rt::runtime::progress;
use rmpi_rt::runtime::request::Request;
use rmpi_rt::{Rank, Result, Tag, ensure};

use crate::abi;
use crate::kind::{Pointer, Statuses};
use crate::objects::Comm;
use crate::requests::{conclude, report};

entry_points!("p2p");

#[inline(never)]
unsafe fn send(buffer: Buffer, dest: Rank, tag: Tag, comm: &Comm) -> Result<()> {
    // SAFETY: the user's promise.
    unsafe { comm.p2p().send(&buffer, dest, tag, Mode::Standard) }
}

#[inline(never)]
unsafe fn isend(mode: Mode, buffer: Buffer, dest: Rank, tag: Tag, comm: &Comm) -> Result<Request> {
    // SAFETY: the user's promise.
    unsafe { comm.p2p().isend(buffer, dest, tag, mode) }
}

fn iprobe(source: Rank, tag: Tag, comm: &Comm, status: Statuses) -> Result<bool> {
    comm.p2p().iprobe(source, tag)?.map_or(Ok(false), |found| status.set(found).map(|()| true))
}

fn improbe(source: Rank, tag: Tag, comm: &Comm, status: Statuses) -> Result<(bool, Option<Message>)> {
    let Some((message, found)) = comm.p2p().improbe(source, tag)? else { return Ok((false, None)) };
    status.set(found).map(|()| (true, Some(message)))
}

pub unsafe fn attach(to: &SendBuffer, buffer: Pointer, size: usize) -> Result<()> {
    ensure!(!buffer.is_null() || size == 0, Buffer, "the buffer is a null pointer, with a size of {size}");
    let automatic = buffer as isize == abi::MPI_BUFFER_AUTOMATIC;
    // SAFETY: the user's promise.
    unsafe {
        to.attach(if automatic { Space::Automatic } else { Space::Lent(buffer.expose_provenance(), size) })
    }
}

pub fn detach(from: &SendBuffer) -> Result<(Pointer, usize)> {
    Ok(match from.detach()? {
        Some(Space::Lent(address, size)) => (address as Pointer, size),
        Some(Space::Automatic) => (abi::MPI_BUFFER_AUTOMATIC as Pointer, 0),
        None => (std::ptr::null_mut(), 0),
    })
}

pub fn flush(buffer: &SendBuffer) -> Result<()> {
    progress::block_on(buffer.flush()).map(drop)
}
