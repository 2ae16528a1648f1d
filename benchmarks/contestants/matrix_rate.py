"""Prints the float32 operations a second of NumPy's matrix product, on all cores."""

import timeit

import numpy as np


def best_rate(size: int, products: int) -> float:
    left, right, out = np.random.default_rng(0).random((3, size, size), np.float32)
    times = timeit.repeat(lambda: np.matmul(left, right, out=out), number=products, repeat=10)
    return 2 * size**3 * products / min(times)


if __name__ == "__main__":
    print(max(best_rate(256, products=64), best_rate(1024, products=1)))
