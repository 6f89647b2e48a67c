"""What to do next. No I/O here, and time is always passed in."""
