"""The one training loop, with its optimisers, schedules, precision and diagnostics."""
