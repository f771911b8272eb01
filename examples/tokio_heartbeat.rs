//! MPI beside tokio. Each rank counts primes on a thread for blocking work, and meanwhile sends heartbeats on a timer.
//! A task on rank 0 awaits the reports of all, and complains when none comes for a while. No thread spins.
//!
//!     cargo build --release -p rmpi-examples && rmpirun -n 4 target/release/tokio_heartbeat [LIMIT]

use std::time::Duration;

use rmpi::{ANY, Comm};
use tokio::time::timeout;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// A rank's count of primes, or `None` while it is still counting.
type Report = Option<usize>;

const HEARTBEAT: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(5);

/// Counts the primes among this rank's share of the numbers below `limit`.
fn count_primes(world: &Comm, limit: usize) -> usize {
    let is_prime = |&n: &usize| (2..=n.isqrt()).all(|factor| n % factor != 0);
    (2 + world.rank()..limit).step_by(world.size()).filter(is_prime).count()
}

async fn work(world: Comm, limit: usize) -> Result<()> {
    let copy = world.clone();
    let mut counting = tokio::task::spawn_blocking(move || count_primes(&copy, limit));
    loop {
        let report: Report = timeout(HEARTBEAT, &mut counting).await.ok().transpose()?;
        world.isend_serde(&report, 0, 0)?.await?;
        if report.is_some() {
            return Ok(());
        }
    }
}

async fn collect(world: Comm) -> rmpi::Result<usize> {
    let (mut total, mut working) = (0, Vec::from_iter(0..world.size()));
    while !working.is_empty() {
        let mut receiving = world.irecv_serde::<Report>(ANY, 0)?;
        // The timeout only borrows the request, so no report is lost when it expires.
        let (report, status) = loop {
            match timeout(PATIENCE, receiving.with_status()).await {
                Ok(received) => break received?,
                Err(_) => eprintln!("No news of the ranks {working:?}"),
            }
        };
        if let Some(count) = report {
            total += count;
            working.retain(|&rank| Some(rank) != status.source());
        }
    }
    Ok(total)
}

fn main() -> Result<()> {
    let limit = std::env::args().nth(1).map_or(Ok(20_000_000), |text| text.parse())?;
    let world = rmpi::init()?.world();
    tokio::runtime::Builder::new_current_thread().enable_time().build()?.block_on(async {
        let collecting = (world.rank() == 0).then(|| tokio::spawn(collect(world.clone())));
        work(world, limit).await?;
        if let Some(collecting) = collecting {
            println!("There are {} primes below {limit}.", collecting.await??);
        }
        Ok(())
    })
}
