"""How far the labels agree with ICLabel's, on the same components of real recordings.

    python -m benchmarks.agreement RECORDING...

Each recording is separated by itself. Neither labeller is the truth.
"""

import argparse
import logging

import pandas as pd

import streamica


def compute_both_labels(path: str) -> pd.DataFrame:
    result = streamica.separate(path)
    streamica_value = result.label.values
    variance = result.explained_variance.values
    reference_value = streamica.label(result, by="iclabel").label.values
    return pd.DataFrame(
        {"streamica": streamica_value, "ICLabel": reference_value, "variance": variance}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("recordings", nargs="+", help="EEG with known electrode positions")
    logging.getLogger("streamica").setLevel(logging.ERROR)
    labels = pd.concat(map(compute_both_labels, parser.parse_args().recordings), ignore_index=True)
    labels = labels.replace("", "none")
    print(pd.crosstab(labels["streamica"], labels["ICLabel"]), end="\n\n")
    excluded = labels[["streamica", "ICLabel"]].isin(["brain", "none"])
    for what, agreed in {
        "the label": labels["streamica"] == labels["ICLabel"],
        "artifact or not": excluded["streamica"] == excluded["ICLabel"],
    }.items():
        by_variance = agreed @ labels["variance"] / labels["variance"].sum()
        print(f"Agreed on {what}: {agreed.mean():.0%} of components, {by_variance:.0%} of variance")


if __name__ == "__main__":
    main()
