//! The things that a node waits on.

use mio::Token;

/// What has become ready. The number is a rank's or a branch's place on this host, or one of a listener's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// Something of the node's owner.
    Outer,
    RankListener(usize),
    RankInput,
    RankLink(usize),
    RankOutput(usize),
    RankExit(usize),
    BranchListener(usize),
    BranchLink(usize),
    BranchErrors(usize),
    BranchExit(usize),
}

const KINDS: usize = 10;

impl From<Event> for Token {
    fn from(event: Event) -> Token {
        let (kind, place) = match event {
            Event::Outer => (0, 0),
            Event::RankListener(number) => (1, number),
            Event::RankInput => (2, 0),
            Event::RankLink(place) => (3, place),
            Event::RankOutput(place) => (4, place),
            Event::RankExit(place) => (5, place),
            Event::BranchListener(number) => (6, number),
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
            1 => Event::RankListener(place),
            2 => Event::RankInput,
            3 => Event::RankLink(place),
            4 => Event::RankOutput(place),
            5 => Event::RankExit(place),
            6 => Event::BranchListener(place),
            7 => Event::BranchLink(place),
            8 => Event::BranchErrors(place),
            _ => Event::BranchExit(place),
        }
    }
}
