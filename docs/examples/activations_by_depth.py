"""What reaches each layer of an untrained ReLU net, under small, Xavier and He weights.

python activations_by_depth.py FASHION_MNIST_FOLDER
"""

import sys

import idx
import matplotlib.pyplot as plt
import numpy as np

import arraynet as an

(x, y), _ = idx.load(sys.argv[1])
x, y = x[:2000].reshape(-1, 784), y[:2000]
x = ((x - x.mean()) / x.std()).astype(np.float32)
DEPTHS = [1, 2, 4, 6, 10]


def model_of(*layers):
    net = an.Sequential(*layers)
    return an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=an.SGD(), seed=0).build(x)


starts = {"Small (0.01)": an.Normal(0.01), "Xavier": an.Xavier(), "He": an.He()}
figure, rows = plt.subplots(3, 5, figsize=(10, 5), sharex=True, sharey=True, layout="constrained")
for index, (row, (name, init)) in enumerate(zip(rows, starts.items(), strict=True)):
    block = [an.Dense(256, init=init), an.ReLU()]
    for axes, depth in zip(row, DEPTHS, strict=True):
        # Weights depend on the seed and the position, so a shorter net is the longer one's start.
        values = model_of(*block * depth)(x)
        scale = np.sqrt(np.mean(values**2))
        active = values[values > 0]
        shares = np.full(active.size, 100 / active.size)
        axes.hist(active, bins=30, range=(0, 3), weights=shares, color=f"C{index}")
        axes.text(0.95, 0.85, f"scale {scale:.2g}", ha="right", transform=axes.transAxes)
        axes.set(title=f"Layer {depth}" if index == 0 else "", ylim=(0, 30))
    row[0].set_ylabel(name)
    faults = an.diagnose(model_of(*block * DEPTHS[-1], an.Dense(10)), x, y).faults
    print(f"{name:12} scale at layer {DEPTHS[-1]}: {scale:.2g}, faults: {faults}")

figure.supxlabel("activation", size="medium")
figure.supylabel("% of the positive activations (cut off at 30)", size="medium")
figure.savefig("activations_by_depth.png", dpi=90)
