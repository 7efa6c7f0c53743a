"""One call of `fit` or `path`: its `options`, its class `labels`, and the `runs` of the engine."""
