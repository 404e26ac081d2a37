"""Runs Forebay, its peers and the bare ceilings in turn on the same work."""
