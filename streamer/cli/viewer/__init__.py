"""The windows that `streamer view` opens. Each loads its engine only when it is needed."""
