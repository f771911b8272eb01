//! Plain messages.

use rmpi::{ANY, DataMut, Result, ViewMut};

use crate::harness::{Bench, Case, KIB, MIB, aligned, pattern, zeros};

pub const CASES: &[Case] = &[
    ("pingpong_8B", |bench| pingpong(bench, 8)),
    ("pingpong_4K", |bench| pingpong(bench, 4 * KIB)),
    ("pingpong_1M", |bench| pingpong(bench, MIB)),
    ("pingpong_strided", strided),
    ("stream_8B", |bench| stream(bench, 8)),
    ("stream_4K", |bench| stream(bench, 4 * KIB)),
    ("exchange_256K", exchange),
    ("mprobe_8B", matched_probe),
];

fn bounce(
    bench @ &Bench { ref world, rank, other, .. }: &Bench,
    data: &mut (impl DataMut + ?Sized),
) -> Result<()> {
    bench.measure(2, || {
        if rank == 0 {
            world.send(data, other, 0)?;
        }
        world.recv_into(data, other, 0)?;
        if rank == 1 { world.send(data, other, 0) } else { Ok(()) }
    })
}

fn pingpong(bench: &Bench, bytes: usize) -> Result<()> {
    let data = bench.one_sided_pattern(bytes);
    bounce(bench, data)?;
    assert!(*data == pattern(bytes, 0));
    Ok(())
}

fn strided(bench: &Bench) -> Result<()> {
    let start = |at: usize| if bench.rank == 0 { at as f64 } else { -1.0 };
    let data = aligned(&Vec::from_iter((0..400_000).map(start)));
    bounce(bench, &mut ViewMut::strided(data, 200_000, 1, 2)?)?;
    assert!(
        data.iter().enumerate().all(|(at, &value)| value == if at % 2 == 0 { at as f64 } else { start(at) })
    );
    Ok(())
}

/// A burst of messages one way, and an acknowledgement.
fn stream(bench @ &Bench { ref world, rank, other, .. }: &Bench, bytes: usize) -> Result<()> {
    const BURST: usize = 64;
    let data = bench.one_sided_pattern(BURST * bytes);
    bench.measure(BURST, || {
        world.scope(|scope| {
            for message in data.chunks_exact_mut(bytes) {
                if rank == 0 { scope.send(message, other, 1) } else { scope.recv_into(message, other, 1) }?;
            }
            Ok(())
        })?;
        if rank == 0 { world.recv::<()>(other, 2) } else { world.send(&(), other, 2) }
    })?;
    assert!(*data == pattern(BURST * bytes, 0));
    Ok(())
}

fn exchange(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    let (mine, theirs) = (aligned(&pattern(256 * KIB, rank)), zeros::<u8>(256 * KIB));
    bench.measure(2, || {
        world.send_recv(mine, other, theirs, other, 0)?;
        world.send_recv(theirs, other, mine, other, 0).map(drop)
    })?;
    assert!(*theirs == pattern(256 * KIB, other));
    Ok(())
}

fn matched_probe(bench @ &Bench { ref world, rank, other, .. }: &Bench) -> Result<()> {
    let data = bench.one_sided_pattern(8);
    bench.measure(2, || {
        if rank == 0 {
            world.send(data, other, 0)?;
        }
        let message = world.matched_probe(ANY, ANY)?;
        let len = message.count::<u8>()?;
        message.recv_into(&mut data[..len])?;
        if rank == 1 { world.send(data, other, 0) } else { Ok(()) }
    })?;
    assert!(*data == pattern(8, 0));
    Ok(())
}
