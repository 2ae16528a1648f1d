"""Settings that must be in place before any test imports TensorFlow."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
# Rounding depends on the intra-op count, which is fixed at the process's first op.
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"
