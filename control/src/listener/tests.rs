use std::cell::Cell;
use std::io::Write;
use std::net::{Ipv4Addr, Shutdown, TcpStream};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, poll};
use socket2::SockRef;

use super::*;
use crate::handshake::Purpose;
use crate::{Key, socket};

const KEY: Key = Key([7; 32]);
const WAIT_MS: u16 = 10_000;

/// A socket on loopback that can pretend to be out of descriptors.
struct Loopback {
    socket: mio::net::TcpListener,
    failures: Cell<usize>,
}

impl Acceptor for Loopback {
    type Stream = mio::net::TcpStream;

    fn accept(&self) -> io::Result<Self::Stream> {
        match self.failures.replace(self.failures.get().saturating_sub(1)) {
            0 => Acceptor::accept(&self.socket),
            _ => Err(io::Error::from_raw_os_error(libc::EMFILE)),
        }
    }

    fn refuse(&self, stream: Self::Stream) {
        self.socket.refuse(stream);
    }
}

fn open() -> Listener<Loopback> {
    let socket = socket::listen(Ipv4Addr::LOCALHOST.into()).unwrap();
    Listener::new(Loopback { socket, failures: Cell::new(0) })
}

fn await_readable(socket: impl AsFd) {
    assert_eq!(poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], WAIT_MS), Ok(1));
}

fn greeting(index: usize) -> [u8; Greeting::SIZE] {
    Greeting::new(&KEY, Purpose::Rank, index as u32, [1; 16]).to_bytes()
}

fn connect(listener: &Listener<Loopback>, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(listener.socket().socket.local_addr().unwrap()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(Duration::from_millis(WAIT_MS.into()))).unwrap();
    stream.write_all(bytes).unwrap();
    await_readable(&listener.socket().socket);
    stream
}

fn next(listener: &mut Listener<Loopback>) -> io::Result<Option<Caller<mio::net::TcpStream>>> {
    listener.next_caller(|_, _| Ok(()), |greeting| greeting.proves(&KEY, Purpose::Rank))
}

fn next_index(listener: &mut Listener<Loopback>) -> Option<usize> {
    next(listener).unwrap().map(|caller| caller.greeting.sender().index as usize)
}

/// Sends more on the oldest unproven connection, and returns its number once the bytes have arrived.
fn send_on_oldest(listener: &Listener<Loopback>, mut client: &TcpStream, bytes: &[u8]) -> usize {
    client.write_all(bytes).unwrap();
    let (number, stream) = listener.unproven().next().unwrap();
    await_readable(stream);
    number
}

/// Makes connections that send nothing, and lets the listener accept each.
fn connect_silently(listener: &mut Listener<Loopback>, count: usize) -> Vec<TcpStream> {
    let one = |_| {
        let client = connect(listener, b"");
        assert_eq!(next_index(listener), None);
        client
    };
    (0..count).map(one).collect()
}

fn assert_closed(mut client: &TcpStream) {
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

#[test]
fn a_greeting_may_come_in_pieces_and_what_follows_stays_unread() {
    let mut listener = open();
    let client = connect(&listener, b"");
    let mut liveness_listener = vec![];
    let watch = |_: &mut _, number| {
        liveness_listener.push(number);
        Ok(())
    };
    assert!(listener.next_caller(watch, |_| true).unwrap().is_none());
    let bytes = [&greeting(5)[..], b"frames"].concat();
    for byte in &bytes[..Greeting::SIZE - 1] {
        assert_eq!(liveness_listener, [send_on_oldest(&listener, &client, &[*byte])]);
        listener.notify(liveness_listener[0]);
        assert_eq!(next_index(&mut listener), None);
    }
    listener.notify(send_on_oldest(&listener, &client, &bytes[Greeting::SIZE - 1..]));
    let mut caller = next(&mut listener).unwrap().unwrap();
    assert_eq!(caller.greeting.sender().index, 5);
    assert_eq!(Partial::default().read(&mut caller.stream).unwrap(), Some(*b"frames"));
}

#[test]
fn invalid_and_truncated_greetings_are_closed() {
    let mut listener = open();
    let wrong_key = Greeting::new(&Key([8; 32]), Purpose::Rank, 0, [1; 16]).to_bytes();
    for bytes in [&wrong_key[..], &[0xff; Greeting::SIZE], &greeting(0)[..40], b""] {
        let client = connect_silently(&mut listener, 1).remove(0);
        (&client).write_all(bytes).unwrap();
        client.shutdown(Shutdown::Write).unwrap();
        while let Some((number, stream)) = { listener.unproven().next() } {
            await_readable(stream);
            listener.notify(number);
            assert_eq!(next_index(&mut listener), None);
        }
        assert_closed(&client);
    }
}

#[test]
fn strangers_are_bounded_and_keep_nobody_out() {
    let mut listener = open();
    let strangers = connect_silently(&mut listener, UNPROVEN_LIMIT + 10);
    assert_eq!(listener.unproven().count(), UNPROVEN_LIMIT);
    strangers[..10].iter().for_each(assert_closed);
    let _client = connect(&listener, &greeting(5));
    assert_eq!(next_index(&mut listener), Some(5));
}

#[test]
fn the_oldest_is_not_closed_if_its_greeting_has_arrived() {
    let mut listener = open();
    let clients = connect_silently(&mut listener, UNPROVEN_LIMIT);
    send_on_oldest(&listener, &clients[0], &greeting(5));
    let _one_too_many = connect(&listener, b"");
    assert_eq!(next_index(&mut listener), Some(5));
}

#[test]
fn expected_callers_may_all_be_slow_at_once() {
    const CALLERS: usize = 200;
    let mut listener = open();
    listener.expect(CALLERS);
    let clients = connect_silently(&mut listener, CALLERS + UNPROVEN_LIMIT);
    for (index, client) in clients[..CALLERS].iter().enumerate() {
        listener.notify(send_on_oldest(&listener, client, &greeting(index)));
        assert_eq!(next_index(&mut listener), Some(index));
    }
}

#[test]
fn callers_that_wait_their_turn_do_not_count_towards_the_limit() {
    let mut listener = open();
    let clients = Vec::from_iter((0..UNPROVEN_LIMIT + 30).map(|index| connect(&listener, &greeting(index))));
    for index in 0..clients.len() {
        assert_eq!((next_index(&mut listener), listener.unproven().count()), (Some(index), 0));
    }
}

#[test]
fn a_flood_is_taken_in_shares() {
    let mut listener = open();
    (0..ACCEPT_LIMIT).for_each(|_| drop(connect(&listener, b"junk")));
    let _client = connect(&listener, &greeting(5));
    assert_eq!((next_index(&mut listener), listener.has_backlog()), (None, true));
    assert_eq!(next_index(&mut listener), Some(5));
    assert_eq!((next_index(&mut listener), listener.has_backlog()), (None, false));
}

#[test]
fn a_lack_of_descriptors_closes_strangers_before_it_is_an_error() {
    let mut listener = open();
    let strangers = connect_silently(&mut listener, 2);
    let _client = connect(&listener, &greeting(5));
    listener.socket().failures.set(1);
    assert_eq!((next_index(&mut listener), listener.unproven().count()), (Some(5), 1));
    listener.socket().failures.set(2);
    assert_eq!(next(&mut listener).err().unwrap().raw_os_error(), Some(libc::EMFILE));
    strangers.iter().for_each(assert_closed);
}

#[test]
fn a_socket_that_is_shut_down_is_an_error() {
    let mut listener = open();
    let _stranger = connect_silently(&mut listener, 1);
    SockRef::from(&listener.socket().socket).shutdown(Shutdown::Both).unwrap();
    assert_eq!(next(&mut listener).err().unwrap().kind(), ErrorKind::InvalidInput);
}
