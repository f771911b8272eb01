//! Windows. Rank 0 reaches into rank 1, within one epoch.

use rmpi::{Epoch, Result, op};

use crate::harness::{Bench, Case, MIB, aligned};

pub const CASES: &[Case] = &[
    ("put_8B", |bench| put(bench, 1)),
    ("put_1M", |bench| put(bench, MIB / 8)),
    ("get_8B", |bench| {
        in_epoch(bench, |epoch| epoch.load(1, 0).map(|value| assert_eq!(value, INITIAL))).map(drop)
    }),
    ("fetch_and_op", |bench| {
        let mut next = INITIAL..;
        in_epoch(bench, |epoch| {
            epoch.fetch_and_op(1, 1, 0, op::Sum).map(|old| assert_eq!(Some(old), next.next()))
        })
        .map(drop)
    }),
];

const INITIAL: u64 = 7;

/// Times `step` on rank 0. Returns this rank's array.
fn in_epoch(bench: &Bench, mut step: impl FnMut(&Epoch<u64>) -> Result<()>) -> Result<Vec<u64>> {
    let mut window = bench.world.window(MIB / 8, INITIAL)?;
    window.lock_all(|epoch| bench.measure(1, || if bench.rank == 0 { step(epoch) } else { Ok(()) }))?;
    let array = window.local(|array| array.to_vec())?;
    window.free().map(|()| array)
}

fn put(bench: &Bench, len: usize) -> Result<()> {
    let values: &'static [u64] = aligned(&Vec::from_iter(0..len as u64));
    let array = in_epoch(bench, |epoch| epoch.put(values, 1, 0).and_then(|()| epoch.flush()))?;
    assert!(bench.rank == 0 || array.starts_with(values));
    Ok(())
}
