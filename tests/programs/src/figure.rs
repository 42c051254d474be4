//! What a program measures about itself, and how far above glibc's result that may be.

use std::fmt;

use crate::{KIB, MIB, os};

pub struct Figure {
    pub name: String,
    pub value: usize,
    /// What nodalloc may reach, if `value` is glibc's.
    pub bound: usize,
}

impl Figure {
    /// The rule for memory: 1.25 times glibc's, plus 32 MiB.
    pub(crate) fn memory(name: &str, bytes: usize) -> Self {
        let bound = bytes + bytes / 4 + 32 * MIB;
        Self { name: format!("{name} in KiB"), value: bytes / KIB, bound: bound / KIB }
    }

    /// The rule for work: 1.5 times glibc's, plus `spare`.
    pub fn count(name: &str, value: usize, spare: usize) -> Self {
        Self { name: name.into(), value, bound: value + value / 2 + spare }
    }

    pub(crate) fn print(self) {
        println!("{self}");
    }

    /// Reads a line that [`Self::print`] wrote.
    pub fn parse(line: &str) -> Option<Self> {
        let (name, numbers) = line.split_once(": ")?;
        let (value, bound) = numbers.split_once(", which allows ")?;
        Some(Self { name: name.into(), value: value.parse().ok()?, bound: bound.parse().ok()? })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}, which allows {}", self.name, self.value, self.bound)
    }
}

/// Prints the peak resident size, and in the guest the peak charge of the cgroup.
pub(crate) fn print_peak() {
    let charge = os::is_in_guest().then(|| os::cgroup_number("memory.peak"));
    print_memory("peak", os::peak(), charge);
}

/// Prints the resident size, and in the guest the charge of the cgroup.
pub(crate) fn print_size() {
    let resident = os::resident();
    let charge = os::is_in_guest().then(|| os::cgroup_number("memory.current"));
    print_memory("final", resident, charge);
}

fn print_memory(moment: &str, resident: usize, charge: Option<usize>) {
    Figure::memory(&format!("{moment} resident size"), resident).print();
    if let Some(charge) = charge {
        Figure::memory(&format!("{moment} charge"), charge).print();
    }
}
