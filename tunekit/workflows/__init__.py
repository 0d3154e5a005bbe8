"""What each command does, as short functions that wire the rooms below."""

from tunekit.workflows.result import SearchResult
from tunekit.workflows.searching import search
from tunekit.workflows.showing import show

__all__ = ["SearchResult", "search", "show"]
