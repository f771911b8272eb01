//! The messages of a window.
//!
//! An origin sends packets of records. Each record is a [`Header`], the target's datatype unless the target is
//! one run of bytes, and the operand. If those two would not fit a packet, they follow it as messages of their
//! own. A target carries out one origin's records in order, and answers them in order, so tags are fixed.

use rmpi_datatype::{Operator, Primitive};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::accumulate::Change;
use super::control::LockType;
use crate::Tag;

/// The longest packet. Each window keeps a buffer of this size, and a longer operand costs one more message.
pub const PACKET: usize = 8 << 10;

/// A packet.
pub const RECORDS: Tag = Tag(0);
/// A datatype or an operand that did not fit.
pub const ENCLOSURE: Tag = Tag(1);
/// Fetched data, which is empty if the access was refused. Or else a receipt, which holds the address of the
/// first access that was refused since the last receipt, if there was one.
pub const REPLY: Tag = Tag(2);
/// One byte, which says whether a lock was granted.
pub const VERDICT: Tag = Tag(3);
/// `MPI_Win_post` was called.
pub const POSTED: Tag = Tag(4);
/// `MPI_Win_complete` was called.
pub const COMPLETED: Tag = Tag(5);

/// What a record asks for.
#[derive(Clone, Copy)]
pub enum Order {
    Put,
    Get,
    Update(Change),
    /// Asks for a receipt.
    Flush,
    Lock(LockType),
    TryToShare {
        polite: bool,
    },
    /// Also asks for a receipt.
    Unlock(LockType),
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    order: [u8; 4],
    /// Whether the origin waits for the target's data.
    pub fetches: u32,
    /// Where element 0 is, in bytes from the base.
    pub offset: isize,
    /// The target's elements, or its bytes if it has no datatype.
    pub count: usize,
    pub layout_len: usize,
    pub operand_len: usize,
}

impl Header {
    pub fn new(order: Order) -> Header {
        let exclusive = |kind| u8::from(kind == LockType::Exclusive);
        let order = match order {
            Order::Put => [0; 4],
            Order::Get => [1, 0, 0, 0],
            Order::Update(Change::Nothing) => [2, 0, 0, 0],
            Order::Update(Change::Replace) => [3, 0, 0, 0],
            Order::Update(Change::ReplaceIfEqual) => [4, 0, 0, 0],
            Order::Update(Change::Combine(operator, primitive)) => [5, operator as u8, primitive as u8, 0],
            Order::Flush => [6, 0, 0, 0],
            Order::Lock(kind) => [7, exclusive(kind), 0, 0],
            Order::TryToShare { polite } => [8, polite.into(), 0, 0],
            Order::Unlock(kind) => [9, exclusive(kind), 0, 0],
        };
        Header { order, ..Header::default() }
    }

    pub fn order(&self) -> Option<Order> {
        let [code, first, second, _] = self.order.map(usize::from);
        let kind = if first == 0 { LockType::Shared } else { LockType::Exclusive };
        Some(match code {
            0 => Order::Put,
            1 => Order::Get,
            2 => Order::Update(Change::Nothing),
            3 => Order::Update(Change::Replace),
            4 => Order::Update(Change::ReplaceIfEqual),
            5 => Order::Update(Change::Combine(*Operator::ALL.get(first)?, *Primitive::ALL.get(second)?)),
            6 => Order::Flush,
            7 => Order::Lock(kind),
            8 => Order::TryToShare { polite: first != 0 },
            9 => Order::Unlock(kind),
            _ => return None,
        })
    }

    /// The bytes that follow in the packet, or `None` if the datatype and operand come as enclosures.
    pub fn inline_len(&self) -> Option<usize> {
        self.layout_len.checked_add(self.operand_len).filter(|&len| len <= PACKET - size_of::<Header>())
    }
}
