"""A net learns from a narrow range of starting weights, and with BatchNorm from a wide one.

python batch_norm_rescue.py FASHION_MNIST_FOLDER
"""

import sys

import idx
import matplotlib.pyplot as plt

import arraynet as an

(x, y), test = idx.load(sys.argv[1])
x, y = x[:5000], y[:5000]
DEVIATIONS, EPOCHS = [0.001, 0.01, 0.1, 1.0], range(1, 11)


def accuracies(deviation, normalisation):
    """The test accuracy after each epoch, or nothing if training diverges."""
    block = [an.Dense(100, init=an.Normal(deviation)), *normalisation, an.ReLU()]
    net = an.Sequential(an.Standardize(), an.Flatten(), *block * 5, an.Dense(10))
    model = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=an.SGD(0.05), seed=0)
    try:
        return model.fit(x, y, epochs=len(EPOCHS), validation=test)["val_accuracy"]
    except an.DivergenceError:
        return []


figure, panels = plt.subplots(1, 4, figsize=(10, 3.2), sharey=True, layout="constrained")
for axes, deviation in zip(panels, DEVIATIONS, strict=True):
    for name, normalisation in {"BatchNorm": [an.BatchNorm()], "plain": []}.items():
        curve = accuracies(deviation, normalisation)
        axes.plot(EPOCHS[: len(curve)], curve, ".-", label=name)
        if not curve:
            axes.text(0.5, 0.1, f"{name}: diverged", ha="center", transform=axes.transAxes)
        result = f"{curve[-1]:.1%}" if curve else "diverged"
        print(f"deviation {deviation:<5} {name:9} {result}")
    axes.set(title=f"Deviation {deviation:g}", xlabel="epoch", ylim=(0, 1))

panels[0].set_ylabel("test accuracy")
panels[0].legend(frameon=False, loc="center")
figure.savefig("batch_norm_rescue.png", dpi=90)
