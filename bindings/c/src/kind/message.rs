//! Messages that a matched probe has taken. They have a table of their own in rt.

use rmpi_rt::pt2pt::channel::Message;
use rmpi_rt::{Context, Result, ensure, error};

use super::{Kind, Name, Pointer, Write, non_null};
use crate::abi::{self, Handle};

/// Messages have the prefixes 14 and 15.
const PREFIX: Handle = abi::prefix(14) as Handle;
const NULL: Handle = abi::MPI_MESSAGE_NULL as Handle;
const NO_PROCESS: Handle = abi::MPI_MESSAGE_NO_PROC as Handle;

/// `MPI_Message`.
pub struct MessageKind;

impl Kind for MessageKind {
    type Raw = Handle;
}

impl Write<Message> for MessageKind {
    fn write(message: Message, _: Name) -> Result<Handle> {
        Ok(message.into_handle().map_or(NO_PROCESS, |handle| PREFIX | handle as Handle))
    }
}

impl Write<Option<Message>> for MessageKind {
    fn write(message: Option<Message>, name: Name) -> Result<Handle> {
        message.map_or(Ok(NULL), |message| Self::write(message, name))
    }
}

/// An `inout` message.
pub struct HeldMessage {
    place: *mut Handle,
    message: Message,
    /// The context of its communicator, for `Error::on`.
    pub context: Option<Context>,
}

impl HeldMessage {
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<Self> {
        let place = non_null::<Handle>(pointer, name)?;
        // SAFETY: the pointer is the caller's handle.
        let raw = unsafe { place.read() };
        ensure!(raw != NULL, Request, "{name} is MPI_MESSAGE_NULL");
        if raw == NO_PROCESS {
            return Ok(Self { place, message: Message::NO_PROCESS, context: None });
        }
        let handle = Some(raw ^ PREFIX).filter(|&handle| handle < abi::prefix(2) as Handle);
        let (message, context) =
            handle.and_then(|handle| Message::from_handle(handle as u32)).ok_or_else(|| {
                error!(Request, "{name} holds {raw:#x}, which is no message. It was received, or never set")
            })?;
        Ok(Self { place, message, context: Some(context) })
    }

    /// Takes the message from the user, whose handle becomes null.
    #[inline(always)]
    pub fn take(self) -> Message {
        // SAFETY: the pointer is the caller's handle.
        unsafe { self.place.write(NULL) };
        self.message
    }
}
