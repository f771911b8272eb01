//! Groups.

use rmpi_rt::object::group::{Comparison, Group};
use rmpi_rt::{Rank, Result, ensure};

use crate::abi;
use crate::kind::{OutArray, Pointer};

entry_points!("groups");

pub fn comparison_code(comparison: Comparison) -> i32 {
    match comparison {
        Comparison::Identical => abi::MPI_IDENT,
        Comparison::Congruent => abi::MPI_CONGRUENT,
        Comparison::Similar => abi::MPI_SIMILAR,
        Comparison::Unequal => abi::MPI_UNEQUAL,
    }
}

fn translate(from: &Group, ranks: &[Rank], to: &Group, translated: OutArray<Rank>) -> Result<()> {
    let ranks = from.translate(ranks, to)?;
    translated.fill(ranks.into_iter().map(|rank| rank.unwrap_or(Rank(abi::MPI_UNDEFINED))))
}

/// # Safety
/// `ranges` must be null or point to `count` triplets of `int`.
unsafe fn expand(group: &Group, count: usize, ranges: Pointer) -> Result<Vec<Rank>> {
    ensure!(count == 0 || !ranges.is_null(), Arg, "ranges is a null pointer");
    // SAFETY: null was refused above, so this function's contract makes `count` triplets readable.
    group.expand(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(ranges.cast(), count) } })
}
