//! Ping-pong and Allreduce on two ranks. It prints a line of `case nanoseconds` for each case, or for those
//! whose name contains the argument: the median of five samples of at least 10 ms, on the slowest rank.
//!
//!     cargo build --release -p rmpi --example bench && rmpirun -n 2 target/release/examples/bench [CASE]

use std::time::Instant;

use rmpi::{Comm, Result, op};

const SHORTEST_SAMPLE_NS: f64 = 10e6;

fn measure(world: &Comm, name: &str, per_step: f64, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    let mut sample = |repeats: u64| {
        world.barrier()?;
        let start = Instant::now();
        for _ in 0..repeats {
            step()?;
        }
        world.all_reduce(start.elapsed().as_nanos() as f64, op::Max)
    };
    let mut repeats = 1;
    sample(1)?;
    while sample(repeats)? < SHORTEST_SAMPLE_NS {
        repeats *= 2;
    }
    let mut samples = (0..5).map(|_| sample(repeats)).collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    if world.rank() == 0 {
        println!("{name} {:.1}", samples[2] / repeats as f64 / per_step);
    }
    Ok(())
}

/// `len` values on a page boundary. How fast a copy is depends on where it starts.
fn aligned<T: Copy + Default>(len: usize) -> &'static mut [T] {
    let room = vec![T::default(); len + 4096].leak();
    let start = room.as_ptr().align_offset(4096);
    &mut room[start..start + len]
}

fn pingpong(world: &Comm, name: &str, bytes: usize) -> Result<()> {
    let (rank, data) = (world.rank(), aligned::<u8>(bytes));
    let pattern = Vec::from_iter((0..bytes).map(|at| (at * 31 + (at >> 8) + 7) as u8));
    if rank == 0 {
        data.copy_from_slice(&pattern);
    }
    measure(world, name, 2.0, || {
        if rank == 0 {
            world.send(data, 1, 0)?;
        }
        world.recv_into(data, 1 - rank, 0)?;
        if rank == 1 {
            world.send(data, 0, 0)?;
        }
        Ok(())
    })?;
    assert!(*data == *pattern);
    Ok(())
}

fn allreduce(world: &Comm, name: &str, bytes: usize) -> Result<()> {
    let (mine, sums) = (aligned::<f64>(bytes / 8), aligned::<f64>(bytes / 8));
    mine.iter_mut().zip(world.rank()..).for_each(|(place, value)| *place = value as f64);
    measure(world, name, 1.0, || world.all_reduce_into(mine, sums, op::Sum))?;
    assert!(sums.iter().enumerate().all(|(at, &sum)| sum == (2 * at + 1) as f64));
    Ok(())
}

fn main() -> Result<()> {
    let world = rmpi::init()?.world();
    assert_eq!(world.size(), 2, "the benchmark needs two ranks");
    let filter = std::env::args().nth(1).unwrap_or_default();
    let wanted = |(name, _): &(&str, usize)| name.contains(&filter);
    let pingpongs = [("pingpong_8B", 8), ("pingpong_4K", 4 << 10), ("pingpong_1M", 1 << 20)];
    pingpongs.into_iter().filter(wanted).try_for_each(|(name, bytes)| pingpong(&world, name, bytes))?;
    let allreduces = [("allreduce_8B", 8), ("allreduce_16K", 16 << 10), ("allreduce_4M", 4 << 20)];
    allreduces.into_iter().filter(wanted).try_for_each(|(name, bytes)| allreduce(&world, name, bytes))
}
