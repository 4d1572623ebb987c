"""A hyper-parameter search on Fashion-MNIST, against the default settings.

    python docs/examples/search.py FOLDER                # pruned
    python docs/examples/search.py FOLDER --no-prune
    python docs/examples/search.py FOLDER --workers 2    # processes that share one storage

FOLDER holds the four IDX files. The test set is used once for each model, after all choices.
"""

import argparse
import multiprocessing
import tempfile
import time
from collections import Counter
from pathlib import Path

import idx
import numpy as np

import arraynet as an
from arraynet.tuning import PowersOfTwo, ready_space

DEFAULTS = ready_space(0)
# Narrowed to what trains in a few minutes on a laptop.
SPACE = ready_space(3) | {"width": PowersOfTwo(64, 256), "batch_size": 128, "depth": 2}


def build(values):
    hidden = [an.Dense(values["width"]), an.ReLU()] * values["depth"]
    lr = an.ExponentialDecay(values["lr"], rate=values["lr_decay"])
    return an.Model(
        an.Sequential(*hidden, an.Dense(10)),
        loss=an.SoftmaxCrossEntropy(),
        optimizer=an.Adam(lr, values["momentum"], values["beta2"], values["eps"]),
        l2=values["l2"],
        seed=0,
    )


def data(args):
    (x, y), test = [(x.reshape(len(x), -1) / np.float32(255), y) for x, y in idx.load(args.folder)]
    train, dev = an.split(x[: args.rows], y[: args.rows], fractions=(0.9, 0.1), seed=0)
    return train, dev, test


def search(args, storage, parts=None):
    train, dev, _ = parts or data(args)
    return an.tune(
        build,
        SPACE,
        train,
        dev,
        trials=args.trials,
        epochs=args.epochs,
        monitor="val_accuracy",
        sampler=args.sampler,
        prune=args.prune,
        seed=args.seed,
        storage=storage,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--rows", type=int, help="use only the first rows of the training set")
    parser.add_argument("--sampler", choices=["random", "tpe"], default="random")
    parser.add_argument("--prune", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--storage", help="an SQLite file or a database's URL, to resume from")
    parser.add_argument("--figure", type=Path, help="where to save the plot")
    args = parser.parse_args()
    train, dev, test = parts = data(args)

    # The defaults get the same epochs, and the same choice of their best one.
    default = build(DEFAULTS)
    keep_best = an.EarlyStopping(args.epochs, monitor="val_accuracy")
    default.fit(*train, epochs=args.epochs, validation=dev, callbacks=[keep_best], progress=False)

    with tempfile.TemporaryDirectory() as folder:
        storage = args.storage or (Path(folder, "search.db") if args.workers > 1 else None)
        process = multiprocessing.get_context("spawn").Process
        others = [process(target=search, args=(args, storage)) for _ in range(args.workers - 1)]
        began = time.perf_counter()
        for other in others:
            other.start()
        model, trials = search(args, storage, parts)
        seconds = time.perf_counter() - began
        for other in others:
            other.join()

    print(trials)
    epochs = sum(len(trial.scores) for trial in trials)
    print(f"\n{len(trials)} trials and {epochs} epochs in {seconds:.1f} s")
    print("trials by worker:", sorted(Counter(trial.worker for trial in trials).values()))
    print(f"test accuracy with the defaults: {default.evaluate(*test)['accuracy']:.4f}")
    print(f"test accuracy after the search:  {model.evaluate(*test)['accuracy']:.4f}")
    if args.figure:
        trials.plot().savefig(args.figure, dpi=100)


if __name__ == "__main__":
    main()
