"""Compares the standard ops with TensorFlow's, on seeded random cases."""
