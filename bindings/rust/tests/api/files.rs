//! Files.

use std::path::PathBuf;

use rmpi::ErrorKind::*;
use rmpi::{Comm, File, Result, ViewMut};

use crate::assert_fails;
use crate::datatypes::particle;

/// Runs `test` with the path of a file that does not exist.
fn with_path(world: &Comm, test: impl FnOnce(PathBuf) -> Result<()>) -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let mut path = directory.path().join("data");
    world.broadcast_serde(&mut path, 0)?;
    test(path).and_then(|()| world.barrier())
}

#[rmpi::test(ranks = 3)]
fn ranks_write_and_read_their_parts(world: &Comm) -> Result<()> {
    let rank = world.rank();
    with_path(world, |path| {
        let mut file = File::create(world, &path)?;
        file.write_at_all(&[b'a' + rank as u8; 2], 2 * rank as u64)?;
        // Rank 0 has no columns, rank 1 has one, and rank 2 has two.
        let columns = rank / 2..rank + rank / 2;
        let mine =
            Vec::from_iter((0..4).flat_map(|row| columns.clone().map(move |at| particle(3 * row + at))));
        file.write_subarray_all(&mine, 6, [4, 3], [0..4, columns])?;
        file.close()?;
        let mut expected = b"aabbcc".to_vec();
        rmpi::pack(&Vec::from_iter((0..12).map(particle)), &mut expected)?;
        assert_eq!(std::fs::read(&path).unwrap(), expected);

        let mut file = File::open(world, &path)?;
        let mut room = [particle(99); 3];
        file.read_subarray_all(
            &mut ViewMut::strided(&mut room, 2, 1, 2)?,
            6,
            [4, 3],
            [1..3, rank..rank + 1],
        )?;
        assert_eq!(room, [3 + rank, 99, 6 + rank].map(particle));
        let mut letters = [0_u8; 2];
        file.read_at_all(&mut letters, rank as u64)?;
        assert_eq!((&letters[..], file.size()?), (&expected[rank..rank + 2], expected.len() as u64));
        file.close()?;
        assert_eq!(File::open_writable(world, &path)?.size()?, expected.len() as u64);
        assert_eq!(File::create(world, &path)?.size()?, 0);
        Ok(())
    })
}

#[rmpi::test(ranks = 2)]
fn file_errors_are_values(world: &Comm) -> Result<()> {
    let rank = world.rank();
    with_path(world, |path| {
        assert_fails(File::open(world, &path), NotFound, "data");
        let mut file = File::create(world, &path)?;
        file.write_at(&7_u8, rank as u64)?;
        file.sync()?;
        let mut flag = true;
        assert_fails(file.read_at(&mut flag, 1), InvalidData, "not a valid bool");
        assert_fails(file.read_at(&mut 0_u32, 0), Io, "ends after 2 of the 4 bytes");
        assert!(file.write_at(&[1, 2], u64::MAX).is_err() && flag);
        match file.write_subarray_all(&vec![8_u8; rank + 1], 0, [2, 1], [rank..rank + 1, 0..1]) {
            Ok(()) => assert_eq!(rank, 0),
            failed => assert_fails(failed, InvalidArgument, "hold 1 values, but the data has 2"),
        }
        file.close()?;
        assert_fails(File::open(world, &path)?.write_at(&1, 0), Io, "reading only");
        assert_eq!(std::fs::read(&path).unwrap(), [8, 7]);
        Ok(())
    })
}
