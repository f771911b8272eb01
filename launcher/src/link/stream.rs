//! The two byte streams of a link, which outlast any one connection. It does no I/O.
//!
//! A record's body is the offset of its data in the sender's stream, how much of the other stream the sender has
//! received, and then the data. Bytes are kept until they are acknowledged. On a new connection each end sends again
//! from the last acknowledgement, and the receiver skips what it has.

use std::collections::VecDeque;
use std::io;

use rmpi_control::{codec, records};
use serde::de::DeserializeOwned;

const HEADER: usize = 2 * size_of::<u64>();
/// Received bytes after which an acknowledgement no longer waits for data to carry it.
const ACKNOWLEDGE_AFTER: u64 = 64 << 10;

#[derive(Default)]
pub struct Streams {
    unacknowledged: VecDeque<u8>,
    /// The offset of the first of those.
    acknowledged: u64,
    /// The offset of the next byte to send on this connection.
    next: u64,
    received: u64,
    /// What the last record on this connection said of `received`.
    announced: Option<u64>,
    input: Vec<u8>,
    /// Where the unread part of `input` starts.
    start: usize,
}

impl Streams {
    pub fn send(&mut self, frame: &[u8]) {
        self.unacknowledged.extend(frame);
    }

    /// The bytes that are kept for sending.
    pub fn backlog(&self) -> usize {
        self.unacknowledged.len()
    }

    /// The bytes that have ever been received.
    pub fn received(&self) -> u64 {
        self.received
    }

    /// Begins a new connection.
    pub fn restart(&mut self) {
        (self.next, self.announced) = (self.acknowledged, None);
    }

    /// The body of the next record to send, if one is due. A connection's first holds no data, so that it is short.
    pub fn next_record(&mut self) -> Option<Vec<u8>> {
        let unsent = self.unacknowledged.range((self.next - self.acknowledged) as usize..);
        if self.announced.is_some_and(|told| unsent.len() == 0 && self.received - told < ACKNOWLEDGE_AFTER) {
            return None;
        }
        let room = self.announced.replace(self.received).map_or(0, |_| records::LONGEST - HEADER);
        let mut body = [self.next.to_le_bytes(), self.received.to_le_bytes()].concat();
        body.extend(unsent.take(room));
        self.next += (body.len() - HEADER) as u64;
        Some(body)
    }

    pub fn take_record(&mut self, body: &[u8]) -> io::Result<()> {
        let parse = || {
            let (offset, rest) = body.split_first_chunk()?;
            let (acknowledged, data) = rest.split_first_chunk()?;
            let known = self.received.checked_sub(u64::from_le_bytes(*offset))?;
            let freed = u64::from_le_bytes(*acknowledged).checked_sub(self.acknowledged)?;
            (freed <= self.backlog() as u64).then(|| (freed, &data[data.len().min(known as usize)..]))
        };
        let (freed, fresh) = parse().ok_or_else(|| io::Error::other("a record does not fit its stream"))?;
        self.unacknowledged.drain(..freed as usize);
        self.acknowledged += freed;
        self.next = self.next.max(self.acknowledged);
        self.input.drain(..std::mem::take(&mut self.start));
        self.input.extend_from_slice(fresh);
        self.received += fresh.len() as u64;
        Ok(())
    }

    /// The next message that is whole.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        let Some((message, size)) = codec::split_frame(&self.input[self.start..])? else { return Ok(None) };
        self.start += size;
        Ok(Some(message))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// One end, with the records that are on their way from it.
    #[derive(Default)]
    struct End {
        streams: Streams,
        in_transit: VecDeque<Vec<u8>>,
        sent: Vec<String>,
        got: Vec<String>,
    }

    /// Moves up to `count` records from `from` to `to`.
    fn carry(from: &mut End, to: &mut End, count: usize) {
        from.in_transit.extend(std::iter::from_fn(|| from.streams.next_record()));
        for body in from.in_transit.drain(..count.min(from.in_transit.len())) {
            to.streams.take_record(&body).unwrap();
            to.got.extend(std::iter::from_fn(|| to.streams.receive::<String>().unwrap()));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(500)
        })]

        #[test]
        fn every_message_arrives_once_and_in_order_across_resets(steps in vec((0..5, any::<bool>(), 0..30_000usize), 0..60)) {
            let [mut a, mut b] = <[End; 2]>::default();
            for (number, (action, from_a, size)) in steps.into_iter().enumerate() {
                let (from, to) = if from_a { (&mut a, &mut b) } else { (&mut b, &mut a) };
                match action {
                    0 | 1 => {
                        from.sent.push(format!("{number},").repeat(size / 3));
                        from.streams.send(&codec::frame(from.sent.last().unwrap()));
                    }
                    2 | 3 => carry(from, to, size % 6),
                    _ => [from, to].into_iter().for_each(|end| {
                        end.in_transit.clear();
                        end.streams.restart();
                    }),
                }
            }
            for _ in 0..2 {
                carry(&mut a, &mut b, usize::MAX);
                carry(&mut b, &mut a, usize::MAX);
            }
            prop_assert!(a.got == b.sent && b.got == a.sent);
            prop_assert!(a.streams.backlog().max(b.streams.backlog()) < ACKNOWLEDGE_AFTER as usize);
        }
    }

    #[test]
    fn a_record_that_skips_bytes_or_acknowledges_unsent_ones_is_refused() {
        for (offset, acknowledged) in [(1_u64, 0_u64), (0, 1)] {
            assert!(
                Streams::default()
                    .take_record(&[offset.to_le_bytes(), acknowledged.to_le_bytes()].concat())
                    .is_err()
            );
        }
        assert!(Streams::default().take_record(&[0; HEADER - 1]).is_err());
    }
}
