//! What `/proc/self` says about our own pages and threads.
