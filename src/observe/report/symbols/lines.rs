//! Source lines and inlined calls, from a file's DWARF sections.
//!
//! It reads one compilation unit at a time and keeps only the answers. An index of all units, as
//! `addr2line` builds, takes tens of megabytes from a process that may be short of them.

use core::ops::Range;
use std::path::PathBuf;

use gimli::{AttributeValue, DebugInfoOffset, EndianSlice, NativeEndian, Result, UnitOffset};

use super::{Elf, Frame, demangle};

type Reader<'a> = EndianSlice<'a, NativeEndian>;
type Unit<'a, 'b> = gimli::UnitRef<'b, Reader<'a>>;

/// The file's pages are let go after this many units that hold none of the calls.
const UNITS_PER_RELEASE: usize = 64;
/// A name is at most this many references away, unless they form a loop.
const MOST_REFERENCES: usize = 8;

struct Reading<'a, 'b> {
    units: Vec<gimli::UnitHeader<Reader<'a>>>,
    /// In order of their offsets.
    calls: &'b [Vec<Frame>],
    /// For each call, its function and those inlined into that, outermost first.
    found: Vec<Vec<Frame>>,
}

/// Replaces each single frame with the calls that the debug information has for it, if any.
/// `release` drops the pages of the file that have been read.
pub(super) fn add(elf: &Elf, calls: &mut [Vec<Frame>], release: impl Fn()) {
    let uncompressed = |id: gimli::SectionId| {
        let header = elf.section_header_by_name(id.name()).ok()??;
        let (bytes, compression) = elf.section_data(&header).ok()?;
        compression.is_none().then_some(bytes)
    };
    let section = |id| Result::Ok(Reader::new(uncompressed(id).unwrap_or_default(), NativeEndian));
    let Ok(dwarf) = gimli::Dwarf::load(section) else { return };
    let mut reading = Reading { units: Vec::new(), calls, found: vec![Vec::new(); calls.len()] };
    let mut headers = dwarf.units();
    while let Ok(Some(header)) = headers.next() {
        reading.units.push(header);
        if reading.units.len().is_multiple_of(UNITS_PER_RELEASE) {
            release();
        }
    }
    for at in 0..reading.units.len() {
        // A unit that cannot be read costs only its own lines.
        let read = dwarf.unit(reading.units[at]).and_then(|it| reading.read(it.unit_ref(&dwarf)));
        if read != Ok(false) || at.is_multiple_of(UNITS_PER_RELEASE) {
            release();
        }
    }
    for (mut frames, call) in reading.found.into_iter().zip(calls) {
        if let Some(outermost) = frames.first_mut() {
            // Line tables alone have names without their modules.
            outermost.function = call[0].function.take().or(outermost.function.take());
            frames.reverse();
            *call = frames;
        }
    }
}

impl<'a> Reading<'a, '_> {
    /// The positions of the calls between two offsets.
    fn between(&self, begin: u64, end: u64) -> Range<usize> {
        let position = |offset| self.calls.partition_point(|it| (it[0].offset as u64) < offset);
        position(begin)..position(end)
    }

    fn inside(&self, mut ranges: gimli::RangeIter<Reader>) -> Result<Vec<usize>> {
        let mut inside = Vec::new();
        while let Some(range) = ranges.next()? {
            // Linkers put the code that they have discarded at 0.
            if range.begin != 0 {
                inside.extend(self.between(range.begin, range.end));
            }
        }
        Ok(inside)
    }

    /// Returns whether the unit holds any of the calls.
    fn read(&mut self, unit: Unit<'a, '_>) -> Result<bool> {
        let is_wanted = !self.inside(unit.unit_ranges()?)?.is_empty();
        if is_wanted {
            self.read_functions(unit)?;
            self.read_lines(unit)?;
        }
        Ok(is_wanted)
    }

    /// Gives every frame its name, and all but the innermost the line of their call.
    fn read_functions(&mut self, unit: Unit<'a, '_>) -> Result<()> {
        let (mut entries, mut is_wanted) = (unit.entries(), false);
        while let Some(entry) = entries.next_dfs()? {
            let is_function = entry.tag() == gimli::DW_TAG_subprogram;
            if !(is_function || is_wanted && entry.tag() == gimli::DW_TAG_inlined_subroutine) {
                continue;
            }
            let inside = self.inside(unit.die_ranges(entry)?)?;
            // Entries without code, such as declarations, can come in the middle of a function.
            if is_function && unit.die_ranges(entry)?.next()?.is_some() {
                is_wanted = !inside.is_empty();
            }
            let function =
                inside.first().and_then(|_| self.name(unit, entry.offset(), MOST_REFERENCES));
            for at in inside {
                let number = |name| match entry.attr_value(name)? {
                    AttributeValue::FileIndex(index) => Some(index),
                    other => other.udata_value(),
                };
                if is_function {
                    self.found[at].clear();
                } else if let Some(caller) = self.found[at].last_mut() {
                    let (file, line) = (gimli::DW_AT_call_file, gimli::DW_AT_call_line);
                    locate(caller, unit, number(file), number(line));
                }
                self.found[at]
                    .push(Frame { function: function.clone(), ..self.calls[at][0].clone() });
            }
        }
        Ok(())
    }

    /// Gives the innermost frames their lines.
    fn read_lines(&mut self, unit: Unit<'a, '_>) -> Result<()> {
        let Some(program) = unit.line_program.clone() else { return Ok(()) };
        let (mut rows, mut previous, mut start) = (program.rows(), None::<gimli::LineRow>, 0);
        while let Some((_, &row)) = rows.next_row()? {
            match previous {
                None => start = row.address(),
                Some(_) if start == 0 => {}
                Some(from) => {
                    for at in self.between(from.address(), row.address()) {
                        let frames = &mut self.found[at];
                        frames.extend(frames.is_empty().then(|| self.calls[at][0].clone()));
                        let (file, line) = (from.file_index(), from.line().map(u64::from));
                        if let Some(innermost) = frames.last_mut() {
                            locate(innermost, unit, Some(file), line);
                        }
                    }
                }
            }
            previous = (!row.end_sequence()).then_some(row);
        }
        Ok(())
    }

    fn name(&self, unit: Unit<'a, '_>, entry: UnitOffset, references: usize) -> Option<String> {
        let (entry, references) = (unit.entry(entry).ok()?, references.checked_sub(1)?);
        let first = |names: [_; 2]| names.into_iter().find_map(|name| entry.attr_value(name));
        if let Some(name) = first([gimli::DW_AT_linkage_name, gimli::DW_AT_name]) {
            return Some(readable(&unit.attr_string(name).ok()?.to_string_lossy()));
        }
        match first([gimli::DW_AT_abstract_origin, gimli::DW_AT_specification])? {
            AttributeValue::UnitRef(entry) => self.name(unit, entry, references),
            AttributeValue::DebugInfoRef(offset @ DebugInfoOffset(position)) => {
                let after = self.units.partition_point(|it| it.offset().0 <= position);
                let other = unit.dwarf.unit(self.units[after.checked_sub(1)?]).ok()?;
                self.name(other.unit_ref(unit.dwarf), offset.to_unit_offset(&other)?, references)
            }
            _ => None,
        }
    }
}

fn path(unit: Unit, file: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(file)?;
    let text = |part: Option<_>| unit.attr_string(part?).ok();
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let parts = [unit.comp_dir, text(directory), text(Some(file.path_name()))];
    let parts = parts.into_iter().flatten().map(|part| part.to_string_lossy().into_owned());
    Some(parts.collect::<PathBuf>().display().to_string())
}

fn locate(frame: &mut Frame, unit: Unit, file: Option<u64>, line: Option<u64>) {
    frame.file = file.and_then(|file| path(unit, file));
    frame.line = line.and_then(|line| line.try_into().ok()).filter(|&line| line != 0);
}

/// Where there are only line tables, an inlined function's name is bare, but has all its type arguments.
fn readable(name: &str) -> String {
    let name = if name.ends_with('>') {
        name.split('<').find(|part| !part.is_empty()).unwrap_or(name)
    } else {
        name
    };
    demangle(name)
}
