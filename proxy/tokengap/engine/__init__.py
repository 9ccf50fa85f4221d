"""Learn each engine's costs from its requests, and predict from them. docs/capacity.md has the model."""
