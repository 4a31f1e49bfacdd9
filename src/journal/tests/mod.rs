//! The journal's rules, told as scenarios and searched by a simulation.

mod model;
mod scenario;
mod simulation;
mod world;
