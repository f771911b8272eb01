//! A work queue that finds primes. Rank 0 hands out ranges, and each other rank asks for the next by sending
//! the primes of its last. A matched probe tells rank 0 who sent a message before it receives it, at any length.
//!
//!     cargo build --release -p rmpi-examples && rmpirun -n 4 target/release/work_queue [LIMIT]

use rmpi::{ANY, Comm};

const NUMBERS_PER_TASK: u64 = 1000;
const WORK: u32 = 0;
const STOP: u32 = 1;
const FOUND: u32 = 2;

#[derive(Clone, Copy, rmpi::Datatype)]
struct Task {
    start: u64,
    end: u64,
}

impl Task {
    fn primes(self) -> Vec<u64> {
        let is_prime = |&n: &u64| (2..=n.isqrt()).all(|factor| n % factor != 0);
        (self.start.max(2)..self.end).filter(is_prime).collect()
    }
}

fn hand_out(world: &Comm, mut tasks: impl Iterator<Item = Task>) -> rmpi::Result<Vec<u64>> {
    let (mut primes, mut workers) = (Vec::new(), world.size() - 1);
    while workers > 0 {
        let message = world.matched_probe(ANY, FOUND)?;
        let worker = message.source();
        primes.extend(message.recv_vec::<u64>()?);
        match tasks.next() {
            Some(task) => world.send(&task, worker, WORK)?,
            None => {
                world.send(&(), worker, STOP)?;
                workers -= 1;
            }
        }
    }
    // Tasks are left only if there was no worker.
    primes.extend(tasks.flat_map(Task::primes));
    Ok(primes)
}

fn work(world: &Comm) -> rmpi::Result<()> {
    let mut primes = Vec::new();
    loop {
        world.send(&primes, 0, FOUND)?;
        let message = world.matched_probe(0, ANY)?;
        if message.tag() == STOP {
            return message.recv();
        }
        primes = message.recv::<Task>()?.primes();
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let limit: u64 = std::env::args().nth(1).map_or(Ok(5_000_000), |text| text.parse())?;
    let world = rmpi::init()?.world();
    if world.rank() > 0 {
        return Ok(work(&world)?);
    }
    let starts = (0..limit).step_by(NUMBERS_PER_TASK as usize);
    let primes =
        hand_out(&world, starts.map(|start| Task { start, end: limit.min(start + NUMBERS_PER_TASK) }))?;
    println!(
        "There are {} primes below {limit}, and their sum is {}.",
        primes.len(),
        primes.iter().sum::<u64>()
    );
    Ok(())
}
