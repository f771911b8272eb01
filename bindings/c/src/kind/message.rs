//! Messages that a matched probe has taken. They have a table of their own in rt.

use rmpi_rt::pt2pt::channel::Message;
use rmpi_rt::{Context, Result, ensure, error};

use super::{Kind, Name, Pointer, Write, handle, non_null};
use crate::abi::{self, Handle, MPI_MESSAGE_NO_PROC, MPI_MESSAGE_NULL};

/// Messages have the prefixes 14 and 15.
const PREFIX: Handle = (abi::TAG | abi::prefix(14) as usize) as Handle;

/// `MPI_Message`.
pub struct MessageKind;

impl Kind for MessageKind {
    type Raw = Handle;
}

impl Write<Message> for MessageKind {
    fn write(message: Message, _: Name) -> Result<Handle> {
        Ok(message.into_handle().map_or(handle(MPI_MESSAGE_NO_PROC), |number| PREFIX | number as Handle))
    }
}

impl Write<Option<Message>> for MessageKind {
    fn write(message: Option<Message>, name: Name) -> Result<Handle> {
        message.map_or(Ok(handle(MPI_MESSAGE_NULL)), |message| Self::write(message, name))
    }
}

/// An `inout` message.
pub struct InOutMessage {
    pointer: *mut Handle,
    message: Message,
    /// The context of its communicator, for `Error::on`.
    pub context: Option<Context>,
}

impl InOutMessage {
    /// # Safety
    /// `pointer` must be null, or point to a handle that stays readable and writable while the result lives.
    #[inline(always)]
    pub unsafe fn new(pointer: Pointer, name: Name) -> Result<Self> {
        let pointer = non_null::<Handle>(pointer, name)?;
        // SAFETY: the pointer is not null, so this function's contract makes it a readable `MPI_Message`.
        let raw = unsafe { pointer.read() };
        ensure!(raw != handle(MPI_MESSAGE_NULL), Request, "{name} is MPI_MESSAGE_NULL");
        if raw == handle(MPI_MESSAGE_NO_PROC) {
            return Ok(Self { pointer, message: Message::NO_PROCESS, context: None });
        }
        let number = Some(raw ^ PREFIX).filter(|&number| number < abi::prefix(2) as Handle);
        let (message, context) =
            number.and_then(|number| Message::from_handle(number as u32)).ok_or_else(|| {
                error!(Request, "{name} holds {raw:#x}, which is no message. It was received, or never set")
            })?;
        Ok(Self { pointer, message, context: Some(context) })
    }

    /// Takes the message from the user, whose handle becomes null.
    #[inline(always)]
    pub fn take(self) -> Message {
        // SAFETY: `new` refused a null pointer, and its contract keeps the `MPI_Message` writable while `self` lives.
        unsafe { self.pointer.write(handle(MPI_MESSAGE_NULL)) };
        self.message
    }
}
