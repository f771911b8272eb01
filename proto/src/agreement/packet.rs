//! The packets of an agreement, and the summary of contributions that some of them carry.

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::member_set::MemberSet;
use super::{Contribution, Decision};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Up: the summary of the sender's subtree.
    Contribute,
    /// Up: the same, to a new parent, from a member that holds a proposal.
    Rejoin,
    /// Down: the summary that a root proposes, and its ballot.
    Propose,
    /// Up: every living member of the sender's subtree holds the proposal of this ballot.
    Accept,
    /// Either way: every living member holds the proposal, so it is the decision.
    Commit,
}

impl Kind {
    const ALL: [Kind; 5] = [Kind::Contribute, Kind::Rejoin, Kind::Propose, Kind::Accept, Kind::Commit];
}

/// Contributions combined. It does no harm to combine one twice.
#[derive(Clone, Debug, Default)]
pub(super) struct Summary {
    flags: [u32; 2],
    numbers: [u64; 3],
    /// Those that any contributor knows to be dead.
    pub failed: MemberSet,
    /// Those that every contributor has acknowledged.
    acknowledged: MemberSet,
}

impl Summary {
    pub fn of(contribution: &Contribution) -> Summary {
        let mut flags = [!0; 2];
        flags[contribution.side] = contribution.flag;
        let acknowledged = contribution.acknowledged.iter().copied().collect();
        Summary { flags, numbers: contribution.numbers, failed: MemberSet::default(), acknowledged }
    }

    pub fn combine(&mut self, other: &Summary) {
        self.flags = std::array::from_fn(|side| self.flags[side] & other.flags[side]);
        self.numbers = std::array::from_fn(|index| self.numbers[index].max(other.numbers[index]));
        self.failed.unite(&other.failed);
        self.acknowledged.intersect(&other.acknowledged);
    }

    pub fn decision(&self) -> Decision {
        let failed = Vec::from_iter(self.failed.iter());
        let unacknowledged = failed.iter().any(|&member| !self.acknowledged.contains(member));
        Decision { flags: self.flags, failed, unacknowledged, numbers: self.numbers }
    }
}

#[derive(Debug)]
pub(super) struct Packet {
    pub kind: Kind,
    pub id: u64,
    /// Places among the members.
    pub sender: usize,
    pub receiver: usize,
    /// The place of the root that has made the proposal.
    pub ballot: usize,
    pub summary: Summary,
}

/// The bitmaps of the failed and of the acknowledged follow it.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    id: U64,
    kind: U32,
    sender: U32,
    receiver: U32,
    ballot: U32,
    flags: [U32; 2],
    numbers: [U64; 3],
    failed_bytes: U32,
}

/// The most bytes in a packet of an agreement among so many members.
pub const fn longest_packet(members: usize) -> usize {
    size_of::<Header>() + 2 * members.div_ceil(8)
}

impl Packet {
    pub fn encode(&self) -> Vec<u8> {
        let Summary { flags, numbers, failed, acknowledged } = &self.summary;
        let word = |value: usize| U32::new(value as u32);
        let header = Header {
            id: self.id.into(),
            kind: word(self.kind as usize),
            sender: word(self.sender),
            receiver: word(self.receiver),
            ballot: word(self.ballot),
            flags: flags.map(U32::new),
            numbers: numbers.map(U64::new),
            failed_bytes: word(failed.0.len()),
        };
        [header.as_bytes(), &failed.0, &acknowledged.0].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Packet> {
        let (header, bitmaps) = Header::read_from_prefix(bytes).ok()?;
        let (failed, acknowledged) = bitmaps.split_at_checked(header.failed_bytes.get() as usize)?;
        Some(Packet {
            kind: *Kind::ALL.get(header.kind.get() as usize)?,
            id: header.id.get(),
            sender: header.sender.get() as usize,
            receiver: header.receiver.get() as usize,
            ballot: header.ballot.get() as usize,
            summary: Summary {
                flags: header.flags.map(U32::get),
                numbers: header.numbers.map(U64::get),
                failed: MemberSet(failed.to_vec()),
                acknowledged: MemberSet(acknowledged.to_vec()),
            },
        })
    }

    /// The answer of a member that has decided.
    pub fn commit_in_reply(self) -> Packet {
        let (sender, receiver) = (self.receiver, self.sender);
        Packet { kind: Kind::Commit, sender, receiver, summary: Summary::default(), ..self }
    }
}
