//! The numbers that name things: ranks, tags and contexts.

use std::fmt;

/// A position in a group, or one of the standard's sentinels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Rank(pub i32);

impl Rank {
    /// `MPI_ANY_SOURCE`.
    pub const ANY: Rank = Rank(-1);
    /// `MPI_PROC_NULL`.
    pub const NULL: Rank = Rank(-3);
    /// `MPI_ROOT`.
    pub const ROOT: Rank = Rank(-4);
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("MPI_ANY_SOURCE"),
            Self::NULL => f.write_str("MPI_PROC_NULL"),
            Self::ROOT => f.write_str("MPI_ROOT"),
            Self(rank) => rank.fmt(f),
        }
    }
}

/// A message's tag: 0 to [`Tag::MAX`], or [`Tag::ANY`] in a receive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Tag(pub i32);

impl Tag {
    /// `MPI_ANY_TAG`.
    pub const ANY: Tag = Tag(-2);
    /// The value of `MPI_TAG_UB`.
    pub const MAX: Tag = Tag(i32::MAX);
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ANY => f.write_str("MPI_ANY_TAG"),
            Self(tag) => tag.fmt(f),
        }
    }
}

/// Keeps one communicator's messages apart from every other's.
///
/// Members derive a new context from values that they share, so agreeing on one takes no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

impl Context {
    /// The context that `salt` names under this one. Different salts never give the same result.
    #[must_use]
    pub const fn derive(self, salt: u64) -> Context {
        const fn scramble(mut x: u64) -> u64 {
            x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ (x >> 31)
        }
        Context(scramble(scramble(self.0 ^ 0x9e37_79b9_7f4a_7c15).wrapping_add(salt)))
    }
}
