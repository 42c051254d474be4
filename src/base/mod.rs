//! What every layer shares: units, statistics, settings, quotas, tables and the debug channel.

pub mod debug;
pub(crate) mod quota;
pub(crate) mod settings;
pub(crate) mod stats;
pub(crate) mod table;
pub(crate) mod units;
