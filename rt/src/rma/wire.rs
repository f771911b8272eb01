//! The messages of a window.
//!
//! An origin sends packets of records. Each record is a [`Header`], the target's datatype unless the target is
//! one run of bytes, and the operand. If those two would not fit a packet, they follow it as messages of their
//! own. A target carries out one origin's records in order, and answers them in order, so tags are fixed.
//!
//! Packets travel in a context that all windows share. Everything else travels in the window's own.

use rmpi_datatype::{Operator, Primitive};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::accumulate::Change;
use super::local::unattached;
use super::rwlock::LockType;
use crate::{Context, Error, Rank, Tag, error};

/// The longest packet. Each lane keeps a buffer of this size, and a longer operand costs one more message.
pub const PACKET: usize = 8 << 10;
/// The context of packets. A packet's tag is the number that its target has given the window.
pub const PACKETS: Context = Context(u64::from_le_bytes(*b"rma-pkts"));

/// A member of a new window has tried to map the shared memory.
pub const FETCHED: Tag = Tag(0);
/// A datatype or an operand that did not fit.
pub const ENCLOSURE: Tag = Tag(1);
/// Fetched data, which is empty if the access was refused. Or else a receipt, which holds the address of the
/// first access that was refused since the last receipt, if there was one. The signature is the [`Refusal`].
pub const REPLY: Tag = Tag(2);
/// No bytes. The signature is 1 if a lock was granted, and otherwise 0.
pub const VERDICT: Tag = Tag(3);
/// `MPI_Win_post` was called.
pub const POSTED: Tag = Tag(4);
/// `MPI_Win_complete` was called.
pub const COMPLETED: Tag = Tag(5);

/// Why a target has not carried out an access.
#[derive(Clone, Copy)]
pub enum Refusal {
    Unattached,
    NoMemory,
}

impl Refusal {
    /// The origin's error for the reply with this signature.
    pub fn error(signature: u32, target: Rank, offset: isize) -> Error {
        if signature == Refusal::Unattached as u32 {
            return unattached(target, offset);
        }
        error!(NoMem, "rank {target} has no memory to stage the operation at offset {offset}. Divide it up")
    }
}

/// What a record asks for.
#[derive(Clone, Copy)]
pub enum Order {
    Put,
    Get,
    Update(Change),
    /// Asks for a receipt.
    Flush,
    Lock(LockType),
    /// Asks for a shared lock, if that needs no waiting.
    TryToShare,
    /// Asks for the verdict on a shared lock now, unless it has been sent.
    Withdraw,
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
            Order::TryToShare => [8, 0, 0, 0],
            Order::Unlock(kind) => [9, exclusive(kind), 0, 0],
            Order::Withdraw => [10, 0, 0, 0],
        };
        Header { order, ..Header::default() }
    }

    /// `None` if the order is unknown, or the other fields do not go with it.
    pub fn order(&self) -> Option<Order> {
        let [code, first, second, _] = self.order.map(usize::from);
        let kind = if first == 0 { LockType::Shared } else { LockType::Exclusive };
        let order = match code {
            0 => Order::Put,
            1 => Order::Get,
            2 => Order::Update(Change::Nothing),
            3 => Order::Update(Change::Replace),
            4 => Order::Update(Change::ReplaceIfEqual),
            5 => Order::Update(Change::Combine(*Operator::ALL.get(first)?, *Primitive::ALL.get(second)?)),
            6 => Order::Flush,
            7 => Order::Lock(kind),
            8 => Order::TryToShare,
            9 => Order::Unlock(kind),
            10 => Order::Withdraw,
            _ => return None,
        };
        let (fetches, gives) = (self.fetches != 0, self.operand_len > 0);
        let consistent = match order {
            Order::Put => gives && !fetches,
            Order::Get | Order::Update(Change::Nothing) => fetches && !gives,
            Order::Update(_) => gives,
            _ => !fetches && !gives && self.layout_len == 0,
        };
        consistent.then_some(order)
    }

    /// Whether an operand follows as a message of its own.
    pub fn encloses_operand(&self) -> bool {
        self.operand_len > 0 && self.inline_len().is_none()
    }

    /// The bytes that follow in the packet, or `None` if the datatype and operand come as enclosures.
    pub fn inline_len(&self) -> Option<usize> {
        self.layout_len.checked_add(self.operand_len).filter(|&len| len <= PACKET - size_of::<Header>())
    }
}
