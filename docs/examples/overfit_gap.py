"""A net learns 2,000 images by heart. L2 and dropout narrow its gap to unseen ones.

python overfit_gap.py FASHION_MNIST_FOLDER
"""

import sys

import idx
import matplotlib.pyplot as plt

import arraynet as an

(x, y), test = idx.load(sys.argv[1])
train = x[:2000], y[:2000]
EPOCHS = range(4, 104, 4)
REMEDIES = {"No remedy": (0, 0), "L2 of 0.05": (0.05, 0), "Dropout of 0.7": (0, 0.7)}

figure, panels = plt.subplots(2, 3, figsize=(10, 5.2), sharey="row", layout="constrained")
for column, (name, (l2, rate)) in zip(panels.T, REMEDIES.items(), strict=True):
    hidden = [an.Dense(128), an.ReLU(), an.Dropout(rate)] * 2
    net = an.Sequential(an.Standardize(), an.Flatten(), *hidden, an.Dense(10))
    optimizer = an.Adam(an.CosineDecay(1e-3, EPOCHS[-1]))
    model = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=optimizer, l2=l2, seed=0)
    # A history's training scores are taken with dropout on. `evaluate` treats both sets alike.
    scores = {"training": [], "test": []}
    for _ in EPOCHS:
        model.fit(*train, epochs=EPOCHS.step)
        scores["training"].append(model.evaluate(*train))
        scores["test"].append(model.evaluate(*test))
    for part, curve in scores.items():
        for axes, metric in zip(column, ("accuracy", "loss"), strict=True):
            axes.plot(EPOCHS, [score[metric] for score in curve], label=part)
        last = curve[-1]
        print(f"{name:14} {part:8} accuracy {last['accuracy']:.1%}, loss {last['loss']:.3f}")
    column[0].set_title(name)
    column[1].set_xlabel("epoch")

panels[0, 0].set_ylabel("accuracy")
panels[1, 0].set_ylabel("loss")
panels[0, 0].legend(frameon=False)
figure.savefig("overfit_gap.png", dpi=90)
