"""The readers of drawn objects, which become boxes or masks."""
