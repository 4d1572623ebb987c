"""Five optimizers, each at its default rate, train one net from the same weights.

python learning_curves.py FASHION_MNIST_FOLDER
"""

import sys

import idx
import matplotlib.pyplot as plt

import arraynet as an

(x, y), test = idx.load(sys.argv[1])
x, y = x[:10_000], y[:10_000]
hidden = [an.Dense(100), an.ReLU()] * 3
net = an.Sequential(an.Standardize(), an.Flatten(), *hidden, an.Dense(10))

figure, (losses, scores) = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
epochs = range(1, 16)
for optimizer in (an.SGD(), an.Momentum(), an.AdaGrad(), an.RMSProp(), an.Adam()):
    model = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=optimizer, seed=0)
    history = model.fit(x, y, epochs=len(epochs), validation=test)
    name, loss, accuracy = type(optimizer).__name__, history["loss"], history["val_accuracy"]
    losses.plot(epochs, loss, label=f"{name}, lr={optimizer.lr}")
    scores.plot(epochs, accuracy)
    print(f"{name:9} training loss {loss[-1]:.3f}, test accuracy {accuracy[-1]:.1%}")

losses.set(title="Training loss", xlabel="epoch", ylim=0)
scores.set(title="Test accuracy", xlabel="epoch")
losses.legend(frameon=False)
figure.savefig("learning_curves.png", dpi=90)
