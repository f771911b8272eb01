use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{HostMap, JobInfo, exit_code};
use crate::diagnostics::Diagnostic;
use crate::handshake::{Greeting, Purpose};
use crate::rank_protocol::{Contact, FromRank, ToRank};
use crate::spawn_protocol::SpawnContext;
use crate::{JobId, Key, codec};

const KEY: Key = Key([7; 32]);

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(2000)
    })]

    #[test]
    fn arbitrary_bytes_prove_nothing(bytes: [u8; Greeting::SIZE]) {
        prop_assert!(!Greeting::from_bytes(bytes).proves(&KEY, Purpose::Rank));
    }

    #[test]
    fn arbitrary_frames_decode_to_no_more_than_they_hold(kind in 0u8..5, body in vec(any::<u8>(), 0..40)) {
        let bytes = [&(body.len() as u32 + 1).to_le_bytes()[..], &[kind], &body].concat();
        if let Ok(message) = codec::read_frame::<ToRank>(&bytes[..]) {
            prop_assert!(codec::frame(&message).len() <= bytes.len());
        }
        if let Ok(Some((message, used))) = codec::split_frame::<FromRank>(&bytes) {
            prop_assert!(codec::frame(&message).len() <= used);
        }
    }

    #[test]
    fn a_frame_is_read_only_once_it_is_whole(card in vec(any::<u8>(), 0..300), cut in 0usize..310) {
        let frame = codec::frame(&card);
        let expected = (cut >= frame.len()).then_some((card, frame.len()));
        prop_assert_eq!(codec::split_frame::<Vec<u8>>(&frame[..cut.min(frame.len())]).unwrap(), expected);
    }

    #[test]
    fn contacts_survive_printing(port: u16, index: u32, key: [u8; 32], junk in ".{0,60}") {
        let contact = Contact { port, index, key: Key(key) };
        prop_assert_eq!(contact.to_string().parse::<Contact>().unwrap(), contact);
        prop_assert!(junk.parse::<Contact>().is_err());
    }
}

/// A program that links an earlier release statically keeps sending and expecting these bytes.
#[test]
fn the_messages_between_rank_and_agent_keep_their_encoding() {
    let from_rank = [
        FromRank::BusinessCard(vec![9]),
        FromRank::GetBusinessCards(vec![9]),
        FromRank::Finalize,
        FromRank::Lost("a".into()),
        FromRank::Abort { code: 1, message: "a".into() },
        FromRank::Diagnostic(Diagnostic::Stalled),
    ];
    let encoded = from_rank.map(|message| hex::encode(codec::encode(&message)));
    assert_eq!(encoded, ["000109", "040109", "01", "050161", "02020161", "0300"]);

    let job = JobInfo {
        id: JobId(1),
        key: KEY,
        index: 2,
        size: 3,
        hosts: HostMap::from_iter([4]),
        host_names: [(4, "a".into())].into(),
        address: [127, 0, 0, 1].into(),
        appnum: 5,
        universe: 6,
        cores: 7,
        agent_pid: Some(8),
        round: 9,
        spawn_context: SpawnContext { has_other_hosts: true, allocation: vec![10], ..Default::default() },
    };
    let to_rank = [
        ToRank::Welcome(Box::new(job.into())),
        ToRank::Refused("a".into()),
        ToRank::AllBusinessCards(vec![vec![9]]),
        ToRank::BusinessCards(vec![(8, vec![9])]),
        ToRank::Finalized,
        ToRank::Query(9),
    ];
    let welcome = format!("0001{}02030104010161007f0000010506070108000001010a", hex::encode(KEY.0));
    let encoded = to_rank.map(|message| hex::encode(codec::encode(&message)));
    assert_eq!(encoded, [&*welcome, "010161", "02010109", "0501080109", "03", "0409"]);
}

#[test]
fn huge_lengths_are_refused() {
    assert!(codec::split_frame::<FromRank>(&[0xff; 4]).unwrap_err().to_string().contains("limit"));
    let huge = [&[253][..], &(1u64 << 40).to_le_bytes()].concat();
    assert!(codec::decode::<String>(&huge).is_err());
    assert!(codec::decode::<Vec<Vec<u8>>>(&huge).is_err());
}

#[test]
fn an_abort_never_exits_with_zero() {
    assert_eq!([0, 3, 256, 259, -1].map(exit_code), [1, 3, 1, 3, 255]);
}
