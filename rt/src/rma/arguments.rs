//! The arguments that the one-sided calls ignore, which a binding must therefore not check.

use rmpi_datatype::Operator;

use crate::Rank;
use crate::object::op::Op;

/// Whether `MPI_Get_accumulate` and `MPI_Fetch_and_op` read their origin buffer under `op`.
#[inline(always)]
pub fn reads_origin(op: &Op) -> bool {
    op.operator() != Some(Operator::NoOp)
}

/// The elements in each buffer of `MPI_Fetch_and_op` and `MPI_Compare_and_swap`: none for `MPI_PROC_NULL`.
#[inline(always)]
pub fn atomic_count(target: Rank) -> usize {
    (target != Rank::NULL).into()
}
