//! The cases of `scripts/bench/cases` that the Rust API can express, under the same names, on two ranks. What
//! follows a `+` tells a second way to write a case.
//!
//! With no argument it lists them as `group/case`. Given one, it prints `case nanoseconds`: the median of five samples
//! of at least 10 ms, on the slowest rank. A case that moves data checks its result.
//!
//!     cargo build --release -p rmpi --example bench
//!     rmpirun -n 2 target/release/examples/bench p2p/pingpong_8B

mod coll;
mod harness;
mod p2p;
mod patterns;
mod rma;

use rmpi::Result;

use self::harness::{Bench, Case};

/// Each group has the name of the C program with its cases.
const GROUPS: [(&str, &[Case]); 5] = [
    ("p2p", p2p::CASES),
    ("patterns", patterns::CASES),
    ("coll", coll::CASES),
    ("coll_more", coll::MORE_CASES),
    ("rma", rma::CASES),
];

fn main() -> Result<()> {
    let mut cases = GROUPS.iter().flat_map(|(group, cases)| {
        cases.iter().map(move |&(name, run)| (format!("{group}/{name}"), name, run))
    });
    let Some(wanted) = std::env::args().nth(1) else {
        cases.for_each(|(path, ..)| println!("{path}"));
        return Ok(());
    };
    let Some((_, name, run)) = cases.find(|(path, ..)| *path == wanted) else {
        eprintln!("there is no case {wanted}. Give no argument for a list");
        std::process::exit(2);
    };
    let world = rmpi::init()?.world();
    assert_eq!(world.size(), 2, "the benchmark needs two ranks");
    run(&Bench { rank: world.rank(), other: 1 - world.rank(), world, name })
}
