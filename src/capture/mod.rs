//! Reads a database's changes, to publish them.
