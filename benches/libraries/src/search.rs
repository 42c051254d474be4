//! regex: patterns are compiled and used to extract and rewrite the fields of a log.

use fastrand::Rng;
use regex::Regex;
use rows::{Checksum, Outcome, sentence, timed, word};

const PATTERNS: [&str; 4] = [
    r"(?<user>\w+)@(?<host>\w+)\.example",
    r"(\d{4})-(\d{2})-(\d{2})",
    r"(?i)\b(GET|POST|PUT) (/[a-z/]+)",
    r"took=([0-9]+)(ms|s)\s+(\p{L}+)",
];

fn log_line(rng: &mut Rng) -> String {
    let [user, host, path] = std::array::from_fn(|_| word(rng));
    let (day, took, message) = (rng.u8(1..29), rng.u16(..), sentence(rng));
    format!("2001-02-{day:02} {user}@{host}.example GET /api/{path} took={took}ms {message}")
}

pub fn compile_and_search(scale: usize) -> Outcome {
    let mut rng = Rng::with_seed(1);
    let log: Vec<_> = (0..scale * 200).map(|_| log_line(&mut rng)).collect();
    timed(|| {
        let mut sum = Checksum::default();
        for pattern in PATTERNS.iter().cycle().take(160) {
            let regex = Regex::new(pattern).unwrap();
            for line in &log {
                let captures = regex.captures(line).expect("every line has every field");
                let fields = captures.iter().flatten().map(|m| m.as_str().to_owned());
                sum.add_hash(fields.collect::<Vec<_>>());
                sum.add_hash(regex.replace_all(line, "<$2:$1>"));
            }
        }
        sum
    })
}
