"""`make bench`: the sidecar against the consumers that a team would write. See docs/performance.md."""
