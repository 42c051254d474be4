//! Why a request failed, and why a free was refused. Neither allocates.

use core::fmt;

use crate::base::debug::{self, Event, Name, OneLine};
use crate::base::stats::Stats;
use crate::base::units::Bytes;
use crate::toolkit::source::Refusal;

/// Why a request could not be met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The alignment is not a power of two.
    BadAlignment,
    /// The size overflows when it is rounded.
    Overflow,
    /// The rounder gave less than was asked.
    BadRounder,
    /// The block alone is larger than the limit.
    TooLarge,
    /// Live blocks leave too little room under the limit.
    Limit,
    /// Enough is free under the limit, but not in one piece.
    Fragmented,
    /// A free piece is large enough, but not from an address with this alignment.
    Alignment,
    /// The source, or a visitor, would not give a region.
    Refused(Refusal),
    /// There is no memory for the allocator's own tables.
    Metadata,
    /// The limit of the whole process is reached.
    ProcessLimit {
        /// What counts towards it.
        charged: usize,
        /// The limit.
        limit: usize,
    },
    /// The limit of the source's node is reached.
    NodeLimit {
        /// What counts towards it.
        charged: usize,
        /// The limit.
        limit: usize,
    },
    /// The arena that this one is [`Within`](crate::Within) has no room.
    Outer {
        /// What the outer arena has handed out, to inner arenas too.
        in_use: usize,
        /// Its limit. If it has none, all that it could get from its source.
        limit: usize,
    },
}

impl Cause {
    pub(crate) const NO_ADDRESSES: Self =
        Self::Refused(Refusal::new("there are not that many addresses"));

    /// The cause for an inner arena, when its outer one has failed. Where that was only passing a
    /// refusal on, so does this.
    pub(crate) fn of_outer(error: AllocError) -> Self {
        let AllocError { cause, in_use, free, limit, .. } = error;
        match cause {
            Self::ProcessLimit { .. } | Self::NodeLimit { .. } | Self::Outer { .. } => cause,
            _ => Self::Outer { in_use, limit: limit.unwrap_or(in_use + free) },
        }
    }

    /// Whether freeing other blocks could help.
    pub fn is_temporary(&self) -> bool {
        !matches!(self, Self::BadAlignment | Self::Overflow | Self::BadRounder | Self::TooLarge)
    }

    fn reason(&self) -> &'static str {
        match self {
            Self::BadAlignment => "the alignment is not a power of two",
            Self::Overflow => "the size overflows when rounded",
            Self::BadRounder => "the rounder gave less than was asked",
            Self::TooLarge => "the block is larger than the limit",
            Self::Limit => "live blocks leave too little room under the limit",
            Self::Fragmented => "enough is free, but not in one piece",
            Self::Alignment => "a free piece is large enough, but not at this alignment",
            Self::Refused(refusal) => refusal.reason(),
            Self::Metadata => "there is no memory for the allocator's tables",
            Self::ProcessLimit { .. } => "the process's limit is reached",
            Self::NodeLimit { .. } => "the node's limit is reached",
            Self::Outer { .. } => "the outer arena has no room",
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ProcessLimit { charged: used, limit }
            | Self::NodeLimit { charged: used, limit }
            | Self::Outer { in_use: used, limit } => {
                write!(f, "{} ({} of {} taken)", self.reason(), Bytes(used), Bytes(limit))
            }
            Self::Refused(refusal) => write!(f, "the source refused: {refusal}"),
            _ => f.write_str(self.reason()),
        }
    }
}

/// The start of an allocator's name. All of it would make every `Result` unwieldy.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Owner([u8; 40]);

impl Owner {
    fn new(name: &str) -> Self {
        let mut bytes = [0; _];
        let kept = name.floor_char_boundary(size_of::<Self>());
        bytes[..kept].copy_from_slice(&name.as_bytes()[..kept]);
        Self(bytes)
    }

    fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or_default().trim_end_matches('\0')
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// A request that failed: what was asked, what was free, and why that was not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AllocError {
    owner: Owner,
    /// The size asked for.
    pub size: usize,
    /// The alignment asked for.
    pub align: usize,
    /// Why it failed.
    pub cause: Cause,
    /// The size of all live blocks.
    pub in_use: usize,
    /// What the allocator held besides.
    pub free: usize,
    /// The largest piece of that.
    pub largest_free_block: usize,
    /// The limit in force.
    pub limit: Option<usize>,
}

impl AllocError {
    /// Describes a failure, and tells the debug channel.
    #[cold]
    pub(crate) fn report(owner: Name, size: usize, align: usize, cause: Cause, at: Stats) -> Self {
        let Stats { in_use, largest_free_block, limit, reserved, .. } = at;
        debug::emit(Event::Failed {
            owner,
            size: Bytes(size),
            align,
            in_use: Bytes(in_use),
            limit: limit.map(Bytes),
            reason: cause.reason(),
        });
        let free = reserved.saturating_sub(in_use);
        let owner = Owner::new(owner.as_str());
        Self { owner, size, align, cause, in_use, free, largest_free_block, limit }
    }

    /// The allocator's name, up to its 40th byte.
    pub fn owner(&self) -> &str {
        self.owner.as_str()
    }
}

impl fmt::Display for AllocError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (owner, Self { align, cause, .. }) = (OneLine(self.owner()), self);
        let [size, in_use, free, largest] =
            [self.size, self.in_use, self.free, self.largest_free_block].map(Bytes);
        write!(f, "{owner}: cannot allocate {size} aligned to {align}: {cause}; ")?;
        write!(f, "{in_use} in use, {free} free, largest free block {largest}")?;
        self.limit.map_or(Ok(()), |limit| write!(f, ", limit {}", Bytes(limit)))
    }
}

impl core::error::Error for AllocError {
    fn source(&self) -> Option<&(dyn core::error::Error + 'static)> {
        match &self.cause {
            Cause::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }
}

/// A free of something that is not a live block. The allocator is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Misuse {
    /// The allocator's own memory at this address is already free.
    DoubleFree(usize),
    /// The address is inside a live block, not at its start.
    Interior(usize),
    /// The allocator has no memory at this address.
    Foreign(usize),
}

impl Misuse {
    /// Stops the process, for callers that cannot return an error.
    #[cold]
    pub(crate) fn abort(self, owner: &Name) -> ! {
        crate::sys::die(format_args!("{owner}: {self}"))
    }
}

impl fmt::Display for Misuse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DoubleFree(at) => write!(f, "double free: {at:#x} is already free"),
            Self::Interior(at) => write!(f, "invalid free: {at:#x} is inside a live block"),
            Self::Foreign(at) => write!(f, "foreign free: {at:#x} is not from this allocator"),
        }
    }
}

impl core::error::Error for Misuse {}
