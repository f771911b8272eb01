//! Packing, unpacking and every query, against the brute-force type map.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::prelude::*;

use super::model::{Model, types};
use super::{Guarded, config, noise, on_every_level};
use crate::{Convertor, Datatype, Error, Operator, Primitive};

/// Each packed byte's index in the smallest slice that holds them all, that slice's length, and the
/// displacement of its first byte.
fn tight(model: &Model, count: usize) -> (Vec<usize>, usize, isize) {
    let bytes = model.bytes(count);
    let low = bytes.iter().copied().min().unwrap_or(0);
    let places: Vec<_> = bytes.iter().map(|at| (at - low) as usize).collect();
    let len = places.iter().max().map_or(0, |last| last + 1);
    (places, len, low)
}

fn distinct(places: &[usize]) -> bool {
    places.iter().collect::<HashSet<_>>().len() == places.len()
}

/// A convertor for a slice whose first byte is at displacement `low`.
fn convertor(model: &Model, count: usize, low: isize) -> Convertor {
    let array = Datatype::repeated(count, &model.datatype).unwrap();
    Convertor::new(&Datatype::hindexed([(1, -low)], &array).unwrap(), 1).unwrap()
}

/// Moves the stream in the pieces between `cuts`, last piece first, with all buffers against a guard page.
fn check_transfers(model: &Model, count: usize, cuts: &[usize], upper: bool) {
    let (places, len, low) = tight(model, count);
    let mut cuts: Vec<_> = cuts.iter().map(|cut| cut % (places.len() + 1)).chain([0, places.len()]).collect();
    cuts.sort_unstable();
    let (user, stream) = (noise(len, 1), noise(places.len(), 2));
    let packed: Vec<_> = places.iter().map(|&at| user[at]).collect();
    let writable = distinct(&places);
    let (mut user_memory, mut packed_memory) = (Guarded::new(len), Guarded::new(places.len()));
    on_every_level(|level| {
        let (memory, mut expected) = (user_memory.place(&user, upper), user.clone());
        let base = memory.as_mut_ptr().wrapping_offset(-low);
        for (from, to) in cuts.windows(2).rev().map(|pair| (pair[0], pair[1])) {
            let piece = packed_memory.place(&stream[from..to], upper);
            // SAFETY: `memory` spans the data of all `count` elements, and `piece` is `to - from` bytes of another
            // mapping.
            unsafe { model.datatype.pack_raw(base, count, from, piece.as_mut_ptr(), to - from) };
            assert!(*piece == packed[from..to], "{level:?} packing {from}..{to}");
            if writable {
                piece.copy_from_slice(&stream[from..to]);
                // SAFETY: `memory` is a writable span of all `count` elements, and `piece` holds `to - from` bytes of
                // another mapping.
                unsafe { model.datatype.unpack_raw(base, count, from, piece.as_ptr(), to - from) };
                (from..to).for_each(|index| expected[places[index]] = stream[index]);
                assert!(*memory == expected, "{level:?} unpacking {from}..{to}");
            }
        }
    });
}

const FEW: &[Primitive] = &[Primitive::I8, Primitive::I32, Primitive::F32, Primitive::F64I32];

proptest! {
    #![proptest_config(config(5000))]

    #[test]
    fn sizes_and_bounds_follow_the_type_map(model in types(Primitive::ALL), count in 0..4usize) {
        let (places, len, low) = tight(&model, 1);
        for datatype in [&model.datatype, &Datatype::from_bytes(&model.datatype.to_bytes()).unwrap()] {
            prop_assert_eq!((datatype.size(), datatype.lb(), datatype.extent()), (places.len(), model.lb(), model.extent()));
            prop_assert_eq!((datatype.true_lb(), datatype.true_extent()), (low, len as isize));
            let bytes = model.bytes(count);
            let adjacent = bytes.windows(2).all(|pair| pair[1] == pair[0] + 1);
            prop_assert_eq!(datatype.contiguous(count), adjacent.then(|| bytes.first().copied().unwrap_or(0)));
        }
    }

    #[test]
    fn any_cut_of_the_stream_moves_the_right_bytes(model in types(Primitive::ALL), count in 0..6usize, cuts in vec(any::<usize>(), 0..5), upper: bool) {
        check_transfers(&model, count, &cuts, upper);
    }

    #[test]
    fn long_arrays_of_small_structs(blocks in vec((1..12usize, 0..14isize), 1..7), gap in 0..40isize, count in 1..200usize, cuts in vec(any::<usize>(), 0..3), upper: bool) {
        let mut end = 0;
        let blocks: Vec<_> = blocks.into_iter().map(|(length, gap)| {
            end += gap + length as isize;
            (length, end - length as isize)
        }).collect();
        check_transfers(&Model::primitive(Primitive::U8).hindexed(&blocks).resized(0, end + gap), count, &cuts, upper);
    }

    #[test]
    fn long_arrays_of_small_groups_of_words(blocks in vec((1..3usize, 1..3isize), 1..5), rows in 1..9usize, gap in 0..9isize, count in 1..200usize, cuts in vec(any::<usize>(), 0..3), upper: bool) {
        let mut end = 0;
        let blocks: Vec<_> = blocks.into_iter().map(|(length, gap)| {
            let start = end;
            end += 4 * (length as isize + gap);
            (length, start)
        }).collect();
        let row = Model::primitive(Primitive::I32).hindexed(&blocks).resized(0, end).hindexed(&[(rows, 0)]);
        check_transfers(&row.resized(0, rows as isize * end + 4 * gap), count, &cuts, upper);
    }

    #[test]
    fn segments_and_bounds_checks_are_exact(model in types(FEW), count in 1..4usize, from: usize, len: usize) {
        let bytes = model.bytes(count);
        prop_assume!(!bytes.is_empty());
        let from = from % bytes.len();
        let bytes = &bytes[from..=from + len % (bytes.len() - from)];
        let runs: Vec<_> = bytes.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run.len())).collect();
        let rebuilt = Datatype::from_bytes(&model.datatype.to_bytes()).unwrap();
        let segments: Vec<_> = rebuilt.segments(from, bytes.len()).map(|found| (found.displacement, found.len)).collect();
        prop_assert_eq!(segments, runs);

        let (low, high) = (*bytes.iter().min().unwrap(), bytes.iter().max().unwrap() + 1);
        let pack = |origin: isize, len: isize| {
            let mut convertor = Convertor::new(&model.datatype, count).unwrap().with_origin(origin as usize);
            convertor.seek(from).unwrap();
            convertor.pack(&vec![0; len as usize], &mut vec![0; bytes.len()])
        };
        let origin = (-low).max(0);
        let (start, end) = (low + origin, high + origin);
        prop_assert_eq!(pack(origin, end), Ok(bytes.len()));
        prop_assert_eq!(pack(origin, end - 1), Err(Error::OutOfBounds { start, end, len: end as usize - 1 }));
        if origin > 0 {
            prop_assert_eq!(pack(origin - 1, end), Err(Error::OutOfBounds { start: -1, end: end - 1, len: end as usize }));
        }
    }
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn the_scalar_sequence_ignores_the_layout(model in types(FEW), taken: usize) {
        prop_assume!(!model.entries.is_empty());
        let taken = 1 + taken % (3 * model.entries.len()).min(900);
        let mut scalars: Vec<_> = model.entries.iter().map(|entry| entry.0).cycle().take(taken).collect();
        let len: usize = scalars.iter().map(|scalar| scalar.size()).sum();
        let datatype = &model.datatype;
        prop_assert_eq!((datatype.scalars_in(len), datatype.len_of_scalars(taken)), (Some(taken), Some(len)));
        prop_assert_eq!(datatype.scalars_in(len - 1).is_some(), scalars[taken - 1].size() == 1);
        let runs: Vec<_> = scalars.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())).collect();
        prop_assert_eq!(datatype.scalars(0, len).collect::<Vec<_>>(), runs);

        let flat = |scalars: &[Primitive]| {
            let fields: Vec<_> = scalars.iter().map(|&scalar| Datatype::primitive(scalar)).collect();
            Datatype::structure(fields.iter().map(|field| (1, 0, field))).unwrap().signature(len)
        };
        prop_assert_eq!(datatype.signature(len), flat(&scalars));
        let changed = &mut scalars[len % taken];
        *changed = match changed.size() { 1 => Primitive::U8, 4 => Primitive::U32, _ => Primitive::U64 };
        prop_assert_ne!(datatype.signature(len), flat(&scalars));
    }

    #[test]
    fn external32_reverses_each_scalar(model in types(FEW), cut: usize) {
        let (datatype, packed) = (&model.datatype, noise(2 * model.datatype.size(), 3));
        let (mut expected, mut done) = (packed.clone(), 0);
        for (scalar, _) in model.entries.iter().chain(&model.entries) {
            expected[done..][..scalar.size()].reverse();
            done += scalar.size();
        }
        let cut = datatype.scalar_boundary(cut % (done + 1));
        let (mut external, mut back) = (vec![0; done], vec![0; done]);
        for range in [0..cut, cut..done] {
            prop_assert_eq!(datatype.to_external32(range.start, &packed[range.clone()], &mut external[range.start..]), Ok(range.len()));
            prop_assert_eq!(datatype.from_external32(range.start, &external[range.start..], &mut back[range.clone()]), Ok(range.len()));
        }
        prop_assert!(external == expected && back == packed);
    }

    #[test]
    fn typed_copy_is_pack_then_unpack(from in types(FEW), to in types(FEW)) {
        let ((sources, source_len, source_low), (targets, len, low)) = (tight(&from, 3), tight(&to, 3));
        prop_assume!(distinct(&targets));
        let (source, mut safe) = (noise(source_len, 4), noise(len, 5));
        let (mut expected, mut raw) = (safe.clone(), safe.clone());
        sources.iter().zip(&targets).for_each(|(&from, &to)| expected[to] = source[from]);
        let moved = convertor(&from, 3, source_low).copy_to(&source, &mut convertor(&to, 3, low), &mut safe).unwrap();
        let (base, source) = (raw.as_mut_ptr().wrapping_offset(-low), source.as_ptr().wrapping_offset(-source_low));
        // SAFETY: `source` and `raw` are separate vectors that each span three elements of their type, and `moved` is
        // within both.
        unsafe { to.datatype.copy_raw(base, 3, &from.datatype, source, 3, moved) };
        prop_assert!(safe == expected && raw == expected);
    }

    #[test]
    fn operators_apply_in_place_of_the_copy(model in types(&[Primitive::U8]), count in 1..30usize) {
        let (places, len, low) = tight(&model, count);
        prop_assume!(distinct(&places));
        let (user, stream) = (noise(len, 6), noise(places.len(), 7));
        let sums: Vec<_> = places.iter().zip(&stream).map(|(&at, value)| user[at].wrapping_add(*value)).collect();
        let (mut packed, mut unpacked, mut expected) = (stream.clone(), user.clone(), user.clone());
        places.iter().zip(&sums).for_each(|(&at, &sum)| expected[at] = sum);
        convertor(&model, count, low).pack_with(Operator::Sum, &user, &mut packed).unwrap();
        convertor(&model, count, low).unpack_with(Operator::Sum, &stream, &mut unpacked).unwrap();
        prop_assert!(packed == sums && unpacked == expected);
    }
}

#[test]
fn every_block_length_and_stride() {
    let byte = Model::primitive(Primitive::U8);
    for block in (1..=70).chain([127, 128, 129, 200, 1000, 8192, 9001]) {
        let count = if block <= 32 { 1100 / block + 40 } else { (3000 / block).max(3) };
        for gap in [1, 3, block as isize, 64 - block as isize % 64, -2 * block as isize - 1] {
            check_transfers(&byte.hvector(count, block, block as isize + gap), 1, &[block + 1], gap % 2 == 0);
        }
        let scattered: Vec<_> =
            (0..40).map(|index| (block, (index * 37 % 41 * (block + 64)) as isize)).collect();
        check_transfers(&byte.hindexed(&scattered), 1, &[1], block % 2 == 0);
    }
}

#[test]
fn runs_of_one_word_fill_vectors_and_leave_any_remainder() {
    let byte = Model::primitive(Primitive::U8);
    for (block, count) in
        [1, 2, 4, 8].into_iter().flat_map(|block| (1..200 / block).map(move |count| (block, count)))
    {
        for stride in [block as isize + 1, 3 * block as isize, -2 * block as isize] {
            let row = byte.hvector(count, block, stride);
            check_transfers(&row.hvector(3, 1, row.extent() + 5), 1, &[], count % 2 == 0);
        }
        let close: Vec<_> =
            (0..count).map(|index| (block, (index * 20 + index * index % 7) as isize)).collect();
        check_transfers(&byte.hindexed(&close), 1, &[], count % 2 == 0);
    }
}

#[test]
fn strides_that_crowd_the_cache() {
    let byte = Model::primitive(Primitive::U8);
    for (block, stride) in [(1, 512), (3, 1536), (8, 4096), (16, -1024), (24, 8192), (40, 2048), (64, 512)] {
        check_transfers(&byte.hvector(150, block, stride), 1, &[100 * block + 1], stride > 2000);
    }
}

#[test]
fn fields_out_of_order() {
    let byte = Model::primitive(Primitive::U8);
    let shapes: [&[(usize, isize)]; 4] =
        [&[(2, 3), (1, 0)], &[(8, 16), (4, 0), (2, 8)], &[(30, 34), (34, 0)], &[(3, 2), (4, -3), (5, 1)]];
    for (fields, count) in shapes.iter().flat_map(|fields| (31..70).map(move |count| (fields, count))) {
        let element = byte.hindexed(fields);
        for stride in [element.extent(), element.extent() + 3, -element.extent(), 2, 200] {
            check_transfers(&element.hvector(count, 1, stride), 2, &[1000], count % 2 == 0);
        }
    }
}

#[test]
fn more_loops_than_a_layout_holds() {
    let mut model = Model::primitive(Primitive::U16);
    for _ in 0..10 {
        model = model.hvector(2, 1, model.extent() + 2);
        check_transfers(&model, 2, &[7, 1001], true);
    }
}

#[test]
fn spellings_of_one_layout_compile_alike() -> crate::Result<()> {
    let int = Datatype::primitive(Primitive::I32);
    let starts = || (0..600).map(|index| index * 5);
    let spellings = [
        Datatype::vector(600, 2, 5, &int)?,
        Datatype::hvector(600, 8, 20, &Primitive::Byte.into())?,
        Datatype::hvector(20, 1, 600, &Datatype::vector(30, 2, 5, &int)?)?,
        Datatype::repeated(600, &Datatype::resized(0, 20, &Datatype::repeated(2, &int)?)?)?,
        Datatype::indexed_block(2, starts(), &int)?,
        Datatype::indexed_block(1, starts().flat_map(|start| [start, start + 1]), &int)?,
        Datatype::structure(starts().map(|start| (2, start * 4, &int)))?,
        Datatype::subarray(&[600, 5], &[600, 2], &[0, 0], crate::Order::C, &int)?,
    ];
    for spelling in &spellings {
        assert_eq!(spelling.layout(), spellings[0].layout());
    }
    Ok(())
}
