"""What happens to a message on each attempt, before the app sees it."""
