//! The stacks as a gzipped `perftools.profiles.Profile`. The messages here are the part of that
//! schema which a heap profile uses.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use prost::Message;

use super::tables::arena_name;
use crate::base::debug::OneLine;
use crate::base::stats::ArenaStats;
use crate::observe::profile::Usage;
use crate::observe::report::{Frame, Measure, Snapshot};

/// Declares messages. Each field is `tag kind name: type`.
macro_rules! messages {
    ($($message:ident { $($tag:tt $($kind:ident)+ => $field:ident: $type:ty,)* })*) => {$(
        #[derive(Message)]
        struct $message {
            $(#[prost($($kind,)+ tag = $tag)] $field: $type,)*
        }
    )*};
}

// Names and units are indexes into `strings`. Ids count from 1.
messages! {
    Profile {
        1 message repeated => sample_types: Vec<ValueType>,
        2 message repeated => samples: Vec<Sample>,
        3 message repeated => mappings: Vec<Mapping>,
        4 message repeated => locations: Vec<Location>,
        5 message repeated => functions: Vec<Function>,
        6 string repeated => strings: Vec<String>,
        9 uint64 => time_nanos: u64,
        11 message required => period_type: ValueType,
        12 uint64 => period: u64,
        13 uint64 repeated => comments: Vec<u64>,
        14 uint64 => default_sample_type: u64,
    }
    ValueType {
        1 uint64 => name: u64,
        2 uint64 => unit: u64,
    }
    Sample {
        1 uint64 repeated => locations: Vec<u64>,
        2 uint64 repeated => values: Vec<u64>,
        3 message repeated => labels: Vec<Label>,
    }
    Label {
        1 uint64 => key: u64,
        2 uint64 => text: u64,
    }
    Mapping {
        1 uint64 => id: u64,
        2 uint64 => start: u64,
        3 uint64 => end: u64,
        4 uint64 => file_offset: u64,
        5 uint64 => path: u64,
        6 uint64 => build_id: u64,
        7 bool => has_functions: bool,
    }
    Location {
        1 uint64 => id: u64,
        2 uint64 => mapping: u64,
        3 uint64 => address: u64,
        4 message optional => line: Option<Line>,
    }
    Line {
        1 uint64 => function: u64,
        2 uint32 => line: u32,
    }
    Function {
        1 uint64 => id: u64,
        2 uint64 => name: u64,
        4 uint64 => file: u64,
    }
}

type Column = (&'static str, &'static str, fn(&Usage) -> u64);

/// The first four are those of Go's heap profiles, which tools know by name.
const COLUMNS: [Column; 6] = [
    ("alloc_objects", "count", |usage| usage.allocations),
    ("alloc_space", "bytes", |usage| usage.allocated),
    ("inuse_objects", "count", |usage| usage.live_blocks as u64),
    ("inuse_space", "bytes", |usage| usage.live as u64),
    ("peak_space", "bytes", |usage| usage.at_peak as u64),
    ("allocator_time", "nanoseconds", |usage| usage.nanoseconds),
];

pub(super) fn render(snapshot: &Snapshot) -> io::Result<Vec<u8>> {
    let source = snapshot.profile.as_ref().ok_or_else(|| {
        io::Error::other("no stacks: set NODALLOC_PROFILE=1, or call nodalloc::profile::start()")
    })?;
    let names: Vec<_> = source.frames.iter().map(Frame::name).collect();
    // An arena's blocks have no stacks, so its figures are a comment.
    let comment = |it: &ArenaStats| format!("{}: {}", OneLine(&arena_name(it)), it.memory);
    let comments: Vec<_> = snapshot.heap.arenas.iter().map(comment).collect();
    let (mut strings, mut indexes) = (vec![String::new()], HashMap::from([("", 0)]));
    let mut index = |text| {
        *indexes.entry(text).or_insert_with(|| {
            strings.push(text.to_owned());
            strings.len() as u64 - 1
        })
    };
    let at_peak = snapshot.byte_measure() == Measure::BytesAtPeak;
    let mut profile = Profile {
        sample_types: COLUMNS
            .map(|(name, unit, _)| ValueType { name: index(name), unit: index(unit) })
            .into(),
        default_sample_type: index(if at_peak { "peak_space" } else { "inuse_space" }),
        period_type: ValueType { name: index("space"), unit: index("bytes") },
        comments: comments.iter().map(|comment| index(comment)).collect(),
        period: source.interval as u64,
        time_nanos: snapshot.taken.as_nanos() as u64,
        ..Profile::default()
    };
    // `pprof` takes the first mapping for the program, and so the executable is first here.
    for (module, id) in source.modules.iter().zip(1..) {
        profile.mappings.push(Mapping {
            id,
            start: module.addresses.start as u64,
            end: module.addresses.end as u64,
            file_offset: module.file_offset as u64,
            path: index(&module.path),
            build_id: index(module.build_id.as_deref().unwrap_or_default()),
            has_functions: false,
        });
    }
    let mut functions = HashMap::new();
    for ((frame, name), id) in source.frames.iter().zip(&names).zip(1..) {
        let line = frame.function.is_some().then(|| {
            let (name, file) = (index(name), index(frame.file.as_deref().unwrap_or_default()));
            let function = *functions.entry((name, file)).or_insert_with(|| {
                let id = profile.functions.len() as u64 + 1;
                profile.functions.push(Function { id, name, file });
                id
            });
            Line { function, line: frame.line.unwrap_or(0) }
        });
        let address = frame.address as u64;
        let mut mappings = profile.mappings.iter_mut();
        let mapping = mappings.find(|mapping| (mapping.start..mapping.end).contains(&address));
        let mapping = mapping.map_or(0, |mapping| {
            // Without this, `pprof` looks for the file and names the functions itself.
            mapping.has_functions |= line.is_some();
            mapping.id
        });
        profile.locations.push(Location { id, mapping, address, line });
    }
    for site in &source.sites {
        let labels = [("scope", &site.scope), ("operation", &site.operation)].into_iter();
        let labels = labels.filter_map(|(key, text)| {
            Some(Label { text: index(text.as_deref()?), key: index(key) })
        });
        profile.samples.push(Sample {
            locations: site.stack.iter().map(|&frame| frame as u64 + 1).collect(),
            values: COLUMNS.map(|(_, _, value)| value(&site.usage)).into(),
            labels: labels.collect(),
        });
    }
    profile.strings = strings;

    let mut zipped = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zipped.write_all(&profile.encode_to_vec())?;
    zipped.finish()
}
