"""The driver asks for a job, runs it and records it, until the budget is used up."""
