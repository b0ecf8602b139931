//! Decoding GFIDs. They are two thirds of an ASCII changelog, so this is the parser's hot spot.

use uuid::Uuid;

/// The GFID of every volume's top directory.
pub const ROOT_GFID: Uuid = Uuid::from_u128(1);

pub(crate) const TEXT_BYTES: usize = 36;
const DASHES: [usize; 4] = [8, 13, 18, 23];

/// `<gfid:…>`, which takes the place of an unknown name in a path.
pub(crate) fn unnamed(gfid: Uuid) -> Vec<u8> {
    format!("<gfid:{gfid}>").into()
}

/// Decodes the 36-character form with the fastest code that this processor runs.
#[inline(always)]
pub(crate) fn decode(text: &[u8; TEXT_BYTES]) -> Option<Uuid> {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the only requirement of `avx2::decode` is AVX2, which was just detected.
        #[allow(unsafe_code)]
        let bytes = unsafe { avx2::decode(text) };
        if bytes != avx2::UNDECIDED {
            return Some(Uuid::from_bytes(bytes.to_le_bytes()));
        }
    }
    decode_scalar(text)
}

/// Runs a parsing loop compiled for this processor's vector unit, so that [`decode`] is inlined.
#[inline(always)]
pub(crate) fn vectorized<R>(parse: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        // SAFETY: the only requirement of `avx2::run` is AVX2, which was just detected.
        #[allow(unsafe_code)]
        return unsafe { avx2::run(parse) };
    }
    parse()
}

/// Whether more bytes could make a GFID of `start`.
pub(super) fn could_begin(start: &[u8]) -> bool {
    let fits = |(at, &byte): (usize, &u8)| {
        if DASHES.contains(&at) { byte == b'-' } else { hex_value(byte).is_some() }
    };
    start.iter().enumerate().all(fits)
}

const NOT_HEX: u8 = 0xFF;
const HEX_VALUES: [u8; 256] = {
    let mut values = [NOT_HEX; 256];
    let mut byte = 0;
    while byte < 256 {
        if let Some(value) = (byte as u8 as char).to_digit(16) {
            values[byte] = value as u8;
        }
        byte += 1;
    }
    values
};

pub(super) fn hex_value(digit: u8) -> Option<u8> {
    Some(HEX_VALUES[usize::from(digit)]).filter(|&value| value != NOT_HEX)
}

#[inline]
fn has_dashes(text: &[u8; TEXT_BYTES]) -> bool {
    DASHES.iter().all(|&at| text[at] == b'-')
}

#[inline(never)]
fn decode_scalar(text: &[u8; TEXT_BYTES]) -> Option<Uuid> {
    const PAIRS: [usize; 16] = [0, 2, 4, 6, 9, 11, 14, 16, 19, 21, 24, 26, 28, 30, 32, 34];
    let mut seen = 0;
    let bytes = PAIRS.map(|at| {
        let [high, low] = [at, at + 1].map(|at| HEX_VALUES[usize::from(text[at])]);
        seen |= high | low;
        high << 4 | low
    });
    (seen != NOT_HEX && has_dashes(text)).then(|| Uuid::from_bytes(bytes))
}

#[cfg(target_arch = "x86_64")]
mod avx2 {
    use std::arch::x86_64::*;

    use super::{TEXT_BYTES, has_dashes};

    /// Returned for invalid text, and also the value of the all-ones GFID, so the caller must fall
    /// back to the scalar decoder. An `Option` would be slower, since it is returned through
    /// memory.
    pub(super) const UNDECIDED: u128 = u128::MAX;

    #[target_feature(enable = "avx2")]
    pub(super) fn run<R>(parse: impl FnOnce() -> R) -> R {
        parse()
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    pub(super) fn decode(text: &[u8; TEXT_BYTES]) -> u128 {
        let four =
            |at: usize| i32::from_le_bytes([text[at], text[at + 1], text[at + 2], text[at + 3]]);
        let chars = _mm256_setr_epi32(
            four(0),
            four(4),
            four(9),
            four(14),
            four(19),
            four(24),
            four(28),
            four(32),
        );
        let splat = |byte: u8| _mm256_set1_epi8(byte as i8);
        let at_most = |values, limit| _mm256_cmpeq_epi8(_mm256_min_epu8(values, limit), values);

        let digits = _mm256_sub_epi8(chars, splat(b'0'));
        let letters = _mm256_sub_epi8(_mm256_or_si256(chars, splat(0x20)), splat(b'a'));
        let is_digit = at_most(digits, splat(9));
        let is_hex = _mm256_or_si256(is_digit, at_most(letters, splat(5)));
        if _mm256_movemask_epi8(is_hex) != -1 || !has_dashes(text) {
            return UNDECIDED;
        }
        let nibbles = _mm256_blendv_epi8(_mm256_add_epi8(letters, splat(10)), digits, is_digit);
        // Each pair of nibbles becomes 16 * first + second, and each half packs into 8 bytes.
        let words = _mm256_maddubs_epi16(nibbles, _mm256_set1_epi16(0x0110));
        let packed = _mm256_packus_epi16(words, words);
        let first = _mm256_extract_epi64::<0>(packed) as u64;
        let second = _mm256_extract_epi64::<2>(packed) as u64;
        u128::from(second) << 64 | u128::from(first)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..Default::default() })]

        #[test]
        fn decoders_agree_with_any_byte_in_any_position(value: u128) {
            let valid: [u8; 36] = Uuid::from_u128(value).to_string().as_bytes().try_into().unwrap();
            prop_assert_eq!(decode(&valid), Some(Uuid::from_u128(value)));
            for (at, byte) in (0..36).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
                let mut text = valid;
                text[at] = byte;
                let reference = Uuid::try_parse_ascii(&text).ok();
                prop_assert_eq!(decode(&text), reference);
                prop_assert_eq!(decode_scalar(&text), reference);
            }
        }
    }
}
