//! Transposes a square of numbers whose rows are vectors.
//!
//! Left to itself, the compiler does that with gathers, which take several times as long as shuffles.

use std::array;

/// The transpose of `square`, whose order is a power of two.
///
/// # Safety
///
/// The numbers are `f32` or `f64`, and the processor has the instructions that pulp asks for vectors of a row's size.
#[inline(always)]
pub(super) unsafe fn transposed<R: Copy, const N: usize>(mut square: [[R; N]; N]) -> [[R; N]; N] {
    // Each round rotates the bits of an element's index by one.
    for _ in 0..N.ilog2() {
        let old = square;
        for i in 0..N / 2 {
            // SAFETY: the caller's promise.
            [square[2 * i], square[2 * i + 1]] = unsafe { zip(old[i], old[i + N / 2]) };
        }
    }
    square
}

/// The numbers of `a` and `b` in turn.
///
/// # Safety
///
/// As for [`transposed`].
#[inline(always)]
unsafe fn zip<R: Copy, const N: usize>(a: [R; N], b: [R; N]) -> [[R; N]; 2] {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the caller's promise, so there is AVX for 32 bytes and AVX-512 for 64. Each copy has its source's size,
    // and any bits are a number.
    unsafe {
        use std::arch::x86_64::*;
        use std::mem::transmute_copy as cast;

        match (size_of::<R>(), N) {
            (4, 8) | (8, 4) => {
                let (low, high): (__m256, __m256) = match N {
                    8 => (
                        _mm256_unpacklo_ps(cast(&a), cast(&b)),
                        _mm256_unpackhi_ps(cast(&a), cast(&b)),
                    ),
                    _ => (
                        cast(&_mm256_unpacklo_pd(cast(&a), cast(&b))),
                        cast(&_mm256_unpackhi_pd(cast(&a), cast(&b))),
                    ),
                };
                return cast(&[
                    _mm256_permute2f128_ps::<0x20>(low, high),
                    _mm256_permute2f128_ps::<0x31>(low, high),
                ]);
            }
            (4, 16) | (8, 8) => {
                let [first, second] = const { word_sources(16 / N) };
                return cast(&[
                    _mm512_permutex2var_ps(cast(&a), cast(&first), cast(&b)),
                    _mm512_permutex2var_ps(cast(&a), cast(&second), cast(&b)),
                ]);
            }
            _ => {}
        }
    }
    [0, N].map(|first| array::from_fn(|k| [a, b][(first + k) % 2][(first + k) / 2]))
}

/// Where each word of a [`zip`] comes from, in two vectors of sixteen words whose numbers have so many `words` each.
#[cfg(target_arch = "x86_64")]
const fn word_sources(words: usize) -> [[u32; 16]; 2] {
    let (mut sources, mut word) = ([[0; 16]; 2], 0);
    while word < 32 {
        let number = word / words;
        sources[word / 16][word % 16] =
            (number % 2 * 16 + number / 2 * words + word % words) as u32;
        word += 1;
    }
    sources
}

#[cfg(test)]
mod tests {
    use std::array;

    fn check<R: Copy + From<u8> + PartialEq, const N: usize>() {
        let square = |element: fn(usize, usize) -> usize| -> [[R; N]; N] {
            array::from_fn(|i| array::from_fn(|j| R::from(element(i, j) as u8)))
        };
        // SAFETY: the test has asked for the instructions.
        let found = unsafe { super::transposed(square(|i, j| 16 * i + j)) };
        assert!(found == square(|i, j| 16 * j + i), "order {N}");
    }

    #[test]
    fn squares_of_each_vector_size_are_transposed() {
        check::<f32, 1>();
        check::<f32, 4>();
        check::<f64, 2>();
        #[cfg(target_arch = "x86_64")]
        {
            if is_x86_feature_detected!("avx") {
                check::<f32, 8>();
                check::<f64, 4>();
            }
            if is_x86_feature_detected!("avx512f") {
                check::<f32, 16>();
                check::<f64, 8>();
            }
        }
    }
}
