"""The iterates of ISTA and FISTA in a narrow valley with an L1 penalty. Writes iterates.png."""

import numpy as np

import dprox

curvature, centre = np.array([[1.0, 0.9], [0.9, 1.0]]), np.array([1.5, 0.2])
penalty = dprox.penalties.L1(0.1)


def valley(x):
    gradient = curvature @ (x - centre)
    return (x - centre) @ gradient / 2, gradient


def track(method, start):
    points = []
    dprox.minimize(valley, start, penalty, method, step=0.5, callback=lambda x, _: points.append(x))
    print(f"{method}: {len(points) - 1} iterations")
    return points


tracks = {"ISTA": track("ista", [-1.5, 1.0]), "FISTA": track("fista", [-1.5, 1.0])}
ax = dprox.plots.iterates(lambda x: valley(x)[0] + penalty.value(x), tracks)
ax.figure.savefig("iterates.png")
