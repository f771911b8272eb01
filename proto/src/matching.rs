//! The queues of posted receives and of unexpected messages.
//!
//! Both try their oldest few entries first, which is all that most programs need. Behind those they
//! use hashed bins, filled only on demand, so that a match costs the same at any depth.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::Hasher;

use crate::hash::FastMap;
use crate::ids::{Context, Rank, Tag};

/// Entries that are compared one by one. Hashing costs about as much as this many.
const SCAN: usize = 8;

/// A message's envelope, or a receive's pattern with wildcards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Stands for the communicator.
    pub context: Context,
    /// The sender's rank in it.
    pub source: Rank,
    /// The tag.
    pub tag: Tag,
}

impl Envelope {
    /// Whether this pattern takes a message.
    #[inline(always)]
    pub fn accepts(self, envelope: Envelope) -> bool {
        self.context == envelope.context
            && (self.source == envelope.source || self.source == Rank::ANY)
            && (self.tag == envelope.tag || self.tag == Tag::ANY)
    }

    /// Which wildcards a pattern has, as two bits.
    #[inline]
    fn wildcards(self) -> usize {
        usize::from(self.source == Rank::ANY) | usize::from(self.tag == Tag::ANY) << 1
    }

    /// The pattern with those wildcards that takes this message.
    #[inline]
    fn widened(self, wildcards: usize) -> Envelope {
        let source = if wildcards & 1 == 0 { self.source } else { Rank::ANY };
        let tag = if wildcards & 2 == 0 { self.tag } else { Tag::ANY };
        Envelope { source, tag, ..self }
    }
}

impl std::hash::Hash for Envelope {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(
            self.context.0 ^ (u64::from(self.source.0 as u32) << 32 | u64::from(self.tag.0 as u32)),
        );
    }
}

type Bins<V> = FastMap<Envelope, V>;

/// Receives that wait for a message.
pub struct Posted<T> {
    /// The newest receives, which are in no bin yet.
    recent: VecDeque<(Envelope, T)>,
    /// Older ones by pattern, each with its number in the order of posting.
    bins: Bins<VecDeque<(u64, T)>>,
    /// How many of those have each set of wildcards.
    binned: [usize; 4],
    numbered: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self { recent: VecDeque::new(), bins: Bins::default(), binned: [0; 4], numbered: 0 }
    }
}

impl<T: Copy + PartialEq> Posted<T> {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.recent.is_empty() && self.binned == [0; 4]
    }

    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, receive: T) {
        self.recent.push_back((pattern, receive));
    }

    pub fn count(&self) -> usize {
        self.recent.len() + self.binned.iter().sum::<usize>()
    }

    /// Removes the oldest receive that takes a message.
    #[inline(always)]
    pub fn take(&mut self, envelope: Envelope) -> Option<T> {
        if self.bins.is_empty() && self.recent.front()?.0.accepts(envelope) {
            return self.recent.pop_front().map(|(_, receive)| receive);
        }
        self.search(envelope)
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope) -> Option<T> {
        if self.bins.is_empty() {
            let found = self.recent.iter().take(SCAN).position(|(pattern, _)| pattern.accepts(envelope));
            if found.is_some() || self.recent.len() <= SCAN {
                return self.recent.remove(found?).map(|(_, receive)| receive);
            }
        }
        self.fill_bins();
        let patterns = (0..4).filter(|&each| self.binned[each] > 0).map(|each| envelope.widened(each));
        let oldest = patterns.filter_map(|pattern| Some((self.bins.get(&pattern)?[0].0, pattern)));
        let (_, pattern) = oldest.min_by_key(|&(number, _)| number)?;
        self.unbin(pattern, |_| true)
    }

    fn fill_bins(&mut self) {
        for (pattern, receive) in self.recent.drain(..) {
            self.numbered += 1;
            self.binned[pattern.wildcards()] += 1;
            self.bins.entry(pattern).or_default().push_back((self.numbered, receive));
        }
    }

    fn unbin(&mut self, pattern: Envelope, wanted: impl Fn(T) -> bool) -> Option<T> {
        let Entry::Occupied(mut bin) = self.bins.entry(pattern) else { return None };
        let at = bin.get().iter().position(|&(_, receive)| wanted(receive))?;
        let (_, receive) = bin.get_mut().remove(at)?;
        if bin.get().is_empty() {
            bin.remove();
        }
        self.binned[pattern.wildcards()] -= 1;
        Some(receive)
    }

    /// Removes a certain receive. Returns whether it was there.
    pub fn remove(&mut self, pattern: Envelope, receive: T) -> bool {
        match self.recent.iter().take(SCAN).position(|&(_, each)| each == receive) {
            Some(at) => self.recent.remove(at).is_some(),
            None => {
                self.fill_bins();
                self.unbin(pattern, |each| each == receive).is_some()
            }
        }
    }
}

const END: u32 = u32::MAX;

/// Chains the messages that patterns with one set of wildcards would take.
#[derive(Default)]
struct Chains {
    /// The first and the last position of each chain.
    ends: Bins<(u32, u32)>,
    /// For each position that has been chained so far, the next in its chain.
    next: Vec<u32>,
}

/// Messages that wait for a receive.
pub struct Unexpected<T> {
    /// In order of arrival. A message that is taken leaves a hole, until holes outnumber messages.
    messages: Vec<Option<(Envelope, T)>>,
    /// There are only holes before this position.
    first: usize,
    len: usize,
    chains: [Chains; 4],
}

impl<T> Default for Unexpected<T> {
    fn default() -> Self {
        Self { messages: Vec::new(), first: 0, len: 0, chains: Default::default() }
    }
}

impl<T> Unexpected<T> {
    #[inline]
    pub fn push(&mut self, envelope: Envelope, message: T) {
        self.messages.push(Some((envelope, message)));
        self.len += 1;
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The position of the oldest message that a pattern takes.
    #[inline(always)]
    pub fn find(&mut self, pattern: Envelope) -> Option<usize> {
        match self.messages.get(self.first)? {
            Some((envelope, _)) if pattern.accepts(*envelope) => Some(self.first),
            _ => self.search(pattern),
        }
    }

    #[inline(never)]
    fn search(&mut self, pattern: Envelope) -> Option<usize> {
        let mut oldest = self.messages[self.first..].iter().take(SCAN);
        let found =
            oldest.position(|entry| entry.as_ref().is_some_and(|(envelope, _)| pattern.accepts(*envelope)));
        if found.is_some() || self.messages.len() - self.first <= SCAN {
            return found.map(|at| self.first + at);
        }
        let Chains { ends, next } = &mut self.chains[pattern.wildcards()];
        for (at, entry) in self.messages.iter().enumerate().skip(next.len()) {
            next.push(END);
            if let Some((envelope, _)) = entry {
                let at = at as u32;
                let extend = |(_, last): &mut (u32, u32)| next[std::mem::replace(last, at) as usize] = at;
                ends.entry(envelope.widened(pattern.wildcards())).and_modify(extend).or_insert((at, at));
            }
        }
        let (first, _) = ends.get_mut(&pattern)?;
        while self.messages[*first as usize].is_none() {
            *first = Some(next[*first as usize]).filter(|&at| at != END)?;
        }
        Some(*first as usize)
    }

    /// Every waiting message with its position, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &(Envelope, T))> {
        self.messages
            .iter()
            .enumerate()
            .skip(self.first)
            .filter_map(|(at, entry)| Some((at, entry.as_ref()?)))
    }

    /// Every waiting message, oldest first.
    pub fn into_messages(self) -> impl Iterator<Item = (Envelope, T)> {
        self.messages.into_iter().flatten()
    }

    pub fn get(&self, at: usize) -> &(Envelope, T) {
        self.messages[at].as_ref().expect("a position is used before the queue changes")
    }

    pub fn get_mut(&mut self, at: usize) -> &mut (Envelope, T) {
        self.messages[at].as_mut().expect("a position is used before the queue changes")
    }

    pub fn take(&mut self, at: usize) -> (Envelope, T) {
        let mut message = None;
        self.take_into(at, &mut message);
        message.expect("a position is used before the queue changes")
    }

    /// As `take`, into an empty place.
    #[inline]
    pub fn take_into(&mut self, at: usize, place: &mut Option<(Envelope, T)>) {
        std::mem::swap(&mut self.messages[at], place);
        self.len -= 1;
        if self.len == 0 || self.messages.len() > 2 * self.len + SCAN {
            self.messages.retain(Option::is_some);
            self.first = 0;
            self.chains
                .iter_mut()
                .filter(|chains| !chains.next.is_empty())
                .for_each(|chains| *chains = Chains::default());
        }
        while matches!(self.messages.get(self.first), Some(None)) {
            self.first += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Runs of pushes and of look-ups, so that the queues get deep and also run dry.
    fn script() -> impl Strategy<Value = Vec<(bool, Envelope, usize)>> {
        let key = (0..2u64, 0..3, 0..5).prop_map(|(context, source, tag)| Envelope {
            context: Context(context),
            source: Rank(source),
            tag: Tag(tag),
        });
        let run = (any::<bool>(), vec((key, 0..4usize), 1..40));
        vec(run, 1..20).prop_map(|runs| {
            runs.into_iter()
                .flat_map(|(push, steps)| steps.into_iter().map(move |(key, wild)| (push, key, wild)))
                .collect()
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_message_finds_the_receive_that_a_plain_list_would(script in script()) {
            let (mut queue, mut list) = (Posted::default(), Vec::<(Envelope, usize)>::new());
            for (number, (push, key, wildcards)) in script.into_iter().enumerate() {
                if push {
                    queue.push(key.widened(wildcards), number);
                    list.push((key.widened(wildcards), number));
                } else if number % 7 == 0 && !list.is_empty() {
                    let (pattern, receive) = list.remove(number % list.len());
                    prop_assert!(queue.remove(pattern, receive));
                    prop_assert!(!queue.remove(pattern, receive));
                } else {
                    let expected = list.iter().position(|(pattern, _)| pattern.accepts(key)).map(|at| list.remove(at).1);
                    prop_assert_eq!(queue.take(key), expected);
                }
            }
        }

        #[test]
        fn a_receive_finds_the_message_that_a_plain_list_would(script in script()) {
            let (mut queue, mut list) = (Unexpected::default(), Vec::<(Envelope, usize)>::new());
            for (number, (push, key, wildcards)) in script.into_iter().enumerate() {
                if push {
                    queue.push(key, number);
                    list.push((key, number));
                } else {
                    let pattern = key.widened(wildcards);
                    let expected = list.iter().position(|&(envelope, _)| pattern.accepts(envelope)).map(|at| list.remove(at));
                    prop_assert_eq!(queue.find(pattern).map(|at| queue.take(at)), expected);
                    prop_assert!(queue.messages.len() <= 2 * list.len() + SCAN);
                }
            }
        }
    }
}
