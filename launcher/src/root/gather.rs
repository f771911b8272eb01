//! What the launcher collects from every host or rank.

use std::mem;

use rmpi_control::agent_protocol::Down;

/// One item from each of a known number of senders.
pub struct Gather<T> {
    items: Vec<Option<T>>,
    count: usize,
}

impl<T: Clone> Gather<T> {
    pub fn new(size: usize) -> Gather<T> {
        Gather { items: vec![None; size], count: 0 }
    }

    pub fn get(&self, sender: u32) -> Option<&T> {
        self.items.get(sender as usize)?.as_ref()
    }

    /// Returns all the items once the last has come, and starts again.
    pub fn add(&mut self, sender: u32, item: T) -> Option<Vec<T>> {
        self.count += usize::from(self.items[sender as usize].replace(item).is_none());
        (self.count == self.items.len())
            .then(|| mem::replace(self, Gather::new(self.count)).items.into_iter().flatten().collect())
    }
}

/// A rank that waits for the cards of some others.
struct Request {
    rank: u32,
    wanted: Vec<u32>,
    /// The length of the prefix of `wanted` whose cards have arrived.
    present: usize,
}

/// The ranks' business cards. Once the last has arrived, every host gets them all. Until then a rank can ask for some.
pub struct CardExchange {
    cards: Gather<Vec<u8>>,
    requests: Vec<Request>,
}

impl CardExchange {
    pub fn new(size: usize) -> CardExchange {
        CardExchange { cards: Gather::new(size), requests: Vec::new() }
    }

    /// Returns all the cards if this was the last.
    pub fn add(&mut self, rank: u32, card: Vec<u8>) -> Option<Vec<Vec<u8>>> {
        self.cards.add(rank, card).inspect(|_| self.requests.clear())
    }

    pub fn request(&mut self, rank: u32, wanted: Vec<u32>) {
        // A rank asks after it has sent its card. If that is no longer held, all the cards have been sent to its host.
        if self.cards.get(rank).is_some() {
            self.requests.push(Request { rank, wanted, present: 0 });
        }
    }

    /// The answers that can be given now.
    pub fn take_answers(&mut self) -> Vec<Down> {
        let cards = &self.cards;
        let is_ready = |Request { wanted, present, .. }: &mut Request| {
            *present += wanted[*present..].iter().take_while(|&&rank| cards.get(rank).is_some()).count();
            *present == wanted.len()
        };
        let answer = |Request { rank, wanted, .. }| Down::BusinessCards {
            rank,
            cards: wanted.into_iter().filter_map(|rank| Some((rank, cards.get(rank)?.clone()))).collect(),
        };
        self.requests.extract_if(.., is_ready).map(answer).collect()
    }
}
