//! Groups, datatypes, operators, attributes and error handlers.

pub mod attr;
pub mod errhandler;
pub mod group;
pub mod op;
pub mod types;
