//! A copy of a value on each node.
