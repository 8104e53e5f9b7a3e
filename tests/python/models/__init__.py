"""Whole models, against TensorFlow."""
