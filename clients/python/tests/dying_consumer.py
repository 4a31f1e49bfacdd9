"""Runs the recipe, and kills it at its worst moments: dying_consumer.py DATABASE before-commit|after-commit"""

import os
import signal
import sqlite3
import sys

import exactly_once
from changehub import Delivery, Event

apply, apply_once = exactly_once.apply, exactly_once.apply_once


def die_before_commit(database: sqlite3.Connection, event: Event) -> None:
    apply(database, event)
    os.kill(os.getpid(), signal.SIGKILL)


def die_after_commit(database: sqlite3.Connection, batch: list[Delivery]) -> None:
    apply_once(database, batch)
    os.kill(os.getpid(), signal.SIGKILL)


if sys.argv[2] == "before-commit":
    exactly_once.apply = die_before_commit
else:
    exactly_once.apply_once = die_after_commit
exactly_once.main(sys.argv[1])
