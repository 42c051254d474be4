//! Random text for the inputs of real libraries and programs.

use fastrand::Rng;

pub fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect()
}

pub fn sentence(rng: &mut Rng) -> String {
    let words: Vec<_> = (0..rng.usize(1..12)).map(|_| word(rng)).collect();
    words.join(" ")
}
