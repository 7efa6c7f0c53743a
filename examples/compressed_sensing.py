"""A signal of 8 cosines, recovered from 100 of its 1,024 samples. Writes compressed_sensing.png."""

import matplotlib.pyplot as plt
import numpy as np
from scipy.fft import dct, idct

import dprox

rng = np.random.default_rng(0)
spectrum = np.zeros(1024)
spectrum[rng.choice(100, 8, replace=False)] = rng.uniform(5, 10, 8)
signal = idct(spectrum, norm="ortho")
seen = rng.permutation(1024) < 100


def misfit(x):
    """The matrix is never formed: it is a fast transform and a mask."""
    residual = seen * (idct(x, norm="ortho") - signal)
    return residual @ residual / 2, dct(residual, norm="ortho")


result = dprox.minimize(misfit, np.zeros(1024), dprox.penalties.L1(1e-3), lower_bound=0)
recovered = idct(result.x, norm="ortho")
error = np.linalg.norm(recovered - signal) / np.linalg.norm(signal)
print(f"relative error {error:.1e} after {result.n_iter} iterations")

figure, ax = plt.subplots(figsize=(10, 2.8), layout="constrained")
ax.plot(signal, color="0.8", linewidth=4, label="signal")
ax.plot(recovered, linewidth=1, label="recovered")
ax.plot(np.flatnonzero(seen), signal[seen], "k.", label="samples")
figure.legend(loc="outside right")
figure.savefig("compressed_sensing.png")
