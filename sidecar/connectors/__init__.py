"""One folder for each outside system, imported only when a policy names it."""
