"""Trains on the 8 x 8 digits that come with scikit-learn, and prints the test accuracy."""

from sklearn.datasets import load_digits

import arraynet as an


def main():
    x, y = load_digits(return_X_y=True)
    train, dev, test = an.split(x / 16, y, seed=0)
    net = an.Sequential(an.Dense(128), an.BatchNorm(), an.ReLU(), an.Dropout(0.2), an.Dense(10))
    optimizer = an.Adam(an.CosineDecay(0.01, length=30))
    model = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=optimizer, seed=0)
    history = model.fit(*train, epochs=30, batch_size=64, validation=dev)
    print(model.summary())
    print(f"dev accuracy: {history['val_accuracy'][-1]:.2%}")
    print(f"test accuracy: {model.evaluate(*test)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
