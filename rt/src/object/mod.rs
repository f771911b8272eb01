//! Groups, datatypes, operators, attributes, error handlers, sessions and attached buffers.

pub mod attr;
pub mod errhandler;
pub mod group;
pub mod keyval;
pub mod op;
pub mod send_buffer;
pub mod session;
pub mod types;
