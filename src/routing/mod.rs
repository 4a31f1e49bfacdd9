//! Decides which subscribers get an event.

mod condition;
