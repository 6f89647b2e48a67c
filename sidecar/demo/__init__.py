"""`sidecar demo`: the real engine, files for a broker, a store and a sink, and a small app on a socket."""
