//! C handles. `scripts/test` runs all these tests a second time, with the C library preloaded.

use rmpi::ErrorKind::*;
use rmpi::{Comm, Result};

use crate::assert_fails;

#[rmpi::test(ranks = 2)]
fn there_are_handles_exactly_when_the_c_library_is_loaded(world: &Comm) -> Result<()> {
    if !std::env::var("LD_PRELOAD").is_ok_and(|libraries| libraries.contains("libmpi")) {
        assert_fails(world.as_raw::<usize>(), InvalidArgument, "rmpi's C library is not loaded");
        assert_fails(rmpi::raw_info_null::<usize>(), InvalidArgument, "rmpi's C library is not loaded");
        return Ok(());
    }
    let reversed = world.split(0, 1 - world.rank())?;
    assert_eq!(reversed.as_raw::<usize>()?, reversed.clone().as_raw::<usize>()?);
    // SAFETY: `reversed` keeps its handle alive.
    let same = unsafe { Comm::from_fortran(reversed.as_fortran()?) }?;
    same.send(&world.rank(), 1 - same.rank(), 0)?;
    assert_eq!(reversed.recv::<usize>(rmpi::ANY, 0)?, 1 - world.rank());
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn the_world_needs_no_passing(world: &Comm) -> Result<()> {
    rmpi::world().send(&world.rank(), 1 - world.rank(), 0)?;
    assert_eq!(world.recv::<usize>(rmpi::ANY, 0)?, 1 - rmpi::world().rank());
    assert_fails(rmpi::init(), Other, "Use rmpi::world()");
    Ok(())
}

#[test]
#[should_panic = "MPI is not initialised. Call rmpi::init or MPI_Init first"]
fn there_is_no_world_before_mpi_starts() {
    rmpi::world();
}
