"""Five optimizers descend a valley that is 25 times as curved across as along.

python narrow_valley.py
"""

import matplotlib.pyplot as plt
import numpy as np

import arraynet as an

CURVATURE = np.array([1.0, 25.0])
START, STEPS = np.array([-9.0, 1.5]), 40
OPTIMIZERS = [
    an.SGD(0.075),  # above 0.08 it would climb out of the valley
    an.Momentum(0.04, beta=0.6),
    an.AdaGrad(2.0),
    an.RMSProp(0.35),
    an.Adam(0.5),
]


def height(points):
    return (CURVATURE * points**2).sum(axis=-1) / 2


def descend(optimizer):
    """An optimizer needs no model: it updates any dict of arrays."""
    params = {"point": START}
    slots, path = optimizer.init(params), [START]
    for _ in range(STEPS):
        params, slots = optimizer.update(params, {"point": CURVATURE * params["point"]}, slots)
        path.append(params["point"])
    return np.array(path)


figure, panels = plt.subplots(2, 3, figsize=(10, 5.2), layout="constrained")
*maps, curves = panels.flat
grid = np.stack(np.meshgrid(np.linspace(-10, 3, 200), np.linspace(-2, 2, 200)), axis=-1)
for index, (axes, optimizer) in enumerate(zip(maps, OPTIMIZERS, strict=True)):
    name, colour, path = type(optimizer).__name__, f"C{index}", descend(optimizer)
    axes.contour(grid[..., 0], grid[..., 1], np.sqrt(height(grid)), 10, colors="0.85")
    axes.plot(*path.T, ".-", color=colour, linewidth=1)
    axes.plot(0, 0, "k+", markersize=12)
    axes.set(title=f"{name}, lr={optimizer.lr}", xticks=[], yticks=[])
    curves.semilogy(height(path), color=colour)
    print(f"{name:9} height after {STEPS} steps: {height(path[-1]):.2g}")
curves.set(title="Height", xlabel="step")
figure.savefig("narrow_valley.png", dpi=90)
