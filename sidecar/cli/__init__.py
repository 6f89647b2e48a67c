"""The `sidecar` command: one thin module for each subcommand."""
