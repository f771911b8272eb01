//! Groups.

use rmpi_rt::object::group::{Comparison, Group};
use rmpi_rt::{Rank, Result, ensure};

use crate::abi;
use crate::kind::{Held, OutArray, Pointer};

entry_points!("groups");

pub fn comparison(comparison: Comparison) -> i32 {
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

unsafe fn expand(group: &Group, count: usize, ranges: Pointer) -> Result<Vec<Rank>> {
    ensure!(count == 0 || !ranges.is_null(), Arg, "ranges is a null pointer");
    // SAFETY: the caller's array has `count` triplets.
    group.expand(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(ranges.cast(), count) } })
}

/// Unlike other predefined handles, `MPI_GROUP_EMPTY` may be freed, since constructors return it.
fn free(group: Held<Group>) -> Result<()> {
    group.release();
    Ok(())
}
