"""Data that is decoded once, kept in Arrow files, and memory-mapped by every trial."""
