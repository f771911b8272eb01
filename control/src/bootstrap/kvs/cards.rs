//! Exchanges business cards through the store. A process gets the cards that introduce the job, and others on request.

use std::collections::BTreeMap;
use std::mem;
use std::net::{IpAddr, SocketAddr};

use super::{FAN, Kvs};
use crate::bootstrap::{CardDelivery, CardKind, JobInfo, Result, kind_of, lock};
use crate::socket;

/// The lowest rank that has each kind of card.
type Kinds = BTreeMap<CardKind, u32>;
/// The cards that have been read, by rank.
type Read = BTreeMap<u32, Vec<u8>>;

impl Kvs {
    pub fn publish(&self, address: IpAddr, card: &[u8]) -> Result<()> {
        let own = socket::listen(address)?;
        let own = self.liveness_listener.get_or_init(|| own);
        self.put("card", &(own.local_addr()?, card))?;
        Ok(self.store.begin_fence()?)
    }

    /// Fails if some cards are out of reach for good. In a small job the introduction has brought them all.
    pub fn ensure_cards_in_reach(&self) -> Result<()> {
        if self.place.size > FAN { self.ensure_connected() } else { Ok(()) }
    }

    pub fn ask_for_cards(&self, ranks: Vec<u32>) {
        lock(&self.wanted_cards).extend(ranks);
    }

    /// The first call waits until all have published, and gives the introduction. Later ones give what was asked for.
    pub fn take_cards(&self, job: &JobInfo) -> Result<CardDelivery> {
        let (mut read, is_introduction) = (Read::new(), self.next_rank.get().is_none());
        let mut wanted = mem::take(&mut *lock(&self.wanted_cards));
        if is_introduction {
            self.end_fence()?;
            wanted.extend(self.find_kinds(&mut read)?.into_values().chain(job.hosts.ranks_on(job.host())));
            self.watch_next(self.get::<(SocketAddr, Vec<u8>)>("card", self.next())?.0)?;
        }
        wanted.into_iter().try_for_each(|rank| self.read_card(&mut read, rank).map(drop))?;
        Ok(CardDelivery { cards: read.into_iter().collect(), is_introduction })
    }

    fn read_card(&self, read: &mut Read, rank: u32) -> Result<CardKind> {
        let card = read
            .remove(&rank)
            .map_or_else(|| self.get::<(SocketAddr, _)>("card", rank).map(|it| it.1), Ok)?;
        Ok(kind_of(read.entry(rank).or_insert(card)))
    }

    /// Gathers the job's kinds up a tree, whose top level every process reads. In a small job that is the only level.
    fn find_kinds(&self, read: &mut Read) -> Result<Kinds> {
        let (index, size, fan) = (u64::from(self.place.index), u64::from(self.place.size), u64::from(FAN));
        // Merges up to `FAN` groups of `stride` ranks each. A group's first rank has stored its kinds.
        let mut merge = |first: u64, stride: u64| {
            let mut kinds = Kinds::new();
            for rank in
                (first..size.min(first + stride * fan)).step_by(stride as usize).map(|rank| rank as u32)
            {
                let group: Kinds = match stride {
                    1 => Kinds::from([(self.read_card(read, rank)?, rank)]),
                    _ => self.get(&format!("kinds{stride}"), rank)?,
                };
                group.into_iter().for_each(|(kind, lowest)| _ = kinds.entry(kind).or_insert(lowest));
            }
            Result::Ok(kinds)
        };
        let mut stride = 1;
        while stride * fan < size {
            if index.is_multiple_of(stride * fan) {
                self.put(&format!("kinds{}", stride * fan), &merge(index, stride)?)?;
            }
            self.fence()?;
            stride *= fan;
        }
        merge(0, stride)
    }
}
