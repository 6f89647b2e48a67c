"""The event loop's side: joins sources, steps, the app and sinks by the decisions."""
