//! Types from other crates.

use std::net::Ipv4Addr;
use std::num::Wrapping;

use rmpi::ErrorKind::*;
use rmpi::{Comm, Datatype, Result, View, Wrapper};

use crate::assert_fails;
use crate::datatypes::packed;

/// Stands for another crate: nothing in it knows of rmpi.
mod foreign {
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Point<T> {
        pub x: T,
        pub y: T,
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    pub struct Segment {
        pub visible: bool,
        pub ends: [Point<f64>; 2],
        pub width: u16,
    }

    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(C, packed)]
    pub struct Tight(pub u8, pub u32);

    #[derive(Clone, Copy, Debug, PartialEq)]
    #[repr(transparent)]
    pub struct Vector<T>([T; 3]);

    impl<T: Copy> Vector<T> {
        pub fn splat(value: T) -> Self {
            Vector([value; 3])
        }

        pub fn x(self) -> T {
            self.0[0]
        }
    }

    // SAFETY: it is an array of a type for which zero bytes are a value.
    unsafe impl<T: bytemuck::Zeroable> bytemuck::Zeroable for Vector<T> {}
    // SAFETY: it is an array of a `Pod`.
    unsafe impl<T: bytemuck::Pod> bytemuck::Pod for Vector<T> {}
}

#[derive(Clone, Copy, Debug, Datatype)]
#[repr(transparent)]
struct Point<T: Datatype>(#[rmpi(fields(x, y))] foreign::Point<T>);

#[derive(Clone, Copy, Debug, Datatype)]
#[repr(transparent)]
struct Segment(#[rmpi(fields(width, ends: [Point<f64>; 2], visible))] foreign::Segment);

#[derive(Clone, Copy, Debug, Datatype)]
#[repr(transparent)]
struct Vector<T> {
    #[rmpi(pod)]
    inner: foreign::Vector<T>,
}

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
struct Mixed {
    own: u8,
    #[rmpi(with = Point<u16>)]
    point: foreign::Point<u16>,
    #[rmpi(fields(0))]
    counter: Wrapping<u8>,
    #[rmpi(fields(1, 0))]
    tight: foreign::Tight,
    #[rmpi(pod)]
    vectors: [foreign::Vector<u8>; 2],
    // SAFETY: an address is any four bytes.
    #[rmpi(unsafe(pod))]
    address: Ipv4Addr,
}

fn segment(number: usize) -> foreign::Segment {
    let ends = [1.0, -1.0].map(|y| foreign::Point { x: number as f64, y });
    foreign::Segment { visible: number.is_multiple_of(3), ends, width: number as u16 }
}

#[test]
fn described_fields_pack_in_the_order_of_the_description() -> Result<()> {
    let mixed = |step: u8| Mixed {
        own: step,
        point: foreign::Point { x: 0x0202 * u16::from(step), y: 0x0303 * u16::from(step) },
        counter: Wrapping(4 * step),
        tight: foreign::Tight(6 * step, 0x0505_0505 * u32::from(step)),
        vectors: [7 * step, 8 * step].map(foreign::Vector::splat),
        address: Ipv4Addr::from([9 * step; 4]),
    };
    let bytes = packed(&mixed(1));
    assert_eq!(bytes, [1, 2, 2, 3, 3, 4, 5, 5, 5, 5, 6, 7, 7, 7, 8, 8, 8, 9, 9, 9, 9]);
    let mut room = mixed(0);
    rmpi::unpack(&mut &bytes[..], &mut room)?;
    assert_eq!(room, mixed(1));
    assert_eq!(packed(&Segment(segment(3))), packed(&(3_u16, [3.0, 1.0, 3.0, -1.0], true)));
    Ok(())
}

#[test]
fn a_foreign_bool_is_validated() {
    let (bytes, mut room) = (packed(&(3_u16, [0.0; 4], 2_u8)), [segment(1)]);
    assert_fails(rmpi::unpack(&mut &bytes[..], Segment::wrap_slice_mut(&mut room)), InvalidData, "Segment");
    assert_eq!(room, [segment(1)]);
}

#[test]
fn wrapping_copies_nothing() {
    let mut segments = Vec::with_capacity(9);
    segments.extend((0..5).map(segment));
    let (first, capacity) = (segments.as_ptr(), segments.capacity());
    assert_eq!(Segment::wrap_slice(&segments).as_ptr().cast(), first);
    assert_eq!(Segment::wrap_slice_mut(&mut segments).as_ptr().cast(), first);
    let back = Segment::unwrap_vec(Segment::wrap_vec(segments));
    assert_eq!((back.as_ptr(), back.len(), back.capacity()), (first, 5, capacity));
}

#[rmpi::test(ranks = 2)]
fn foreign_types_travel_and_the_wrong_one_is_named(world: &Comm) -> Result<()> {
    let segments = Vec::from_iter((0..10_000).map(segment));
    if world.rank() == 0 {
        world.send(Segment::wrap_slice(&segments), 1, 0)?;
        world.send(&View::indexed(Segment::wrap_slice(&segments), &[7, 2])?, 1, 0)?;
        world.isend(Segment::wrap_vec(segments), 1, 0)?.wait()?;
        world.send(&Point(foreign::Point { x: 1.0_f32, y: 2.0 }), 1, 0)?;
        return (0..3).try_for_each(|_| world.send(&Vector { inner: foreign::Vector::splat(0.5) }, 1, 0));
    }
    let mut room = vec![segment(1); segments.len()];
    world.recv_into(Segment::wrap_slice_mut(&mut room), 0, 0)?;
    assert!(room == segments);
    assert_eq!(Segment::unwrap_vec(world.recv_vec(0, 0)?), [segment(7), segment(2)]);
    assert_fails(
        world.recv_vec::<Point<f64>>(0, 0),
        TypeMismatch,
        "sent Segment, which is received as Point",
    );
    assert_fails(world.recv::<Point<u32>>(0, 0), TypeMismatch, "Point with other fields");
    assert_eq!(world.recv::<Vector<f64>>(0, 0)?.inner, foreign::Vector::splat(0.5));
    assert_fails(world.recv_vec::<u8>(0, 0), TypeMismatch, "sent Vector, which is received as u8");
    assert_fails(world.recv::<Vector<[f32; 2]>>(0, 0), TypeMismatch, "Vector with other fields");
    Ok(())
}

#[rmpi::test(ranks = 3)]
fn foreign_types_work_in_collectives_and_windows(world: &Comm) -> Result<()> {
    let all = world.all_gather(Segment(segment(world.rank())))?;
    assert_eq!(Segment::unwrap_vec(all), [0, 1, 2].map(segment));

    let widest = |a: Segment, b: Segment| if a.0.width > b.0.width { a } else { b };
    let mut segments = [segment(world.rank()), segment(10 - world.rank())];
    world.all_reduce_in_place(Segment::wrap_slice_mut(&mut segments), widest)?;
    assert_eq!(segments, [segment(2), segment(10)]);

    let vector = |value: usize| Vector { inner: foreign::Vector::splat(value) };
    let total = world.scan(vector(1), |a: Vector<_>, b: Vector<_>| vector(a.inner.x() + b.inner.x()))?;
    assert_eq!(total.inner, foreign::Vector::splat(world.rank() + 1));

    let mut window = world.window(1, vector(9))?;
    let mine = [foreign::Vector::splat(world.rank())];
    window.fence(|epoch| epoch.put(Vector::wrap_slice(&mine), (world.rank() + 1) % 3, 0))?;
    assert_eq!(window.local(|own| own[0].inner)?, foreign::Vector::splat((world.rank() + 2) % 3));
    window.free()
}
