//! Stream-ordered frees, over a device that exists only as counters.

mod fakes;
mod model;
mod streams;
