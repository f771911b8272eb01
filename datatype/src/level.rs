//! Which vector unit the kernels use.

use std::sync::LazyLock;

/// A family of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    /// What the compiler makes of plain code for the target's baseline.
    Portable,
    /// The same code, compiled for 32-byte vectors.
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// Byte masks and byte permutes: Ice Lake, Zen 4 and later.
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

#[cfg(test)]
thread_local! {
    /// Lets a test run the kernels of a lower level.
    pub(crate) static FORCED: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) };
}

impl Level {
    /// The levels that this processor has, lowest first.
    pub(crate) fn supported() -> impl Iterator<Item = Level> {
        #[cfg(target_arch = "x86_64")]
        let wider = {
            use std::arch::is_x86_feature_detected as has;
            let avx512 = has!("avx512bw") && has!("avx512dq") && has!("avx512vl") && has!("bmi2");
            let bytes = has!("avx512vbmi") && has!("avx512vbmi2") && has!("popcnt");
            [has!("avx2").then_some(Level::Avx2), (avx512 && bytes).then_some(Level::Avx512)]
        };
        #[cfg(not(target_arch = "x86_64"))]
        let wider: [Option<Level>; 0] = [];
        std::iter::once(Level::Portable).chain(wider.into_iter().flatten())
    }

    /// The highest level that this processor has.
    #[inline]
    pub(crate) fn current() -> Level {
        static BEST: LazyLock<Level> = LazyLock::new(|| Level::supported().last().unwrap_or(Level::Portable));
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
        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vbmi2,bmi2,popcnt")]
        $function
    )*};
}
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512;

/// Whether loops of constant stride gain from [`prefetch_far`]. From AMD's family 1Ah (Zen 5) on, the processor's
/// own prefetcher keeps up, and the hints cost a fifth.
#[inline]
pub(crate) fn strides_need_hints() -> bool {
    #[cfg(target_arch = "x86_64")]
    {
        static NEEDED: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
            #[allow(unused_unsafe, reason = "newer compilers know that it is safe")]
            // SAFETY: every x86-64 processor has this leaf.
            let signature = unsafe { std::arch::x86_64::__cpuid(1) }.eax;
            (signature >> 8 & 0xf) + (signature >> 20 & 0xff) < 0x1a
        });
        *NEEDED
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Asks for the cache line at `address`, which need not be mapped.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// As [`prefetch`], but only into the second-level cache, which can wait for more lines and has more ways.
#[inline(always)]
pub(crate) fn prefetch_far(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch into the second-level cache accesses no memory and cannot fault, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
