"""The viewer: one front end, served on loopback or written as one file that works offline."""
