//! The FFT example, against the definition of the discrete Fourier transform.

use std::f64::consts::TAU;
use std::time::Duration;

use num_complex::Complex64;
use rmpi_launcher::capture;

/// The example's checksum, from one double sum for each coefficient.
fn serial_checksum(height: usize, width: usize) -> Complex64 {
    let cells = || (0..height).flat_map(|i| (0..width).map(move |j| (i, j)));
    let coefficient = |(k, l): (usize, usize)| -> Complex64 {
        let term = |(i, j): (usize, usize)| {
            let sample = Complex64::new(((i * i + 3 * j) % 7) as f64, ((i + i * j) % 5) as f64);
            let turns = (i * k) as f64 / height as f64 + (j * l) as f64 / width as f64;
            sample * Complex64::cis(-TAU * turns)
        };
        cells().map(term).sum()
    };
    let weighted = cells().zip(1..).map(|(at, place)| coefficient(at) * f64::from(place).sqrt());
    weighted.sum::<Complex64>() / (height * width) as f64
}

/// Some sizes are prime, most are no multiple of the ranks, and the last three leave ranks with no row or no column.
#[test]
fn the_distributed_fft_is_the_fourier_transform() {
    for (ranks, height, width) in
        [(1, 12, 30), (4, 16, 32), (3, 16, 32), (4, 30, 13), (5, 7, 18), (4, 2, 9), (4, 9, 3), (2, 1, 1)]
    {
        let command = [env!("CARGO_BIN_EXE_fft"), &height.to_string(), &width.to_string()].map(Into::into);
        let job = capture(ranks, command.into(), Vec::new(), Duration::from_secs(60));
        let output = String::from_utf8(job.output.concat()).unwrap();
        assert_eq!(job.failure, None, "{output}");
        let last_word = |line| output.lines().nth(line).unwrap().rsplit(' ').next().unwrap();
        let (checksum, error): (Complex64, f64) =
            (last_word(0).parse().unwrap(), last_word(1).parse().unwrap());
        let expected = serial_checksum(height, width);
        let right = (checksum - expected).norm() < 1e-8 && error < 1e-12;
        assert!(right, "{height} x {width} on {ranks} ranks should give {expected}: {output}");
    }
}
