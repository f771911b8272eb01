//! Who a message is from or for, and what is known of it.

use rmpi_rt::Rank;
use rmpi_rt::base::status::Outcome;

use crate::error::error;
use crate::{Datatype, Result};

/// The type of [`ANY`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Any;

/// In a receive or a probe, any source or any tag.
pub const ANY: Any = Any;

/// Where a message goes: a rank, or an `Option` of one. A send to `None` does nothing.
pub trait Destination: ToRank {}

/// Where a message comes from: a rank, [`ANY`], or an `Option` of a rank.
///
/// A receive from `None` returns at once with no data, as at the edge of a [`Grid`](crate::Grid).
pub trait Source: ToRank {}

/// The tag that a receive or a probe asks for: a `u32` below 2³¹, or [`ANY`].
pub trait Tag: ToTag {}

impl Destination for usize {}
impl Destination for Option<usize> {}
impl Source for usize {}
impl Source for Option<usize> {}
impl Source for Any {}
impl Tag for u32 {}
impl Tag for Any {}

/// Seals [`Source`] and [`Destination`].
pub trait ToRank: Copy {
    #[doc(hidden)]
    fn to_rank(self) -> Result<Rank>;
}

/// Seals [`Tag`].
pub trait ToTag: Copy {
    #[doc(hidden)]
    fn to_tag(self) -> Result<rmpi_rt::Tag>;
}

impl ToRank for usize {
    #[inline(always)]
    fn to_rank(self) -> Result<Rank> {
        i32::try_from(self).map(Rank).map_err(move |_| too_large(rmpi_rt::Class::Rank, "rank", self))
    }
}

impl ToRank for Option<usize> {
    #[inline(always)]
    fn to_rank(self) -> Result<Rank> {
        self.map_or(Ok(Rank::NULL), usize::to_rank)
    }
}

impl ToRank for Any {
    #[inline(always)]
    fn to_rank(self) -> Result<Rank> {
        Ok(Rank::ANY)
    }
}

impl ToTag for u32 {
    #[inline(always)]
    fn to_tag(self) -> Result<rmpi_rt::Tag> {
        let tag = i32::try_from(self).map(rmpi_rt::Tag);
        tag.map_err(move |_| too_large(rmpi_rt::Class::Tag, "tag", self as usize))
    }
}

impl ToTag for Any {
    #[inline(always)]
    fn to_tag(self) -> Result<rmpi_rt::Tag> {
        Ok(rmpi_rt::Tag::ANY)
    }
}

#[cold]
#[inline(never)]
fn too_large(class: rmpi_rt::Class, what: &str, value: usize) -> crate::Error {
    rmpi_rt::Error::new(class, format_args!("the {what} is {value}, but no {what} is above {}", i32::MAX))
        .into()
}

/// A number as the runtime's `int`.
pub(crate) fn int(value: usize, what: &str) -> Result<i32> {
    i32::try_from(value).map_err(|_| too_large(rmpi_rt::Class::Arg, what, value))
}

/// What is known of a message that has been received or probed.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub(crate) rmpi_rt::base::status::Status);

impl Status {
    /// The sender's rank. There is none after a receive from `None`, or an operation that receives no message.
    #[inline]
    pub fn source(&self) -> Option<usize> {
        self.0.source.0.try_into().ok().filter(|_| !self.0.cancelled)
    }

    /// The message's tag, if there is a message.
    #[inline]
    pub fn tag(&self) -> Option<u32> {
        self.0.tag.0.try_into().ok().filter(|_| !self.0.cancelled)
    }

    /// How many values the message has. It is an error if they are not of type `T`.
    #[inline(always)]
    pub fn count<T: Datatype>(&self) -> Result<usize> {
        let rmpi_rt::base::status::Status { source, bytes, .. } = self.0;
        self.check_label(T::SHAPE.label)?;
        let count = T::SHAPE.count(bytes);
        if count * T::SHAPE.size != bytes {
            return Err(partial_value_error(source, bytes, std::any::type_name::<T>()));
        }
        Ok(count)
    }

    /// Whether the operation was cancelled.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled
    }

    #[inline(always)]
    fn check_label(&self, label: u32) -> Result<()> {
        Ok(rmpi_rt::base::signature::check(self.0.source.0 as usize, self.0.signature, label)?)
    }

    /// Fails unless a receive has brought one whole `T`.
    #[inline(always)]
    pub(crate) fn require_one<T: Datatype>(self) -> Result<()> {
        if self.0.bytes == T::SHAPE.size {
            Ok(())
        } else {
            Err(short_value_error(self.0.bytes, T::SHAPE.size))
        }
    }
}

/// What a receive asks of its message.
pub(crate) struct Expected {
    name: &'static str,
    label: u32,
    /// Its bytes are a multiple of this. A message may fill part of an array.
    unit: usize,
}

impl Expected {
    /// For a receive of `T`s.
    #[inline(always)]
    pub fn of<T: Datatype>() -> &'static Expected {
        const { &Expected { name: T::SHAPE.name, label: T::SHAPE.label, unit: T::SHAPE.element_size() } }
    }

    /// The status of the receive. The wrong type explains a truncation, so it is reported first.
    #[inline(always)]
    pub fn check(&self, Outcome { status, error }: Outcome) -> Result<Status> {
        let status = Status(status);
        status.check_label(self.label)?;
        match error {
            None if status.0.bytes.is_multiple_of(self.unit) => Ok(status),
            None => Err(partial_value_error(status.0.source, status.0.bytes, self.name)),
            Some(error) => Err(error.into()),
        }
    }
}

#[cold]
#[inline(never)]
fn partial_value_error(source: Rank, bytes: usize, name: &str) -> crate::Error {
    error!(Type, "type mismatch: rank {source} sent {bytes} bytes, which is not a whole number of {name}")
}

#[cold]
#[inline(never)]
fn short_value_error(bytes: usize, size: usize) -> crate::Error {
    error!(Count, "the receive brought {bytes} of the {size} bytes of its value. Use recv_vec or recv_into")
}
