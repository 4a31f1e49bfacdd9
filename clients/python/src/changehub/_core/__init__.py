"""The rules that both clients share. Nothing here does I/O, starts a thread or reads a clock."""
