//! The oracle: MPI's matching, with plain lists. It shares no code with the protocol.
//!
//! It is told of each call that a rank makes, and of each envelope that reaches a rank. From those alone it
//! knows which receive must get which message.

use crate::Envelope;
use crate::ids::{Rank, Tag};

/// A message's number. It travels as the type signature.
pub type MessageId = usize;
pub type ReceiveId = usize;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Sent,
    Unexpected,
    Matched,
    Cancelled,
}

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub from: usize,
    pub to: usize,
    pub envelope: Envelope,
    pub len: usize,
    pub fate: Fate,
    pub cancel_called: bool,
}

#[derive(Clone, Default)]
pub struct Queues {
    pub posted: Vec<(Envelope, ReceiveId)>,
    pub unexpected: Vec<MessageId>,
    /// Messages of the program to this rank, sent or not, that have been neither matched nor cancelled.
    pub to_come: usize,
}

#[derive(Default)]
pub struct Model {
    pub messages: Vec<Message>,
    /// The message of each receive.
    pub matches: Vec<Option<MessageId>>,
    pub ranks: Vec<Queues>,
}

fn fits(pattern: Envelope, envelope: Envelope) -> bool {
    pattern.context == envelope.context
        && [Rank::ANY, envelope.source].contains(&pattern.source)
        && [Tag::ANY, envelope.tag].contains(&pattern.tag)
}

impl Model {
    pub fn send(&mut self, from: usize, to: usize, envelope: Envelope, len: usize) -> MessageId {
        self.messages.push(Message { from, to, envelope, len, fate: Fate::Sent, cancel_called: false });
        self.messages.len() - 1
    }

    fn settle(&mut self, id: MessageId, fate: Fate) {
        self.messages[id].fate = fate;
        let queues = &mut self.ranks[self.messages[id].to];
        queues.unexpected.retain(|&other| other != id);
        queues.to_come -= 1;
    }

    pub fn arrive(&mut self, id: MessageId, from: usize, to: usize) {
        let message = self.messages[id];
        assert!(
            (message.from, message.to, message.fate) == (from, to, Fate::Sent),
            "{message:?} reached rank {to}"
        );
        let is_overtaken =
            |earlier: &&Message| (earlier.from, earlier.to, earlier.fate) == (from, to, Fate::Sent);
        if let Some(earlier) = self.messages[..id].iter().find(is_overtaken) {
            panic!("{message:?} overtook {earlier:?}");
        }
        let Queues { posted, unexpected, .. } = &mut self.ranks[to];
        match posted.iter().position(|&(pattern, _)| fits(pattern, message.envelope)) {
            Some(at) => {
                self.matches[posted.remove(at).1] = Some(id);
                self.settle(id, Fate::Matched);
            }
            None => {
                unexpected.push(id);
                self.messages[id].fate = Fate::Unexpected;
            }
        }
    }

    pub fn probe(&self, rank: usize, pattern: Envelope) -> Option<MessageId> {
        self.ranks[rank].unexpected.iter().copied().find(|&id| fits(pattern, self.messages[id].envelope))
    }

    /// `MPI_Improbe`. The result names the receive that `MPI_Mrecv` will start.
    pub fn probe_and_take(&mut self, rank: usize, pattern: Envelope) -> Option<ReceiveId> {
        self.probe(rank, pattern).map(|_| self.post(rank, pattern))
    }

    pub fn post(&mut self, rank: usize, pattern: Envelope) -> ReceiveId {
        let (receive, found) = (self.matches.len(), self.probe(rank, pattern));
        self.matches.push(found);
        match found {
            Some(id) => self.settle(id, Fate::Matched),
            None => self.ranks[rank].posted.push((pattern, receive)),
        }
        receive
    }

    /// Returns whether the cancellation must succeed.
    pub fn cancel_receive(&mut self, rank: usize, receive: ReceiveId) -> bool {
        self.ranks[rank].posted.retain(|&(_, other)| other != receive);
        self.matches[receive].is_none()
    }

    /// The receiver has been asked to drop a message, which it does if no receive has matched it.
    pub fn cancel_arrives(&mut self, id: MessageId) {
        let message = self.messages[id];
        if message.fate == Fate::Unexpected {
            assert!(message.cancel_called, "{message:?} was withdrawn, but its sender had not cancelled it");
            self.settle(id, Fate::Cancelled);
        }
    }

    /// Checks what a send's status says.
    pub fn send_completes(&mut self, id: MessageId, synchronous: bool, cancelled: bool) {
        let message = self.messages[id];
        if cancelled && message.cancel_called && message.fate == Fate::Sent {
            return self.settle(id, Fate::Cancelled);
        }
        assert_eq!(cancelled, message.fate == Fate::Cancelled, "the status of the send of {message:?}");
        assert!(
            cancelled || !synchronous || message.fate == Fate::Matched,
            "Ssend of {message:?} ended early"
        );
    }
}
