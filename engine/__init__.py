"""Runs a model's own modules faster: in int8, through ONNX Runtime, and on all cores."""
