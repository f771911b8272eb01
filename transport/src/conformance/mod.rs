//! What every [`Transport`] must do, checked on real shared memory and real sockets.
//!
//! A new transport adds a function to `fixtures` that connects some instances of it, and a line to `suite!` here.

mod cases;
pub(crate) mod fixtures;

/// Runs every case on each fixture.
macro_rules! suite {
    ($($fixture:ident),+) => {$(
        mod $fixture {
            suite!(@cases $fixture:
                frames_of_every_length_arrive_whole_and_in_order
                pieces_are_cut_at_the_grain_and_summed
                a_refused_send_does_nothing_and_room_returns
                a_receiver_that_stalls_holds_up_no_other
                both_may_send_first
                a_stopped_poll_leaves_the_later_frames
                a_body_may_be_delivered_in_the_sinks_memory
                fast_paths_keep_the_order
                a_flushed_frame_arrives_with_no_help_from_its_sender
                a_remote_read_copies_all_or_fails
            );
        }
    )+};
    (@cases $fixture:ident: $($case:ident)+) => {$(
        #[test]
        fn $case() {
            super::cases::$case(super::cases::Ranks::new(super::fixtures::$fixture()));
        }
    )+};
}

suite!(shm, tcp, port_over_shm, port_over_both);
