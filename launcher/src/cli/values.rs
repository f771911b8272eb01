//! The values of other launchers' options that have a grammar of their own.

use nix::sys::signal::Signal;

use crate::sys::supervisor::PASSED;

/// Absent for `auto`, which leaves the ranks all GPUs.
pub type GpuCount = Option<u8>;

pub fn gpu_count(text: &str) -> Result<GpuCount, &'static str> {
    let count = (!text.eq_ignore_ascii_case("auto")).then(|| text.parse());
    count.transpose().map_err(|_| "expected auto, or a number up to 255")
}

pub fn umask(text: &str) -> Result<u32, &'static str> {
    let mask = u32::from_str_radix(text, 8).ok().filter(|mask| *mask <= 0o777);
    mask.ok_or("expected an octal mask, as in 022")
}

/// Checks that a list has only signals that are forwarded anyway.
pub fn forwarded_signals(list: &str) -> Result<(), String> {
    let is_passed = |item: &str| {
        let is_it = |signal: &Signal| {
            [signal.as_str(), &signal.as_str()[3..], &(*signal as i32).to_string()].contains(&item)
        };
        PASSED.iter().any(is_it)
    };
    match list.to_uppercase().split(',').all(is_passed) {
        true => Ok(()),
        false => Err(format!(
            "rmpirun forwards these signals, always, and no others: {}",
            PASSED.map(Signal::as_str).join(", ")
        )),
    }
}

/// The largest number of ranks, up to `most`, that the standard's `-soft` list of `a`, `a:b` and `a:b:c` allows.
pub fn largest_soft_count(list: &str, most: u32) -> Result<u32, String> {
    let largest = |triplet: &str| {
        let numbers = triplet.split(':').map(|number| number.trim().parse::<i32>().ok().map(i64::from));
        let (first, last, step) = match numbers.collect::<Option<Vec<_>>>().as_deref() {
            Some(&[only]) => (only, only, 1),
            Some(&[first, last]) => (first, last, 1),
            Some(&[first, last, step]) if step != 0 => (first, last, step),
            _ => return Err(format!("-soft {list}: expected numbers and ranges, as in 2,4:16:4")),
        };
        let (low, high) = if step > 0 { (first, last) } else { (last, first) };
        let high = high.min(most.into());
        Ok(Some(high - (high - first).rem_euclid(step)).filter(|count| *count >= low.max(1)))
    };
    let counts = list.split(',').map(largest).collect::<Result<Vec<_>, _>>()?;
    let count = counts.into_iter().flatten().max().map(|count| count as u32);
    count.ok_or_else(|| format!("-soft {list} allows no number of ranks from 1 to {most}"))
}
