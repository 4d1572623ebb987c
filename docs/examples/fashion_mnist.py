"""Trains a 784-256-128-10 net on Fashion-MNIST, and prints each epoch's time and the accuracy."""

import argparse
import time

import idx
import numpy as np

import arraynet as an


class EpochLog(an.Callback):
    def on_start(self, model, history):
        self._began = time.perf_counter()

    def on_epoch(self, model, history):
        seconds = time.perf_counter() - self._began
        print(
            f"epoch {model.epochs:2}: {seconds:.2f} s, loss {history['loss'][-1]:.4f}, "
            f"training accuracy {history['accuracy'][-1]:.2%}"
        )
        self._began = time.perf_counter()


def hidden(units):
    return an.Dense(units), an.BatchNorm(), an.ReLU(), an.Dropout(0.2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="holds the four IDX files, gzipped or not")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        train, test = ((x / np.float32(255), y) for x, y in idx.load(arguments.folder))
    except (OSError, EOFError, ValueError) as error:
        parser.error(str(error))

    net = an.Sequential(an.Flatten(), *hidden(256), *hidden(128), an.Dense(10))
    model = an.Model(net, loss=an.SoftmaxCrossEntropy(), optimizer=an.Adam(), seed=arguments.seed)
    log = EpochLog()
    model.fit(*train, epochs=arguments.epochs, batch_size=128, callbacks=[log], progress=False)
    print(f"test accuracy: {model.evaluate(*test)['accuracy']:.2%}")


if __name__ == "__main__":
    main()
