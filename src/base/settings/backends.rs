//! The factories that the user has named: `pool`, `0=bfc,1=pool`, or `bfc,2-3=pool`.

use core::ops::RangeInclusive;

use super::text::{ParseError, clean, same_word};
use crate::base::units::NodeId;

/// The text of the setting, which is read again for each node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct BackendChoice<'a>(pub &'a str);

/// A name, and the nodes that it is for if it is not for all.
type Entry<'a> = (Option<RangeInclusive<usize>>, &'a str);

fn entry(text: &str) -> Option<Entry<'_>> {
    let node = |text: &str| text.trim().parse().ok().filter(|&node| node < NodeId::LIMIT);
    let (nodes, name) = match text.split_once(['=', ':']) {
        None => (None, text),
        Some((nodes, name)) => {
            let (first, last) = nodes.split_once('-').unwrap_or((nodes, nodes));
            (Some(node(first)?..=node(last)?), clean(name))
        }
    };
    let well_formed = !name.is_empty() && !name.contains(['=', ':']);
    (well_formed && !nodes.as_ref().is_some_and(RangeInclusive::is_empty)).then_some((nodes, name))
}

impl<'a> BackendChoice<'a> {
    fn parts(self) -> impl Iterator<Item = &'a str> {
        clean(self.0).split([',', ';']).map(clean).filter(|part| !part.is_empty())
    }

    pub(crate) fn entries(self) -> impl Iterator<Item = Entry<'a>> {
        self.parts().filter_map(entry)
    }

    /// Checks the form. Whether the names exist is the registry's to say.
    pub(crate) fn check(self) -> Result<(), ParseError> {
        let for_all_nodes = self.entries().filter(|(nodes, _)| nodes.is_none()).count();
        if for_all_nodes <= 1 && self.parts().all(|part| entry(part).is_some()) {
            return Ok(());
        }
        Err(ParseError("auto, a factory's name, or a list such as 0=bfc,1=pool"))
    }

    /// The name for `node`, unless that is `auto`. One with a node number beats one without.
    pub(crate) fn name_for(self, node: NodeId) -> Option<&'a str> {
        self.entries()
            .filter(|(nodes, _)| nodes.as_ref().is_none_or(|nodes| nodes.contains(&node.index())))
            .max_by_key(|(nodes, _)| nodes.is_some())
            .map(|(_, name)| name)
            .filter(|name| !same_word(name, "auto"))
    }
}
