//! Survives the death of a rank, by going back to a checkpoint that the ranks keep in memory.
//!
//! The cells of a ring are updated from their neighbours, step by step. Each rank owns a block of them. At a
//! checkpoint it saves that block, and gives a copy to the next rank. So any rank may die, and so may several, unless
//! they are neighbours and die between the same two checkpoints. The survivors share out the saved cells afresh.
//!
//! Each `RANK@STEP` makes a rank kill itself at that step, and the result stays the same:
//!
//!     cargo build --release -p rmpi-examples && rmpirun --with-ft ulfm -n 4 target/release/checkpoint 2@450 0@720

use std::error::Error;
use std::ops::Range;

use rmpi::{Comm, ErrorKind, op};

const CELLS: usize = 10_000;
const STEPS: usize = 1000;
/// The steps from one checkpoint to the next.
const INTERVAL: usize = 100;

/// A cell's place on the ring, and its value.
type Cell = (usize, u64);

fn block_of(rank: usize, comm: &Comm) -> Range<usize> {
    CELLS * rank / comm.size()..CELLS * (rank + 1) / comm.size()
}

/// Gathers this rank's block from the cells that the survivors have `saved`.
fn restore(comm: &Comm, saved: &[Cell]) -> rmpi::Result<Vec<Cell>> {
    let part = |rank| saved.iter().copied().filter(|(at, _)| block_of(rank, comm).contains(at)).collect();
    let parts: Vec<Vec<Cell>> = (0..comm.size()).map(part).collect();
    let mut block = comm.all_to_all_varying(&parts)?.concat();
    block.sort_unstable();
    block.dedup();
    assert_eq!(block.len(), block_of(comm.rank(), comm).len(), "both copies of some cells are lost");
    Ok(block)
}

/// Takes `block` through `steps`. Returns the checkpoint after them, and a digest of the whole ring.
fn advance(
    comm: &Comm,
    block: &mut [Cell],
    steps: Range<usize>,
    dies_at: &[usize],
) -> rmpi::Result<(Vec<Cell>, u64)> {
    let (next, previous) = ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size());
    for step in steps {
        if dies_at.contains(&step) {
            // SAFETY: raising SIGKILL runs no code of this process.
            unsafe { libc::raise(libc::SIGKILL) };
        }
        let (mut before, mut after) = (0_u64, 0_u64);
        comm.send_recv(&block[block.len() - 1].1, next, &mut before, previous, 0)?;
        comm.send_recv(&block[0].1, previous, &mut after, next, 1)?;
        for at in 0..block.len() {
            let (old, following) = (block[at].1, block.get(at + 1).map_or(after, |cell| cell.1));
            block[at].1 = old.wrapping_mul(31).wrapping_add(before ^ following.rotate_left(7));
            before = old;
        }
    }
    let mut copy = vec![(0, 0); block_of(previous, comm).len()];
    comm.send_recv(&*block, next, &mut copy, previous, 2)?;
    let digest = comm.all_reduce(block.iter().fold(0, |all, cell| all ^ cell.1), op::BitXor)?;
    Ok(([&*block, &copy].concat(), digest))
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut comm = rmpi::init()?.world();
    assert!(comm.size() <= CELLS, "every rank needs a cell");
    let mut dies_at = Vec::new();
    for word in std::env::args().skip(1) {
        let (rank, step) = word.split_once('@').ok_or("each argument must be RANK@STEP")?;
        dies_at.extend((rank.parse::<usize>()? == comm.rank()).then_some(step.parse::<usize>()?));
    }

    // The first checkpoint needs no copy, since any rank can compute it.
    let initial = |comm: &Comm| Vec::from_iter(block_of(comm.rank(), comm).map(|at| (at, at as u64)));
    let (mut step, mut saved, mut digest) = (0, Vec::new(), 0);
    // It is absent after a failure.
    let mut current = None;
    while step < STEPS {
        let block = match current.take() {
            Some(block) => Ok(block),
            None if step == 0 => Ok(initial(&comm)),
            None => restore(&comm, &saved),
        };
        let outcome = block.and_then(|mut block| {
            advance(&comm, &mut block, step..step + INTERVAL, &dies_at).map(|checkpoint| (block, checkpoint))
        });
        match &outcome {
            Ok(_) => {}
            // Other ranks may be waiting for this one.
            Err(error) if matches!(error.kind(), ErrorKind::ProcessFailed | ErrorKind::Revoked) => {
                comm.revoke()?
            }
            Err(error) => panic!("{error}"),
        }
        // The old checkpoint is given up only once all agree that they have the new one.
        if let Ok(1) = comm.agree(outcome.is_ok().into()) {
            let block;
            (block, (saved, digest)) = outcome?;
            (step, current) = (step + INTERVAL, Some(block));
        } else {
            comm = comm.shrink()?;
            if comm.rank() == 0 {
                println!("Going back to step {step}, on {} of the ranks.", comm.size());
            }
        }
    }
    if comm.rank() == 0 {
        println!("After {STEPS} steps the digest is {digest:016x}.");
    }
    Ok(())
}
