//! Grouping and ranking. They spare us `BTreeMap` and most sorts, each use of which adds much to
//! the time that this crate takes to compile.

use core::hash::Hash;

use crate::observe::profile::Map;

/// A value for each key, in the order that the keys first came.
pub(super) struct Groups<K, V> {
    positions: Map<K, usize>,
    pub values: Vec<V>,
}

impl<K: Hash + Eq, V> Groups<K, V> {
    pub(super) fn new() -> Self {
        Self { positions: Map::default(), values: Vec::new() }
    }

    /// The position of the key's value, which `first` makes if the key is new.
    pub(super) fn position(&mut self, key: K, first: impl FnOnce() -> V) -> usize {
        let position = *self.positions.entry(key).or_insert(self.values.len());
        if position == self.values.len() {
            self.values.push(first());
        }
        position
    }

    pub(super) fn value(&mut self, key: K, first: impl FnOnce() -> V) -> &mut V {
        let position = self.position(key, first);
        &mut self.values[position]
    }
}

impl<K: Hash + Eq, T> Groups<K, Vec<T>> {
    /// The items, in one list for each key. No list is empty.
    pub(super) fn of(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
        let mut groups = Self::new();
        items.into_iter().for_each(|item| groups.value(key(&item), Vec::new).push(item));
        groups.values
    }
}

/// The `count` items with the largest amounts, largest first, and the earlier of equals.
pub(super) fn top<T>(items: Vec<(u64, T)>, count: usize) -> Vec<(u64, T)> {
    let mut top = Vec::<(u64, T)>::new();
    for item in items {
        top.insert(top.partition_point(|kept| kept.0 >= item.0), item);
        top.truncate(count);
    }
    top
}
