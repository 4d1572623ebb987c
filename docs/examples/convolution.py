"""Two convolution blocks with BatchNorm, trained on Fashion-MNIST."""

import argparse

import idx

import arraynet as an


def block(channels):
    return an.Sequential(
        an.Conv2D(channels, 3, padding="same", bias=False),
        an.BatchNorm(),
        an.ReLU(),
        an.MaxPool2D(2),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds the four IDX files")
    parser.add_argument("--epochs", type=int, default=15)
    arguments = parser.parse_args()
    epochs = arguments.epochs
    (x, y), (x_test, y_test) = idx.load(arguments.folder)
    x, x_test = x[..., None], x_test[..., None]  # one grey channel
    net = an.Sequential(
        block(32),
        block(64),
        an.Flatten(),
        an.Dropout(0.3),
        an.Dense(256, bias=False),
        an.BatchNorm(),
        an.ReLU(),
        an.Dropout(0.4),
        an.Dense(10),
    )
    model = an.Model(
        net,
        loss=an.SoftmaxCrossEntropy(label_smoothing=0.1),
        optimizer=an.Adam(an.CosineDecay(3e-3, length=epochs), weight_decay=0.05),
        seed=0,
    )
    # The first BatchNorm takes out the pixels' scale, so the bytes need no preparation.
    model.fit(x, y, epochs=epochs)
    print(model.summary())
    print(f"test accuracy {model.evaluate(x_test, y_test)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
