"""Tell a WordNet entry's topic from its definition, with a sparse fit and an L1 path.

WordNet is Princeton University's. Debian's wordnet-base puts it in /usr/share/wordnet.
"""

import argparse
from pathlib import Path

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split

import fastsoftmax as fs


def read_definitions(folder):
    """Each entry's definition, and its topic."""
    files = [Path(folder, f"data.{part}") for part in ("adj", "adv", "noun", "verb")]
    lines = [
        line for file in files for line in file.read_text("utf-8").splitlines() if line[0] != " "
    ]
    texts = [line.partition("|")[2].strip() for line in lines]
    return texts, np.array([line.split()[1] for line in lines])


def load(folder):
    """The TF-IDF matrix of the definitions, the topics, and the word of each column."""
    (texts, topics), vectorizer = read_definitions(folder), TfidfVectorizer()
    return vectorizer.fit_transform(texts), topics, vectorizer.get_feature_names_out()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="where data.adj, data.adv, data.noun and data.verb are")
    try:
        X, y, words = load(parser.parse_args().folder)
    except FileNotFoundError as error:
        parser.error(f"there is no {error.filename}")
    X, X_test, y, y_test = train_test_split(X, y, random_state=0)

    print(f"L2, C=1: held-out accuracy {fs.fit(X, y).score(X_test, y_test):.3f}")
    for model in fs.fit_path(X, y, [0.3, 1, 3], l1_ratio=1):
        accuracy, used = model.score(X_test, y_test), model.coef.any(axis=0).sum()
        print(f"L1, C={model.C:g}: held-out accuracy {accuracy:.3f} with {used} words")
    for topic, coef in zip(model.classes[:8], model.coef, strict=False):
        print(f"topic {topic}:", *words[np.argsort(-coef)[:6]])


if __name__ == "__main__":
    main()
