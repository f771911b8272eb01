//! The predefined attributes, which every communicator has.

use std::sync::atomic::AtomicI32;

use super::Abi;
use crate::init::lifecycle;
use crate::runtime::{failures, process};
use crate::{Rank, Result, Tag};

/// A predefined keyval of communicators.
#[allow(missing_docs, reason = "these are the standard's constants")]
#[derive(Clone, Copy)]
pub enum CommAttribute {
    TagUb,
    Host,
    Io,
    WtimeIsGlobal,
    Appnum,
    UniverseSize,
    LastUsedCode,
    FaultTolerant,
}

/// The value of a predefined attribute.
pub enum AttributeValue {
    /// A number that never changes.
    Int(i32),
    /// A rank, whose sentinels the binding must convert.
    Rank(Rank),
    /// A number that changes, which a program must see through a pointer that it got earlier.
    Variable(&'static AtomicI32),
}

impl Abi {
    /// The value of `attribute`, which is the same on every communicator.
    pub fn comm_attribute(&self, attribute: CommAttribute) -> Result<AttributeValue> {
        let job = process::get()?.job();
        Ok(match attribute {
            CommAttribute::TagUb => AttributeValue::Int(Tag::MAX.0),
            // No rank is a host, and every rank can do I/O.
            CommAttribute::Host => AttributeValue::Rank(Rank::NULL),
            CommAttribute::Io => AttributeValue::Rank(Rank::ANY),
            CommAttribute::WtimeIsGlobal => AttributeValue::Int(lifecycle::wtime_is_global()?.into()),
            CommAttribute::Appnum => AttributeValue::Int(job.appnum as i32),
            CommAttribute::UniverseSize => AttributeValue::Int(job.universe as i32),
            CommAttribute::FaultTolerant => AttributeValue::Int(failures::is_tolerated().into()),
            CommAttribute::LastUsedCode => AttributeValue::Variable(self.codes.last_used()),
        })
    }
}
