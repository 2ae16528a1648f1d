"""A policy as C99, written by running its own stages and layers on rows that stand for C arrays.

Generating it from the ONNX export was the other way, but emx-onnx-cgen brings a protobuf that
TensorFlow 2.15 cannot run beside, and its code includes more than <math.h>.
"""
