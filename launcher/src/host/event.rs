//! The things that a node waits on.

use mio::Token;

/// What has become ready. The number is a rank's or a branch's place on this host.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Something of the node's owner.
    Outer,
    RankGate,
    RankInput,
    RankLink(usize),
    RankOutput(usize),
    RankExit(usize),
    BranchGate,
    BranchLink(usize),
    BranchErrors(usize),
    BranchExit(usize),
}

const KINDS: usize = 10;

impl From<Event> for Token {
    fn from(event: Event) -> Token {
        let (kind, place) = match event {
            Event::Outer => (0, 0),
            Event::RankGate => (1, 0),
            Event::RankInput => (2, 0),
            Event::RankLink(place) => (3, place),
            Event::RankOutput(place) => (4, place),
            Event::RankExit(place) => (5, place),
            Event::BranchGate => (6, 0),
            Event::BranchLink(place) => (7, place),
            Event::BranchErrors(place) => (8, place),
            Event::BranchExit(place) => (9, place),
        };
        Token(place * KINDS + kind)
    }
}

impl From<Token> for Event {
    fn from(Token(number): Token) -> Event {
        let place = number / KINDS;
        match number % KINDS {
            0 => Event::Outer,
            1 => Event::RankGate,
            2 => Event::RankInput,
            3 => Event::RankLink(place),
            4 => Event::RankOutput(place),
            5 => Event::RankExit(place),
            6 => Event::BranchGate,
            7 => Event::BranchLink(place),
            8 => Event::BranchErrors(place),
            _ => Event::BranchExit(place),
        }
    }
}
