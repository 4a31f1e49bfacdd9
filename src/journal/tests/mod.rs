//! The journal's rules, told as scenarios and searched by a simulation.

mod model;
mod scenario;
mod simulation;
mod world;

use self::world::{NewEvent, World};
use crate::{event::Scope, journal::State};

#[test]
fn a_move_never_writes_past_the_offsets_that_it_reserved() {
    let [mut source, mut target] = [(); 2].map(|()| World::new(Default::default()));
    let event = NewEvent::of(1, Scope::Keyless, [0; 2]);
    source.publish(&[event; 2]).unwrap();
    target.journal.reserve(1);
    assert_eq!(target.publish(&[event]), Ok(2));

    let mut moved = Vec::new();
    for found in source.entries(&[State::Waiting]) {
        moved.push(source.journal.move_to(&mut target.journal, &found, &source.log.events[&found.sequence()]));
    }
    assert_eq!(moved, [true, false]);
    assert_eq!((source.journal.depth(), target.journal.depth()), (1, 2));
}
