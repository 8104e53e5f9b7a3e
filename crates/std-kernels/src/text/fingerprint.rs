//! FarmHash's `Fingerprint64`, by which TensorFlow puts strings into buckets. The `farmhash` crate gives another value
//! for lengths such as 128 and 192.

use std::num::Wrapping;

type Word = Wrapping<u64>;

const PRIMES: [Word; 3] =
    [Wrapping(0xc3a5_c85c_97cb_3127), Wrapping(0xb492_b66f_be98_f273), Wrapping(0x9ae1_6a3b_2f90_404f)];

pub(super) fn fingerprint(bytes: &[u8]) -> u64 {
    if bytes.len() <= 64 { of_short(bytes) } else { of_long(bytes) }.0
}

fn little_endian(bytes: &[u8]) -> Word {
    Wrapping(bytes.iter().rev().fold(0, |word, byte| (word << 8) | u64::from(*byte)))
}

fn rotate(word: Word, bits: u32) -> Word {
    Wrapping(word.0.rotate_right(bits))
}

fn fold(word: Word) -> Word {
    word ^ (word >> 47)
}

fn merge(first: Word, second: Word, factor: Word) -> Word {
    fold((second ^ fold((first ^ second) * factor)) * factor) * factor
}

fn of_short(bytes: &[u8]) -> Word {
    let (len, size) = (bytes.len(), Wrapping(bytes.len() as u64));
    let (word, factor) = (|at: usize| little_endian(&bytes[at..at + 8]), PRIMES[2] + size + size);
    let of_four = |[a, b, c, d]: [Word; 4], key: Word| {
        let sum = rotate(a + b, 43) + rotate(c, 30) + d;
        (sum, merge(sum, a + rotate(b + key, 18) + c, factor))
    };
    let of_ends =
        |first: Word| of_four([first, word(8), word(len - 8) * factor, word(len - 16) * PRIMES[2]], PRIMES[2]);
    match len {
        0 => PRIMES[2],
        1..4 => {
            let (start, last) = (little_endian(&[bytes[0], bytes[len / 2]]), little_endian(&bytes[len - 1..]));
            fold((start * PRIMES[2]) ^ ((size + (last << 2)) * PRIMES[0])) * PRIMES[2]
        }
        4..8 => merge(size + (little_endian(&bytes[..4]) << 3), little_endian(&bytes[len - 4..]), factor),
        8..=16 => {
            let (first, last) = (word(0) + PRIMES[2], word(len - 8));
            merge(rotate(last, 37) * factor + first, (rotate(first, 25) + last) * factor, factor)
        }
        17..=32 => of_ends(word(0) * PRIMES[1]).1,
        _ => {
            let first = word(0) * PRIMES[2];
            let (sum, hash) = of_ends(first);
            let middle =
                [word(16) * factor, word(24), (sum + word(len - 32)) * factor, (hash + word(len - 24)) * factor];
            of_four(middle, first).1
        }
    }
}

/// What one block of 64 bytes leaves to the next.
#[derive(Default)]
struct State {
    x: Word,
    y: Word,
    z: Word,
    v: [Word; 2],
    w: [Word; 2],
}

impl State {
    fn absorb(self, block: &[u8], factor: Word, weight: Word) -> State {
        let (State { x, y, z, v, w }, word) = (self, |index: usize| little_endian(&block[8 * index..][..8]));
        let half = |first: usize, a: Word, b: Word| {
            let start = a + word(first);
            let sum = start + word(first + 1) + word(first + 2);
            [sum + word(first + 3), rotate(b + start + word(first + 3), 21) + rotate(sum, 44) + start]
        };
        let x = (rotate(x + y + v[0] + word(1), 37) * factor) ^ (w[1] * weight);
        let y = rotate(y + v[1] + word(6), 42) * factor + v[0] * weight + word(5);
        let z = rotate(z + w[0], 33) * factor;
        State { x: z, y, z: x, v: half(0, v[1] * factor, x + w[0]), w: half(4, z + w[1], y + word(2)) }
    }
}

fn of_long(bytes: &[u8]) -> Word {
    let (seed, offset, last) = (Wrapping(81), Wrapping(113), bytes.len() - 1);
    let (x, y) = (seed * PRIMES[2] + little_endian(&bytes[..8]), seed * PRIMES[1] + offset);
    let start = State { x, y, z: fold(y * PRIMES[2] + offset) * PRIMES[2], ..State::default() };
    let mut state =
        bytes[..last].chunks_exact(64).fold(start, |state, block| state.absorb(block, PRIMES[1], Wrapping(1)));

    // The last block ends with the string, and so may overlap the one before.
    let factor = PRIMES[1] + ((state.z & Wrapping(0xff)) << 1);
    state.w[0] += last as u64 % 64;
    state.v[0] += state.w[0];
    state.w[0] += state.v[0];
    let State { x, y, z, v, w } = state.absorb(&bytes[bytes.len() - 64..], factor, Wrapping(9));
    merge(merge(v[0], w[0], factor) + fold(y) * PRIMES[0] + z, merge(v[1], w[1], factor) + x, factor)
}
