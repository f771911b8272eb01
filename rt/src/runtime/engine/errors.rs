//! Gives the protocol's errors their classes and their words.

use std::sync::Arc;

use rmpi_proto::{Checksums, Envelope, Error as ProtocolError};
use rmpi_transport::Peer;

use crate::runtime::{failures, job};
use crate::{Error, Tag, error};

/// Says that the `part` of a message, "data" or "header", was damaged.
pub(super) fn damaged(part: &str, from: Peer, tag: Tag, Checksums { sent, received }: Checksums) -> Error {
    error!(
        Other,
        "checksum mismatch in the {part} of a message from {} to {} with tag {tag}: CRC-32 {sent:#010x} was sent \
         and {received:#010x} received. The data was damaged in transit",
        job::describe(from),
        job::describe(job::me())
    )
}

impl From<&ProtocolError> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: &ProtocolError) -> Error {
        match *error {
            ProtocolError::Truncated { envelope: Envelope { context, source, tag }, sent, room } => error!(
                Truncate,
                "message truncated: rank {source} sent {sent} bytes with tag {tag}, but the buffer holds {room}. \
                 Receive with a larger count, or size it with MPI_Probe"
            )
            .on(context),
            ProtocolError::SplitElement { envelope: Envelope { context, source, tag }, sent } => error!(
                Type,
                "rank {source} sent {sent} bytes with tag {tag}, which end inside one of the basic elements \
                 of the receive's datatype. The two datatypes must hold the same basic types"
            )
            .on(context),
            ProtocolError::Damaged { envelope, from, checksums } => {
                damaged("data", from, envelope.tag, checksums).on(envelope.context)
            }
            ProtocolError::PeerFailed { context, peer } => failures::error(peer).on(context),
            ProtocolError::Revoked { context } => error!(
                Revoked,
                "the communicator has been revoked. Only MPIX_Comm_agree and MPIX_Comm_shrink still communicate on it"
            )
            .on(context),
            ProtocolError::BufferTooLong { count, size } => {
                error!(Count, "{count} elements of {size} bytes do not fit in memory")
            }
            ProtocolError::OutOfMemory { bytes } => error!(NoMem, "cannot allocate {bytes} bytes"),
            ProtocolError::TooManyRequests { limit } => {
                error!(NoMem, "more than {limit} requests are alive. Complete or free some")
            }
            ProtocolError::TooManyProbed { limit } => {
                error!(NoMem, "{limit} messages have been matched by a probe and not received")
            }
            ProtocolError::AlreadyReceived => error!(Request, "the message has been received already"),
            ProtocolError::Task(ref error) => error.downcast_ref::<Error>().expect("tasks fail with our errors").clone(),
        }
    }
}

impl From<Box<ProtocolError>> for Error {
    #[cold]
    #[inline(never)]
    fn from(error: Box<ProtocolError>) -> Error {
        Error::from(&*error)
    }
}

impl From<Error> for Box<ProtocolError> {
    #[cold]
    fn from(error: Error) -> Self {
        Box::new(ProtocolError::Task(Arc::new(error)))
    }
}
