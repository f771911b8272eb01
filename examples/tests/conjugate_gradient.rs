//! Compares the conjugate gradient example with Gaussian elimination on one process.

use std::time::Duration;

/// The temperatures of the example's mesh.
fn eliminate(nodes: usize, seed: u64) -> Vec<f64> {
    let next = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let states = std::iter::successors(next(&seed), next).take(2 * nodes);
    let numbers = Vec::from_iter(states.map(|state| (state >> 32) as f64 / 4294967296.0));
    let points = numbers.as_chunks::<2>().0;

    // The matrix, with the heat as a last column.
    let mut rows = vec![vec![0.0; nodes + 1]; nodes];
    for (i, ([x, y], row)) in points.iter().zip(&mut rows).enumerate() {
        (row[i], row[nodes]) = (0.05, x * y);
        for (j, [u, v]) in points.iter().enumerate() {
            if ((x - u).powi(2) + (y - v).powi(2)) * (nodes as f64) < 3.0 {
                row[i] += 1.0;
                row[j] -= 1.0;
            }
        }
    }
    for i in 0..nodes {
        let pivot = Vec::from_iter(rows[i].iter().map(|entry| entry / rows[i][i]));
        for row in &mut rows {
            let factor = row[i];
            row.iter_mut().zip(&pivot).for_each(|(entry, pivot)| *entry -= factor * pivot);
        }
        rows[i] = pivot;
    }
    rows.iter().map(|row| row[nodes]).collect()
}

/// On the smallest mesh some ranks have no nodes.
#[test]
fn conjugate_gradients_agree_with_elimination() {
    for (nodes, seed, rank_counts) in [(200, 1, &[1, 2, 7][..]), (150, 2024, &[3, 5]), (3, 4, &[4])] {
        let x = eliminate(nodes, seed);
        let expected = [x.iter().map(|x| x * x).sum::<f64>().sqrt(), x.into_iter().fold(0.0, f64::max)];
        for &ranks in rank_counts {
            let command = [env!("CARGO_BIN_EXE_conjugate_gradient"), &nodes.to_string(), &seed.to_string()];
            let job = rmpi_launcher::capture(
                ranks,
                command.map(Into::into).into(),
                Vec::new(),
                Duration::from_secs(60),
            );
            let output = String::from_utf8(job.output.concat()).unwrap();
            assert_eq!(job.failure, None, "{output}");
            let numbers =
                Vec::from_iter(output.split_whitespace().filter_map(|word| word.parse::<f64>().ok()));
            let [_steps, norm, hottest] = numbers[..] else { panic!("{output}") };
            let is_close = (norm - expected[0]).abs() < 1e-7 && (hottest - expected[1]).abs() < 1e-7;
            assert!(is_close, "{nodes} nodes on {ranks} ranks should give {expected:?}: {output}");
        }
    }
}
