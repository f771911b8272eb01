//! Lists what a lane has not finished, for reports.

use rmpi_transport::Peer;

use super::slot::{RequestId, Stage, State};
use super::{Key, Lane};

/// A send or a receive that is under way.
pub struct Pending {
    pub slot: Option<RequestId>,
    pub key: Key,
    /// The other end, unless this is a receive that has not matched.
    pub peer: Option<Peer>,
    pub sends: bool,
}

/// A message that has come, and that no receive has taken.
pub struct Unreceived {
    pub key: Key,
    pub peer: Peer,
    pub signature: u32,
}

impl Lane {
    pub fn pending(&mut self) -> Vec<Pending> {
        let ours = |slot: &RequestId| {
            slot.lane() == self.books.index && slot.is(State::Active) && slot.is_transfer()
        };
        let describe = |slot: RequestId| {
            // SAFETY: an active slot's transfer is its lane's.
            let transfer = unsafe { slot.transfer() };
            let peer = (transfer.stage != Stage::Posted).then_some(transfer.peer);
            let sends = !matches!(transfer.stage, Stage::Posted | Stage::Matched);
            Pending { slot: Some(slot), key: transfer.key, peer, sends }
        };
        RequestId::all().filter(ours).map(describe).collect()
    }

    pub fn unreceived(&self) -> Vec<Unreceived> {
        let unexpected = self.books.unexpected.iter().map(|(_, message)| message);
        let all = unexpected.chain(self.books.probed.iter().flatten());
        all.map(|(key, arrival)| Unreceived { key: *key, peer: arrival.peer, signature: arrival.signature })
            .collect()
    }

    /// Whether all that this lane has sent has reached its receiver's queues, where a poll will find it.
    pub fn has_nothing_in_transit(&self) -> bool {
        self.books.busy.is_empty() && self.port.is_delivered()
    }
}
