"""Compare `arraynet.sklearn` with scikit-learn's own estimators, at equal settings.

    python asv_benchmarks/estimators_against_sklearn.py scores digits breast-cancer diabetes
    python asv_benchmarks/estimators_against_sklearn.py times iris search
    python asv_benchmarks/estimators_against_sklearn.py times fashion --fashion FOLDER

Each time is that of a whole `fit` in a new process, so compiling counts.
"""

import argparse
import importlib
import multiprocessing
import runpy
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

LIBRARIES = {"scikit-learn": "sklearn.neural_network", "arraynet": "arraynet.sklearn"}
CASES = {
    "scores": ("digits", "breast-cancer", "diabetes", "fashion"),
    "times": ("iris", "search", "fashion"),
}
SEEDS = range(5)
FASHION_SETTINGS = {"hidden_layer_sizes": (256, 128), "max_iter": 10}


def load(case, options):
    """`x_train, x_test, y_train, y_test`, scaled."""
    # asv imports every module in this folder, perhaps where there is no scikit-learn.
    from sklearn import datasets
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import StandardScaler, scale

    if case == "fashion":
        idx = runpy.run_path(Path(__file__).parents[1] / "docs/examples/idx.py")
        (x, y), (x_test, y_test) = idx["load"](options.fashion)
        rows = [
            images.reshape(len(images), -1).astype(options.dtype) / 255 for images in (x, x_test)
        ]
        return *rows, y, y_test
    name = "digits" if case == "search" else case.replace("-", "_")
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    y = scale(y) if case == "diabetes" else y
    x, x_test, y, y_test = train_test_split(x, y, random_state=0)
    scaler = StandardScaler().fit(x)
    return *(scaler.transform(rows).astype(options.dtype) for rows in (x, x_test)), y, y_test


def make(library, case, seed):
    from scipy.stats import loguniform
    from sklearn.model_selection import RandomizedSearchCV

    module = importlib.import_module(LIBRARIES[library])
    kind = module.MLPRegressor if case == "diabetes" else module.MLPClassifier
    estimator = kind(random_state=seed, **FASHION_SETTINGS if case == "fashion" else {})
    if case != "search":
        return estimator
    space = {"alpha": loguniform(1e-6, 1e-1), "learning_rate_init": loguniform(3e-4, 3e-2)}
    return RandomizedSearchCV(estimator, space, n_iter=20, cv=3, random_state=0)


def run(library, case, seed, options):
    """The seconds that one fit takes, and its test score."""
    from sklearn.exceptions import ConvergenceWarning

    x, x_test, y, y_test = load(case, options)
    estimator = make(library, case, seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        began = time.perf_counter()
        estimator.fit(x, y)
        seconds = time.perf_counter() - began
    return seconds, estimator.score(x_test, y_test)


def compare_scores(case, options):
    for library in LIBRARIES:
        scores = [run(library, case, seed, options)[1] for seed in SEEDS]
        print(
            f"{case:14} {library:13} {statistics.mean(scores):.4f} "
            f"+- {statistics.stdev(scores):.4f}  ({min(scores):.4f} to {max(scores):.4f})",
            flush=True,
        )


def compare_times(case, options):
    results = {library: [] for library in LIBRARIES}
    context = multiprocessing.get_context("spawn")
    for seed in range(options.rounds):
        for library, runs in results.items():
            with ProcessPoolExecutor(1, context) as process:
                runs.append(process.submit(run, library, case, seed, options).result())
    medians = []
    for library, runs in results.items():
        seconds, score = map(statistics.median, zip(*runs, strict=True))
        medians.append(seconds)
        print(f"{case:14} {library:13} {seconds:8.3f} s  score {score:.4f}")
    theirs, ours = medians
    print(f"{case:14} {theirs / ours:.2f}x as fast, {ours - theirs:+.3f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("measure", choices=CASES)
    parser.add_argument("cases", nargs="*", help="by default, all of them")
    parser.add_argument("--fashion", help="the folder of Fashion-MNIST's IDX files")
    parser.add_argument("--dtype", choices=("float32", "float64"), default="float32")
    parser.add_argument("--rounds", type=int, default=3, help="timed fits for each median")
    options = parser.parse_args()
    known = CASES[options.measure]
    cases = options.cases or known
    if not set(cases) <= set(known):
        parser.error(f"the cases of {options.measure} are {', '.join(known)}")
    if "fashion" in cases and not options.fashion:
        parser.error("the fashion case needs --fashion")
    for case in cases:
        (compare_scores if options.measure == "scores" else compare_times)(case, options)


if __name__ == "__main__":
    main()
