//! What the simulation does not show: the cost of an agreement, and packets that break the protocol.

use super::*;

const ID: Context = Context(7);

/// Runs one agreement whose `dead` members never start. Returns the decision, and each member's count of packets.
fn agree(size: usize, dead: &[usize]) -> (Decision, Vec<usize>) {
    let members: Arc<[Peer]> = (0..size as u32).map(Peer).collect();
    let mut all = Vec::from_iter((0..size).map(|_| Agreements::new()));
    let living = Vec::from_iter((0..size).filter(|member| !dead.contains(member)));
    for &me in &living {
        dead.iter().for_each(|&member| all[me].peer_failed(members[member]));
        let mine = Contribution { flag: !(1 << (me % 16)), numbers: [me as u64; 3], ..Default::default() };
        all[me].start(ID, members.clone(), me, mine);
    }
    let (mut sent, mut senders) = (vec![0; size], living.clone());
    while let Some(sender) = senders.pop() {
        while let Some((to, packet)) = all[sender].next_packet() {
            assert!(packet.len() <= longest_packet(size));
            sent[sender] += 1;
            all[to.index()].receive(members[sender], &packet).unwrap();
            senders.push(to.index());
        }
    }
    let decisions = Vec::from_iter(living.iter().map(|&me| all[me].take_decision(ID).unwrap()));
    assert!(decisions.iter().all(|decision| *decision == decisions[0]));
    assert!(all.iter().all(Agreements::is_idle));
    (decisions[0].clone(), sent)
}

#[test]
fn an_agreement_takes_four_packets_for_each_member_but_the_root() {
    for size in [1, 2, 8, 4096] {
        let (decision, sent) = agree(size, &[]);
        assert_eq!(decision.flags, [!0 << size.min(16), !0]);
        assert_eq!((decision.numbers[0], decision.unacknowledged), (size as u64 - 1, false));
        assert_eq!(sent.iter().sum::<usize>(), 4 * (size - 1));
        assert!(sent.iter().all(|&packets| packets <= 2 * RADIX + 2));
    }
}

#[test]
fn known_failures_cost_no_further_packets() {
    let dead = [0, 1, 9, 100, 4095];
    let (decision, sent) = agree(4096, &dead);
    assert_eq!((decision.failed, decision.unacknowledged), (dead.to_vec(), true));
    assert_eq!(sent.iter().sum::<usize>(), 4 * (4096 - dead.len() - 1));
}

#[test]
fn packets_that_break_the_protocol_are_refused() {
    let members: Arc<[Peer]> = (0..3).map(Peer).collect();
    let mut root = Agreements::new();
    root.start(ID, members, 0, Contribution::default());
    let packet = |kind, sender, failed: &[usize]| {
        let mut summary = packet::Summary::default();
        summary.failed = failed.iter().copied().collect();
        Packet { kind, id: ID.0, sender, receiver: 0, ballot: 0, summary }.encode()
    };
    let good = packet(Kind::Contribute, 1, &[2]);
    let bad = [
        good[..good.len() - 1].to_vec(),
        packet(Kind::Contribute, 2, &[]),
        packet(Kind::Contribute, 1, &[3]),
        packet(Kind::Contribute, 1, &[0]),
        packet(Kind::Propose, 1, &[]),
        packet(Kind::Commit, 1, &[]),
    ];
    for bytes in bad {
        assert!(matches!(root.receive(Peer(1), &bytes), Err(Failure::Malformed { from: Peer(1) })));
    }
    root.receive(Peer(1), &good).unwrap();
}
