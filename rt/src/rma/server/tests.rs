//! A server, in a process that is a job of its own, is given records that no correct origin sends.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rmpi_datatype::Operator;

use super::*;
use crate::comm;

use crate::runtime::process::{self, ThreadLevel};
use crate::runtime::progress;

/// The window is the middle third of the memory.
const SIZE: usize = 64;
const SUM: Opcode = Opcode::Update(UpdateOp::Combine(Operator::Sum, Primitive::I32));

fn record(opcode: Opcode, (offset, count): (isize, usize), layout: &[u8], operand_len: usize) -> Vec<u8> {
    let mut header = Header::new(opcode);
    (header.offset, header.count, header.fetches) = (offset, count, matches!(opcode, Opcode::Get).into());
    (header.layout_len, header.operand_len) = (layout.len(), operand_len);
    [header.as_bytes(), layout, &vec![1; operand_len]].concat()
}

/// The outcome of a packet, and the window afterwards. Nothing around the window may change.
fn serve(origin: i32, packet: &[u8], dynamic: bool) -> (Result<()>, Vec<u8>) {
    process::start_for_test(ThreadLevel::Multiple);
    let (comm, mut memory) = (comm::this().unwrap().dup().unwrap(), vec![0_u8; 3 * SIZE]);
    let (base, mut packet) = (memory.as_mut_ptr().wrapping_add(SIZE), packet.to_vec());
    let mut local_window = LocalWindow::private(&comm, base, SIZE, None);
    if dynamic {
        (local_window.base, local_window.size, local_window.attached) =
            (std::ptr::null_mut(), 0, Some(Default::default()));
        local_window.attached().unwrap().insert(base.expose_provenance(), SIZE).unwrap();
        let (mut header, _) = Header::read_from_prefix(&packet).unwrap();
        header.offset = header.offset.wrapping_add_unsigned(base.addr());
        header.write_to_prefix(&mut packet).unwrap();
    }
    let mut server = Server::new(Some(Arc::new(local_window)), comm.internal_channel(), Arc::default());
    let outcome = progress::block_on(server.serve(Rank(origin), &packet));
    assert!(memory[..SIZE].iter().chain(&memory[2 * SIZE..]).all(|&byte| byte == 0), "{memory:?}");
    (outcome, memory[SIZE..2 * SIZE].to_vec())
}

fn strided(stride: isize) -> Vec<u8> {
    Datatype::hvector(2, 1, stride, &Primitive::I32.into()).unwrap().to_bytes()
}

#[test]
fn a_bad_record_is_an_error_that_changes_nothing() {
    let swap = Opcode::Update(UpdateOp::ReplaceIfEqual);
    let lock = record(Opcode::Lock(LockType::Shared), (0, 0), &[], 0);
    let bad = [
        record(Opcode::Put, (61, 4), &[], 4),
        record(Opcode::Put, (-1, 4), &[], 4),
        record(Opcode::Put, (isize::MAX, 4), &[], 4),
        record(Opcode::Put, (8, usize::MAX), &[], 4),
        record(Opcode::Put, (60, 4), &[], 8),
        record(Opcode::Put, (0, 1), &strided(-4), 8),
        record(Opcode::Put, (0, 1), &strided(61), 8),
        record(Opcode::Put, (0, 1), &strided(8)[1..], 8),
        record(Opcode::Put, (0, 4), &[], 4)[..size_of::<Header>() + 3].to_vec(),
        record(Opcode::Get, (0, SIZE + 1), &[], 0),
        record(Opcode::Get, (0, 4), &[], 4),
        record(SUM, (60, 4), &[], 8),
        record(SUM, (0, 6), &[], 6),
        record(swap, (0, 32), &[], 64),
        record(swap, (0, 8), &[], 8),
        record(Opcode::Flush, (0, 0), &[], 4),
        record(Opcode::Unlock(LockType::Shared), (0, 0), &[], 0),
        [&lock[..], &record(Opcode::Unlock(LockType::Exclusive), (0, 0), &[], 0)].concat(),
        lock.repeat(2),
        record(Opcode::Recall, (0, 0), &[], 0),
        vec![0xff; size_of::<Header>()],
    ];
    for (index, packet) in bad.iter().enumerate() {
        let (outcome, window) = serve(0, packet, false);
        assert!(outcome.is_err() && window == [0; SIZE], "record {index}");
    }
    let good = record(Opcode::Put, (60, 4), &[], 4);
    assert!(serve(1, &good, false).0.is_err() && serve(-1, &good, false).0.is_err());
    assert!(matches!(serve(0, &good, false), (Ok(()), window) if window[59..] == [0, 1, 1, 1, 1]));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_access_is_carried_out_exactly_if_it_lies_in_the_window(
        (sums, dynamic) in any::<(bool, bool)>(),
        offset in prop_oneof![8 => -12..80_isize, 1 => Just(isize::MIN), 1 => Just(isize::MAX)],
        count in prop_oneof![8 => 1..3_usize, 1 => Just(1 << 61), 1 => Just(usize::MAX)],
        stride in prop_oneof![4..30_isize, -30..-4_isize],
        values in 1..4_usize,
    ) {
        let packet = record(if sums { SUM } else { Opcode::Put }, (offset, count), &strided(stride), 4 * values);
        // A type's extent is rounded up to its alignment, so the type itself says where it ends.
        let span = Datatype::from_bytes(&strided(stride)).unwrap().span(count);
        let from = |displacement| offset as i128 + displacement as i128;
        let inside = span.is_ok_and(|span| from(span.start) >= 0 && from(span.end) <= SIZE as i128);
        let written = serve(0, &packet, dynamic).1.iter().filter(|&&byte| byte == 1).count();
        prop_assert_eq!(written, if inside && values <= 2 * count { 4 * values } else { 0 });
    }
}
