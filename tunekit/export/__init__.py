"""What all tasks do with a winner: package it as a model, predict with it, and score it."""
