//! Sweeps of block lengths, strides, struct shapes and operators, each beside a hand-written loop.
//!
//! `cargo bench -p rmpi-datatype` runs them. A cliff shows as a step in throughput between neighbours.

#![allow(missing_docs, reason = "criterion's macros make a public function")]

use std::hint::black_box;
use std::time::Duration;

use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use rmpi_datatype::{Convertor, Datatype, Kernel, Operator, Primitive};

const BYTE: Datatype = Datatype::primitive(Primitive::Byte);

/// The user memory that each case spans. It fits the second-level cache, so the kernels set the pace.
const SPAN: usize = 256 * 1024;

/// Copies `N` bytes between a place in user memory and one in the packed stream.
#[inline(always)]
fn copy<const N: usize>(pack: bool, user: &mut [u8], packed: &mut [u8]) {
    if pack { packed[..N].copy_from_slice(&user[..N]) } else { user[..N].copy_from_slice(&packed[..N]) }
}

/// Times both directions of `count` elements, and of `by_hand(pack, user, packed)`.
fn compare(
    criterion: &mut Criterion,
    group: &str,
    case: &str,
    (datatype, count): (Datatype, usize),
    by_hand: impl Fn(bool, &mut [u8], &mut [u8]),
) {
    let mut convertor = Convertor::new(&datatype, count).unwrap();
    let (mut user, mut packed) = (vec![1; SPAN], vec![2; convertor.remaining()]);
    let mut group = criterion.benchmark_group(group);
    group.throughput(Throughput::Bytes(packed.len() as u64));
    for (direction, pack) in [("pack", true), ("unpack", false)] {
        group.bench_function(BenchmarkId::new(format!("{case}/{direction}"), "rmpi"), |bencher| {
            bencher.iter(|| {
                convertor.seek(0).unwrap();
                if pack { convertor.pack(&user, &mut packed) } else { convertor.unpack(&packed, &mut user) }
            });
        });
        group.bench_function(BenchmarkId::new(format!("{case}/{direction}"), "loop"), |bencher| {
            let (user, packed) = (&mut user[..], &mut packed[..]);
            if pack {
                bencher.iter(|| by_hand(true, black_box(user), black_box(packed)));
            } else {
                bencher.iter(|| by_hand(false, black_box(user), black_box(packed)));
            }
        });
    }
}

fn blocks<const N: usize>(criterion: &mut Criterion) {
    for stride in [N + 1, 2 * N + 1, 4 * N, N + 512, (N + 1).next_multiple_of(2048)] {
        let vector = Datatype::hvector(SPAN / stride, N, stride as isize, &BYTE).unwrap();
        compare(criterion, "vector", &format!("{N} of {stride}"), (vector, 1), |pack, user, packed| {
            let rows = user.chunks_exact_mut(stride).zip(packed.chunks_exact_mut(N));
            rows.for_each(|(user, packed)| copy::<N>(pack, user, packed));
        });
    }
    // One block somewhere in each slot of four.
    let starts: Vec<usize> = (0..SPAN / (4 * N))
        .map(|slot| (4 * slot + (slot.wrapping_mul(slot) * 7 + slot / 5) % 11 % 4) * N)
        .collect();
    let listed = Datatype::hindexed_block(N, starts.iter().map(|&start| start as isize), &BYTE).unwrap();
    compare(criterion, "indexed", &N.to_string(), (listed, 1), |pack, user, packed| {
        let rows = starts.iter().zip(packed.chunks_exact_mut(N));
        rows.for_each(|(&start, packed)| copy::<N>(pack, &mut user[start..], packed));
    });
}

fn vectors(criterion: &mut Criterion) {
    macro_rules! lengths {
        ($($length:literal)*) => { $(blocks::<$length>(criterion);)* };
    }
    lengths!(1 2 3 4 8 12 16 24 32 40 64 72 128 200 1024 10000);
}

fn structs(criterion: &mut Criterion) {
    macro_rules! shape {
        ($name:literal, $extent:literal: $($length:literal at $start:literal),*) => {
            let fields = Datatype::hindexed([$(($length, $start)),*], &BYTE).unwrap();
            let element = Datatype::resized(0, $extent, &fields).unwrap();
            compare(criterion, "struct", $name, (element, SPAN / $extent), |pack, user, packed| {
                for (user, mut packed) in user.chunks_exact_mut($extent).zip(packed.chunks_exact_mut(0 $(+ $length)*)) {
                    $(
                        copy::<$length>(pack, &mut user[$start..], packed);
                        packed = &mut packed[$length..];
                    )*
                    debug_assert!(packed.is_empty());
                }
            });
        };
    }
    shape!("short and int", 8: 2 at 0, 4 at 4);
    shape!("char and double", 16: 1 at 0, 8 at 8);
    shape!("out of order", 24: 8 at 16, 4 at 0, 2 at 8);
    shape!("five fields", 64: 4 at 0, 16 at 8, 1 at 28, 12 at 32, 2 at 60);
    shape!("two lines", 128: 24 at 0, 4 at 32, 40 at 48, 9 at 112);
    shape!("far apart", 400: 8 at 0, 8 at 200, 8 at 320);
    shape!("long fields", 1000: 300 at 0, 4 at 304, 500 at 400);
}

fn reduction<T: Copy + From<u8>>(
    criterion: &mut Criterion,
    operator: Operator,
    primitive: Primitive,
    by_hand: impl Fn(T, T) -> T,
) {
    let kernel = Kernel::find(operator, primitive).unwrap();
    let mut group = criterion.benchmark_group(format!("{operator:?} {primitive:?}"));
    for len in [8, 200, 520, 8 << 10, 1 << 20] {
        let count = len / size_of::<T>();
        let (input, mut inout) = (vec![T::from(1); count], vec![T::from(1); count]);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::new(len.to_string(), "rmpi"), |bencher| {
            let out = inout.as_mut_ptr().cast();
            // SAFETY: both arrays hold `count` values.
            bencher.iter(|| unsafe { kernel.combine(input.as_ptr().cast(), out, out, count) });
        });
        group.bench_function(BenchmarkId::new(len.to_string(), "loop"), |bencher| {
            bencher.iter(|| {
                black_box(&mut inout).iter_mut().zip(&input).for_each(|(b, &a)| *b = by_hand(a, *b))
            });
        });
    }
}

fn reductions(criterion: &mut Criterion) {
    reduction(criterion, Operator::Sum, Primitive::F32, |a: f32, b| a + b);
    reduction(criterion, Operator::Min, Primitive::F64, f64::min);
    reduction(criterion, Operator::Prod, Primitive::U16, u16::wrapping_mul);
    reduction(criterion, Operator::Max, Primitive::I64, i64::max);
    reduction(criterion, Operator::Xor, Primitive::U8, |a: u8, b| u8::from((a != 0) != (b != 0)));
}

criterion_group! {
    name = sweeps;
    // There are about 400 cases, so each gets a short turn.
    config = Criterion::default().sample_size(10).nresamples(1001).warm_up_time(Duration::from_millis(20)).measurement_time(Duration::from_millis(80));
    targets = vectors, structs, reductions
}
criterion_main!(sweeps);
