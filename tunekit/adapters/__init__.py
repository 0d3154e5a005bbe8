"""The user's own code as a trainer, and the working folder that it runs in."""
