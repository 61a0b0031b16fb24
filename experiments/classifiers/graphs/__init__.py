"""ONNX and TFLite files as JAX functions. They supply gradients, and never a verdict."""
