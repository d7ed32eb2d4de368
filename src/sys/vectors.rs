//! Chooses the processor's vector instructions at run time.

/// Calls `work`, compiled for AVX2 if the processor has that, and for the target's baseline
/// otherwise. Only code that is inlined into `work` gains, so mark the closure and all that it
/// calls `#[inline(always)]`.
#[inline(always)]
pub fn with_wide_vectors<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi2,movbe")]
        fn with_avx2<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        if is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("movbe")
        {
            // SAFETY: the processor has every feature that the function is compiled for.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}
