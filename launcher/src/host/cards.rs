//! The job's business cards on one host. A rank gets few of them unasked, and fetches the others as it needs them.

use std::collections::{BTreeMap, BTreeSet};

use rmpi_control::bootstrap::{BusinessCards, kind_of};
use rmpi_control::rank_protocol::ToRank;

#[derive(Default)]
pub struct CardStore {
    /// By rank.
    cards: Vec<Vec<u8>>,
    /// How many MPI programs each rank had started when they came.
    programs: usize,
}

impl CardStore {
    /// Keeps every rank's card, and returns the introduction for the `local` ranks.
    pub fn fill(&mut self, cards: Vec<Vec<u8>>, programs: usize, local: impl Iterator<Item = u32>) -> ToRank {
        let mut first_of_kind = BTreeMap::new();
        for (rank, card) in (0..).zip(&cards) {
            first_of_kind.entry(kind_of(card)).or_insert(rank);
        }
        *self = CardStore { cards, programs };
        ToRank::Introduction(self.copies(BTreeSet::from_iter(local.chain(first_of_kind.into_values()))))
    }

    /// The answer for a rank that has started this many MPI programs, if the cards are of its latest.
    pub fn look_up(&self, wanted: &[u32], programs: usize) -> Option<ToRank> {
        (programs == self.programs).then(|| ToRank::BusinessCards(self.copies(wanted.iter().copied())))
    }

    fn copies(&self, ranks: impl IntoIterator<Item = u32>) -> BusinessCards {
        ranks.into_iter().filter_map(|rank| Some((rank, self.cards.get(rank as usize)?.clone()))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ranks_in(message: ToRank) -> Vec<u32> {
        let (ToRank::Introduction(cards) | ToRank::BusinessCards(cards)) = message else {
            panic!("{message:?}")
        };
        cards.into_iter().map(|(rank, _)| rank).collect()
    }

    #[test]
    fn ranks_get_their_hosts_cards_and_one_of_each_kind_and_ask_for_others() {
        let card = |rank: u32| [&[u8::from(rank >= 70_000); 8][..], &rank.to_le_bytes()].concat();
        let mut store = CardStore::default();
        assert!(store.look_up(&[5], 1).is_none());
        let introduction = store.fill((0..100_000).map(card).collect(), 1, 500..503);
        assert_eq!(ranks_in(introduction), [0, 500, 501, 502, 70_000]);
        assert_eq!(ranks_in(store.look_up(&[99_999, 100_000], 1).unwrap()), [99_999]);
        assert!(store.look_up(&[5], 2).is_none());
    }
}
