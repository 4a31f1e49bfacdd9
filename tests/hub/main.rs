//! Tests of the `changehub` program from outside: the real binary, over loopback sockets.

#![cfg(feature = "server")]

mod support;
