//! Placing shared memory on a NUMA node.

use std::ops::Range;
use std::ptr::null_mut;

use crate::Region;

/// A bit for each of the most nodes that Linux can have.
type NodeMask = [u64; 16];
/// The kernel takes a mask's length in bits, plus one.
const MASK_BITS: usize = 8 * size_of::<NodeMask>() + 1;
/// Asks `get_mempolicy` for the nodes that the process may use.
const MPOL_F_MEMS_ALLOWED: usize = 4;

/// The calling thread's memory policy, and the nodes that `flags` ask for.
fn policy(flags: usize) -> Option<(libc::c_int, NodeMask)> {
    let (mut mode, mut nodes) = (0, NodeMask::default());
    // SAFETY: the kernel writes an int, and no more bits of the mask than it has.
    let result = unsafe {
        libc::syscall(libc::SYS_get_mempolicy, &raw mut mode, &raw mut nodes, MASK_BITS, 0_usize, flags)
    };
    (result == 0).then_some((mode, nodes))
}

/// The node that the calling thread runs on.
fn own_node() -> usize {
    let mut node = 0_u32;
    // SAFETY: the kernel writes one unsigned int, and takes null for the other results.
    unsafe { libc::syscall(libc::SYS_getcpu, null_mut::<u32>(), &raw mut node, null_mut::<u8>()) };
    node as usize
}

/// Has the whole pages of `ranges` come from the calling thread's node while that has memory, whichever process touches
/// them first. It does nothing if there is no choice, or if the user has set a policy, as with `numactl`.
pub(crate) fn prefer_own_node(region: &Region, ranges: &[Range<usize>]) {
    let has_choice = |(_, nodes): (_, NodeMask)| nodes.iter().map(|word| word.count_ones()).sum::<u32>() > 1;
    if !policy(MPOL_F_MEMS_ALLOWED).is_some_and(has_choice)
        || policy(0).is_none_or(|(mode, _)| mode != libc::MPOL_DEFAULT)
    {
        return;
    }
    let (node, mut nodes) = (own_node(), NodeMask::default());
    nodes[node / 64] = 1 << (node % 64);
    // SAFETY: sysconf has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    for range in ranges {
        let start = range.start.next_multiple_of(page);
        let (address, len) =
            (region.as_ptr().wrapping_add(start), (range.end / page * page).saturating_sub(start));
        // SAFETY: the kernel only reads the mask, and a policy changes no contents. A failure costs nothing but speed.
        unsafe {
            libc::syscall(
                libc::SYS_mbind,
                address,
                len,
                libc::MPOL_PREFERRED as usize,
                &raw const nodes,
                MASK_BITS,
                0_usize,
            )
        };
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use nix::sched::{CpuSet, sched_setaffinity};
    use nix::unistd::Pid;

    use super::*;
    use crate::Transport;
    use crate::shm::test_ranks::{Traffic, ranks};

    /// The node of the page at `address`.
    fn node_of(address: *mut u8) -> usize {
        const NODE_AT_ADDRESS: usize = 3;
        let mut node = 0_i32;
        assert_eq!(
            unsafe {
                libc::syscall(
                    libc::SYS_get_mempolicy,
                    &raw mut node,
                    0_usize,
                    0_usize,
                    address,
                    NODE_AT_ADDRESS,
                )
            },
            0
        );
        node as usize
    }

    #[test]
    #[ignore = "needs CPUs 0 and 1 on different nodes, as scripts/full/numa has them"]
    fn queues_lie_with_their_reader_and_pools_with_their_writer() {
        let move_to = |cpu| {
            let mut cpus = CpuSet::new();
            cpus.set(cpu).unwrap();
            sched_setaffinity(Pid::from_raw(0), &cpus).unwrap();
            assert_eq!(own_node(), cpu);
        };
        let mut all = ranks::<2>(false, move_to);
        let mut traffic = [Traffic::<2>::default(), Traffic::default()];
        for rank in (0..2).cycle().take(80) {
            move_to(rank);
            assert!(traffic[rank].send(&mut all[rank], 1 - rank));
            all[rank].poll(true, &mut traffic[rank]).unwrap();
        }
        let segment = &all[0].host.segment;
        for rank in 0..2 {
            // A page that nobody has touched would now come from the other node.
            move_to(1 - rank);
            let pages = [
                segment.inbox(rank, 0).content(0),
                segment.ring(rank, 0, 0).content(0),
                segment.pool(rank, 0),
            ];
            assert_eq!(pages.map(node_of), [rank; 3]);
        }
    }
}
