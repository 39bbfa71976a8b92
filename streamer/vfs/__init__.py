"""Names and bytes: paths, mounts and durable writes."""
