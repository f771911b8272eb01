//! Derived types, views, and what happens to data of the wrong type.

use std::marker::PhantomData;

use ndarray::{Array, Array2, s};
use rmpi::ErrorKind::*;
use rmpi::{Comm, Data, Datatype, Result, View, ViewMut};

use crate::assert_fails;

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
#[repr(i16)]
pub enum Spin {
    Down = -1,
    Up = 300,
}

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
pub struct Particle<T, const N: usize> {
    pub alive: bool,
    pub position: [T; N],
    pub spin: Spin,
    pub marker: PhantomData<String>,
}

pub fn particle(number: usize) -> Particle<f64, 2> {
    let spin = if number.is_multiple_of(3) { Spin::Up } else { Spin::Down };
    Particle { alive: number.is_multiple_of(2), position: [number as f64, 0.5], spin, marker: PhantomData }
}

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
#[repr(C)]
struct Padded(u8, u64, u16);

#[derive(Clone, Copy, Debug, PartialEq, Datatype)]
#[repr(C, packed)]
struct Tight(u8, char);

pub fn packed(data: &(impl Data + ?Sized)) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpi::pack(data, &mut bytes).unwrap();
    bytes
}

#[test]
fn fields_pack_in_order_without_padding() -> Result<()> {
    let expected = [&[1][..], &2_u64.to_ne_bytes(), &3_u16.to_ne_bytes()].concat();
    assert_eq!(packed(&[Padded(1, 2, 3); 2]), expected.repeat(2));
    assert_eq!(packed(&(1_u8, 2_u64, 3_u16)), expected);
    // The compiler reorders these fields, and leaves no padding.
    assert_eq!(packed(&(1_u8, 0x0202_u16, 3_u8)), [1, 2, 2, 3]);
    assert_eq!(packed(&particle(1)).len(), 19);

    let mut tight = Tight(0, ' ');
    rmpi::unpack(&mut &packed(&Tight(1, 'ß'))[..], &mut tight)?;
    assert_eq!(tight, Tight(1, 'ß'));
    assert_fails(rmpi::unpack(&mut &[0; 4][..], &mut tight), Truncated, "takes 5 bytes");
    Ok(())
}

#[test]
fn invalid_bytes_never_become_values() {
    fn refused<T: Datatype + PartialEq + std::fmt::Debug>(before: T, bytes: &[u8]) {
        let (mut values, bytes) = ([before; 2].to_vec(), [&packed(&before), bytes].concat());
        let mut rest = &bytes[..];
        assert_fails(
            rmpi::unpack(&mut rest, &mut values),
            InvalidData,
            "element 1 of the data is not a valid",
        );
        assert_eq!((values, rest), (vec![before; 2], &bytes[..]));
    }
    refused(true, &[2]);
    refused([true; 2], &[1, 255]);
    refused('a', &0xd800_u32.to_ne_bytes());
    refused(Tight(0, 'a'), &packed(&(0_u8, 0x11_0000_u32)));
    refused(Spin::Up, &0_i16.to_ne_bytes());
    refused(particle(0), &packed(&(1_u8, [0.0, 0.0], 299_i16)));
}

/// Its label is that of `Spin`, as it would be in a program built from an older source.
pub mod older {
    #[derive(Clone, Copy, Debug, rmpi::Datatype)]
    #[repr(i16)]
    pub enum Spin {
        Sideways = 0,
    }
}

#[rmpi::test(ranks = 2)]
fn invalid_values_from_a_peer_are_errors(world: &Comm) -> Result<()> {
    let (mut spin, keep_left) = (Spin::Up, |left: Spin, _: Spin| {
        assert!(matches!(std::hint::black_box(left) as i16, -1 | 300));
        left
    });
    if world.rank() == 0 {
        let mut spin = older::Spin::Sideways;
        (0..5).try_for_each(|_| world.send(&spin, 1, 0))?;
        world.broadcast(&mut spin, 0)?;
        world.all_gather_varying(&[spin]).unwrap_err();
        return world.all_reduce(spin, |left: older::Spin, _: older::Spin| left).map(drop).or(Ok(()));
    }
    assert_fails(world.recv::<Spin>(0, 0), InvalidData, "Spin");
    assert_fails(world.recv_vec::<Spin>(0, 0), InvalidData, "Spin");
    assert_fails(world.recv_into(&mut spin, 0, 0), InvalidData, "Spin");
    assert_fails(world.irecv(spin, 0, 0)?.wait(), InvalidData, "Spin");
    assert_fails(world.scope(|scope| scope.recv_into(&mut spin, 0, 0).map(drop)), InvalidData, "Spin");
    assert_fails(world.broadcast(&mut spin, 0), InvalidData, "Spin");
    assert_fails(world.all_gather_varying(&[spin]), InvalidData, "Spin");
    assert_fails(world.all_reduce(spin, keep_left), InvalidData, "Spin");
    assert_eq!(packed(&spin), 300_i16.to_ne_bytes());
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn structs_travel_and_the_wrong_type_is_named(world: &Comm) -> Result<()> {
    let many = Vec::from_iter((0..30_000).map(particle));
    if world.rank() == 0 {
        (0..2).try_for_each(|_| world.send(&many, 1, 0))?;
        (0..3).try_for_each(|_| world.send(&many[1], 1, 0))?;
        world.send(&1.0, 1, 0)?;
        return world.send(&1.0, 1, 0);
    }
    assert!(world.recv_vec::<Particle<f64, 2>>(0, 0)? == many);
    let mut room = vec![particle(7); many.len() + 1];
    world.recv_into(&mut room, 0, 0)?;
    assert!(room[..many.len()] == many && room[many.len()] == particle(7));
    assert_eq!(world.recv::<Particle<f64, 2>>(0, 0)?, many[1]);
    assert_fails(
        world.recv::<Padded>(0, 0),
        TypeMismatch,
        "rank 0 sent Particle, which is received as Padded",
    );
    assert_fails(world.recv::<Particle<u64, 2>>(0, 0), TypeMismatch, "Particle with other fields");
    assert_fails(world.recv::<u64>(0, 0), TypeMismatch, "sent f64, which is received as u64");
    assert_fails(world.recv_into(&mut [0_f32], 0, 0), TypeMismatch, "sent f64, which is received as f32");
    Ok(())
}

#[test]
fn views_pick_their_values_and_stay_in_bounds() -> Result<()> {
    let mut cube = Vec::from_iter(0..24_u8);
    assert_eq!(packed(&View::strided(&cube[1..], 3, 2, 10)?), [1, 2, 11, 12, 21, 22]);
    assert_eq!(packed(&View::subarray(&cube, [2, 3, 4], [0..2, 1..2, 2..4])?), [6, 7, 18, 19]);
    assert!(packed(&View::subarray(&cube, [6, 4], [6..6, 0..4])?).is_empty());
    assert_fails(View::strided(&cube, 3, 5, 10), InvalidArgument, "reach past a slice of 24");
    assert_fails(View::strided(&cube, 3, 1, usize::MAX / 2 + 1), InvalidArgument, "reach past");
    assert_fails(ViewMut::strided(&mut cube, 2, 2, 1), InvalidArgument, "overlap");
    assert_fails(View::subarray(&cube, [5, 5], [0..1, 0..1]), InvalidArgument, "not a slice of 24");
    assert_fails(View::subarray(&cube, [6, 4], [0..1, 3..5]), InvalidArgument, "not within");
    let crossing = [[0..1, 0..4], [0..6, 3..4]];
    assert_fails(ViewMut::subarrays(&mut cube, [6, 4], crossing), InvalidArgument, "overlap");

    let mut flags = [false; 6];
    rmpi::unpack(&mut &[1, 0, 1][..], &mut ViewMut::subarray(&mut flags, [3, 2], [0..3, 1..2])?)?;
    assert_eq!(flags, [false, true, false, false, false, true]);
    Ok(())
}

#[rmpi::test(ranks = 2)]
fn ndarray_views_travel_in_logical_order(world: &Comm) -> Result<()> {
    let matrix = Array::from_shape_fn((40, 30), |(i, j)| (i * 100 + j) as f64);
    let odd = matrix.slice(s![..;-2, 1..;3]).reversed_axes();
    if world.rank() == 0 {
        world.send(&matrix, 1, 0)?;
        world.send(&odd, 1, 0)?;
        return world.send(&matrix.row(1).broadcast((2, 30)).unwrap(), 1, 0);
    }
    let shared = Array2::<f64>::zeros((30, 40)).reversed_axes().into_shared();
    let mut copy = shared.clone();
    world.recv_into(&mut copy, 0, 0)?;
    assert!(copy == matrix && shared.sum() == 0.0);
    let mut room = Array2::<f64>::zeros((20, 20));
    world.recv_into(&mut room.slice_mut(s![..;2, ..;-1]), 0, 0)?;
    assert!(room.slice(s![..;2, ..;-1]) == odd && room.sum() == odd.sum());
    assert_eq!(world.recv_vec::<f64>(0, 0)?, matrix.row(1).to_vec().repeat(2));
    Ok(())
}

#[test]
fn an_aligned_enum_packs_to_its_integer() {
    #[derive(Clone, Copy, Datatype)]
    #[repr(align(8), u16)]
    #[repr(align(4))]
    enum Spaced {
        Yes = 5,
    }
    assert_eq!(packed(&[Spaced::Yes; 2]), 5_u16.to_ne_bytes().repeat(2));
}
