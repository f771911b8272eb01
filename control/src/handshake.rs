//! The handshake with which both ends of a connection prove that they know a key. It does no I/O.
//!
//! The caller sends a [`Greeting`], and the listener replies with an [`Answer`]. Both have a fixed size, so
//! nothing of variable length is read from a peer that is not yet trusted. The caller supplies the nonce.
//!
//! A greeting holds no challenge of the listener's, so that data can follow it with no round trip. The listener
//! must therefore refuse a replay itself: it either accepts each sender or nonce only once, or also asks for a
//! [confirmation](Greeting::confirmation).

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::key::Proof;
use crate::{JobId, Key, ProcessName, VERSION};

/// Random bytes that make one handshake differ from every other.
pub type Nonce = [u8; 16];

/// What a connection is for, and whom it is addressed to. It is not sent, but the greeting's proof covers it, so
/// the proof is useless for any other purpose or addressee.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose<'a> {
    /// A rank connects to the agent on its host. The sender's index identifies that agent.
    Rank,
    /// An agent connects to the agent that started it. The sender's host number identifies that agent.
    Agent,
    /// A client connects to a port of `MPI_Open_port`. The key is the port's own.
    Port,
    /// A process opens a data connection.
    Data {
        /// The process that listens.
        to: ProcessName,
        /// The lane of that process.
        lane: u8,
    },
    /// A process asks for the descriptor of some shared memory.
    SharedMemory {
        /// The name of the socket that serves it.
        server: &'a [u8; 16],
        /// The address of the socket that is to get it.
        client: &'a [u8],
    },
}

impl Purpose<'_> {
    fn to_bytes(self) -> Vec<u8> {
        match self {
            Purpose::Rank => vec![0],
            Purpose::Agent => vec![1],
            Purpose::Port => vec![2],
            Purpose::Data { to, lane } => {
                [&[3, lane][..], &to.job.0.to_le_bytes(), &to.index.to_le_bytes()].concat()
            }
            Purpose::SharedMemory { server, client } => [&[4], &server[..], client].concat(),
        }
    }
}

/// What a listener replies to a greeting that it accepts. On the wire it is only a [`Proof`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// The connection is open.
    Accepted,
    /// For data only: the listener has connected to the caller too, and what it sent that way comes first.
    Crossed,
}

impl Answer {
    /// Its size on the wire.
    pub const SIZE: usize = size_of::<Proof>();

    fn label(self) -> &'static [u8] {
        match self {
            Answer::Accepted => b"bootstrap answer",
            Answer::Crossed => b"crossed answer",
        }
    }
}

const GREETING_LABEL: &[u8] = b"bootstrap hello";
const CONFIRMATION_LABEL: &[u8] = b"confirmation";

/// The first bytes of every connection.
///
/// Every version keeps this layout and the proofs for [`Purpose::Rank`], so that rmpirun can name a mismatch.
#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Greeting {
    /// Padded with zeros.
    version: [u8; 20],
    /// Zero except on a data connection.
    job: U64,
    index: U32,
    nonce: Nonce,
    proof: Proof,
}

impl Greeting {
    /// Its size on the wire.
    pub const SIZE: usize = size_of::<Greeting>();

    /// The greeting of the rank or host numbered `index`, where the key implies the job.
    pub fn new(key: &Key, purpose: Purpose, index: u32, nonce: Nonce) -> Greeting {
        Greeting::from_process(key, purpose, ProcessName { job: JobId(0), index }, nonce)
    }

    /// The greeting of a process that may be of another job than the listener.
    pub fn from_process(key: &Key, purpose: Purpose, from: ProcessName, nonce: Nonce) -> Greeting {
        let (job, index) = (from.job.0.into(), from.index.into());
        Greeting { job, index, nonce, ..Greeting::new_zeroed() }.with_version(key, purpose, VERSION)
    }

    /// The same greeting, as the given version of rmpi would send it.
    pub fn with_version(mut self, key: &Key, purpose: Purpose, version: &str) -> Greeting {
        self.version = std::array::from_fn(|at| version.as_bytes().get(at).copied().unwrap_or(0));
        self.proof = key.prove(&[GREETING_LABEL, &purpose.to_bytes(), self.signed()]);
        self
    }

    /// Reads a greeting. Nothing in it can be trusted until it [`proves`](Self::proves) a key.
    pub fn from_bytes(bytes: [u8; Greeting::SIZE]) -> Greeting {
        zerocopy::transmute!(bytes)
    }

    /// What goes on the wire.
    pub fn to_bytes(&self) -> [u8; Greeting::SIZE] {
        zerocopy::transmute!(self.clone())
    }

    /// Everything but the proof.
    fn signed(&self) -> &[u8] {
        &self.as_bytes()[..Greeting::SIZE - size_of::<Proof>()]
    }

    /// Whether its sender knows `key`, meant it for `purpose`, and runs this version of rmpi. A rank of any
    /// version passes, so that its agent can report the [`version`](Self::version).
    pub fn proves(&self, key: &Key, purpose: Purpose) -> bool {
        key.verify(&[GREETING_LABEL, &purpose.to_bytes(), self.signed()], &self.proof)
            && (purpose == Purpose::Rank || self.version() == VERSION)
    }

    /// Who sent it. For an agent, the index is the number of its host.
    pub fn sender(&self) -> ProcessName {
        ProcessName { job: JobId(self.job.get()), index: self.index.get() }
    }

    /// The sender's version of rmpi.
    pub fn version(&self) -> String {
        String::from_utf8_lossy(&self.version).trim_end_matches('\0').to_owned()
    }

    /// The sender's nonce.
    pub fn nonce(&self) -> Nonce {
        self.nonce
    }

    /// The bytes of the listener's reply. They fit no greeting with another nonce.
    pub fn answer(&self, key: &Key, answer: Answer) -> Proof {
        key.prove(&[answer.label(), self.signed()])
    }

    /// What the listener's reply means, or `None` if the listener does not know `key`.
    pub fn read_answer(&self, key: &Key, reply: &Proof) -> Option<Answer> {
        let is_proven = |answer: &Answer| key.verify(&[answer.label(), self.signed()], reply);
        [Answer::Accepted, Answer::Crossed].into_iter().find(is_proven)
    }

    /// The caller's reply to a challenge that follows the answer. It shows that the caller is still there, and
    /// did not just copy the greeting.
    pub fn confirmation(&self, key: &Key, challenge: &Nonce) -> Proof {
        key.prove(&[CONFIRMATION_LABEL, self.signed(), challenge])
    }

    /// Whether `reply` is the [`confirmation`](Self::confirmation) for `challenge`.
    pub fn is_confirmed(&self, key: &Key, challenge: &Nonce, reply: &Proof) -> bool {
        key.verify(&[CONFIRMATION_LABEL, self.signed(), challenge], reply)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: Key = Key([7; 32]);
    const OTHER_KEY: Key = Key([8; 32]);

    fn purposes() -> Vec<Purpose<'static>> {
        let data = |job, index, lane| Purpose::Data { to: ProcessName { job: JobId(job), index }, lane };
        let memory = |server, client| Purpose::SharedMemory { server, client };
        let mut all = vec![Purpose::Rank, Purpose::Agent, Purpose::Port];
        all.extend([data(1, 1, 0), data(2, 1, 0), data(1, 2, 0), data(1, 1, 1)]);
        all.extend([memory(&[1; 16], b"a"), memory(&[2; 16], b"a"), memory(&[1; 16], b"b")]);
        all
    }

    /// The bytes were computed with Python's `hmac`, from the layout of the first release.
    #[test]
    fn a_rank_of_the_first_release_is_recognised_and_answered() {
        let sent = concat!(
            "302e312e30000000000000000000000000000000000000000000000003000000",
            "000102030405060708090a0b0c0d0e0f",
            "4680ded984a0835cc0660923799ec8ff6d6bae300c4b724386bb7e727d0f3aee",
        );
        let greeting = Greeting::from_bytes(hex::decode(sent).unwrap().try_into().unwrap());
        assert!(greeting.proves(&KEY, Purpose::Rank));
        assert_eq!((greeting.sender().index, &*greeting.version()), (3, "0.1.0"));
        assert_eq!(
            hex::encode(greeting.answer(&KEY, Answer::Accepted)),
            "7fca619c36309081906c54b8fa697b5b78371d091732ebae8c2360185974624c"
        );
        let ours = Greeting::new(&KEY, Purpose::Rank, 3, greeting.nonce());
        assert_eq!(hex::encode(ours.with_version(&KEY, Purpose::Rank, "0.1.0").to_bytes()), sent);
    }

    #[test]
    fn a_proof_serves_one_key_purpose_and_addressee() {
        for made_for in purposes() {
            let greeting = Greeting::new(&KEY, made_for, 3, [1; 16]);
            assert!(!greeting.proves(&OTHER_KEY, made_for));
            for used_for in purposes() {
                assert_eq!(
                    greeting.proves(&KEY, used_for),
                    made_for == used_for,
                    "{made_for:?} {used_for:?}"
                );
            }
        }
    }

    #[test]
    fn a_greeting_with_any_bit_changed_is_refused() {
        let from = ProcessName { job: JobId(9), index: 3 };
        let sent = Greeting::from_process(&KEY, Purpose::Rank, from, [1; 16]).to_bytes();
        assert_eq!(Greeting::from_bytes(sent).sender(), from);
        assert!(Greeting::from_bytes(sent).proves(&KEY, Purpose::Rank));
        for bit in 0..Greeting::SIZE * 8 {
            let mut bytes = sent;
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(!Greeting::from_bytes(bytes).proves(&KEY, Purpose::Rank), "bit {bit}");
        }
    }

    #[test]
    fn only_a_rank_may_be_of_another_version() {
        for purpose in purposes() {
            let greeting = Greeting::new(&KEY, purpose, 0, [1; 16]).with_version(&KEY, purpose, "99.0.1");
            assert_eq!(greeting.version(), "99.0.1");
            assert_eq!(greeting.proves(&KEY, purpose), purpose == Purpose::Rank, "{purpose:?}");
        }
    }

    #[test]
    fn replies_fit_one_greeting_and_one_challenge() {
        let [greeting, other] = [1, 2].map(|byte| Greeting::new(&KEY, Purpose::Port, 0, [byte; 16]));
        for answer in [Answer::Accepted, Answer::Crossed] {
            let reply = greeting.answer(&KEY, answer);
            assert_eq!(greeting.read_answer(&KEY, &reply), Some(answer));
            assert_eq!(other.read_answer(&KEY, &reply), None);
            assert_eq!(greeting.read_answer(&OTHER_KEY, &reply), None);
        }
        assert_eq!(greeting.read_answer(&KEY, &greeting.proof), None);

        let reply = greeting.confirmation(&KEY, &[5; 16]);
        assert!(greeting.is_confirmed(&KEY, &[5; 16], &reply));
        assert!(!greeting.is_confirmed(&KEY, &[6; 16], &reply));
        assert!(!other.is_confirmed(&KEY, &[5; 16], &reply));
    }
}
