"""Amazon S3, and servers that speak its API, as a store and as a sink."""
