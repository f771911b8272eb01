//! Two groups of one job: ranks 0 and 1, and ranks 2 to 4.

use rmpi::ErrorKind::{InvalidArgument, InvalidData, Revoked, TypeMismatch};
use rmpi::op::{Or, Sum};
use rmpi::{ANY, Comm, InterComm, Persistent, Result, Root};

use crate::assert_fails;

struct Sides {
    inter: InterComm,
    is_small: bool,
    /// The other group's ranks in the world.
    others: Vec<usize>,
}

fn sides(world: &Comm) -> Result<Sides> {
    let is_small = world.rank() < 2;
    let local = world.split(is_small.into(), 0)?;
    // Each leader is rank 1 of its group.
    let inter = InterComm::create(&local, 1, world, if is_small { 3 } else { 1 }, 7)?;
    Ok(Sides { inter, is_small, others: if is_small { vec![2, 3, 4] } else { vec![0, 1] } })
}

impl Sides {
    /// Rank 1 of each group in turn, with its rank in the world.
    fn roots(&self) -> [(Root, usize); 2] {
        let own = if self.inter.rank() == 1 { Root::This } else { Root::Local };
        if self.is_small { [(own, 1), (Root::Remote(1), 3)] } else { [(Root::Remote(1), 1), (own, 3)] }
    }
}

#[rmpi::test(ranks = 5)]
fn constructors_keep_both_groups_in_order(world: &Comm) -> Result<()> {
    let (me, Sides { inter, is_small, others }) = (world.rank(), sides(world)?);
    let remote = world.group().include(others.clone())?;
    assert_eq!((inter.rank(), inter.size()), if is_small { (me, 2) } else { (me - 2, 3) });
    assert_eq!((inter.remote_size(), inter.remote_group()), (others.len(), remote.clone()));
    assert_eq!(inter.group(), world.group().difference(&remote));

    assert_eq!(inter.merge(is_small)?.all_gather(me)?, [2, 3, 4, 0, 1]);
    assert_eq!(inter.merge(!is_small)?.all_gather(me)?, [0, 1, 2, 3, 4]);
    assert_eq!(InterComm::from_groups(&inter.group(), 0, &remote, 0, "sides")?.all_gather(me)?, others);

    let copy = inter.duplicate()?;
    let partner = (inter.rank() < 2).then_some(inter.rank());
    inter.scope(|scope| {
        scope.send(&1, partner, 0)?;
        let mut number = 2;
        copy.send_recv_in_place(&mut number, partner, partner, 0)?;
        assert_eq!(number, 2);
        inter.recv_into(&mut number, partner, 0)
    })?;
    copy.disconnect()?;

    let part = inter.split(usize::from(me == 4), 10 - me)?;
    let expected = (me != 4).then_some(if is_small { vec![3, 2] } else { vec![1, 0] });
    assert_eq!(part.map(|part| part.all_gather(me)).transpose()?, expected);

    assert_eq!(inter.agree(if is_small { 0b011 } else { 0b110 })?, if is_small { 0b110 } else { 0b011 });
    assert_eq!(inter.iagree(is_small.into())?.wait()?, u32::from(!is_small));
    assert_eq!((inter.failed()?.size(), inter.acknowledge_failed(5)?), (0, 0));
    world.barrier()?;
    inter.revoke()?;
    assert!(inter.is_revoked()? && inter.barrier().unwrap_err().kind() == Revoked);
    assert_eq!(inter.shrink()?.all_gather(me)?, others);
    assert_eq!(inter.ishrink()?.wait()?.all_gather(me)?, others);
    Ok(())
}

#[rmpi::test(ranks = 5)]
fn messages_name_ranks_of_the_other_group(world: &Comm) -> Result<()> {
    let (me, Sides { inter, is_small, others }) = (world.rank(), sides(world)?);
    for (rank, &other) in others.iter().enumerate() {
        if is_small {
            inter.send(&me, rank, 0)?;
            inter.send_synchronous(&vec![me; 50_000], rank, 1)?;
            inter.send_serde(&me.to_string(), rank, 2)?;
            inter.isend([me; 2], rank, 3)?.wait()?;
            inter.try_scope(|scope| scope.send_synchronous(&me, rank, 4).map(drop))?;
            inter.isend_serde(&Some(me), rank, 6)?.wait()?;
            inter.send(&[me; 3], rank, 7)?;
        } else {
            assert_eq!(inter.probe(rank, ANY)?.tag(), Some(0));
            assert_eq!(inter.try_probe(rank, 0)?.and_then(|status| status.source()), Some(rank));
            assert_eq!(inter.try_matched_probe(rank, 0)?.unwrap().recv::<usize>()?, other);
            assert_eq!(inter.recv_vec::<usize>(rank, 1)?, vec![other; 50_000]);
            assert_eq!(inter.recv_serde::<String>(rank, 2)?, other.to_string());
            assert_eq!(inter.irecv([0; 2], rank, 3)?.wait()?, [other; 2]);
            assert_eq!(inter.matched_probe(rank, 4)?.recv::<usize>()?, other);
            assert_eq!(inter.irecv_serde::<Option<usize>>(rank, 6)?.wait()?, Some(other));
            assert_eq!(inter.irecv_vec::<usize>(rank, 7)?.wait()?, [other; 3]);
        }
        let mut theirs = 0;
        assert_eq!(inter.send_recv(&me, rank, &mut theirs, rank, 5)?.source(), Some(rank));
        assert_eq!(theirs, other);
    }
    assert_fails(inter.send(&0, others.len(), 0), InvalidArgument, &format!("to {}", others.len() - 1));
    inter.ibarrier()?.wait()
}

#[rmpi::test(ranks = 5)]
fn collectives_with_a_root_reach_only_the_other_group(world: &Comm) -> Result<()> {
    let (me, sides) = (world.rank(), sides(world)?);
    let Sides { inter, others, .. } = &sides;
    let lists = Vec::from_iter(others.iter().map(|&other| vec![other; other]));
    for (root, root_in_world) in sides.roots() {
        let (is_root, is_remote) = (root == Root::This, matches!(root, Root::Remote(_)));
        let source = if is_remote { root_in_world } else { me };
        let (mut number, mut list) = (me, vec![me; me]);
        inter.broadcast(&mut number, root)?;
        inter.broadcast_vec(&mut list, root)?;
        assert_eq!((number, list), (source, vec![source; source]));

        assert_eq!(inter.gather(me, root)?, is_root.then(|| others.clone()));
        assert_eq!(inter.gather_varying(&vec![me; me], root)?, is_root.then(|| lists.clone()));
        assert_eq!(inter.scatter(others, root)?, is_remote.then_some(me));
        assert_eq!(inter.scatter_varying(&lists, root)?, is_remote.then(|| vec![me; me]));
        assert_eq!(inter.reduce(me, Sum, root)?, is_root.then(|| others.iter().sum()));
        assert_eq!(inter.reduce(me % 4 == 0, Or, root)?, is_root.then_some(true));

        let mut text = me.to_string();
        inter.broadcast_serde(&mut text, root)?;
        assert_eq!((text, inter.ibroadcast(me, root)?.wait()?), (source.to_string(), source));
        assert_eq!(inter.gather_serde(&vec![me; me], root)?, is_root.then(|| lists.clone()));
        let joined = inter.reduce_serde(&vec![me], |left, right| [left, right].concat(), root)?;
        assert_eq!(joined, is_root.then(|| others.clone()));
        assert_eq!(inter.scatter_serde(&lists, root)?, is_remote.then(|| vec![me; me]));

        let pairs = Vec::from_iter(others.iter().flat_map(|&other| [other; 2]).filter(|_| is_root));
        let mine = if is_remote { vec![me; 2] } else { vec![] };
        let (mut gathered, mut scattered) = (vec![9; pairs.len()], vec![9; mine.len()]);
        let mut digits = vec![0; if is_root { 2 } else { 0 }];
        inter.scope(|scope| {
            scope.gather_into(&mine, &mut gathered, root)?;
            scope.scatter_into(&pairs, &mut scattered, root)?;
            scope.reduce_into(&mine, &mut digits, |first: usize, _: usize| first + 10, root)?;
            scope.barrier().map(drop)
        })?;
        assert_eq!((gathered, scattered), (pairs, mine));
        assert!(digits.iter().all(|&digit| digit >= 10 && digit % 10 == others[0]), "{digits:?}");
    }
    Ok(())
}

#[rmpi::test(ranks = 5)]
fn each_group_gets_the_data_of_the_other(world: &Comm) -> Result<()> {
    let (me, Sides { inter, others, .. }) = (world.rank(), sides(world)?);
    let (sum, size): (usize, _) = (others.iter().sum(), inter.size());
    let each = |value: &dyn Fn(usize) -> Vec<usize>| Vec::from_iter(others.iter().map(|&other| value(other)));
    // Enough calls for one group's collectives to have moved to shared memory.
    for _ in 0..60 {
        assert_eq!(inter.all_reduce(me, Sum)?, sum);
    }
    assert_eq!(inter.all_gather_varying(&vec![me; me])?, each(&|other| vec![other; other]));
    assert_eq!(
        inter.all_to_all(&each(&|to| vec![me * 10 + to]).concat())?,
        each(&|from| vec![from * 10 + me]).concat()
    );
    assert_eq!(inter.all_to_all_varying(&each(&|to| vec![me; to]))?, each(&|from| vec![from; me]));

    assert_eq!(inter.all_gather_serde(&vec![me; me])?, each(&|other| vec![other; other]));
    assert_eq!(inter.all_to_all_serde(&each(&|to| vec![me; to]))?, each(&|from| vec![from; me]));
    assert_eq!(inter.all_reduce_serde(&vec![me], |left, right| [left, right].concat())?, others);
    assert_eq!(inter.iall_reduce(vec![me, 1], Sum)?.wait()?, [sum, others.len()]);

    let six = Vec::from_iter((1..=6).map(|factor| factor * me));
    let total = Vec::from_iter((1..=6).map(|factor| factor * sum));
    let counts = if size == 2 { vec![6, 0] } else { vec![0, 0, 6] };
    assert_eq!(inter.reduce_scatter_varying(&six, &counts, Sum)?, total[..counts[inter.rank()]]);

    // A block has as many values as its sender's group has ranks.
    let blocks = each(&|other| vec![other; others.len()]).concat();
    let (mine, for_all) = (vec![me; size], vec![me; 6]);
    let (mut gathered, mut exchanged) = (vec![0; blocks.len()], vec![0; blocks.len()]);
    let (mut reduced, mut share, mut first) = ([0; 6], vec![0; 6 / size], 0);
    inter.scope(|scope| {
        scope.all_gather_into(&mine, &mut gathered)?;
        scope.all_to_all_into(&for_all, &mut exchanged)?;
        scope.all_reduce_into(&six, &mut reduced, Sum)?;
        scope.reduce_scatter_into(&six, &mut share, Sum)?;
        scope.recv_into(&mut first, 0, 0)?;
        (0..others.len()).filter(|_| inter.rank() == 0).try_for_each(|to| scope.send(&me, to, 0).map(drop))
    })?;
    assert_eq!((&gathered, &exchanged, &reduced[..], first), (&blocks, &blocks, &total[..], others[0]));
    assert_eq!(share, total.chunks(6 / size).nth(inter.rank()).unwrap());
    Ok(())
}

#[rmpi::test(ranks = 5)]
fn persistent_and_partitioned_requests_join_the_groups(world: &Comm) -> Result<()> {
    let (me, sides) = (world.rank(), sides(world)?);
    let (Sides { inter, is_small, others }, [(root, _), _]) = (&sides, sides.roots());
    let partner = (inter.rank() < 2).then_some(inter.rank());
    let mut messages =
        [inter.recv_init(vec![9], partner, 0)?, inter.send_synchronous_init(vec![me], partner, 0)?];
    let mut flag = inter.broadcast_init(vec![false], root)?;
    let (mut total, mut barrier) = (inter.all_reduce_init(vec![0], vec![0], Sum)?, inter.barrier_init()?);
    for round in 1..4 {
        total.data_mut()?.0[0] = me * round;
        flag.data_mut()?[0] = root == Root::This && round % 2 == 1;
        Persistent::start_all(&mut messages).and(flag.start()).and(total.start()).and(barrier.start())?;
        Persistent::wait_all(&mut messages).and(flag.wait()).and(total.wait()).and(barrier.wait())?;
        assert_eq!(messages[0].data()?, [partner.map_or(9, |partner| others[partner])]);
        assert_eq!(flag.data()?, [root != Root::Local && round % 2 == 1]);
        assert_eq!(total.data()?.1, [others.iter().sum::<usize>() * round]);
    }

    // The last rank of the large group has a number that the small one lacks.
    if me == 0 {
        let mut sending = inter.partitioned_send_init(vec![7; 6], 3, 2, 1)?;
        sending.start()?.try_for_each(|partition| partition.ready())?;
        sending.wait()?;
    } else if !is_small && inter.rank() == 2 {
        let mut receiving = inter.partitioned_recv_init(vec![0; 6], 2, 0, 1)?;
        receiving.start().and(receiving.wait())?;
        assert_eq!(receiving.data()?, [7; 6]);
    }
    Ok(())
}

#[rmpi::test(ranks = 5)]
fn wrong_arguments_are_errors(world: &Comm) -> Result<()> {
    let (me, Sides { inter, is_small, others }) = (world.rank(), sides(world)?);
    assert_fails(inter.broadcast(&mut 0, Root::Remote(others.len())), InvalidArgument, "the root is");
    assert_fails(inter.gather(0, Root::Remote(usize::MAX - 3)), InvalidArgument, "no rank is above");
    assert_fails(inter.all_to_all(&[0; 6]), InvalidArgument, "has 6 values");
    assert_fails(inter.all_gather_into(&[0], &mut [0; 7]), InvalidArgument, "equal blocks");
    assert_fails(inter.all_reduce_into(&[0; 2], &mut [0], Sum), InvalidArgument, "the result has 2 values");
    assert_fails(inter.reduce_scatter_into(&[0; 6], &mut [0], Sum), InvalidArgument, "the result has");
    assert_fails(inter.clone().disconnect(), InvalidArgument, "other clones");

    // One rank's mistake fails the constructor in both groups.
    let local = world.split(is_small.into(), 0)?;
    let create = |leader| InterComm::create(&local, leader, world, others[0], 0);
    assert_eq!(create(if me == 4 { usize::MAX } else { 0 }).unwrap_err().kind(), InvalidArgument);
    assert_eq!(inter.split(if me == 0 { usize::MAX } else { 0 }, 0).unwrap_err().kind(), InvalidArgument);
    assert_fails(InterComm::create(world, 0, world, 1, 0), InvalidArgument, "is in the local group");
    let nobody = world.group().include([])?;
    assert_fails(InterComm::from_groups(&inter.group(), 0, &nobody, 0, ""), InvalidArgument, "is empty");
    assert_eq!(create(0)?.all_gather(me)?, others);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn what_arrives_from_the_other_group_is_checked(world: &Comm) -> Result<()> {
    let inter = InterComm::create(&rmpi::comm_self()?, 0, world, 1 - world.rank(), 0)?;
    assert_eq!(inter.all_gather_varying(&[world.rank()])?, [[1 - world.rank()]]);
    if world.rank() == 0 {
        inter.broadcast(&mut 2_u8, Root::This)?;
        inter.reduce_into(&[1; 100], &mut [], Sum, Root::Remote(0))?;
        inter.send_serde("text", 0, 0)?;
    } else {
        let (mut flag, mut room) = (false, [0; 4]);
        assert_fails(inter.broadcast(&mut flag, Root::Remote(0)), TypeMismatch, "u8");
        assert!(inter.reduce_into(&[], &mut room[..2], Sum, Root::This).is_err());
        assert_eq!((flag, &room[2..]), (false, &[0, 0][..]));
        assert_fails(inter.recv_serde::<u8>(0, 0), InvalidData, "from rank 0");
    }
    Ok(())
}

/// There are handles only in a process that has the C library.
#[rmpi::test(ranks = 5)]
fn it_has_a_handle_where_the_world_has_one(world: &Comm) -> Result<()> {
    let Sides { inter, others, .. } = sides(world)?;
    // SAFETY: each handle is that of a live communicator, or there are none.
    unsafe {
        let Ok(intra) = world.as_raw::<usize>() else {
            assert_fails(inter.as_fortran(), InvalidArgument, "there are no C handles");
            assert_fails(InterComm::from_fortran(0), InvalidArgument, "there are no C handles");
            return Ok(());
        };
        assert_fails(InterComm::from_raw(intra), InvalidArgument, "is not an intercommunicator");
        assert_fails(Comm::from_raw(inter.as_raw::<usize>()?), InvalidArgument, "InterComm::from_raw");
        assert_eq!(InterComm::from_fortran(inter.as_fortran()?)?.all_gather(world.rank())?, others);
    }
    inter.disconnect()
}
