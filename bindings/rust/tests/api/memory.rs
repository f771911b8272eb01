//! Calls that need more memory than there is.

use rmpi::ErrorKind::Other;
use rmpi::{Comm, File, Result, ViewMut, op};
use serde::{Serialize, Serializer};

use crate::assert_fails;

const LARGE: usize = 256 << 20;

/// Lets this process map only a small part of [`LARGE`] more.
fn limit_memory() {
    let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
    let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
    // SAFETY: both calls only read their arguments.
    unsafe {
        let bytes = pages * libc::sysconf(libc::_SC_PAGESIZE) as u64 + (32 << 20);
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }), 0);
    }
}

struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[rmpi::test(ranks = 1)]
fn a_result_too_large_for_memory_is_an_error(world: &Comm) -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let file = File::create(world, directory.path().join("empty"))?;
    let mut large = vec![0_u8; LARGE];
    limit_memory();
    assert_fails(world.reduce_scatter_varying(&large, &[LARGE], op::Sum), Other, "cannot allocate");
    assert_fails(world.all_to_all(large.as_chunks::<LARGE>().0).map(drop), Other, "cannot allocate");
    assert_fails(world.all_gather_varying(&large), Other, "cannot allocate");
    assert_fails(world.send_serde(&Bytes(&large), 0, 0), Other, "cannot allocate");
    let mut scattered = ViewMut::strided(&mut large, 2, LARGE / 2 - 1, LARGE / 2)?;
    assert_fails(file.read_at(&mut scattered, 0), Other, "cannot allocate");
    assert_fails(file.write_at(&scattered, 0), Other, "cannot allocate");
    file.close()
}

#[rmpi::test(ranks = 1)]
#[ignore = "another test runs it"]
fn a_slice_that_claims_too_much(world: &Comm) -> Result<()> {
    static TABLE: [u32; 4] = [1, 2, 3, 4];
    let table = std::hint::black_box(TABLE.as_ptr());
    world.send_recv(&TABLE[..], 0, &mut [0_u32; 4][..], 0, 0)?;
    // SAFETY: none. This is the mistake under test, and the check ends the job before the slice is read.
    world.send(unsafe { std::slice::from_raw_parts(table, 5) }, 0, 0)
}

#[test]
fn check_reports_a_slice_that_runs_past_its_memory() {
    let report = crate::failure_with(&[("RMPI_CHECK", "1")], "memory::a_slice_that_claims_too_much").unwrap();
    assert!(report.contains("the slice needs 20 bytes") && report.contains("TABLE` has 16"), "{report}");
}

#[rmpi::test(ranks = 1)]
fn a_message_too_large_for_memory_fails_a_receive_of_any_length(world: &Comm) -> Result<()> {
    let large = vec![0_u8; LARGE];
    limit_memory();
    let (receiving, sending) = (world.irecv_vec::<u8>(0, 0)?, world.isend(large, 0, 0)?);
    assert_fails(receiving.wait(), Other, "cannot allocate");
    sending.wait().map(drop)
}
