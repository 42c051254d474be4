//! The list of factories and visitors. It is open until the first lookup and fixed from then on,
//! so that every node is decided from the same list.

use core::cmp::Reverse;
use core::fmt;
use core::panic::Location;
use std::sync::Arc;

use arrayvec::ArrayVec;

use super::Factory;
use super::visitors::Held;
use crate::base::debug::{Name, OneLine};
use crate::base::settings::{BackendChoice, same_word};
use crate::base::units::NodeId;
use crate::sys::Lock;
use crate::toolkit::source::Visitor;

/// Why a [`Registry`] refused an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RegistryError {
    /// Two factories have the same name and priority.
    Duplicate {
        /// Their name.
        name: &'static str,
        /// Their priority.
        priority: i32,
        /// Where the one that stays and the one that was refused were declared.
        locations: [&'static Location<'static>; 2],
    },
    /// `NODALLOC_BACKEND` could not select a factory of this name.
    BadName(&'static str),
    /// An allocator has been looked up already.
    TooLate,
    /// The registry holds [`Registry::CAPACITY`] entries of this kind.
    Full,
}

impl fmt::Display for RegistryError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Duplicate { name, priority, locations: [first, second] } => write!(
                f,
                "factory {} with priority {priority} is declared at {first} and again at {second}",
                OneLine(name)
            ),
            Self::BadName(name) => write!(
                f,
                "{name:?} cannot name a factory: use 1 to {} bytes without `,;=:`, other than `auto`",
                Name::CAPACITY
            ),
            Self::TooLate => f.write_str(
                "factories and visitors cannot be added after the first lookup; \
                 the global allocator takes them through `Config` or at link time",
            ),
            Self::Full => {
                write!(
                    f,
                    "a registry holds at most {0} factories and {0} visitors",
                    Registry::CAPACITY
                )
            }
        }
    }
}

impl core::error::Error for RegistryError {}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entries {
    /// In the order in which they are asked.
    pub factories: ArrayVec<Factory, { Registry::CAPACITY }>,
    pub visitors: ArrayVec<Held, { Registry::CAPACITY }>,
    sealed: bool,
}

impl Entries {
    fn has_room(&self, len: usize) -> Result<(), RegistryError> {
        match (self.sealed, len) {
            (true, _) => Err(RegistryError::TooLate),
            (false, Registry::CAPACITY) => Err(RegistryError::Full),
            (false, _) => Ok(()),
        }
    }
}

/// The factories and region visitors that a [`ProcessState`](crate::ProcessState) works from.
#[derive(Debug, Default)]
pub struct Registry(Lock<Entries>);

impl Registry {
    /// The most factories, and the most visitors, that a registry holds.
    pub const CAPACITY: usize = 32;

    /// A registry without entries. [`standard`](Self::standard) has the usual ones.
    pub fn empty() -> Self {
        Self::default()
    }

    /// Adds a factory. One of the same name with a higher priority is asked first.
    ///
    /// # Errors
    /// After the first lookup, and for a name and priority that are both taken.
    pub fn register(&self, factory: Factory) -> Result<(), RegistryError> {
        let (name, priority) = (factory.name(), factory.priority());
        let selectable = BackendChoice(name).name_for(NodeId::default()) == Some(name);
        if !selectable || name.len() > Name::CAPACITY {
            return Err(RegistryError::BadName(name));
        }
        let mut entries = self.0.lock();
        entries.has_room(entries.factories.len())?;
        let factories = &mut entries.factories;
        let twin = |other: &&Factory| other.priority() == priority && same_word(other.name(), name);
        if let Some(first) = factories.iter().find(twin) {
            let locations = [first.location(), factory.location()];
            return Err(RegistryError::Duplicate { name, priority, locations });
        }
        let rank = |factory: &Factory| (Reverse(factory.priority()), factory.name());
        factories.insert(factories.partition_point(|other| rank(other) < rank(&factory)), factory);
        Ok(())
    }

    /// Adds a visitor, which sees every region of every node. Pass an `Arc` to keep hold of it.
    ///
    /// # Errors
    /// After the first lookup.
    pub fn add_visitor(&self, visitor: impl Visitor + 'static) -> Result<(), RegistryError> {
        self.hold(&Held::Added(Arc::new(visitor)))
    }

    /// As [`add_visitor`](Self::add_visitor), without allocating.
    pub(crate) fn declare_visitor(
        &self,
        visitor: &'static dyn Visitor,
    ) -> Result<(), RegistryError> {
        self.hold(&Held::Declared(visitor))
    }

    fn hold(&self, visitor: &Held) -> Result<(), RegistryError> {
        let mut entries = self.0.lock();
        entries.has_room(entries.visitors.len())?;
        entries.visitors.push(visitor.clone());
        Ok(())
    }

    /// The factories, in the order in which they are asked.
    pub fn factories(&self) -> impl Iterator<Item = Factory> + use<> {
        self.0.lock().factories.clone().into_iter()
    }

    /// Refuses entries from now on, and returns those that there are.
    pub(crate) fn seal(&self) -> Entries {
        let mut entries = self.0.lock();
        entries.sealed = true;
        entries.clone()
    }
}
