//! Requests, alone and in arrays. They have a table of their own in rt.

use rmpi_rt::base::info::Info;
use rmpi_rt::runtime::instrumentation;
use rmpi_rt::runtime::request::Request;
use rmpi_rt::runtime::request::completion::{BorrowedRequest, RequestArray};
use rmpi_rt::tools::check;
use rmpi_rt::{Error, Result, error};

use super::{Kind, Name, Pointer, Read, Write, non_null};
use crate::abi::{self, Handle};

/// Requests have all the prefixes from 16 up.
const PREFIX: Handle = (abi::TAG | abi::prefix(16) as usize) as Handle;

#[inline(always)]
fn null() -> Handle {
    super::handle(abi::MPI_REQUEST_NULL)
}

/// Which of the three forms of an operation was called. All but the first return a request.
#[derive(Clone, Copy)]
pub enum Form {
    Blocking,
    Immediate,
    Persistent(&'static Info),
}

/// `MPI_Request`. As an input it is `None` when null.
pub struct RequestKind;

impl Kind for RequestKind {
    type Raw = Handle;
}

impl Read for RequestKind {
    type Value = Option<BorrowedRequest>;

    #[inline(always)]
    fn read(raw: Handle, name: Name) -> Result<Option<BorrowedRequest>> {
        let handle = Some(raw ^ PREFIX).filter(|&handle| handle < abi::prefix(16) as Handle);
        // SAFETY: MPI forbids a program to complete or free a request while another thread uses it.
        let request = handle.and_then(|handle| unsafe { Request::from_handle(handle as u32) });
        match request {
            None if raw != null() => Err(invalid(raw, name)),
            _ => Ok(request),
        }
    }
}

#[cold]
#[inline(never)]
fn invalid(raw: Handle, name: Name) -> Error {
    error!(Request, "{name} holds {raw:#x}, which is no request. It was completed, freed, or never set")
}

impl Write<Request> for RequestKind {
    #[inline(always)]
    fn write(request: Request, _: Name) -> Result<Handle> {
        let request = if instrumentation::is_on() { check::track_request(request)? } else { request };
        Ok(PREFIX | request.into_handle() as Handle)
    }
}

impl Write<Option<Request>> for RequestKind {
    #[inline(always)]
    fn write(request: Option<Request>, name: Name) -> Result<Handle> {
        request.map_or(Ok(null()), |request| Self::write(request, name))
    }
}

/// The caller's array of requests, or a single `inout` one as an array of one. It is used in place.
#[derive(Clone, Copy)]
pub struct Requests {
    handles: *mut Handle,
    length: usize,
    name: Name,
}

impl Requests {
    /// # Safety
    /// `pointer` must be null, or point to `length` handles that stay readable while the result is in use, and
    /// writable if the call completes or frees requests.
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name, length: usize) -> Result<Self> {
        let handles = if length == 0 { pointer.cast() } else { non_null(pointer, name)? };
        Ok(Self { handles, length, name })
    }
}

impl RequestArray for Requests {
    #[inline(always)]
    fn count(self) -> usize {
        self.length
    }

    #[inline(always)]
    fn get(self, index: usize) -> Result<Option<BorrowedRequest>> {
        assert!(index < self.length);
        // SAFETY: `index` is below `length`, and the contract of `new` makes that many handles readable.
        RequestKind::read(unsafe { self.handles.add(index).read() }, self.name)
    }

    #[inline(always)]
    fn clear(self, index: usize) {
        assert!(index < self.length);
        // SAFETY: `index` is below `length`, and the contract of `new` makes the handles writable in a call that
        // consumes requests.
        unsafe { self.handles.add(index).write(null()) };
    }
}
