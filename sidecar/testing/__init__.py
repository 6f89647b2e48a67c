"""Running the real engine with no broker, no app and no waiting: `sidecar test` and the simulation."""
