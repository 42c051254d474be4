//! Source lines and inlined calls, from a file's DWARF sections.

use addr2line::Context;
use addr2line::gimli::{Dwarf, EndianSlice, NativeEndian, SectionId};

use super::{Elf, Frame, demangle};

/// Replaces each single frame with the calls that the debug information has for it, if any.
pub(super) fn add(elf: &Elf, calls: &mut [Vec<Frame>]) {
    let uncompressed = |id: SectionId| {
        let header = elf.section_header_by_name(id.name()).ok()??;
        let (bytes, compression) = elf.section_data(&header).ok()?;
        compression.is_none().then_some(bytes)
    };
    let section = |id| Ok(EndianSlice::new(uncompressed(id).unwrap_or_default(), NativeEndian));
    let Ok(context) = Dwarf::load(section).and_then(Context::from_dwarf) else { return };
    for call in calls {
        let whole = &call[0];
        let Ok(mut found) = context.find_frames(whole.offset as u64).skip_all_loads() else {
            continue;
        };
        let mut frames = Vec::new();
        while let Ok(Some(addr2line::Frame { function, location, .. })) = found.next() {
            frames.push(Frame {
                function: function.and_then(|name| Some(readable(&name.raw_name().ok()?))),
                file: location.as_ref().and_then(|location| location.file).map(str::to_owned),
                line: location.and_then(|location| location.line),
                ..whole.clone()
            });
        }
        if let Some(outermost) = frames.last_mut() {
            // Line tables alone have names without their modules.
            outermost.function = whole.function.clone().or(outermost.function.take());
            *call = frames;
        }
    }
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
