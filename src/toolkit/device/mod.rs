//! Memory that a device uses behind the host.
