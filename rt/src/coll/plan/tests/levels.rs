//! Collectives in two levels, and in the trees of hosts: their results, and what they poll and send.

use super::super::domains::MAX_GROUP;
use super::*;

/// Says where a rank runs.
type Layout<T> = fn(usize) -> T;

const fn domain(numa: usize, cache: usize) -> Domain {
    Domain { numa: numa as u32, cache: cache as u32 }
}

const DOMAINS: [Layout<Domain>; 5] = [
    |_| Domain::UNBOUND,
    |rank| domain(rank / 8, rank / 4),
    |rank| domain(rank / 14, rank / 7),
    |rank| domain(rank % 2, rank % 6),
    |rank| if rank % 5 == 3 { Domain::UNBOUND } else { domain(usize::from(rank > 2), rank.isqrt()) },
];

/// `case` on those hosts. With `domains` they have trees, and without they use messages.
fn placed(case: Case, host_of: Layout<usize>, domains: Option<Layout<Domain>>) -> Case {
    let mut hosts = vec![Vec::new(); (0..case.size).map(host_of).max().unwrap() + 1];
    (0..case.size).for_each(|rank| hosts[host_of(rank)].push(rank));
    let tree = |host: &Vec<usize>, domain: Layout<Domain>| {
        HostTree::new(&Vec::from_iter((0..host.len()).map(domain)))
    };
    let trees = hosts.iter().filter_map(|host| Some(tree(host, domains?))).collect();
    let all =
        if hosts.len() == 1 { LinkCost::MEMORY } else { LinkCost::NETWORK.shared(hosts[0].len() as f64) };
    Case { machine: Machine::new(all, LinkCost::MEMORY, hosts), trees, ..case }
}

/// Every kind of call that may have two levels, with short blocks. It is in place if the root is odd.
fn every_call(size: usize, root: usize) -> impl Iterator<Item = Case> {
    let case = move |kind| Case { root, in_place: root % 2 == 1, ..Case::new(kind, size, 2) };
    let others = [Case::new(Kind::Barrier, size, 0), Case { varying: true, ..case(Kind::Allgather) }];
    let has_root = |kind| matches!(kind, Kind::Bcast | Kind::Reduce | Kind::Gather | Kind::Scatter);
    KINDS
        .into_iter()
        .map(move |(kind, _)| case(kind))
        .chain(others)
        .filter(move |case| root < 2 || has_root(case.kind))
}

/// Each message's sender and receiver.
fn messages(nodes: &[Node]) -> impl Iterator<Item = (usize, usize)> {
    nodes.iter().enumerate().flat_map(|(rank, node)| {
        node.schedule.steps.iter().filter_map(move |step| match step {
            Step::Send { to, .. } => Some((rank, *to as usize)),
            _ => None,
        })
    })
}

/// The operator is not associative, so this also shows that the bits do not depend on the domains.
#[test]
fn a_tree_on_one_host_gives_what_messages_give_from_every_root() {
    for (size, domains) in [17, 28, 70].into_iter().flat_map(|size| DOMAINS.map(|domains| (size, domains))) {
        for case in (0..size).step_by(size / 28 * 4 + 1).flat_map(|root| every_call(size, root)) {
            let nodes = placed(case.clone(), |_| 0, Some(domains)).check();
            if matches!(case.kind, Kind::Barrier | Kind::Bcast | Kind::Allreduce | Kind::Allgather) {
                assert_eq!(messages(&nodes).count(), 0, "{case:?}");
            }
        }
    }
}

#[test]
fn a_long_reduction_uses_the_tree_if_its_groups_are_aligned() {
    for (size, domains, is_aligned) in
        [(40, 0, true), (70, 0, true), (32, 1, true), (28, 2, false), (32, 3, false)]
    {
        for kind in [Kind::Reduce, Kind::Allreduce] {
            let nodes = placed(Case::new(kind, size, 600), |_| 0, Some(DOMAINS[domains])).check();
            assert!(
                nodes.iter().all(|node| node.flags.is_empty() != is_aligned),
                "{size} ranks, layout {domains}"
            );
        }
    }
}

#[test]
fn across_hosts_only_leaders_use_the_network_and_stages_do_the_rest() {
    let hosts: [(Layout<usize>, bool); 3] =
        [(|rank| rank / 11, true), (|rank| usize::from(rank > 0), true), (|rank| rank % 3, false)];
    for ((host_of, is_consecutive), root) in
        hosts.into_iter().flat_map(|it| (0..31).map(move |root| (it, root)))
    {
        for (case, commutes) in every_call(31, root).flat_map(|case| [(case.clone(), false), (case, true)]) {
            let case = Case { commutes, op: if commutes { Cell::wrapping_mul } else { ordered }, ..case };
            let has_levels = match case.kind {
                Kind::Scan | Kind::Exscan => is_consecutive,
                Kind::Barrier | Kind::Reduce | Kind::Allreduce | Kind::ReduceScatter => {
                    is_consecutive || commutes
                }
                _ => true,
            };
            for domains in [None, Some(DOMAINS[root % DOMAINS.len()])] {
                let case = placed(case.clone(), host_of, domains);
                let nodes = case.check();
                if !has_levels || (domains.is_none() && (case.varying || case.kind == Kind::Alltoall)) {
                    continue;
                }
                let leads = |rank| rank == root || case.machine.hosts[host_of(rank)][0] == rank;
                let (far, near): (Vec<_>, Vec<_>) =
                    messages(&nodes).partition(|&(a, b)| host_of(a) != host_of(b));
                assert!(
                    far.len() <= 6 && far.iter().all(|&(a, b)| leads(a) && leads(b)),
                    "{far:?}: {case:?}"
                );
                // One message may pass between the root and a leader.
                assert!(
                    domains.is_none() || near.iter().all(|&(a, b)| a == root || b == root) && near.len() <= 1
                );
            }
        }
    }
}

#[test]
fn stages_and_messages_give_the_same_bits_across_hosts() {
    for kind in [Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter, Kind::Scan, Kind::Exscan] {
        for (len, domains) in [2, 1200].into_iter().flat_map(|len| DOMAINS.map(|domains| (len, domains))) {
            let results = |domains| {
                let len = if kind == Kind::ReduceScatter { len.min(50) } else { len };
                let case = placed(Case::new(kind, 38, len), |rank| rank / 16, domains);
                let mut nodes = Vec::from_iter((0..case.size).map(|rank| case.node(rank, &mut Vec::new()).0));
                run(&mut nodes, exact);
                Vec::from_iter(nodes.into_iter().map(|node| node.memory[1].clone()))
            };
            assert!(results(None) == results(Some(domains)), "{kind:?} of {len} bytes");
        }
    }
}

#[test]
fn a_rank_waits_for_few_flags_and_few_of_those_cross_a_domain() {
    // The ranks, their domains, the most flags that one waits for, and the flags that cross a cache and a NUMA node.
    let hosts: [(usize, Layout<Domain>, [usize; 3]); 5] = [
        (64, |rank| domain(rank / 32, rank / 8), [11, 32, 2]),
        (128, |rank| domain(rank / 64, rank / 8), [15, 128, 2]),
        (128, |rank| domain(rank % 2, rank % 16), [15, 128, 2]),
        (1024, |rank| domain(rank / 128, rank / 8), [29, 2096, 56]),
        (1024, |_| Domain::UNBOUND, [2 * (MAX_GROUP - 1) + 3, 0, 0]),
    ];
    for (size, domain, bounds) in hosts {
        for (kind, len) in [(Kind::Barrier, 0), (Kind::Bcast, 8), (Kind::Reduce, 8), (Kind::Allreduce, 8)] {
            let case = placed(Case::new(kind, size, len), |_| 0, Some(domain));
            let nodes = case.check();
            let flags = nodes
                .iter()
                .enumerate()
                .flat_map(|(rank, node)| node.flags.iter().map(move |&of| (rank, of)));
            let counts = [
                nodes.iter().map(|node| node.flags.len()).max().unwrap(),
                flags.clone().filter(|&(rank, of)| domain(rank) != domain(of)).count(),
                flags.filter(|&(rank, of)| domain(rank).numa != domain(of).numa).count(),
            ];
            assert!(
                counts.iter().zip(bounds).all(|(&count, bound)| count <= bound),
                "{kind:?}, {size}: {counts:?}"
            );
            assert!(nodes.iter().all(|node| !node.flags.is_empty() || kind == Kind::Bcast));
            assert!(messages(&nodes).count() <= usize::from(kind == Kind::Reduce));
            // Each place in a group costs a ring.
            assert!(nodes.iter().map(|node| node.groups.len()).sum::<usize>() < size + size / 4);
        }
    }
}

#[test]
fn a_few_ranks_or_one_domain_of_up_to_16_are_a_single_group() {
    let groups =
        |size, domain: Layout<Domain>| HostTree::new(&Vec::from_iter((0..size).map(domain))).groups.len();
    assert_eq!([1, 2, 16, 17].map(|size| groups(size, DOMAINS[0])), [0, 1, 1, 3]);
    assert_eq!([8, 9].map(|size| groups(size, |rank| domain(rank % 2, 0))), [1, 3]);
}

#[test]
fn any_number_of_unbound_ranks_have_aligned_groups() {
    for size in (1..=300).chain([1000, 4097]) {
        let groups = HostTree::new(&vec![Domain::UNBOUND; size]).groups;
        assert!(
            groups.iter().all(|group| group.is_aligned && group.members().count() <= MAX_GROUP),
            "{size}"
        );
    }
}

#[test]
fn leaders_send_a_tenth_of_the_messages_between_hosts_or_fewer() {
    for case in every_call(128, 0).filter(|case| !matches!(case.kind, Kind::Scan | Kind::Exscan)) {
        let case = Case { commutes: true, op: Cell::wrapping_mul, ..case };
        let staged = placed(case, |rank| rank % 4, Some(DOMAINS[1]));
        let machine = Machine::new(staged.machine.all, LinkCost::MEMORY, Vec::new());
        let blind = Case { machine, trees: Vec::new(), ..staged.clone() };
        let [with, without] =
            [&staged, &blind].map(|case| messages(&case.check()).filter(|(a, b)| a % 4 != b % 4).count());
        assert!(with <= 12 && 10 * with <= without, "{with} of {without}: {:?}", staged.kind);
    }
}
