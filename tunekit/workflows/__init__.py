"""What each command does, as short functions that wire the rooms below."""
