"""Plans of moves ask the daemon's own rules about every move. Arithmetic only decides what to try first."""
