//! The cases. They use nothing but the trait.

use std::ptr::NonNull;
use std::time::{Duration, Instant};

use crate::{Direction, Flow, GRAIN, Head, Peer, Rdma, Sink, Transport};

pub const RANKS: usize = 3;
const TIME_LIMIT: Duration = Duration::from_secs(60);

type Frame = (Head, Vec<u8>);

/// A frame that differs from those with other numbers.
fn frame(number: usize, len: usize) -> Frame {
    let head = [number as u64, len as u64, !0, 0x0123_4567_89ab_cdef];
    (head, (0..len).map(|at| ((at + 7 * number) % 251) as u8).collect())
}

/// The `fill` of a frame, or of a piece that starts at `body`.
fn fill(head: Head, body: &[u8]) -> impl FnOnce(*mut u8, usize) -> Head {
    move |room, len| {
        unsafe { room.copy_from(body[..len].as_ptr(), len) };
        head
    }
}

#[derive(Default)]
struct Collector {
    /// By sender.
    frames: [Vec<Frame>; RANKS],
    stops: bool,
    offers_places: bool,
    places_asked_for: usize,
    /// The memory that it has lent, by sender.
    places: [Option<Vec<u8>>; RANKS],
    /// The tokens of RDMA that is done.
    tokens: Vec<u32>,
}

unsafe impl Sink for Collector {
    fn frame(&mut self, from: Peer, head: &Head, body: &[u8]) -> Flow {
        let place = self.places[from.index()].take();
        assert!(place.as_ref().is_none_or(|place| place.as_ptr_range() == body.as_ptr_range()));
        self.frames[from.index()].push((*head, body.to_vec()));
        if self.stops { Flow::Stop } else { Flow::Continue }
    }

    fn place(&mut self, from: Peer, _: &Head, len: usize) -> Option<NonNull<u8>> {
        assert!(
            self.places[from.index()].is_none(),
            "a second place was asked for before the first was used"
        );
        self.places_asked_for += 1;
        self.offers_places
            .then(|| NonNull::new(self.places[from.index()].insert(vec![0; len]).as_mut_ptr()))?
    }

    fn rdma_done(&mut self, token: u32) {
        self.tokens.push(token);
    }
}

/// Transports, and what each has received.
pub struct Ranks<T> {
    transports: Vec<T>,
    sinks: [Collector; RANKS],
    began: Instant,
}

impl<T: Transport> Ranks<T> {
    pub fn new(transports: Vec<T>) -> Self {
        Ranks { transports, sinks: Default::default(), began: Instant::now() }
    }

    fn poll(&mut self, ranks: &[usize]) {
        assert!(self.began.elapsed() < TIME_LIMIT, "the transport makes no progress");
        for &rank in ranks {
            let may_have_arrivals = self.transports[rank].may_have_arrivals();
            let happened = self.transports[rank].poll(true, &mut self.sinks[rank]).unwrap();
            assert!(may_have_arrivals || !happened);
        }
    }

    /// Polls `ranks` until `attempt` has a value.
    fn until<R>(&mut self, ranks: &[usize], mut attempt: impl FnMut(&mut Self) -> Option<R>) -> R {
        loop {
            match attempt(self) {
                Some(value) => return value,
                None => self.poll(ranks),
            }
        }
    }

    fn try_send(&mut self, from: usize, to: usize, (head, body): &Frame) -> bool {
        self.transports[from].send(Peer(to as u32), body.len(), false, fill(*head, body))
    }

    fn send(&mut self, from: usize, to: usize, frame: &Frame) {
        self.until(&[from, to], |it| it.try_send(from, to, frame).then_some(()));
    }

    fn expect(&mut self, from: usize, to: usize, frames: &[Frame]) {
        self.until(&[from, to], |it| (it.sinks[to].frames[from].len() >= frames.len()).then_some(()));
        self.poll(&[from, to]);
        assert!(std::mem::take(&mut self.sinks[to].frames[from]) == frames, "rank {to} got other frames");
    }

    /// Sends until there is no room, with no poll of the receiver. Returns what has been taken.
    fn flood(&mut self, from: usize, to: usize) -> Vec<Frame> {
        let frames = (0..).map(|number| frame(number, T::SMALL_BODY));
        frames.take_while(|frame| self.try_send(from, to, frame)).collect()
    }

    /// Sends `data` from rank 0 to rank 1 in pieces. Returns the frames that must arrive, with the sums in their heads.
    fn send_pieces(&mut self, data: &[u8], contiguous: bool) -> Vec<Frame> {
        let (mut frames, mut rest) = (Vec::new(), data);
        while !rest.is_empty() {
            let len = self.until(&[0, 1], |it| match contiguous {
                true => unsafe {
                    it.transports[0]
                        .send_contiguous_piece(Peer(1), rest, data.len(), true, |sum| [sum.into(); 4])
                },
                false => it.transports[0].send_piece(Peer(1), rest.len(), data.len(), fill([0; 4], rest)),
            });
            assert!(len == rest.len() || (len > 0 && len.is_multiple_of(GRAIN)), "a piece has {len} bytes");
            let piece = rest.split_off(..len).unwrap();
            frames.push(([if contiguous { crc32fast::hash(piece).into() } else { 0 }; 4], piece.to_vec()));
        }
        self.until(&[0, 1], |it| it.transports[0].is_flushed(Peer(1)).then_some(()));
        frames
    }

    /// Has each pair exchange a frame, for a transport whose first frame needs its receiver's help.
    /// Both send at once, since libfabric 2.6's `shm` otherwise crashes between two endpoints of one process.
    pub fn connected(mut self) -> Self {
        let pairs = || (0..RANKS * RANKS).map(|pair| (pair / RANKS, pair % RANKS)).filter(|(a, b)| a != b);
        pairs().for_each(|(from, to)| self.send(from, to, &frame(0, 0)));
        pairs().for_each(|(from, to)| self.expect(from, to, &[frame(0, 0)]));
        self.until(&[0, 1, 2], |it| it.transports.iter().all(T::is_delivered).then_some(()));
        self
    }
}

pub fn frames_of_every_length_arrive_whole_and_in_order<T: Transport>(mut ranks: Ranks<T>) {
    let lengths = (0..200).chain([T::SMALL_BODY, T::SMALL_BODY + 1, T::WHOLE_BODY - 1, T::WHOLE_BODY]);
    let frames =
        Vec::from_iter(lengths.cycle().take(3000).enumerate().map(|(number, len)| frame(number, len)));
    for (number, frame @ (head, body)) in frames.iter().enumerate() {
        ranks.send(2, 1, frame);
        let summed = number % 3 == 0;
        let head = |sum| {
            assert_eq!(sum, if summed { crc32fast::hash(body) } else { 0 });
            *head
        };
        ranks
            .until(&[0, 1], |it| it.transports[0].send_contiguous(Peer(1), body, summed, head).then_some(()));
    }
    ranks.expect(0, 1, &frames);
    ranks.expect(2, 1, &frames);
}

pub fn pieces_are_cut_at_the_grain_and_summed<T: Transport>(mut ranks: Ranks<T>) {
    for len in [1, T::SMALL_BODY + 1, 100_003, 9_000_001] {
        for contiguous in [false, true] {
            let frames = ranks.send_pieces(&frame(len, len).1, contiguous);
            ranks.expect(0, 1, &frames);
        }
    }
}

pub fn a_refused_send_does_nothing_and_room_returns<T: Transport>(mut ranks: Ranks<T>) {
    for _ in 0..3 {
        let mut frames = ranks.flood(0, 1);
        assert!(!ranks.transports[0].send(Peer(1), T::SMALL_BODY, false, |_, _| panic!("it has no room")));
        frames.push(frame(0, T::SMALL_BODY));
        ranks.send(0, 1, frames.last().unwrap());
        ranks.expect(0, 1, &frames);
    }
}

pub fn a_receiver_that_stalls_holds_up_no_other<T: Transport>(mut ranks: Ranks<T>) {
    let (data, mut held) = (vec![1; 1 << 20], 0);
    while let Some(len) =
        unsafe { ranks.transports[0].send_contiguous_piece(Peer(2), &data, data.len(), false, |_| [0; 4]) }
    {
        held += len;
    }
    assert!(held > 0);
    let frames = ranks.send_pieces(&frame(1, 9_000_000).1, true);
    ranks.expect(0, 1, &frames);
}

pub fn both_may_send_first<T: Transport>(mut ranks: Ranks<T>) {
    let (mut there, mut back) = (ranks.flood(0, 1), ranks.flood(1, 0));
    for number in 0..100 {
        for (from, to, frames) in [(0, 1, &mut there), (1, 0, &mut back)] {
            frames.push(frame(number, number));
            ranks.send(from, to, frames.last().unwrap());
        }
    }
    ranks.expect(0, 1, &there);
    ranks.expect(1, 0, &back);
    ranks.until(&[0, 1], |it| it.transports.iter().all(T::is_delivered).then_some(()));
}

pub fn a_stopped_poll_leaves_the_later_frames<T: Transport>(mut ranks: Ranks<T>) {
    ranks.sinks[1].stops = true;
    let frames = Vec::from_iter((0..40).map(|number| frame(number, 10)));
    frames.iter().for_each(|frame| ranks.send(0, 1, frame));
    while let before @ ..40 = ranks.sinks[1].frames[0].len() {
        ranks.poll(&[0, 1]);
        assert!(ranks.sinks[1].frames[0].len() <= before + 1);
    }
    ranks.expect(0, 1, &frames);
}

pub fn a_body_may_be_delivered_in_the_sinks_memory<T: Transport>(mut ranks: Ranks<T>) {
    ranks.sinks[1].offers_places = true;
    let frames = ranks.send_pieces(&frame(1, 3_000_000).1, true);
    ranks.expect(0, 1, &frames);
    assert!(ranks.sinks[1].places_asked_for == 0 || !ranks.transports[1].capabilities(Peer(0)).remote_read);
}

pub fn fast_paths_keep_the_order<T: Transport>(mut ranks: Ranks<T>) {
    let frames = Vec::from_iter((0..500).map(|number| frame(number, number % 100)));
    for (number, frame @ (head, body)) in frames.iter().enumerate() {
        if number % 3 == 0
            || !unsafe { ranks.transports[0].send_fast(Peer(1), *head, body.as_ptr(), body.len()) }
        {
            ranks.send(0, 1, frame);
        }
        let receiver = &mut ranks.transports[1];
        assert!(receiver.receive_fast(Peer(0), 2, |_, _| None::<()>).is_none());
        ranks.sinks[1].frames[0]
            .extend(receiver.receive_fast(Peer(0), 2, |head, body| Some((*head, body.to_vec()))));
        if number % 5 == 0 {
            ranks.poll(&[0, 1]);
        }
    }
    ranks.expect(0, 1, &frames);
}

pub fn a_flushed_frame_arrives_with_no_help_from_its_sender<T: Transport>(mut ranks: Ranks<T>) {
    for count in [1, 2, 30] {
        let frames = Vec::from_iter((0..count).map(|number| frame(number, 50)));
        for (number, (head, body)) in frames.iter().enumerate() {
            let more = number % 2 == 0 && number + 1 < count;
            ranks.until(&[0], |it| {
                it.transports[0].send(Peer(1), body.len(), more, fill(*head, body)).then_some(())
            });
        }
        ranks.until(&[0], |it| it.transports[0].is_flushed(Peer(1)).then_some(()));
        ranks.until(&[1], |it| (it.sinks[1].frames[0].len() == count).then_some(()));
        ranks.expect(0, 1, &frames);
    }
}

pub fn a_remote_read_copies_all_or_fails<T: Transport>(mut ranks: Ranks<T>) {
    let (_, data) = frame(1, 100_000);
    for from in [Peer(0), Peer(2)] {
        let (reader, mut copy) = (&mut ranks.transports[1], vec![0; data.len()]);
        let has_read = reader.read_remote(from, data.as_ptr().addr(), &mut copy);
        // The host may forbid it all the same.
        assert!(if has_read {
            reader.capabilities(from).remote_read && copy == data
        } else {
            copy.iter().all(|&byte| byte == 0)
        });
        assert!(!reader.read_remote(from, 0, &mut copy));
    }
}

pub fn a_burst_leaves_by_the_next_poll<T: Transport>(mut ranks: Ranks<T>) {
    let frames = Vec::from_iter((0..3000).map(|number| frame(number, number % 300)));
    for (head, body) in &frames {
        ranks.until(&[0, 1], |it| {
            let more = it.transports[0].continues_burst(Peer(1), false);
            it.transports[0].send(Peer(1), body.len(), more, fill(*head, body)).then_some(())
        });
    }
    ranks.expect(0, 1, &frames);
}

pub fn rdma_moves_just_its_bytes_or_is_refused<T: Transport>(mut ranks: Ranks<T>) {
    let (_, mut exposed) = frame(1, 5_000_003);
    let exposure = unsafe { ranks.transports[0].expose(exposed.as_mut_ptr(), exposed.len(), true) };
    assert_eq!(exposure.is_some(), ranks.transports[1].capabilities(Peer(0)).rdma);
    let start = exposure.as_ref().map(|it| it.start).unwrap_or_default();
    for (direction, (offset, len)) in [(0, 1), (3, 64), (77, 70_000), (2, 5_000_001)]
        .into_iter()
        .flat_map(|range| [(Direction::Write, range), (Direction::Read, range)])
    {
        let (mut local, mut theirs) = (frame(len + direction as usize, len + 1).1, exposed.clone());
        let (mut ours, token) = (local.clone(), len as u32);
        let rdma = Rdma { direction, local: local.as_mut_ptr(), remote: start.plus(offset), len, token };
        assert_eq!(unsafe { ranks.transports[1].start_rdma(Peer(0), rdma) }, exposure.is_some());
        if exposure.is_some() {
            assert!(!ranks.transports[1].is_delivered());
            assert_eq!(ranks.until(&[0, 1], |it| it.sinks[1].tokens.pop()), token);
            match direction {
                Direction::Read => ours[..len].copy_from_slice(&theirs[offset..][..len]),
                Direction::Write => theirs[offset..][..len].copy_from_slice(&ours[..len]),
            }
        }
        assert!(local == ours && exposed == theirs, "{direction:?} of {len} bytes");
    }
    exposure.into_iter().for_each(|exposure| ranks.transports[0].withdraw(exposure));
}
