//! Generates the XML file that xmllint reads.

use std::fs::File;
use std::io::{self, BufWriter, Write};

use fastrand::Rng;
use rows::{sentence, word};

const BOOKS: usize = 100_000;

/// Writes as it goes, since a child's peak size starts from that of this process.
pub fn write(path: &str) -> io::Result<()> {
    let (mut file, rng) = (BufWriter::new(File::create(path)?), &mut Rng::with_seed(1));
    writeln!(file, "<catalogue>")?;
    for id in 0..BOOKS {
        writeln!(
            file,
            r#"<book id="b{id}" shelf="{}"><title>{}</title>"#,
            word(rng),
            sentence(rng)
        )?;
        for _ in 0..rng.u8(1..4) {
            writeln!(file, "<author>{} {}</author>", word(rng), word(rng))?;
        }
        writeln!(file, "<price>{}</price><note>{}</note></book>", rng.u8(1..100), sentence(rng))?;
    }
    writeln!(file, "</catalogue>")?;
    file.flush()
}
