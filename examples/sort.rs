//! Sample sort: every rank starts with random numbers, and ends with one sorted range of them all.
//!
//!     cargo build --release -p rmpi-examples && rmpirun -n 4 target/release/sort [NUMBERS_PER_RANK]

use std::hash::{BuildHasher, RandomState};

use rmpi::{Comm, op};

/// Returns this rank's part of the result. Every number in it is at least as large as those of lower ranks.
fn sort(world: &Comm, mut numbers: Vec<u64>) -> rmpi::Result<Vec<u64>> {
    numbers.sort_unstable();

    // Evenly spaced samples from all ranks show where to cut, so that the parts are about equal.
    let samples = Vec::from_iter(numbers.iter().copied().step_by(numbers.len() / world.size() + 1));
    let mut samples = world.all_gather_varying(&samples)?.concat();
    samples.sort_unstable();

    let (mut parts, mut rest) = (Vec::new(), &numbers[..]);
    for rank in 1..world.size() {
        let cut = samples.get(rank * samples.len() / world.size());
        let (part, above) = rest.split_at(rest.partition_point(|number| Some(number) < cut));
        parts.push(part);
        rest = above;
    }
    parts.push(rest);

    let mut mine = world.all_to_all_varying(&parts)?.concat();
    mine.sort();
    Ok(mine)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let count: usize = std::env::args().nth(1).map_or(Ok(1_000_000), |text| text.parse())?;
    let world = rmpi::init()?.world();
    let random = RandomState::new();
    let numbers = Vec::from_iter((0..count).map(|index| random.hash_one(index)));

    // The count and a checksum of all the numbers, which sorting must not change.
    let summary = |numbers: &[u64]| {
        world.all_reduce([numbers.len() as u64, numbers.iter().copied().fold(0, u64::wrapping_add)], op::Sum)
    };
    let before = summary(&numbers)?;
    let sorted = sort(&world, numbers)?;
    assert_eq!(summary(&sorted)?, before);

    let largest_before = world.exclusive_scan(sorted.last().copied().unwrap_or(0), op::Max)?;
    let in_order = largest_before.iter().chain(&sorted).is_sorted();
    assert!(world.all_reduce(in_order, op::And)?);
    if let Some(lens) = world.gather(sorted.len(), 0)? {
        println!("{} numbers are in order, in parts of {lens:?}.", before[0]);
    }
    Ok(())
}
