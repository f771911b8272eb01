//! What every [`Transport`] must do, checked on real shared memory, real sockets and real providers of libfabric.
//!
//! A new transport adds a function to `fixtures` that connects some instances of it, and a line to `suite!` here.

mod cases;
pub(crate) mod fixtures;

use self::cases::Ranks;
use crate::Policy;
use crate::tcp::{Tcp, kernel::Kernel};

/// Runs the common cases, and those after `also`, on the ranks that each expression holds, which are none if libfabric is missing.
macro_rules! suite {
    (also $also:tt $($name:ident: $ranks:expr,)+) => {$(
        mod $name {
            use super::*;

            suite!(@cases $ranks; $also
                frames_of_every_length_arrive_whole_and_in_order
                pieces_are_cut_at_the_grain_and_summed
                a_refused_send_does_nothing_and_room_returns
                both_may_send_first
                a_stopped_poll_leaves_the_later_frames
                a_body_may_be_delivered_in_the_sinks_memory
                fast_paths_keep_the_order
                a_flushed_frame_arrives_with_no_help_from_its_sender
                a_remote_read_copies_all_or_fails
                a_burst_leaves_by_the_next_poll
                rdma_moves_just_its_bytes_or_is_refused
            );
        }
    )+};
    (@cases $ranks:expr; [$($also:ident)*] $($case:ident)+) => { suite!(@tests $ranks; $($also)* $($case)+); };
    (@tests $ranks:expr; $($case:ident)+) => {$(
        #[test]
        fn $case() {
            $ranks.into_iter().for_each(cases::$case);
        }
    )+};
}

/// libfabric 1.17 is the system's. `scripts/test` fetches the other. One process cannot load both.
const OFI_1: &str = "libfabric.so.1";
pub(crate) const OFI_2: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-tools/libfabric/lib/libfabric.so.1");

fn tcp(policy: Policy) -> Ranks<Tcp<Kernel>> {
    Ranks::new(fixtures::tcp_with(policy)).connected()
}

fn ofi(file: &str, provider: &str) -> Option<Ranks<crate::ofi::Ofi>> {
    fixtures::ofi(file, provider).map(|all| Ranks::new(all).connected())
}

suite! {
    also [a_receiver_that_stalls_holds_up_no_other]
    shm: [Ranks::new(fixtures::shm())],
    tcp: [Ranks::new(fixtures::tcp())],
    tcp_retransmitting: [tcp(Policy { retransmit: true, ..Policy::default() })],
    tcp_summing: [tcp(Policy { retransmit: true, checksum: true, ..Policy::default() })],
    tcp_encrypting: [tcp(Policy { encrypt: true, ..Policy::default() })],
    port_over_shm: [Ranks::new(fixtures::port_over_shm())],
    port_over_both: [Ranks::new(fixtures::port_over_both())],
    port_over_ofi: fixtures::port_over_ofi(OFI_2).map(|all| Ranks::new(all).connected()),
    ofi_1_rxm: ofi(OFI_1, "tcp;ofi_rxm"),
    ofi_1_sockets: ofi(OFI_1, "sockets"),
    ofi_2_tcp: ofi(OFI_2, "tcp"),
    ofi_2_rxm: ofi(OFI_2, "tcp;ofi_rxm"),
    ofi_2_shm: ofi(OFI_2, "shm"),
    ofi_2_sockets: ofi(OFI_2, "sockets"),
}

// This provider completes its sends in one order for all peers, so a receiver that stalls does hold up the others.
suite! {
    also []
    ofi_1_shm: ofi(OFI_1, "shm"),
}

mod ofi_1_unconnected {
    use super::*;

    suite!(@tests fixtures::ofi(OFI_1, "tcp;ofi_rxm").map(Ranks::new); both_may_send_first);
}

mod ofi_2_unconnected {
    use super::*;

    suite!(@tests fixtures::ofi(OFI_2, "tcp").map(Ranks::new); both_may_send_first);
}
