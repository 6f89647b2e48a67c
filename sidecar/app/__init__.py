"""The HTTP conversation with the app."""
