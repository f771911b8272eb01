//! Which vector unit the kernels use.

use std::sync::LazyLock;

use crate::Result;
use crate::error::require;

/// A family of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Level {
    /// What the compiler makes of plain code for the target's baseline.
    Portable,
    /// Arm's 16-byte vectors, with kernels that are written for them.
    #[cfg(target_arch = "aarch64")]
    Neon,
    /// The same code, compiled for 32-byte vectors.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// 64-byte vectors with masks, and permutes of 4-byte words.
    #[cfg(target_arch = "x86_64")]
    Avx512,
    /// Permutes of single bytes as well.
    #[cfg(target_arch = "x86_64")]
    Avx512Vbmi,
}

/// The values of `RMPI_SIMD`, lowest first, and the bytes in a vector of each. Every processor takes them all, so that
/// one job script serves any cluster.
const NAMES: [(&str, usize); 5] =
    [("baseline", 16), ("neon", 16), ("avx2", 32), ("avx512", 64), ("avx512vbmi", 64)];

/// The position in [`NAMES`] of the highest level that a value of `RMPI_SIMD` allows.
fn cap(value: &str) -> Result<usize> {
    let is = |name: &str| name.eq_ignore_ascii_case(value.trim());
    let named = NAMES.iter().position(|(name, _)| is(name));
    require!(
        named.is_some() || is("auto") || is(""),
        "RMPI_SIMD is {value:?}, but must be auto, baseline, neon, avx2, avx512 or avx512vbmi"
    );
    Ok(named.unwrap_or(NAMES.len() - 1))
}

fn cap_of_this_process() -> Result<usize> {
    cap(&std::env::var_os("RMPI_SIMD").unwrap_or_default().to_string_lossy())
}

/// The name of the kernels' level, and the bytes in its vectors. It fails if `RMPI_SIMD` names no level, in which
/// case the kernels ignore that variable.
#[doc(hidden)]
pub fn simd_level() -> Result<(&'static str, usize)> {
    cap_of_this_process().map(|_| NAMES[Level::current().position()])
}

#[cfg(test)]
thread_local! {
    /// Lets a test run the kernels of a lower level.
    pub(crate) static FORCED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

impl Level {
    /// Its position in [`NAMES`].
    fn position(self) -> usize {
        match self {
            Level::Portable => 0,
            #[cfg(target_arch = "aarch64")]
            Level::Neon => 1,
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => 2,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => 3,
            #[cfg(target_arch = "x86_64")]
            Level::Avx512Vbmi => 4,
        }
    }

    /// The levels that this processor has, lowest first.
    pub(crate) fn supported() -> impl Iterator<Item = Level> {
        #[cfg(target_arch = "x86_64")]
        let wider = {
            use std::arch::is_x86_feature_detected as has;
            let avx512 =
                has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("bmi2") && has!("popcnt");
            let bytes = has!("avx512vbmi") && has!("avx512vbmi2");
            [
                has!("avx2").then_some(Level::Avx2),
                avx512.then_some(Level::Avx512),
                (avx512 && bytes).then_some(Level::Avx512Vbmi),
            ]
        };
        // Linux requires NEON.
        #[cfg(target_arch = "aarch64")]
        let wider = [Some(Level::Neon)];
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let wider: [Option<Level>; 0] = [];
        std::iter::once(Level::Portable).chain(wider.into_iter().flatten())
    }

    /// The highest level that this processor has, up to the position `cap` in [`NAMES`].
    fn best(cap: usize) -> Level {
        Level::supported().filter(|level| level.position() <= cap).last().unwrap_or(Level::Portable)
    }

    /// The highest level that this processor has and `RMPI_SIMD` allows.
    #[inline]
    pub(crate) fn current() -> Level {
        static BEST: LazyLock<Level> =
            LazyLock::new(|| Level::best(cap_of_this_process().unwrap_or(usize::MAX)));
        #[cfg(test)]
        if let Some(level) = FORCED.get() {
            return level;
        }
        *BEST
    }
}

/// Compiles the functions inside for [`Level::Avx512`].
#[cfg(target_arch = "x86_64")]
macro_rules! avx512 {
    ($($function:item)*) => {$(
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,bmi2,popcnt")]
        $function
    )*};
}
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512;

/// Compiles the functions inside for [`Level::Avx512Vbmi`].
#[cfg(target_arch = "x86_64")]
macro_rules! avx512_vbmi {
    ($($function:item)*) => {$(
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
        $function
    )*};
}
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512_vbmi;

/// Asks for the cache line at `address`, which need not be mapped.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
}

/// As `prefetch`, but only into the second-level cache, which can wait for more lines and has more ways.
#[inline(always)]
pub(crate) fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch into the second-level cache accesses no memory and cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cap_ignores_case_and_space_and_names_a_wrong_value() {
        assert_eq!(
            ["", "auto", " AVX2\r", "Baseline", "avx512", "NEON"].map(|value| cap(value).unwrap()),
            [4, 4, 2, 0, 3, 1]
        );
        assert!(cap("avx3").unwrap_err().to_string().contains("RMPI_SIMD is \"avx3\", but must be auto,"));
    }

    #[test]
    fn a_level_of_another_processor_is_a_cap_too() {
        let best = |value| NAMES[Level::best(cap(value).unwrap()).position()].0;
        assert_eq!(best("baseline"), "baseline");
        if cfg!(target_arch = "aarch64") {
            assert_eq!(["neon", "avx2", "auto"].map(best), ["neon"; 3]);
        } else {
            assert_eq!(best("neon"), "baseline");
        }
    }
}
