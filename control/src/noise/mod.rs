//! Encryption of a connection, by the Noise protocol `NNpsk0` with a [`Key`] as its pre-shared key. It does no I/O.
//!
//! The caller sends the message of [`Initiator::start`]. The listener reads it with [`Responder::read`], and sends
//! that of [`Responder::answer`]. Each then has a [`Cipher`]. The first message can be replayed, so a listener must
//! refuse a replay itself, or trust the caller only once a record of its has opened.

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod fast_aes;

use std::io;

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
use snow::resolvers::DefaultResolver as Resolver;
use snow::{Builder, HandshakeState, TransportState};

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use self::fast_aes::Resolver;
use crate::Key;

const PROTOCOL: &str = "Noise_NNpsk0_25519_AESGCM_SHA256";
/// What sealing adds to a record.
pub const TAG: usize = 16;
/// What a message of the handshake has beside its payload: a public key and a tag.
pub const HANDSHAKE: usize = 32 + TAG;
/// The most bytes that one record can hold.
pub const LONGEST_PLAINTEXT: usize = u16::MAX as usize - TAG;
/// Records under one key. That is 64 GiB at most, well within what AES-GCM may safely encrypt.
const REKEY_EVERY: u64 = 1 << 20;

fn rejected(_: snow::Error) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "encrypted data was damaged or tampered with in transit")
}

fn begin(key: &Key, prologue: &[u8], is_initiator: bool) -> io::Result<HandshakeState> {
    let psk = key.prove(&[b"noise"]);
    let build = || {
        let builder =
            Builder::with_resolver(PROTOCOL.parse()?, Box::new(Resolver)).prologue(prologue)?.psk(0, &psk)?;
        if is_initiator { builder.build_initiator() } else { builder.build_responder() }
    };
    build().map_err(io::Error::other)
}

fn write(state: &mut HandshakeState, payload: &[u8]) -> io::Result<Vec<u8>> {
    let mut message = vec![0; HANDSHAKE + payload.len()];
    state.write_message(payload, &mut message).map_err(io::Error::other).map(|_| message)
}

fn read(state: &mut HandshakeState, message: &[u8]) -> io::Result<Vec<u8>> {
    let mut payload = vec![0; message.len().saturating_sub(HANDSHAKE)];
    state.read_message(message, &mut payload).map_err(rejected).map(|_| payload)
}

/// The caller, while it waits for the answer.
pub struct Initiator(Box<HandshakeState>);

impl Initiator {
    /// Returns the first message too. The handshake fails unless both ends give the same `prologue`.
    pub fn start(key: &Key, prologue: &[u8], payload: &[u8]) -> io::Result<(Initiator, Vec<u8>)> {
        let mut state = begin(key, prologue, true)?;
        write(&mut state, payload).map(|message| (Initiator(state.into()), message))
    }

    /// Reads the answer, and returns its payload too.
    pub fn finish(mut self, answer: &[u8]) -> io::Result<(Cipher, Vec<u8>)> {
        let payload = read(&mut self.0, answer)?;
        Ok((Cipher::after(*self.0), payload))
    }
}

/// The listener, once it has read the first message.
pub struct Responder(Box<HandshakeState>);

impl Responder {
    /// Reads the first message, and returns its payload too.
    pub fn read(key: &Key, prologue: &[u8], message: &[u8]) -> io::Result<(Responder, Vec<u8>)> {
        let mut state = begin(key, prologue, false)?;
        read(&mut state, message).map(|payload| (Responder(state.into()), payload))
    }

    /// Returns the answer too.
    pub fn answer(mut self, payload: &[u8]) -> io::Result<(Cipher, Vec<u8>)> {
        let answer = write(&mut self.0, payload)?;
        Ok((Cipher::after(*self.0), answer))
    }
}

/// Both directions of a connection. Records must be opened in the order in which they were sealed.
pub struct Cipher(TransportState);

impl Cipher {
    fn after(handshake: HandshakeState) -> Cipher {
        Cipher(handshake.into_transport_mode().expect("the handshake has two messages"))
    }

    /// Encrypts up to [`LONGEST_PLAINTEXT`] bytes into `record`, which is [`TAG`] bytes longer. It opens only with the
    /// same `associated` data, which is not sent.
    pub fn seal(&mut self, associated: &[u8], plaintext: &[u8], record: &mut [u8]) {
        self.0
            .write_message_with_additional_data(associated, plaintext, record)
            .expect("the record has room");
        if self.0.sending_nonce().is_multiple_of(REKEY_EVERY) {
            self.0.rekey_outgoing();
        }
    }

    /// Decrypts a record into `plaintext`, which is [`TAG`] bytes shorter. An error is of the kind `InvalidData`.
    pub fn open(&mut self, associated: &[u8], record: &[u8], plaintext: &mut [u8]) -> io::Result<()> {
        self.0.read_message_with_additional_data(associated, record, plaintext).map_err(rejected)?;
        if self.0.receiving_nonce().is_multiple_of(REKEY_EVERY) {
            self.0.rekey_incoming();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 32]);

    fn pair() -> (Cipher, Cipher) {
        let (initiator, first) = Initiator::start(&KEY, b"prologue", b"hello").unwrap();
        let (responder, hello) = Responder::read(&KEY, b"prologue", &first).unwrap();
        let (listener, answer) = responder.answer(b"welcome").unwrap();
        let (caller, welcome) = initiator.finish(&answer).unwrap();
        assert_eq!((&*hello, &*welcome), (&b"hello"[..], &b"welcome"[..]));
        (caller, listener)
    }

    fn seal(cipher: &mut Cipher, plaintext: &[u8; 6]) -> [u8; 6 + TAG] {
        let mut record = [0; 6 + TAG];
        cipher.seal(b"header", plaintext, &mut record);
        record
    }

    #[test]
    fn the_handshake_needs_the_same_key_and_prologue() {
        let (_, first) = Initiator::start(&KEY, b"prologue", b"").unwrap();
        assert!(Responder::read(&Key([8; 32]), b"prologue", &first).is_err());
        assert!(Responder::read(&KEY, b"another", &first).is_err());
        assert!(Responder::read(&KEY, b"prologue", &first[..20]).is_err());
    }

    #[test]
    fn a_record_opens_only_whole_once_and_on_its_own_connection() {
        let ((mut caller, mut listener), (_, mut stranger), mut opened) = (pair(), pair(), [0; 6]);
        let (first, second) = (seal(&mut caller, b"secret"), seal(&mut caller, b"secret"));
        assert!(first != second && !first.starts_with(b"secret"));
        for bit in 0..first.len() * 8 {
            let mut damaged = first;
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(listener.open(b"header", &damaged, &mut opened).is_err());
        }
        assert!(
            stranger.open(b"header", &first, &mut opened).is_err()
                && caller.open(b"header", &first, &mut opened).is_err()
        );
        assert!(listener.open(b"header", &second, &mut opened).is_err());
        assert!(listener.open(b"other", &first, &mut opened).is_err());
        listener.open(b"header", &first, &mut opened).unwrap();
        assert_eq!(&opened, b"secret");
        assert!(listener.open(b"header", &first, &mut opened).is_err());
    }

    #[test]
    fn both_ends_change_keys_at_the_same_record() {
        let ((mut caller, mut listener), mut opened) = (pair(), [0; 6]);
        for _ in 0..REKEY_EVERY + 2 {
            listener.open(b"header", &seal(&mut caller, b"secret"), &mut opened).unwrap();
        }
    }
}
