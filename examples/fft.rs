//! A two-dimensional fast Fourier transform, there and back.
//!
//! Each rank owns a slab of rows, and transforms those. An all-to-all then transposes the array, so that each rank owns
//! whole columns and can transform them too. The sizes need not be multiples of the number of ranks.
//!
//!     cargo build --release -p rmpi-examples && rmpirun -n 4 target/release/fft [ROWS [COLUMNS]]

use std::f64::consts::TAU;
use std::ops::Range;

use num_complex::Complex64;
use rmpi::{Comm, op};

/// The lines that a rank owns, out of `len`.
fn slab(world: &Comm, rank: usize, len: usize) -> Range<usize> {
    len * rank / world.size()..len * (rank + 1) / world.size()
}

/// Cooley and Tukey's algorithm, which is fast if the length has small factors. `sign` is that of the exponent.
fn fft(line: &[Complex64], sign: f64) -> Vec<Complex64> {
    let len = line.len();
    let Some(radix) = (2..=len).find(|&factor| len.is_multiple_of(factor)) else { return line.to_vec() };
    let part = |first| fft(&Vec::from_iter(line[first..].iter().step_by(radix).copied()), sign);
    let parts = Vec::from_iter((0..radix).map(part));
    let twiddle = |turns: usize| Complex64::cis(sign * TAU * (turns % len) as f64 / len as f64);
    (0..len).map(|k| (0..radix).map(|j| parts[j][k % (len / radix)] * twiddle(j * k)).sum()).collect()
}

/// From this rank's rows of an array that is `width` wide, to its columns.
fn transpose(world: &Comm, rows: &[Vec<Complex64>], width: usize) -> rmpi::Result<Vec<Vec<Complex64>>> {
    let block = |rank| Vec::from_iter(rows.iter().flat_map(|row| &row[slab(world, rank, width)]).copied());
    let blocks = Vec::from_iter((0..world.size()).map(block));
    // In the order of ranks, the blocks that arrive are this rank's part of every row.
    let mine = world.all_to_all_varying(&blocks)?.concat();
    let columns = slab(world, world.rank(), width).len();
    Ok((0..columns).map(|first| mine[first..].iter().step_by(columns).copied().collect()).collect())
}

/// Takes a slab of rows, and returns a slab of the transform's columns. Transposing back would only cost time.
fn fft_2d(
    world: &Comm,
    rows: &[Vec<Complex64>],
    width: usize,
    sign: f64,
) -> rmpi::Result<Vec<Vec<Complex64>>> {
    let each = |lines: &[Vec<_>]| Vec::from_iter(lines.iter().map(|line| fft(line, sign)));
    Ok(each(&transpose(world, &each(rows), width)?))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let argument = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.parse::<usize>());
    let (height, width) = (argument(1, 480)?, argument(2, 640)?);

    let world = rmpi::init()?.world();
    if height == 0 || width == 0 {
        return Err("the array needs at least one row and one column".into());
    }

    let sample = |i: usize, j: usize| Complex64::new(((i * i + 3 * j) % 7) as f64, ((i + i * j) % 5) as f64);
    let row = |i| Vec::from_iter((0..width).map(|j| sample(i, j)));
    let signal = Vec::from_iter(slab(&world, world.rank(), height).map(row));
    let spectrum = fft_2d(&world, &signal, width, -1.0)?;
    let back = fft_2d(&world, &spectrum, height, 1.0)?;

    // Every coefficient has a weight of its own, so one that is in the wrong place changes the sum.
    let (cells, mut checksum) = ((height * width) as f64, Complex64::ZERO);
    for (l, column) in slab(&world, world.rank(), width).zip(&spectrum) {
        for (k, coefficient) in column.iter().enumerate() {
            checksum += coefficient * ((1 + k * width + l) as f64).sqrt() / cells;
        }
    }
    let checksum = world.all_reduce(checksum, op::Sum)?;
    let errors = signal.iter().flatten().zip(back.iter().flatten()).map(|(a, b)| (a - b / cells).norm());
    let error = world.all_reduce(errors.fold(0.0, f64::max), op::Max)?;
    if world.rank() == 0 {
        println!("The spectrum's checksum is {checksum:.9}");
        println!("The inverse transform is off by at most {error:.1e}");
    }
    Ok(())
}
