//! Tests of the `changehub` program from outside: the real binary, over loopback sockets.

#![cfg(feature = "server")]

mod bad_input;
mod consuming;
mod crash;
mod disk;
mod managing;
mod publishing;
mod selecting;
mod serving;
mod bench;
mod journals;
mod support;
mod watching;
mod wire;
